#!/usr/bin/env python3
"""Gives your configured model thirty tasks, and checks what it did. This spends tokens."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from measure import build
from scripted import Json, serve
from tasks import USES
from tasks.definition import Result, Task, say
from uses import DRIVERS, Attempt, lay_out

TASKS = {name: (use, task) for use, tasks in USES.items() for name, task in tasks.items()}


@dataclass
class Spent:
    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0
    unpriced_calls: int = 0

    def __add__(self, other: "Spent") -> "Spent":
        return Spent(*(ours + theirs for ours, theirs in zip(astuple(self), astuple(other), strict=True)))

    def __str__(self) -> str:
        cost = "no price" if self.unpriced_calls else f"${self.dollars:.4f}"
        return f"{self.calls:3} calls {self.tokens:8} tokens {cost:>9}"


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serving(folder: Path) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def scripted_environment(replies: list[Json], site: str, home: Path) -> dict[str, str]:
    """Returns an environment whose model gives these replies, and then repeats the last."""
    remaining: list[Json] = json.loads(json.dumps(replies).replace("{site}", site))
    return serve(lambda _: [remaining.pop(0) if len(remaining) > 1 else remaining[0]], str(lay_out(home, {})))


def settings_of(task: Task, host: str, timeout: str) -> Json:
    """Nobody answers a request, no alert goes to the user's own targets, and a search asks only the task's site."""
    return {
        "web": {"allow_hosts": [host], "search": {"backend": "searxng", "url": f"http://{host}/"}},
        "budget": {"max_steps": 20, "timeout": timeout},
        "approval": {"expiry_seconds": 1},
        "clarify": {"expiry_seconds": 1},
        "notify_targets": [{"command": "true"}],
        **({"toolsets": task.toolsets} if task.toolsets else {}),
    }


def spent_in(events: list[Json]) -> Spent:
    usages = [event for event in events if event["type"] == "usage"]
    calls = (
        Spent(1, each["input_tokens"] + each["output_tokens"], each.get("cost_usd", 0), "cost_usd" not in each)
        for each in usages
    )
    return sum(calls, Spent())


def fault_of(task: Task, result: Result) -> str:
    """Returns why the result does not pass, or nothing."""
    for end in result.ends:
        if end["status"] != "completed":
            return f"{end['status']}: {end.get('reason')!r:.200}"
    if (task.is_killed or task.interjection) and not result.file("started"):
        return "it never waited for the script"
    return "" if task.check(result) else f"wrong; it said {result.end['text']!r:.200}"


def try_task(name: str, options: argparse.Namespace, replies: list[Json] | None = None) -> tuple[str, Spent]:
    """Returns the task's fault and what it has spent. With `replies`, a script takes the place of the model."""
    use, task = TASKS[name]
    pages = {"search": json.dumps({"results": []}), **task.pages}
    with tempfile.TemporaryDirectory() as folder, serving(lay_out(Path(folder, "site"), pages)) as host:
        work, settings, site = lay_out(Path(folder, "work"), task.files), Path(folder, "settings.json"), f"http://{host}/"
        subprocess.run(task.preparation, shell=True, cwd=work, check=True)
        settings.write_text(json.dumps(settings_of(task, host, options.timeout)))
        env = dict(os.environ) if replies is None else scripted_environment(replies, site, Path(folder, "user"))
        flags = ["--config", str(settings), *(["--model", options.model] if options.model else [])]
        prompt = task.prompt.replace("{site}", site)
        attempt = Attempt(task, prompt, f"task-{name}-{os.urandom(3).hex()}", options.binary, work, env, flags)
        sessions = DRIVERS[use](attempt)
        spent = sum((spent_in(attempt.last_json("sessions", "show", session)) for session in sessions), Spent())
        fault = fault_of(task, Result(work, [attempt.last_json("attach", session) for session in sessions]))
        if not options.keep:
            attempt.start("sessions", "delete", *sessions).wait()
    return fault, spent


def test_task(name: str, options: argparse.Namespace) -> tuple[str, Spent]:
    """Checks that the task's solution passes, and that a model which does nothing fails."""
    fault, spent = try_task(name, options, TASKS[name][1].solution)
    is_too_easy = not try_task(name, options, [say("Done.")])[0]
    return "it passes with no work" if is_too_easy else fault, spent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"a use ({', '.join(USES)}) or a task; by default all")
    parser.add_argument("--binary", type=Path, help="use this one, and build nothing")
    parser.add_argument("--model", help="as for hakase")
    parser.add_argument("--timeout", default="10m", help="for each turn; by default 10m")
    parser.add_argument("--keep", action="store_true", help="keep the sessions, for `hakase sessions show`")
    parser.add_argument("--self-test", action="store_true", help="test the tasks with their solutions, and call no model")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in TASKS and name not in USES]:
        parser.error(f"there is no task {unknown[0]}; choose from {', '.join([*USES, *TASKS])}")
    options.binary = (options.binary or build()).resolve()
    names = [task for name in options.names or USES for task in USES.get(name, [name])]
    passed, total = 0, Spent()
    for name in names:
        began = time.monotonic()
        fault, spent = test_task(name, options) if options.self_test else try_task(name, options)
        passed, total = passed + (not fault), total + spent
        figures = f"{time.monotonic() - began:4.0f} s {spent}"
        print(f"{'FAIL' if fault else 'pass'}  {TASKS[name][0]:8} {name:14} {figures}  {fault}".rstrip(), flush=True)
    print(f"{passed} of {len(names)} passed, with {' '.join(str(total).split())}")
    sys.exit(passed < len(names))


if __name__ == "__main__":
    main()
