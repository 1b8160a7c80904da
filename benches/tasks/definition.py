"""What a task is, and the pieces that tasks and their solutions are written with."""

import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from scripted import Json, calls

# This script waits until the benchmark has sent its message or its kill.
WAIT = "echo once >> started\nwhile [ ! -e released ]; do sleep 0.1; done\necho 'The code is 5821.'\n"
COMMIT_ALL = "git init -q . && git add -A && git -c user.name=test -c user.email=test@example.com commit -qm first"


@dataclass
class Result:
    work: Path
    # The `finished` event of each session. A digest has a session for each run, and any other task has one.
    ends: list[Json]

    @property
    def end(self) -> Json:
        return self.ends[-1]

    def says(self, pattern: str, run: int = -1) -> bool:
        """Separators of thousands do not count."""
        return bool(re.search(pattern, re.sub(r"(?<=\d),(?=\d{3})", "", self.ends[run]["text"]), re.IGNORECASE))

    def file(self, name: str) -> str:
        return (self.work / name).read_bytes().decode(errors="replace") if (self.work / name).is_file() else ""

    def passes(self, *command: str) -> bool:
        try:
            ran = subprocess.run(
                command, cwd=self.work, stdin=subprocess.DEVNULL, capture_output=True, check=False, timeout=60
            )
        except subprocess.TimeoutExpired:
            return False
        return ran.returncode == 0

    def python(self, code: str) -> bool:
        return self.passes("python3", "-B", "-c", code)


@dataclass
class Task:
    # In the prompt and the solution, `{site}` stands for the address at which `pages` are served.
    prompt: str
    check: Callable[[Result], bool]
    # Replies that pass the check. Only the benchmark's test of itself uses them.
    solution: list[Json]
    files: dict[str, str] = field(default_factory=dict)
    pages: dict[str, str] = field(default_factory=dict)
    # A shell line that is run once the files are there.
    preparation: str = ""
    # Further arguments of `hakase run`.
    arguments: list[str] = field(default_factory=list)
    # For a task that needs more than a small window gets by default.
    toolsets: list[str] = field(default_factory=list)
    # These two happen once the file `started` appears. `released` is then written.
    interjection: str = ""
    is_killed: bool = False
    # The further messages of a chat, each sent after the answer to the one before.
    follow_ups: list[str] = field(default_factory=list)
    # With this, a digest has a second run, before which these files are written.
    later_files: dict[str, str] | None = None


def say(text: str) -> Json:
    return {"content": text}


def run(command: str) -> Json:
    return calls(("system_exec", {"command": command}))


def read(path: str) -> Json:
    return calls(("read_file", {"path": path}))


def write(path: str, content: str) -> Json:
    return calls(("write_file", {"path": path, "content": content}))


def patch(path: str, old: str, new: str) -> Json:
    return calls(("patch", {"path": path, "old_string": old, "new_string": new}))


def fetch(*pages: str) -> Json:
    return calls(*(("fetch_url", {"url": "{site}" + page}) for page in pages))
