"""The HTTP server under load: many sessions and streams at once, and a long session in the dashboard."""

import http.client
import json
import os
import resource
import selectors
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from rig import Rig, fresh, peak_mib
from scripted import Json, Request, calls

SESSIONS, STREAMS, LISTINGS, LONG_STEPS = 200, 1_000, 2_000, 10_000
BROWSER = Path(__file__).resolve().parent.parent / "tests/dashboard"


class Client:
    def __init__(self, rig: Rig) -> None:
        self.token = printed_by(rig, "token", "create", f"benchmark-{os.urandom(4).hex()}")
        self.server = subprocess.Popen(
            [rig.binary, "serve", "--listen", "0"], cwd=rig.work, env=rig.env, stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL, text=True,
        )
        assert self.server.stdout
        self.port = int(self.server.stdout.readline().rsplit(":", 1)[1])
        self.connection = http.client.HTTPConnection("127.0.0.1", self.port)

    def call(self, path: str, body: Json | None = None) -> Json:
        headers = {"Authorization": f"Bearer {self.token}"}
        self.connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, headers)
        response = self.connection.getresponse()
        answer: Json = json.load(response)
        assert response.status < 300, answer
        return answer

    def stream(self, session: str) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port))
        head = f"GET /v1/sessions/{session}/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self.token}"
        connection.sendall(f"{head}\r\n\r\n".encode())
        assert b" 200 " in connection.recv(64)
        return connection

    def close(self) -> None:
        self.server.terminate()
        self.server.wait()


def printed_by(rig: Rig, *arguments: str) -> str:
    return subprocess.check_output([rig.binary, *arguments], cwd=rig.work, env=rig.env, text=True).strip()


def busy_agent(_: Request) -> Iterator[Json]:
    """Writes for five seconds, and then reads a file. It never ends."""
    for word in range(5):
        time.sleep(1)
        yield {"content": f"word {word} "}
    yield calls(("read_file", {"path": "notes.txt", "offset": int.from_bytes(os.urandom(2)) + 1, "limit": 1}))


def under_load(rig: Rig) -> None:
    rig.script = busy_agent
    (rig.work / "notes.txt").write_text("".join(f"line {number}\n" for number in range(70_000)))
    client = Client(rig)
    began = time.monotonic()
    for number in range(SESSIONS):
        client.call("/v1/sessions", {"id": f"s{number}", "prompt": "go"})
    print(f"starting {SESSIONS} sessions one after another: {time.monotonic() - began:.1f} s")
    streams = selectors.DefaultSelector()
    for number in range(STREAMS):
        streams.register(client.stream(f"s{number % SESSIONS}"), selectors.EVENT_READ)
    received = [0]

    def read_streams() -> None:
        while client.server.poll() is None:
            for key, _ in streams.select(1):
                received[0] += os.read(key.fd, 1 << 16).count(b"data: ")

    threading.Thread(target=read_streams, daemon=True).start()
    times = []
    began = time.monotonic()
    for _ in range(LISTINGS):
        asked = time.monotonic()
        client.call("/v1/sessions")
        times.append((time.monotonic() - asked) * 1000)
        time.sleep(0.02)
    rate = received[0] / (time.monotonic() - began)
    running = len(client.call("/v1/sessions?status=running&limit=500")["items"])
    times.sort()
    print(f"{running} sessions running, and {STREAMS} streams with {rate:.0f} events a second in all")
    print(f"peak memory: {peak_mib(client.server.pid):.0f} MiB")
    print(f"listing 100 sessions: median {times[LISTINGS // 2]:.1f} ms, 99th percentile {times[LISTINGS * 99 // 100]:.1f} ms")
    client.close()


def long_session(rig: Rig) -> None:
    steps = iter(range(LONG_STEPS))

    def script(_: Request) -> Iterator[Json]:
        step = next(steps, None)
        command = calls(("system_exec", {"command": f"echo {step}"}))
        yield {"content": "The last word."} if step is None else command

    rig.script = script
    rig.configure(context_tokens=32_000)
    rig.run("run", "go", "--session", "long", "--budget-tokens", "1000M")
    client = Client(rig)
    subprocess.run(["npm", "install", "--silent", "--no-audit", "--no-fund"], cwd=BROWSER, check=True)
    link = printed_by(rig, "web", "--no-open")
    steps_taken = client.call("/v1/sessions/long")["cost"]["steps"]
    print(f"opening a session of {steps_taken} steps in Chromium: ", end="", flush=True)
    subprocess.run(["node", "time_opening.js", link, "long", "The last word."], cwd=BROWSER, check=True)
    client.close()


def measure(binary: Path) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for case in (under_load, long_session):
        with fresh(binary) as rig:
            case(rig)
