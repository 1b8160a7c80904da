"""Gives one task to hakase in each of the ways in which people use it. Each way returns the sessions that it made."""

import json
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tasks.definition import Task
from tasks.digests import DELIVERED
from tui import Tui


@dataclass
class Attempt:
    task: Task
    prompt: str
    # This names the session or the job.
    name: str
    binary: Path
    work: Path
    env: dict[str, str]
    # The flags that choose the settings and the model.
    flags: list[str]

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        with (self.work.parent / "printed").open("a") as printed:
            return subprocess.Popen(
                [self.binary, *arguments],
                cwd=self.work,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=printed,
            )

    def finish(self, process: subprocess.Popen[bytes]) -> None:
        if process.wait() == 2:
            raise SystemExit(f"hakase cannot run: {(self.work.parent / 'printed').read_text()[-1000:]}")

    def last_json(self, *arguments: str) -> Any:
        """Returns the last value that a command prints with `--json`, or `None` if it prints none."""
        command: list[str | Path] = [self.binary, *arguments, "--json"]
        printed = subprocess.run(
            command, cwd=self.work, env=self.env, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        return json.loads(printed.stdout.splitlines()[-1]) if printed.stdout else None


def lay_out(folder: Path, files: dict[str, str]) -> Path:
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def as_run(attempt: Attempt) -> list[str]:
    task, session = attempt.task, attempt.name
    process = attempt.start("run", attempt.prompt, "--session", session, *task.arguments, *attempt.flags)
    while process.poll() is None and not (attempt.work / "started").exists():
        time.sleep(0.05)
    is_waiting = process.poll() is None
    if is_waiting and task.is_killed:
        process.kill()
        process.wait()
    elif is_waiting and task.interjection:
        attempt.start("send", session, task.interjection).wait()
    (attempt.work / "released").touch()
    if is_waiting and task.is_killed:
        process = attempt.start("resume", session, *attempt.flags)
    attempt.finish(process)
    return [session]


def as_chat(attempt: Attempt) -> list[str]:
    def has_answered(messages: int) -> bool:
        events = attempt.last_json("sessions", "show", attempt.name) or []
        is_stored = sum(event["type"] in ("prompt", "interjection") for event in events) >= messages
        return is_stored and attempt.last_json("report", attempt.name)["status"] != "running"

    env = {**attempt.env, "TERM": "xterm-256color"}
    tui = Tui(attempt.binary, env, attempt.work, "--session", attempt.name, *attempt.flags)
    tui.until(b"hakase")
    for number, message in enumerate([attempt.prompt, *attempt.task.follow_ups], 1):
        tui.press(b"\x1b[200~%s\x1b[201~" % message.encode())
        tui.press(b"\r")
        while not has_answered(number):
            tui.read_for(0.2)
    tui.close()
    return [attempt.name]


def as_digest(attempt: Attempt) -> list[str]:
    job, later_files = attempt.name, attempt.task.later_files
    attempt.finish(
        attempt.start(
            "cron", "add", "never", attempt.prompt, "--name", job, "--command", f"cat >> {DELIVERED}", *attempt.flags
        )
    )
    try:
        attempt.finish(attempt.start("cron", "run", job))
        if later_files is not None:
            lay_out(attempt.work, later_files)
            attempt.start("cron", "run", job).wait()
        return [run["session"] for run in attempt.last_json("cron", "history", job) if run.get("session")]
    finally:
        attempt.start("cron", "remove", job).wait()


DRIVERS: dict[str, Callable[[Attempt], list[str]]] = {
    "headless": as_run,
    "chat": as_chat,
    "digest": as_digest,
    "long": as_run,
}
