"""Prints the modules that a script imports and that are not installed, without running it.

Each line is "needed NAME", or "wanted NAME" if the script may never reach that import.
"""

from __future__ import annotations

import sys

sys.path[:] = [folder for folder in sys.path if folder]

import ast
import fcntl
import re
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

OWN_FOLDERS = (Path(), Path("skills"))


def imports(node: ast.AST, is_sure: bool) -> Iterator[tuple[str, bool]]:
    """Leaves out what stands under a condition or has a handler: the script may know that it is missing."""
    if isinstance(node, ast.Import):
        yield from ((alias.name, is_sure) for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield from ((f"{node.module}.{alias.name}", is_sure) for alias in node.names)
    elif isinstance(node, ast.If) and "__main__" not in ast.dump(node.test):
        return
    elif not (isinstance(node, ast.Try) and node.handlers):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, is_sure and isinstance(node, ast.Module))


def own_file(name: str) -> Path | None:
    parts = name.split(".")
    stems = [folder.joinpath(*parts[:end]) for folder in OWN_FOLDERS for end in range(len(parts), 0, -1)]
    return next((file for stem in stems if (file := stem.with_suffix(".py")).is_file()), None)


def missing(script: Path, is_sure: bool, seen: set[Path]) -> Iterator[tuple[str, bool]]:
    seen.add(script)
    source = script.read_bytes()
    # Only running it would show where it finds its modules.
    if b"sys.path" in source:
        return
    for name, is_needed in imports(ast.parse(source), is_sure):
        top, own = name.partition(".")[0], own_file(name)
        if own and own not in seen:
            yield from missing(own, is_needed, seen)
        is_written = re.search(rf"\b{top}\.py\b".encode(), source)
        is_own = own or is_written or any((folder / top).is_dir() for folder in OWN_FOLDERS)
        is_standard = top in getattr(sys, "stdlib_module_names", ()) or top in sys.modules
        if not is_own and not is_standard and find_spec(top) is None:
            yield top, is_needed


def main() -> None:
    found: dict[str, bool] = {}
    unfinished = Path(sys.prefix, "hakase.installing")
    with Path(sys.prefix, "hakase.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        if unfinished.exists():
            found[unfinished.read_text()] = False
        for name, is_needed in missing(Path(sys.argv[1]), True, set()):
            found[name] = is_needed or found.get(name, False)
    for name, is_needed in found.items():
        print("needed" if is_needed else "wanted", name)


main()
