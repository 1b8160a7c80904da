"""A real Temporal and a real S3 server on loopback, and a relay that can stand between them and a worker."""

import json
import os
import random
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

ACCESS_KEY, SECRET_KEY = "hakase", "made-up-bucket-secret-0123"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(what: str, holds: Callable[[], object], seconds: float = 90) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.05)


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Servers:
    def __init__(self, folder: Path, namespaces: list[str]) -> None:
        self.folder, self.namespaces = folder, namespaces
        first = random.randrange(12_000, 16_000, 10)
        self.temporal_port, self.s3_port, self.filer_port = first, first + 1, first + 2
        credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        identity = {"name": "hakase", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (folder / "bucket").mkdir()
        parts = ["s3", "filer", "master", "volume", "admin"]
        self.weed = self.start(
            "weed", "mini", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-dir=bucket", "-s3.config=s3.json", "-webdav=false",
            "-admin.ui=false", "-s3.port.iceberg=0", "-master.telemetry=false",
            *(f"-{part}.port={first + 1 + index}" for index, part in enumerate(parts)),
        )
        self.start_temporal()
        wait_for("the bucket", lambda: is_open(self.s3_port))
        # The first write creates the bucket. For its first ten seconds, the server then makes no room for more data.
        self.request("PUT", "first", b"")
        time.sleep(12)

    def start(self, *command: str) -> subprocess.Popen[bytes]:
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        with (self.folder / f"{command[0]}.log").open("a") as log:
            return subprocess.Popen(command, cwd=self.folder, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def start_temporal(self) -> None:
        self.temporal = self.start(
            "temporal", "server", "start-dev", "--headless", "--ip=127.0.0.1", f"--port={self.temporal_port}",
            "--db-filename=temporal.db", "--log-level=error", *(f"--namespace={name}" for name in self.namespaces),
        )
        wait_for("Temporal", lambda: self.ask_temporal(self.namespaces[-1], "workflow", "count"))

    def restart_temporal(self, keeps_database: bool = True) -> None:
        self.temporal.kill()
        self.temporal.wait()
        for file in [] if keeps_database else self.folder.glob("temporal.db*"):
            file.unlink()
        self.start_temporal()

    def ask_temporal(self, namespace: str, *arguments: str) -> str:
        command = ["temporal", *arguments, f"--address=127.0.0.1:{self.temporal_port}", f"--namespace={namespace}"]
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout

    def request(self, method: str, key: str, body: bytes | None = None) -> bytes:
        """Reaches an object behind the back of the S3 server."""
        url = f"http://127.0.0.1:{self.filer_port}/buckets/hakase/{key}"
        headers = {"Accept": "application/json", "Content-Type": "application/octet-stream"}
        with OPENER.open(urllib.request.Request(url, body, headers, method=method)) as response:
            return bytes(response.read())

    def objects(self, folder: str) -> dict[str, bytes]:
        """Returns all objects below a folder, by their keys."""
        found: dict[str, bytes] = {}
        with suppress(urllib.error.HTTPError):
            for entry in json.loads(self.request("GET", f"{folder}/?limit=100000"))["Entries"] or []:
                key = entry["FullPath"].removeprefix("/buckets/hakase/")
                found |= self.objects(key) if entry["Mode"] >> 31 else {key: self.request("GET", key)}
        return dict(sorted(found.items()))

    def close(self) -> None:
        for server in (self.temporal, self.weed):
            server.kill()
            server.wait()


class Relay:
    """Passes connections on to a port. While `is_passing` is clear, nothing gets through, as in a partition."""

    def __init__(self, target: int) -> None:
        self.target = target
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        self.is_passing = threading.Event()
        self.is_passing.set()
        # This many more writes of a segment are stored, and then answered with 503.
        self.false_errors = 0
        # With this, a write to a key that is taken is answered as a bucket without conditional writes would.
        self.drops_conditions = False
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        while True:
            client, _ = self.listener.accept()
            try:
                server = socket.create_connection(("127.0.0.1", self.target))
            except OSError:
                client.close()
                continue
            is_lying = threading.Event()
            for source, sink in ((client, server), (server, client)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self.pump, args=(source, sink, is_lying), daemon=True).start()

    def pump(self, source: socket.socket, sink: socket.socket, is_lying: threading.Event) -> None:
        with suppress(OSError), source:
            while data := source.recv(1 << 16):
                self.is_passing.wait()
                if data.startswith(b"PUT ") and b"/log/" in data.split(b"\r")[0] and self.false_errors > 0:
                    self.false_errors -= 1
                    is_lying.set()
                elif data.startswith(b"HTTP/") and is_lying.is_set():
                    sink.sendall(b"HTTP/1.1 503 \r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                    break
                elif data.startswith(b"HTTP/1.1 412") and self.drops_conditions:
                    sink.sendall(b'HTTP/1.1 200 \r\netag: "0"\r\nconnection: close\r\ncontent-length: 0\r\n\r\n')
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
