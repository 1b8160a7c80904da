#!/usr/bin/env python3
"""Gives your configured model a dozen tasks, and checks what it did. This spends tokens."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from measure import build
from tasks import SITE, TASKS, Result, Task


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def lay_out(folder: Path, files: dict[str, str]) -> Path:
    folder.mkdir()
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


def attempt(task: Task, scratch: Path, site: str, session: str, options: argparse.Namespace) -> tuple[str, int]:
    """Returns why it did not pass, or nothing, and the tokens that it used."""
    work, settings, events = lay_out(scratch / "work", task.files), scratch / "settings.json", scratch / "events"
    toolsets = {"toolsets": task.toolsets} if task.toolsets else {}
    settings.write_text(json.dumps({"web": {"allow_hosts": [site]}, **toolsets}))
    flags = ["--json", "--config", str(settings), "--max-steps", "20", "--timeout", options.timeout]
    flags += ["--model", options.model] if options.model else []

    def start(*arguments: str) -> subprocess.Popen[bytes]:
        with events.open("a") as lines:
            command = [options.binary, *arguments]
            return subprocess.Popen(command, cwd=work, stdin=subprocess.DEVNULL, stdout=lines, stderr=subprocess.DEVNULL)

    process = start("run", task.prompt.format(site=f"http://{site}/"), "--session", session, *flags)
    while process.poll() is None and not (work / "started").exists():
        time.sleep(0.05)
    was_disturbed = process.poll() is None
    if was_disturbed and task.is_killed:
        process.kill()
        process.wait()
    elif was_disturbed and task.interjection:
        start("send", session, task.interjection).wait()
    (work / "released").touch()
    if was_disturbed and task.is_killed:
        process = start("resume", session, *flags)
    if process.wait() == 2:
        sys.exit(f"hakase cannot run: {events.read_text() or 'see `hakase doctor`'}")

    happened = [json.loads(line) for line in events.read_text().split("\n") if line]
    tokens = sum(event["input_tokens"] + event["output_tokens"] for event in happened if event["type"] == "usage")
    end = happened[-1]
    if end.get("status") != "completed":
        return f"{end.get('status', 'crashed')}: {end.get('reason')!r:.200}", tokens
    if (task.is_killed or task.interjection) and not was_disturbed:
        return "it never waited for the script", tokens
    return "" if task.check(Result(work, end)) else f"wrong; it said {end['text']!r:.200}", tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(TASKS)}; by default all")
    parser.add_argument("--binary", type=Path, help="use this one, and build nothing")
    parser.add_argument("--model", help="as for hakase")
    parser.add_argument("--timeout", default="10m", help="for each task; by default 10m")
    parser.add_argument("--keep", action="store_true", help="keep the sessions, for `hakase sessions show`")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in TASKS]:
        parser.error(f"there is no task {unknown[0]}; choose from {', '.join(TASKS)}")
    options.binary, names, passed = (options.binary or build()).resolve(), options.names or list(TASKS), 0
    with tempfile.TemporaryDirectory() as scratch:
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=str(lay_out(Path(scratch, "site"), SITE))))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in names:
            session, began = f"task-{name}-{os.urandom(3).hex()}", time.monotonic()
            folder = Path(tempfile.mkdtemp(dir=scratch))
            try:
                fault, tokens = attempt(TASKS[name], folder, f"127.0.0.1:{server.server_port}", session, options)
            finally:
                if not options.keep:
                    subprocess.run([options.binary, "sessions", "delete", session], capture_output=True, check=False)
            passed += not fault
            figures = f"{time.monotonic() - began:4.0f} s {tokens:7} tokens"
            print(f"{'FAIL' if fault else 'pass'}  {name:12} {figures}  {fault}".rstrip(), flush=True)
    print(f"{passed} of {len(names)} passed")
    sys.exit(passed < len(names))


if __name__ == "__main__":
    main()
