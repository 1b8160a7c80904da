"""Thirty tasks for a real model, by the way in which they are given to hakase. A program can check each outcome."""

from . import chat, digests, headless, long

USES = {"headless": headless.TASKS, "chat": chat.TASKS, "digest": digests.TASKS, "long": long.TASKS}
