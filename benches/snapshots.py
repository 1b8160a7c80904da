"""Measures what snapshots add to a command in a workspace of 50,000 files."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from scripted import Json, Request, calls, serve

FILES, FILE_BYTES, COMMANDS = 50_000, 2_000, 11
# Long enough that no command reuses the snapshot after the one before it.
THINKING_SECONDS = 1.5


def measure(binary: Path) -> None:
    answered: list[float] = []
    steps: list[float] = []

    def script(_: Request) -> Iterator[Json]:
        """Asks for `true` again and again, and notes how long each result takes to come."""
        steps.extend(time.monotonic() - last for last in answered[-1:])
        time.sleep(THINKING_SECONDS)
        yield calls(("system_exec", {"command": f"true {len(steps)}"})) if len(steps) < COMMANDS else {"content": "done"}
        answered.append(time.monotonic())

    with tempfile.TemporaryDirectory() as scratch:
        for number in range(FILES):
            file = Path(scratch, "work", str(number // 100), f"{number}.txt")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(os.urandom(FILE_BYTES // 2).hex())
        env = serve(script, scratch)
        subprocess.run([binary, "run", "go"], cwd=Path(scratch, "work"), env=env, check=True, capture_output=True)
    first, *later = steps
    print(f"the first command, which stores every file: {first:.2f} s")
    print(f"a later one, with two unchanged snapshots:  {median(later):.2f} s (median of {len(later)})")
