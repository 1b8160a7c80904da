"""Measures what snapshots add to a command in a workspace of 50,000 files.

Usage: python3 benches/undo.py target/release/hakase
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from statistics import median
from typing import ClassVar

FILES, FILE_BYTES, COMMANDS = 50_000, 2_000, 11
# Long enough that no command reuses the snapshot after the one before it.
THINKING_SECONDS = 1.5


class Model(BaseHTTPRequestHandler):
    """Asks for `true` again and again, and notes how long each result takes to come."""

    answered: ClassVar[list[float]] = []
    steps: ClassVar[list[float]] = []

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.steps.extend(time.monotonic() - last for last in self.answered[-1:])
        time.sleep(THINKING_SECONDS)
        arguments = json.dumps({"command": f"true {len(self.steps)}"})
        call = {"index": 0, "id": str(len(self.steps)), "function": {"name": "system_exec", "arguments": arguments}}
        delta = {"tool_calls": [call]} if len(self.steps) < COMMANDS else {"content": "done"}
        event = json.dumps({"choices": [{"delta": delta, "finish_reason": "stop"}]})
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"data: {event}\n\ndata: [DONE]\n\n".encode())
        self.answered.append(time.monotonic())

    def log_message(self, format: str, *args: object) -> None:
        pass


def main() -> None:
    binary, server = Path(sys.argv[1]).resolve(), HTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(FILES):
            file = Path(scratch, "work", str(number // 100), f"{number}.txt")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(os.urandom(FILE_BYTES // 2).hex())
        env = {
            "PATH": os.environ["PATH"],
            "HOME": scratch,
            "HAKASE_PROVIDER": "openai-compatible",
            "HAKASE_MODEL": "scripted",
            "HAKASE_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1",
        }
        subprocess.run([binary, "run", "go"], cwd=Path(scratch, "work"), env=env, check=True, capture_output=True)
    first, *later = Model.steps
    print(f"the first command, which stores every file: {first:.2f} s")
    print(f"a later one, with two unchanged snapshots:  {median(later):.2f} s (median of {len(later)})")


main()
