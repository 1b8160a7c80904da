"""A scratch home, a workspace and a scripted model around the binary, and ways to read a process's costs."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scripted import Json, Request, Script, serve


def answer(_: Request) -> Iterator[Json]:
    yield {"content": "done"}


class Rig:
    def __init__(self, binary: Path, user: Path) -> None:
        self.binary, self.home, self.work = binary, user / ".hakase", user / "work"
        self.script: Script = answer
        self.last = Request(b"", 0)
        self.env = serve(self.reply, str(user))
        self.home.mkdir()
        self.work.mkdir()
        self.configure()

    def reply(self, request: Request) -> Iterator[Json]:
        self.last = request
        yield from self.script(request)

    def configure(self, **settings: object) -> None:
        """The window is so large that no request is ever shortened."""
        (self.home / "config.json").write_text(json.dumps({"context_tokens": 10_000_000, **settings}))

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        with (self.home.parent / "printed").open("w") as printed:
            self.process = subprocess.Popen(
                [self.binary, *arguments], cwd=self.work, env=self.env, stdin=subprocess.DEVNULL, stdout=printed,
                stderr=printed,
            )
        return self.process

    def run(self, *arguments: str) -> float:
        """Returns the milliseconds that it took."""
        began = time.monotonic()
        if self.start(*arguments).wait():
            raise RuntimeError(f"{arguments} failed: {(self.home.parent / 'printed').read_text()[-1000:]}")
        return (time.monotonic() - began) * 1000

    def until_request(self, *arguments: str) -> float:
        """Runs it, and returns the milliseconds from its launch to its last request."""
        began = time.monotonic()
        self.run(*arguments)
        return (self.last.arrived - began) * 1000


@contextmanager
def fresh(binary: Path) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory() as user:
        yield Rig(binary, Path(user))


def peak_mib(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def cpu_microseconds(pid: int) -> int:
    return sum(int(thread.read_text().split()[0]) for thread in Path(f"/proc/{pid}/task").glob("*/schedstat")) // 1000
