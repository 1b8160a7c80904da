"""Measures a step that edits one file in a workspace of 50,000, with undo following it."""

import os
import subprocess
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median

from rig import Rig, fresh, peak_mib
from scripted import Json, Request, calls
from steps import SPAWNS, bare_spawn

FILES, FILE_BYTES, COMMANDS, RUNS = 50_000, 2_000, 100, 5
GIT = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]


def one_run(rig: Rig) -> tuple[float, float, float, float]:
    """The first step's milliseconds, a later one's, those over a bare spawn's, and the peak MiB."""
    requests: list[Request] = []
    peaks: list[float] = []

    def script(request: Request) -> Iterator[Json]:
        requests.append(request)
        if len(requests) <= COMMANDS:
            yield calls(("system_exec", {"command": f"echo changed >> 0/{len(requests) - 1}.txt"}))
        else:
            peaks.append(peak_mib(rig.process.pid))
            yield {"content": "done"}

    subprocess.run(["rm", "-rf", rig.home / "undo"], check=True)
    os.sync()
    bare = median(bare_spawn() for _ in range(SPAWNS))
    rig.script = script
    rig.run("run", "go")
    first, *later = ((after.arrived - before.answered) * 1000 for before, after in pairwise(requests))
    return first, median(later), median(later) / bare, peaks[0]


def report(rig: Rig, title: str) -> None:
    first, later, ratio, peak = (median(column) for column in zip(*(one_run(rig) for _ in range(RUNS)), strict=True))
    print(f"{title}: first step {first:.0f} ms; later ones {later:.1f} ms, {ratio:.1f} x a bare spawn; {peak:.0f} MiB")


def measure(binary: Path) -> None:
    with fresh(binary) as rig:
        for number in range(FILES):
            file = rig.work / str(number // 100) / f"{number}.txt"
            file.parent.mkdir(exist_ok=True)
            file.write_text(os.urandom(FILE_BYTES // 2).hex())
        report(rig, "no repository")
        for words in (["init"], ["add", "-A"], ["commit", "-m", "first"]):
            subprocess.run(GIT + words, cwd=rig.work, env=rig.env, check=True, capture_output=True)
        report(rig, "git, loose objects")
        subprocess.run([*GIT, "gc"], cwd=rig.work, env=rig.env, check=True, capture_output=True)
        report(rig, "git, packed")
