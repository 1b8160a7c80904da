"""A fleet for one test: workers with disks of their own, a client, and a scripted model."""

import json
import os
import re
import shutil
import signal
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from scripted import Json, Request, Server, calls, serve
from servers import ACCESS_KEY, SECRET_KEY, Relay, Servers, wait_for

PROJECT = Path(__file__).resolve().parents[2]
MODEL_KEY = "sk-made-up-fleet-0123456789abcdef"
# A reply, or a function that makes one.
Step = Json | Callable[[], Json]


def built(profile: str) -> Path:
    """Builds both programs, puts hakase-fleet on PATH, and returns the path of hakase."""
    for package in (PROJECT, PROJECT / "fleet"):
        subprocess.run(["cargo", "build", "--locked", "--quiet", f"--profile={profile}"], cwd=package, check=True)
    folder = Path("target", "debug" if profile == "dev" else profile)
    os.environ["PATH"] = f"{PROJECT / 'fleet' / folder}:{os.environ['PATH']}"
    return PROJECT / folder / "hakase"


def command(line: str) -> Json:
    return calls(("system_exec", {"command": line}))


def write(path: str, content: str = "x") -> Json:
    return calls(("write_file", {"path": path, "content": content}))


class World:
    """What commands have done beyond their workspace. A command that asks for `/hold/NAME` waits until it is let go."""

    def __init__(self) -> None:
        self.effects: list[tuple[str, float]] = []
        self.releases: defaultdict[str, threading.Event] = defaultdict(threading.Event)
        world = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                kind, name = self.path.strip("/").split("/")
                world.effects.append((name, time.monotonic()))
                if kind == "hold":
                    world.releases[name].wait()
                self.send_response(204)
                self.end_headers()

            def log_message(self, format: str, *args: object) -> None:
                pass

        self.server = Server(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def line(self, name: str, kind: str = "do") -> str:
        """Returns a shell line that has an effect of this name."""
        return f"curl -s --noproxy '*' http://127.0.0.1:{self.server.server_port}/{kind}/{name}"

    def times(self, name: str) -> list[float]:
        return [at for effect, at in self.effects if effect == name]

    def wait_for(self, name: str) -> None:
        wait_for(f"the effect {name}", lambda: self.times(name))


class Worker:
    """A machine. It has a home, a private mount at `fleet.root`, and its own way to each service."""

    def __init__(self, cluster: "Cluster", slots: int, env: dict[str, str]) -> None:
        self.folder = cluster.folder / f"worker-{len(cluster.workers)}"
        self.disk, self.log = self.folder / "disk", self.folder / "log"
        self.disk.mkdir(parents=True, mode=0o700)
        self.to_temporal, self.to_bucket = Relay(cluster.servers.temporal_port), Relay(cluster.servers.s3_port)
        ports = (self.to_temporal.port, self.to_bucket.port) if cluster.has_relays else None
        self.env = cluster.configure(self.folder, ports) | env
        mount = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
        arguments = [str(self.disk), str(cluster.root), str(cluster.binary), "fleet", "worker", f"--slots={slots}"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh", *arguments],
                cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            )
        wait_for("a worker", lambda: "takes up to" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log.read_text()

    def processes(self) -> dict[int, str]:
        """Returns the first word of the command line of each process on this machine, by its id."""
        found, waiting = {}, [self.process.pid] if self.process.poll() is None else []
        while waiting:
            pid = waiting.pop()
            with suppress(OSError):
                found[pid] = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[0]
                for children in Path(f"/proc/{pid}/task").glob("*/children"):
                    waiting += map(int, children.read_text().split())
        return found

    def send(self, number: signal.Signals, spares_keepers: bool = False) -> None:
        for pid, name in self.processes().items():
            if not spares_keepers or Path(name).name in ("hakase", "hakase-fleet"):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)

    def destroy(self) -> None:
        """Loses the machine, with its disk."""
        self.send(signal.SIGSTOP)
        self.send(signal.SIGKILL)
        self.process.wait()
        shutil.rmtree(self.disk, ignore_errors=True)

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(60) == 0, self.log.read_text()


class Cluster:
    def __init__(self, binary: Path, servers: Servers, name: str, folder: Path) -> None:
        self.binary, self.servers, self.name, self.folder = binary, servers, name, folder
        self.root, self.work = folder / "root", folder / "client/work"
        self.lease = 8
        self.has_relays = True
        self.settings: Json = {}
        self.fleet_settings: Json = {}
        self.workers: list[Worker] = []
        self.world = World()
        self.scripts: dict[str, list[Step]] = {}
        self.requests: defaultdict[str, list[Request]] = defaultdict(list)
        self.model_env = serve(self.reply, "") | {"HAKASE_API_KEY": MODEL_KEY}
        self.root.mkdir(mode=0o700, parents=True)
        self.work.mkdir(parents=True)
        self.env = self.configure(self.work.parent)

    def reply(self, request: Request) -> Iterable[Json]:
        """A prompt names its script, whose steps are the replies in their order."""
        name = re.findall(r"script:([\w.-]+)", request.body.decode())[0]
        self.requests[name].append(request)
        steps = self.scripts[name][sum(message["role"] == "assistant" for message in request.messages) :]
        step = steps[0] if steps else {"content": "All done."}
        return [step() if callable(step) else step]

    def configure(self, home: Path, ports: tuple[int, int] | None = None) -> dict[str, str]:
        """Writes the settings of one machine, and returns its variables."""
        temporal, bucket = ports or (self.servers.temporal_port, self.servers.s3_port)
        fleet = {
            "store": f"s3://hakase/{self.name}",
            "s3": {"endpoint": f"http://127.0.0.1:{bucket}"},
            "temporal": {"address": f"127.0.0.1:{temporal}", "namespace": self.name},
            "lease_seconds": self.lease,
            "root": str(self.root),
        }
        (home / ".hakase").mkdir(exist_ok=True)
        settings = {"context_tokens": 1_000_000, **self.settings, "fleet": fleet | self.fleet_settings}
        (home / ".hakase/config.json").write_text(json.dumps(settings))
        keys = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
        return self.model_env | keys | {"HOME": str(home)}

    def worker(self, slots: int = 2, env: dict[str, str] | None = None) -> Worker:
        self.workers.append(Worker(self, slots, env or {}))
        return self.workers[-1]

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.binary, "fleet", *arguments], cwd=self.work, env=self.env, text=True, stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE,
        )

    def fleet(self, *arguments: str, code: int = 0) -> str:
        """Runs a command. Returns its standard output or, if it is to fail, its standard error."""
        return finish(self.start(*arguments), code)

    def listing(self, *arguments: str) -> Any:
        return json.loads(self.fleet(*arguments, "--json"))

    def submit(self, name: str, steps: list[Step], *flags: str) -> None:
        self.scripts[name] = steps
        self.fleet("run", f"script:{name}", "--session", name, "--detach", *flags)

    def events(self, name: str, code: int = 0) -> list[Json]:
        """Waits for a session to end, and returns all its events."""
        process = self.start("attach", name, "--json")
        return [json.loads(line) for line in finish(process, code, wants_output=True).splitlines()]

    def files(self, name: str) -> dict[str, str]:
        folder = self.folder / "pulled"
        shutil.rmtree(folder, ignore_errors=True)
        self.fleet("pull", name, "--into", str(folder))
        return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}

    def heard(self, name: str) -> str:
        """Returns what the model's last request held after its system prompt."""
        return json.dumps(self.requests[name][-1].messages[1:])

    def segments(self, name: str) -> dict[str, bytes]:
        return self.servers.objects(f"{self.name}/sessions/{name}/log")

    def close(self) -> None:
        for worker in self.workers:
            worker.destroy()
        for release in list(self.world.releases.values()):
            release.set()


def finish(process: subprocess.Popen[str], code: int = 0, wants_output: bool = False) -> str:
    try:
        output, errors = process.communicate(timeout=120)
    except subprocess.TimeoutExpired:
        process.kill()
        output, errors = process.communicate()
    assert process.returncode == code, f"{process.args!r} ended with {process.returncode}:\n{output[-1500:]}{errors}"
    return output if code == 0 or wants_output else errors
