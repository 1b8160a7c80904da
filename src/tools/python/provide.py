"""Makes hakase's virtual environment, and installs packages into it.

Arguments: make FOLDER USERS_ENVIRONMENT, or install FOLDER MODULE PACKAGE.
"""

from __future__ import annotations

import fcntl
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

SITE_PACKAGES = "import sysconfig; print(sysconfig.get_path('purelib'))"


class Failure(Exception):
    """A program failed. The text is the end of what it printed."""


def run(*command: str | Path) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except OSError as error:
        raise Failure(str(error)) from error
    if done.returncode != 0:
        raise Failure((done.stdout + done.stderr)[-2000:])
    return done.stdout.strip()


def make(folder: Path, users: str) -> None:
    python = folder / "bin/python"
    if (folder / "hakase.ready").exists() and python.exists():
        return
    # Our environment can import the packages of the user's, so it must be based on the same Python.
    base, their_packages = sys.executable, ""
    if users:
        try:
            their_packages = run(f"{users}/bin/python", "-I", "-c", SITE_PACKAGES)
            base = f"{users}/bin/python"
        except Failure:
            pass
    # These links dangle once the Python that they were made from is gone.
    for link in folder.glob("bin/python*"):
        link.unlink()
    (folder / ".gitignore").write_text("*\n")
    create(folder, base)
    if their_packages:
        ours = Path(run(python, "-I", "-c", SITE_PACKAGES))
        (ours / "workspace.pth").write_text(f"import site; site.addsitedir({their_packages!r})\n")
    (folder / "hakase.ready").touch()


def create(folder: Path, base: str) -> None:
    try:
        run("uv", "venv", "--quiet", "--no-project", "--allow-existing", "--python", base, folder)
    except Failure:
        try:
            run(base, "-I", "-m", "venv", folder)
        except Failure:
            # Debian's Python comes without ensurepip.
            run(base, "-I", "-m", "venv", "--without-pip", folder)


def share_pip_index() -> None:
    """Passes pip's index on to uv, which does not read pip's settings and would bypass a company's mirror."""
    index = os.environ.get("PIP_INDEX_URL")
    if not index:
        with suppress(Failure):
            settings = run(sys.executable, "-I", "-m", "pip", "config", "list")
            index = next(iter(re.findall(r"\.index-url='(.+)'", settings)), None)
    if index and "UV_DEFAULT_INDEX" not in os.environ:
        os.environ.setdefault("UV_INDEX_URL", index)


def install(folder: Path, module: str, package: str) -> None:
    python, unfinished = folder / "bin/python", folder / "hakase.installing"
    request = ["install", "--quiet", "--only-binary", ":all:", package]
    if unfinished.exists() and unfinished.read_text() == module:
        request.append("--force-reinstall")
    unfinished.write_text(module)
    try:
        if (folder / "bin/pip").exists():
            run(python, "-I", "-m", "pip", "--disable-pip-version-check", "--no-input", *request)
        elif shutil.which("uv"):
            share_pip_index()
            run("uv", "pip", *request, "--python", python)
        else:
            run(sys.executable, "-I", "-m", "pip", "--python", python, *request)
    finally:
        unfinished.unlink()


def main() -> None:
    action, folder = sys.argv[1], Path(sys.argv[2])
    folder.mkdir(exist_ok=True)
    # This file also marks the environment as ours.
    with (folder / "hakase.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if action == "make":
            make(folder, sys.argv[3])
        else:
            install(folder, sys.argv[3], sys.argv[4])


try:
    main()
except (Failure, OSError) as failure:
    sys.exit(str(failure))
