#!/usr/bin/env python3
"""Builds hakase for release, and runs the benchmarks that docs/performance.md reports."""

import argparse
import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cache
import long_documents
import notes
import scale
import serving
import snapshots
import steps
import tui
import waiting

PROJECT = Path(__file__).resolve().parent.parent
BENCHMARKS: dict[str, Callable[[Path], None]] = {
    "steps": steps.measure,
    **{name: partial(scale.measure, name) for name in scale.CASES},
    "notes": notes.measure,
    "documents": long_documents.measure,
    "undo": snapshots.measure,
    "tui": tui.measure,
    "server": serving.measure,
    "waiting": waiting.measure,
    "cache": cache.measure,
}


def build() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=PROJECT, check=True)
    return PROJECT / os.environ.get("CARGO_TARGET_DIR", "target") / "release/hakase"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--binary", type=Path, help="measure this one, and build nothing")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BENCHMARKS]:
        parser.error(f"there is no benchmark {unknown[0]}; choose from {', '.join(BENCHMARKS)}")
    binary = (arguments.binary or build()).resolve()
    for name in arguments.names or BENCHMARKS:
        print(f"\n== {name}", flush=True)
        BENCHMARKS[name](binary)


if __name__ == "__main__":
    main()
