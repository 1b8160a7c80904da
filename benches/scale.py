"""Many sub-agents, steps, sessions and jobs, each at one size and at ten times that."""

import json
import resource
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from statistics import median

from rig import Rig, answer, cpu_microseconds, fresh, peak_mib
from scripted import Json, Request, calls

ROUNDS, IDLE_SECONDS = 11, 20


def sub_agents(rig: Rig, number: int) -> str:
    """No sub-agent is answered until all have asked. The clock would mostly time the server's threads."""
    peaks: list[float] = []
    everyone = threading.Barrier(number, lambda: peaks.append(peak_mib(rig.process.pid)), timeout=120)

    def script(request: Request) -> Iterator[Json]:
        if b"lead them" not in request.body:
            everyone.wait()
        elif not peaks:
            yield calls(*(("delegate_task", {"goal": f"part {part}"}) for part in range(number)))
            return
        else:
            peaks.append(peak_mib(rig.process.pid))
        yield {"content": "done"}

    rig.script = script
    rig.configure(max_parallel_agents=number)
    times, sizes = [], []
    for _ in range(5):
        before = cpu_seconds_of_children()
        rig.run("run", "lead them")
        times.append(cpu_seconds_of_children() - before)
        sizes.append(peaks[-1])
        peaks.clear()
    return f"{median(times):.2f} s of CPU, {median(sizes):.0f} MiB"


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def resume(rig: Rig, number: int) -> str:
    """The session really takes its steps, and is killed in the next one. Each round resumes a copy of it."""
    steps = count(1)

    def script(_: Request) -> Iterator[Json]:
        if (step := next(steps)) > number:
            rig.process.kill()
        yield calls(("system_exec", {"command": f"echo {step}"}))

    rig.script = script
    # The default cap would pause it long before its last step.
    rig.start("run", "go", "--session", "long", "--budget-tokens", "100000M").wait()
    rig.script, times = answer, []
    for copy in range(ROUNDS):
        rig.run("sessions", "fork", "long", f"copy{copy}")
        times.append(rig.until_request("resume", f"copy{copy}"))
    if len(rig.last.messages) < 2 * number:
        raise RuntimeError("the resumed request does not hold every step")
    return f"{median(times):.0f} ms to a request of {len(rig.last.body) / 1e6:.1f} MB"


def sessions(rig: Rig, number: int) -> str:
    """One real session, copied in the database."""
    rig.run("run", "Summarise what is new in the project, and say what is left to do", "--session", "s")
    with closing(sqlite3.connect(rig.home / "journal.db")) as journal, journal:
        copies = [(f"s{copy}", copy) for copy in range(1, number)]
        journal.executemany(
            "INSERT INTO sessions (id, workspace, title, status, created, updated, turn)"
            " SELECT ?, workspace, title, status, created, updated - ? * 1000, turn FROM sessions WHERE id = 's'",
            copies,
        )
        journal.executemany(
            "INSERT INTO entries (session, seq, agent, at, kind, call, checksum, body) SELECT ?, seq, agent,"
            " at - ? * 1000, kind, call, checksum, body FROM entries WHERE session = 's' AND kind != 'pinned'",
            copies,
        )
    table, array = (median(rig.run("sessions", "list", *flag) for _ in range(ROUNDS)) for flag in ([], ["--json"]))
    launch = median(rig.until_request("run", "hi") for _ in range(ROUNDS))
    return f"listed in {table:.0f} ms, as JSON in {array:.0f} ms; a launch among them takes {launch:.1f} ms"


def jobs(rig: Rig, number: int) -> str:
    """Daily jobs, of which none is due in the next hours."""
    hour = (time.gmtime().tm_hour + 12) % 24
    listed = [{"id": f"task_{job}", "prompt": "Report", "schedule": f"{job % 60} {hour} * * *"} for job in range(number)]
    (rig.home / "cronjobs.json").write_text(json.dumps({"jobs": listed}))
    imported, listing = rig.run("import"), median(rig.run("cron", "list") for _ in range(ROUNDS))
    daemon = rig.start("daemon")
    time.sleep(2)
    before = cpu_microseconds(daemon.pid)
    time.sleep(IDLE_SECONDS)
    idle = f"{cpu_microseconds(daemon.pid) - before} µs of CPU in {IDLE_SECONDS} s, {peak_mib(daemon.pid):.0f} MiB"
    daemon.terminate()
    daemon.wait()
    return f"imported in {imported:.0f} ms, listed in {listing:.0f} ms; the idle daemon takes {idle}"


CASES = {"sub-agents": (sub_agents, 500), "resume": (resume, 1_000), "sessions": (sessions, 10_000), "jobs": (jobs, 1_000)}


def measure(name: str, binary: Path) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    case, size = CASES[name]
    for number in (size, 10 * size):
        with fresh(binary) as rig:
            print(f"{number}: {case(rig, number)}")
