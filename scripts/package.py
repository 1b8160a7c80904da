#!/usr/bin/env python3
"""Builds a release of hakase for one target, and packs it in target/dist with its checksums.

Every target gets an archive. A Linux target gets a static binary, which needs musl-gcc, and also a Debian package.
"""

import argparse
import hashlib
import json
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parent.parent
DEBIAN_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
COMPLETIONS = {
    "bash": "usr/share/bash-completion/completions/hakase",
    "zsh": "usr/share/zsh/vendor-completions/_hakase",
    "fish": "usr/share/fish/vendor_completions.d/hakase.fish",
}
CONTROL = """\
Package: hakase
Version: {version}
Architecture: {architecture}
Maintainer: The hakase project
Installed-Size: {kibibytes}
Depends: ca-certificates
Recommends: git, python3, python3-venv
Section: utils
Priority: optional
Description: {description}
 It works on a task with files, commands, Python, the web and sub-agents, in a
 sandbox, and resumes after a crash without repeating a command.
"""


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, cwd=PROJECT, check=True, stdout=subprocess.PIPE, text=True).stdout


def native_target() -> str:
    processor = platform.machine().replace("arm64", "aarch64")
    return f"{processor}-apple-darwin" if sys.platform == "darwin" else f"{processor}-unknown-linux-musl"


def build(target: str) -> Path:
    if "linux" in target and not shutil.which("musl-gcc"):
        sys.exit("package: a static build needs musl-gcc, which is in the package musl-tools")
    subprocess.run(["rustup", "target", "add", target], check=True)
    command = ["cargo", "build", "--release", "--locked", "--target", target, "--target-dir", "target"]
    subprocess.run(command, cwd=PROJECT, check=True)
    return PROJECT / "target" / target / "release/hakase"


def notices(packages: list[dict[str, Any]]) -> str:
    """Returns the licences of the crates that a build uses. Crates with the same texts are listed together."""
    crates_by_text: dict[str, list[str]] = {}
    for package in packages:
        files = sorted(Path(package["manifest_path"]).parent.iterdir())
        licences = [
            file for file in files if file.name.upper().startswith(("LICEN", "COPYING", "NOTICE")) and file.is_file()
        ]
        text = "\n".join(file.read_text(encoding="utf-8", errors="replace") for file in licences)
        crates_by_text.setdefault(text, []).append(f"{package['name']} {package['version']} ({package['license']})")
    prices = (PROJECT / "src/config/catalogue/LICENSE").read_text(encoding="utf-8")
    crates_by_text.setdefault(prices, []).append("genai-prices (MIT)")
    heading = (
        "hakase is built with the works below. `cargo vendor` in its repository fetches the source of each crate.\n\n"
    )
    return heading + "".join("\n".join(["=" * 80, *crates, "", text, ""]) for text, crates in crates_by_text.items())


def write(path: Path, contents: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(contents, encoding="utf-8")


def pack_archive(archive: Path, binary: Path, documents: Path) -> None:
    def owned_by_root(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
        return member

    with tarfile.open(archive, "w:gz") as packed:
        packed.add(binary, "hakase", filter=owned_by_root)
        for document in sorted(documents.iterdir()):
            packed.add(document, document.name, filter=owned_by_root)


def pack_debian(folder: Path, binary: Path, documents: Path, package: dict[str, Any], architecture: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        shutil.copytree(documents, root / "usr/share/doc/hakase")
        (root / "usr/share/doc/hakase/LICENSE").rename(root / "usr/share/doc/hakase/copyright")
        (root / "usr/bin").mkdir()
        shutil.copy(binary, root / "usr/bin/hakase")
        for shell, path in COMPLETIONS.items():
            write(root / path, output_of(binary, "completions", shell))
        kibibytes = sum(file.stat().st_size for file in root.rglob("*")) // 1024
        write(root / "DEBIAN/control", CONTROL.format(architecture=architecture, kibibytes=kibibytes, **package))
        output_of("chmod", "-R", "u=rwX,go=rX", root)
        output_of("dpkg-deb", "--root-owner-group", "--build", root, folder)


def write_checksums(folder: Path) -> None:
    files = sorted(folder.glob("hakase*"))
    write(
        folder / "SHA256SUMS",
        "".join(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n" for file in files),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", default=native_target(), help="by default %(default)s")
    parser.add_argument("--binary", type=Path, help="pack this one, and build nothing")
    parser.add_argument("--into", type=Path, default=PROJECT / "target/dist", metavar="FOLDER", help="another folder")
    options = parser.parse_args()
    binary, folder = (options.binary or build(options.target)).resolve(), options.into.resolve()
    metadata = output_of("cargo", "metadata", "--locked", "--format-version=1", f"--filter-platform={options.target}")
    packages = json.loads(metadata)["packages"]
    own = next(package for package in packages if package["name"] == "hakase")

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        documents = Path(scratch)
        for name in ("LICENSE", "CHANGELOG.md"):
            shutil.copy(PROJECT / name, documents)
        write(documents / "THIRD-PARTY-LICENSES", notices([package for package in packages if package is not own]))
        pack_archive(folder / f"hakase-{options.target}.tar.gz", binary, documents)
        if "linux" in options.target:
            pack_debian(folder, binary, documents, own, DEBIAN_ARCHITECTURES[options.target.split("-")[0]])
    write_checksums(folder)
    print((folder / "SHA256SUMS").read_text(encoding="utf-8"), end="")


if __name__ == "__main__":
    main()
