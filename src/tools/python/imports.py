"""Prints the modules that a script imports and that are not installed, without running it.

Arguments: the script, and any further folders that its kernel imports from.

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

OWN_FOLDERS = (Path(), Path("src"), Path("skills"))
# pandas imports these modules only when code that matches the pattern runs.
USED_BY_PANDAS = {
    "openpyxl": r"\b(read_excel|to_excel|ExcelFile|ExcelWriter)\(",
    "xlrd": r"(?s)^(?=.*\.xls\b).*\b(read_excel|ExcelFile)\(",
    "matplotlib": r"\.(plot|hist|boxplot)[.(]",
    "tabulate": r"\.to_markdown\(",
    "pyarrow": r"\b(read|to)_(parquet|feather)\(",
    "lxml": r"\bread_(html|xml)\(",
}


def imports(node: ast.AST, is_sure: bool) -> Iterator[tuple[str, bool]]:
    """Yields the imported modules, each with whether the script is sure to reach the import.

    An import under a condition or with a handler is left out, since the script may know that the module is missing.
    """
    if isinstance(node, ast.Import):
        yield from ((alias.name, is_sure) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        start = "." * node.level + (f"{node.module}." if node.module else "")
        yield from ((start + alias.name, is_sure) for alias in node.names)
    elif isinstance(node, ast.If) and "__main__" not in ast.dump(node.test):
        return
    elif not (isinstance(node, ast.Try) and node.handlers):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, is_sure and isinstance(node, ast.Module))


def own_files(name: str, importer: Path) -> list[Path]:
    """Returns the files in the workspace that this import runs."""
    parts, level = name.lstrip(".").split("."), len(name) - len(name.lstrip("."))
    folders = list(importer.parents)[level - 1 : level] if level else OWN_FOLDERS
    stems = [folder.joinpath(*parts[: end + 1]) for folder in folders for end in range(len(parts))]
    files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py"))]
    return [file for file in files if file.is_file() and file != importer]


def missing(script: Path, is_sure: bool, seen: set[Path]) -> Iterator[tuple[str, bool]]:
    seen.add(script)
    source = script.read_bytes()
    # If a script changes sys.path, only running it would show where it finds its modules.
    if b"sys.path" in source:
        return
    for name, is_needed in imports(ast.parse(source), is_sure):
        top, own = name.partition(".")[0], own_files(name, script)
        for file in own:
            if file not in seen:
                yield from missing(file, is_needed, seen)
        is_written = re.search(rf"\b{top}\.py\b".encode(), source)
        is_own = not top or own or is_written or any(any((folder / top).glob("*.py")) for folder in OWN_FOLDERS)
        is_standard = top in getattr(sys, "stdlib_module_names", ()) or top in sys.modules
        if not is_own and not is_standard and find_spec(top) is None:
            yield top, is_needed


def main() -> None:
    found: dict[str, bool] = {}
    sys.path += sys.argv[2:]
    unfinished = Path(sys.prefix, "hakase.installing")
    with Path(sys.prefix, "hakase.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        if unfinished.exists():
            found[unfinished.read_text()] = False
        for name, is_needed in missing(Path(sys.argv[1]), True, set()):
            found[name] = is_needed or found.get(name, False)
        if "pandas" in found or find_spec("pandas"):
            source = Path(sys.argv[1]).read_text(encoding="utf-8")
            for name, pattern in USED_BY_PANDAS.items():
                if re.search(pattern, source) and find_spec(name) is None:
                    found.setdefault(name, False)
    for name, is_needed in found.items():
        print("needed" if is_needed else "wanted", name)


main()
