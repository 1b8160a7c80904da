"""A scripted model on a loopback port, for the benchmarks and the screenshot."""

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


@dataclass
class Request:
    body: bytes
    # Both by `time.monotonic`: when its last byte had come, and just before the end of its reply went out.
    arrived: float
    answered: float = 0.0

    @property
    def messages(self) -> list[Json]:
        messages: list[Json] = json.loads(self.body)["messages"]
        return messages


@dataclass
class RateLimited(Exception):
    """A script raises this, before its first piece, to answer with 429."""

    seconds: int


# From a request to the pieces of its reply.
Script = Callable[[Request], Iterable[Json]]


def calls(*wanted: tuple[str, Json]) -> Json:
    """A piece of a reply that calls these tools."""
    return {
        "tool_calls": [
            {"index": index, "id": os.urandom(4).hex(), "function": {"name": name, "arguments": json.dumps(arguments)}}
            for index, (name, arguments) in enumerate(wanted)
        ]
    }


class Server(ThreadingHTTPServer):
    request_queue_size = 8192

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that was killed is no error."""
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


def chunk(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def serve(script: Script, home: str) -> dict[str, str]:
    """Starts the model, and returns an environment in which hakase uses it."""

    class Model(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            request, written = Request(body, time.monotonic()), 0
            try:
                pieces = script(request)
            except RateLimited as limit:
                self.wfile.write(b"HTTP/1.1 429 \r\nretry-after: %d\r\ncontent-length: 0\r\n\r\n" % limit.seconds)
                return
            self.wfile.write(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n")
            for delta in pieces:
                written += self.wfile.write(chunk(json.dumps({"choices": [{"delta": delta}]})))
            usage = {"prompt_tokens": len(body) // 4, "completion_tokens": written // 16}
            last = json.dumps({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage})
            request.answered = time.monotonic()
            self.wfile.write(chunk(last) + chunk("[DONE]") + b"0\r\n\r\n")

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = Server(("127.0.0.1", 0), Model)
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
