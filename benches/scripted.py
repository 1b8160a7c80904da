"""A scripted model on a loopback port, for the benchmarks and the screenshot."""

import json
import os
import threading
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
# From a request's messages to the pieces of its reply.
Script = Callable[[list[Json]], Iterable[Json]]


def calls(*wanted: tuple[str, Json]) -> Json:
    """A piece of a reply that calls these tools."""
    return {
        "tool_calls": [
            {"index": index, "id": os.urandom(4).hex(), "function": {"name": name, "arguments": json.dumps(arguments)}}
            for index, (name, arguments) in enumerate(wanted)
        ]
    }


def serve(script: Script, home: str) -> dict[str, str]:
    """Starts the model, and returns an environment in which hakase uses it."""

    class Model(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            self.send_response(200)
            self.end_headers()
            written = 0
            for delta in script(json.loads(body)["messages"]):
                written += self.send({"choices": [{"delta": delta}]})
            usage = {"prompt_tokens": len(body) // 4, "completion_tokens": written // 16}
            self.send({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage})
            self.wfile.write(b"data: [DONE]\n\n")

        def send(self, event: Json) -> int:
            return self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return {
        "PATH": os.environ["PATH"],
        "HOME": home,
        "LANG": "C.UTF-8",
        "TERM": "xterm-256color",
        "HAKASE_PROVIDER": "openai-compatible",
        "HAKASE_MODEL": "scripted",
        "HAKASE_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1",
    }
