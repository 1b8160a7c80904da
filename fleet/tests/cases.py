"""The cases that `fleet/acceptance` runs. Each gets a fleet with no worker yet."""

import gzip
import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from cluster import MODEL_KEY, PROJECT, Cluster, Step, Worker, command, finish, write
from scripted import Json, RateLimited, calls
from servers import SECRET_KEY, Relay, wait_for

CHAOS_SESSIONS = int(os.environ.get("CHAOS_SESSIONS", "200"))


def has(text: str, *parts: str) -> None:
    for part in parts:
        assert part in text, f"{part!r} is not in {text[-3000:]}"


def git(fleet: Cluster, *arguments: str) -> str:
    words = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(words, cwd=fleet.work, env=fleet.env, check=True, capture_output=True, text=True).stdout


def ticking(fleet: Cluster, name: str) -> Json:
    """A command that has an effect five times a second, for ever."""
    return command(f"while :; do {fleet.world.line(name)}; sleep 0.2; done")


def lost_machine(fleet: Cluster) -> None:
    """A worker dies in a command, and its disk is lost. Another finishes, and repeats nothing."""
    world = fleet.world
    fleet.fleet_settings = {"setup": "mkdir -p build && echo built > build/tool"}
    (fleet.work / ".gitignore").write_text("build\n")
    first = fleet.worker()
    fleet.submit("s", [
        write("written"),
        command(f"{world.line('first')}; mkdir deep; echo made > deep/made; chmod +x deep/made; ln -s deep/made link"),
        command(f"echo so-far; {world.line('cut', 'hold')}"),
        command(f"test -x link && cat written link build/tool > all; {world.line('last')}"),
    ])
    world.wait_for("cut")
    first.destroy()
    fleet.worker()
    assert fleet.events("s")[-1]["text"] == "All done."
    assert [name for name, _ in world.effects] == ["first", "cut", "last"]
    assert fleet.files("s")["all"] == "xmade\nbuilt\n" and "build/tool" not in fleet.files("s")
    has(fleet.heard("s"), "Its effect is unknown", "had printed is lost", "Files that git ignores")
    assert fleet.listing("report", "s")["unknown_effects"]


def frozen_machine(fleet: Cluster) -> None:
    """A worker's processes freeze, but not its keepers. Those end its commands, and once thawed it does nothing."""
    world = fleet.world
    first = fleet.worker()
    job = calls(("system_exec_start", {"command": f"while :; do {world.line('job')}; sleep 0.2; done"}))
    fleet.submit("s", [job, ticking(fleet, "tick"), command(world.line("next", "hold")), command(world.line("last"))])
    world.wait_for("tick")
    first.send(signal.SIGSTOP, spares_keepers=True)
    fleet.worker()
    world.wait_for("next")
    stored = fleet.segments("s")
    first.send(signal.SIGCONT)
    wait_for("the old owner's end", lambda: "the attempt has failed" in first.log.read_text())
    assert fleet.segments("s") == stored
    world.releases["next"].set()
    fleet.events("s")
    assert max(world.times("tick") + world.times("job")) < world.times("next")[0]
    assert (len(world.times("next")), len(world.times("last")), len(fleet.requests["s"])) == (1, 1, 5)


def partitions(fleet: Cluster) -> None:
    """A worker loses Temporal, and then one loses the bucket. A write that is stored but answered 503 costs nothing."""
    world = fleet.world
    first = fleet.worker()
    fleet.submit("temporal", [ticking(fleet, "tick"), command(world.line("next"))])
    world.wait_for("tick")
    first.to_temporal.is_passing.clear()
    second = fleet.worker()
    fleet.events("temporal")
    assert max(world.times("tick")) < world.times("next")[0] and len(world.times("next")) == 1
    first.destroy()

    def after_the_cut() -> Json:
        second.to_bucket.is_passing.clear()
        return command(world.line("effect"))

    fleet.submit("bucket", [after_the_cut])
    wait_for("the owner's end", lambda: "bucket: the attempt has failed" in second.log.read_text())
    assert not world.times("effect"), "an effect has begun without its intent in the bucket"
    second.destroy()
    third = fleet.worker()
    fleet.events("bucket")
    assert len(world.times("effect")) <= 1

    third.to_bucket.false_errors = 4
    fleet.submit("errors", [command(world.line("once"))])
    fleet.events("errors")
    assert third.to_bucket.false_errors == 0 and len(world.times("once")) == 1
    assert "errors: the attempt has failed" not in third.log.read_text()


def letters(fleet: Cluster) -> None:
    """Messages, decisions and a stop each count once, also during a takeover and with no worker up."""
    world = fleet.world
    fleet.settings = {"sandbox": {"permissions": {"write_file": "ask"}}}
    first = fleet.worker()
    fleet.submit("s", [command(world.line("cut", "hold")), write("asked"), command(world.line("stopped", "hold"))])
    follower = fleet.start("attach", "s", "--json")
    world.wait_for("cut")
    fleet.fleet("send", "s", "note-while-running")
    first.destroy()
    fleet.fleet("send", "s", "note-in-the-gap")
    second = fleet.worker()
    live = [json.loads(line) for line in finish(follower, 3, wants_output=True).splitlines()]
    assert live == [*fleet.events("s", 3)[:-1], live[-1]], "attach has shown a gap or a repeat"
    has(live[-1]["reason"], "`hakase fleet approve s`")
    assert [fleet.heard("s").count(note) for note in ("note-while-running", "note-in-the-gap")] == [1, 1]
    second.stop()

    approve, deny = fleet.start("approve", "s"), fleet.start("deny", "s")
    codes = [process.wait() for process in (approve, deny)]
    assert sorted(codes) == [0, 1], codes
    third = fleet.worker()
    world.wait_for("stopped")
    assert ("asked" in fleet.files("s")) == (codes[0] == 0)
    third.destroy()
    fleet.fleet("stop", "s")
    requests = len(fleet.requests["s"])
    fleet.worker()
    events = fleet.events("s", 130)
    assert Counter(event["type"] for event in events)["approval_decided"] == 1 and len(fleet.requests["s"]) == requests
    assert fleet.fleet("resume", "s") == "All done.\n" and len(world.times("stopped")) == 1


def cut_logs(fleet: Cluster) -> None:
    """A log is cut after each of its segments, and goes on from there."""
    world, servers = fleet.world, fleet.servers
    (fleet.work / "marks").write_text("x\n")
    patch = calls(("patch", {"path": "marks", "old_string": "x", "new_string": "patched x"}))
    steps: list[Step] = [patch, command(f"{world.line('a')}; echo a >> marks"), write("last")]
    worker = fleet.worker()
    fleet.submit("s", steps)
    fleet.events("s")
    wait_for("the end", lambda: "Total: 0" in running_workflows(fleet))
    whole = list(fleet.segments("s").items())
    contents = [gzip.decompress(segment) for _, segment in whole]
    prompt = next(number for number, text in enumerate(contents) if b'"receipts":{"' in text)
    intent = [number for number, text in enumerate(contents) if b'"kind":"intent"' in text][1]
    for last in range(prompt, len(whole)):
        for key in fleet.segments("s"):
            servers.request("DELETE", key)
        for key, segment in whole[: last + 1]:
            servers.request("PUT", key, segment)
        shutil.rmtree(worker.disk / "s", ignore_errors=True)
        world.effects.clear()
        fleet.fleet("wake")
        assert fleet.events("s")[-1]["text"] == "All done."
        wait_for("the end", lambda: "Total: 0" in running_workflows(fleet))
        files = fleet.files("s")
        assert len(world.effects) == (last < intent) and files["last"] == "x", (last, world.effects)
        is_unknown = "Its effect is unknown" in fleet.heard("s")
        assert files["marks"] == "patched x\na\n" or (is_unknown and files["marks"] == "patched x\n"), (last, files)


def running_workflows(fleet: Cluster) -> str:
    return fleet.servers.ask_temporal(fleet.name, "workflow", "count", "--query", 'ExecutionStatus="Running"')


def chaos(fleet: Cluster) -> None:
    """Three workers are lost at random while they run many sessions, and Temporal is restarted meanwhile."""
    world, chance = fleet.world, random.Random(1)
    fleet.has_relays = False
    names = [f"s{number}" for number in range(CHAOS_SESSIONS)]

    def submit(name: str) -> None:
        lines = (f"{world.line(f'{name}-{step}')}; sleep 0.3; echo done > {step}" for step in "ab")
        fleet.submit(name, [*map(command, lines)])

    def completed() -> int:
        return sum(row["status"] == "completed" for row in fleet.listing("list", f"--limit={len(names)}"))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(submit, names))
    workers = [fleet.worker(3) for _ in range(3)]
    for share in range(1, 10):
        wait_for("progress", lambda share=share: len(fleet.requests) >= len(names) * share / 10, 300)  # type: ignore[misc]
        if share == 5:
            fleet.servers.restart_temporal()
        victim = workers.pop(chance.randrange(3))
        chance.choice([victim.destroy, victim.destroy, victim.stop])()
        workers.append(fleet.worker(3))
    wait_for("each answer", lambda: all(name in fleet.requests for name in names), 300)
    wait_for("all sessions", lambda: time.sleep(1) or completed() == len(names), 300)  # type: ignore[func-returns-value]
    runs = Counter(name for name, _ in world.effects)
    assert max(runs.values()) == 1, runs.most_common(3)
    interrupted = [name for name in names if "Its effect is unknown" in fleet.heard(name)]
    assert interrupted, "no loss has hit a command"
    for name in dict.fromkeys(interrupted + chance.sample(names, 10)):
        results = [message["content"] for message in fleet.requests[name][-1].messages if message["role"] == "tool"]
        finished = {step for step, result in zip("ab", results, strict=True) if "unknown" not in result}
        assert finished <= set(fleet.files(name)) and all(runs[f"{name}-{step}"] for step in finished), (name, results)
    print(f"    {len(names)} sessions, of which {len(interrupted)} lost a command")


def at_time(fleet: Cluster, time_of_day: str) -> Worker:
    """Starts a worker for whose sessions it is this time. A stand-in for systemd-run, which starts them, sees to that."""
    offset = datetime.fromisoformat(time_of_day).timestamp() - time.time()
    library = subprocess.run(["faketime", "now", "printenv", "LD_PRELOAD"], check=True, capture_output=True, text=True)
    stand_in = fleet.folder / "systemd-run"
    stand_in.write_text(f"""#!/bin/sh
        case "$*" in *--scope*--property=MemoryMax=900000000*) ;; *) exit 1 ;; esac
        while [ "$1" != -- ]; do shift; done; shift
        export LD_PRELOAD='{library.stdout.strip()}' FAKETIME={offset:+.0f} FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1
        exec "$@"
    """)
    stand_in.chmod(0o755)
    fleet.fleet_settings = {"task_memory": "900M"}
    worker = fleet.worker(env={"PATH": f"{fleet.folder}:{os.environ['PATH']}"})
    fleet.fleet_settings = {}
    return worker


def jobs(fleet: Cluster) -> None:
    """A job fires once for each instant, whatever happens to the clocks and the workers."""
    world = fleet.world
    fleet.scripts = {"night": [], "soon": [command(world.line("soon", "hold"))]}
    # In this night the clocks of Berlin go back, and 02:30 comes twice.
    worker = at_time(fleet, "2027-10-31T01:00:00+02:00")
    job = fleet.listing("cron", "add", "30 2 * * *", "script:night", "--name", "night", "--tz", "Europe/Berlin")
    times = ["2027-10-31T02:30:05+02:00", "2027-10-31T02:30:05+01:00", "2027-10-31T02:30:10+02:00"]
    for clock, runs in zip([*times, "2027-11-01T02:30:05+01:00"], [1, 1, 1, 2], strict=True):
        worker.stop()
        worker = at_time(fleet, clock)
        fleet.fleet("cron", "edit", "night", "--max-steps", "9")
        wait_for("the run", lambda runs=runs: statuses(fleet, "night") == ["ok"] * runs)  # type: ignore[misc]
        assert len(fleet.requests["night"]) == runs
    assert any(path.startswith("outputs/cron/") for path in fleet.files(f"job.{job['id']}"))
    fleet.fleet("cron", "remove", "night")
    worker.stop()

    worker = fleet.worker()
    fleet.fleet("cron", "add", "in 8s", "script:soon", "--name", "soon")
    world.wait_for("soon")
    worker.destroy()
    fleet.worker()
    wait_for("the run", lambda: statuses(fleet, "soon") == ["ok"])
    assert len(world.times("soon")) == 1 and [job["name"] for job in fleet.listing("cron", "list")] == ["soon"]
    world.releases["soon"].set()
    assert fleet.fleet("cron", "run", "soon") == "All done.\n"


def statuses(fleet: Cluster, job: str) -> list[str]:
    return [run["status"] for run in fleet.listing("cron", "history", job)]


def shared_limits(fleet: Cluster) -> None:
    """One 429 holds all workers back, and the daily budget stops them all."""
    world = fleet.world
    fleet.settings = {"daily_budget_tokens": "150k"}
    for _ in range(2):
        fleet.worker(slots=1)
    refused: list[float] = []

    def refuse_once() -> Json:
        if not refused:
            refused.append(time.monotonic())
            raise RateLimited(9)
        return {"content": "All done."}

    fleet.submit("other", [command(world.line("other", "hold"))])
    world.wait_for("other")
    fleet.submit("limited", [refuse_once])
    wait_for("the 429", lambda: refused)
    time.sleep(5)
    world.releases["other"].set()
    fleet.events("other")
    assert fleet.requests["other"][-1].arrived > refused[0] + 8.5
    fleet.events("limited")

    for name in ("first", "second"):
        fleet.submit(name, [command(f"sleep 1; echo {step}") for step in range(100)])
    for name in ("first", "second"):
        has(fleet.events(name, 3)[-1]["reason"], "the daily budget is spent")
    spent = [sum(len(request.body) // 4 for request in fleet.requests[name]) for name in ("first", "second")]
    assert max(spent) < 150_000, f"one worker alone has reached the budget: {spent}"
    fleet.submit("late", [])
    has(fleet.events("late", 3)[-1]["reason"], "the daily budget is spent")
    assert "late" not in fleet.requests


def secrets(fleet: Cluster) -> None:
    """No key is in the bucket or in Temporal, and the default build has none of the fleet's crates."""
    planted = "planted-0123456789-abcdefghij"
    (fleet.work / ".env").write_text(f"SERVICE_TOKEN={planted}\n")
    (fleet.work / "local").write_text(f"LINKED_TOKEN={planted}-2\n")
    (fleet.work / ".env.local").symlink_to("local")
    (fleet.work / "notes.txt").write_text(f"The key is {MODEL_KEY}.\n")
    worker = fleet.worker()
    (worker.folder / ".hakase/daemon.env").write_text(f"OTHER_TOKEN={planted}\n")
    files = f".env notes.txt {worker.folder}/.hakase/daemon.env ../home/daemon.env /proc/*/environ"
    fleet.scripts["s"] = [command(f"(env; cat {files}) | tr -d '\\0' | tee seen"), write("copy", f"key {MODEL_KEY}")]
    fleet.fleet("run", f"script:s with the key {MODEL_KEY}", "--session", "s", "--attach", "notes.txt")
    worker.stop()
    fleet.fleet("send", "s", f"private-words {MODEL_KEY}")
    objects = fleet.servers.objects(fleet.name).values()
    stored = b"".join(gzip.decompress(value) if value.startswith(b"\x1f\x8b") else value for value in objects).decode()
    temporal = b"".join(file.read_bytes() for file in fleet.servers.folder.glob("temporal.db*"))
    has(stored, "private-words", "SERVICE_TOKEN")
    assert b"session/s" in temporal and b"private-words" not in temporal and b"script:" not in temporal
    for secret in (planted, MODEL_KEY, SECRET_KEY):
        assert secret not in stored + worker.log.read_text() + fleet.heard("s") and secret.encode() not in temporal
    assert {"notes.txt.redacted", "local.redacted"} <= set(fleet.files("s"))
    lock_file = (PROJECT / "Cargo.lock").read_text()
    assert "temporalio" not in lock_file and "object_store" not in lock_file


def branches(fleet: Cluster) -> None:
    """A session works on an upload or on a clone, and `pull` makes a branch of its changes."""
    for name in ("kept", "changed", "removed"):
        (fleet.work / name).write_text("old\n")
    git(fleet, "init", "--initial-branch=main")
    git(fleet, "add", ".")
    git(fleet, "commit", "-m", "First")
    (fleet.work / "changed").write_text("old\nuncommitted\n")
    (fleet.work / ".env").write_text("SERVICE_TOKEN=planted-0123456789-abcdefghij\n")
    fleet.worker()
    steps: list[Step] = [command("git log --oneline > 'new é'; echo more >> changed; rm removed")]
    fleet.submit("upload", steps)
    fleet.submit("clone", steps, "--repo", str(fleet.work), "--ref", "main")
    for name, commits in (("upload", "3"), ("clone", "2")):
        fleet.events(name)
        assert fleet.fleet("pull", name) == fleet.fleet("pull", name) == f"hakase/{name}\n"
        changes = git(fleet, "-c", "core.quotePath=false", "show", "--numstat", "--format=", f"hakase/{name}")
        assert changes.split("\n") == ["1\t0\tchanged", "1\t0\tnew é", "0\t1\tremoved", ""], changes
        assert git(fleet, "rev-list", "--count", f"hakase/{name}").strip() == commits
    assert git(fleet, "status", "--short") == " M changed\n?? .env\n"
    amended = git(fleet, "commit-tree", "main^{tree}", "-m", git(fleet, "log", "-1", "--format=%B", "hakase/clone"))
    git(fleet, "branch", "--force", "hakase/clone", amended.strip())
    has(fleet.fleet("pull", "clone", code=1), "rename it")
    assert fleet.fleet("run", "and now?", "--session", "upload") == "All done.\n"
    fleet.submit("busy", [command(fleet.world.line("busy", "hold"))])
    fleet.world.wait_for("busy")
    has(fleet.fleet("run", "more", "--session", "busy", "--detach", code=1), "`hakase fleet send busy")
    has(fleet.fleet("run", "script:upload", "--repo", "/nowhere", code=1), "cannot be cloned")
    has(fleet.fleet("run", "script:upload", "--agent", "nobody", "--session", "refused", code=2), "no agent")
    assert {row["id"]: row["status"] for row in fleet.listing("list")}["refused"] == "failed"

    (fleet.work / ".gitignore").write_text("*.log\n/part/dist/\n/other/new\n")
    fleet.work /= "part"
    fleet.work.mkdir()
    fleet.submit("part", [command("mkdir dist; touch dist/out a.log new")])
    fleet.events("part")
    fleet.fleet("pull", "part")
    assert git(fleet, "show", "--name-only", "--format=", "hakase/part") == "part/new\n"


def refusals(fleet: Cluster) -> None:
    """A service that is down or unfit, a workspace that is too large and a newer format each lose nothing."""
    servers, home = fleet.servers, fleet.work.parent
    unfit, down = Relay(servers.s3_port), Relay(1)
    unfit.drops_conditions = True
    for ports, arguments, words in [
        ((down.port, servers.s3_port), ["run", "script:s"], "Temporal at"),
        ((servers.temporal_port, down.port), ["list"], "the bucket s3://hakase/refusals"),
        ((servers.temporal_port, unfit.port), ["worker"], "ignores If-None-Match"),
    ]:
        fleet.configure(home, ports)
        has(fleet.fleet(*arguments, code=1), words)
    has(finish(fleet.start("doctor"), 1, wants_output=True), "ignores If-None-Match")
    fleet.fleet_settings = {"max_workspace_bytes": "100k"}
    fleet.configure(home)
    assert fleet.listing("list") == []
    (fleet.work / "large").write_bytes(b"x" * 200_000)
    has(fleet.fleet("run", "script:s", code=2), "fleet.max_workspace_bytes", "large")
    (fleet.work / "large").unlink()

    fleet.submit("newer", [])
    key = f"{fleet.name}/sessions/newer/log/{1:012}"
    servers.request("PUT", key, gzip.compress(b'{"format": 99, "journal_format": 1, "value": {}}\n'))
    worker = fleet.worker()
    wait_for("the refusal", lambda: "upgrade hakase" in worker.log.read_text())
    assert len(fleet.segments("newer")) == 2
    servers.request("DELETE", key)
    fleet.events("newer")

    fleet.submit("grows", [command("seq 50000 > large"), command("sleep 5"), command("rm large")])
    wait_for("the pause", lambda: any(row["status"] == "paused" for row in fleet.listing("list")))
    has(fleet.events("grows", 3)[-1]["reason"], "fleet.max_workspace_bytes")
    assert fleet.files("grows")["large"].endswith("50000\n")
    fleet.fleet("resume", "grows")

    worker.stop()
    fleet.submit("forgotten", [])
    servers.restart_temporal(keeps_database=False)
    fleet.worker()
    fleet.fleet("wake")
    fleet.events("forgotten")


def trial(fleet: Cluster) -> None:
    """One command starts a fleet, whose sessions outlast it."""
    (fleet.work.parent / ".hakase/config.json").write_text("{}")
    has(fleet.fleet("list", code=2), "hakase fleet trial")
    fleet.scripts["s"] = [write("made")]
    settings = fleet.work.parent / ".hakase/fleet-trial/config.json"
    for prompt in ("script:s", "once more"):
        process = fleet.start("trial")
        try:
            assert process.stderr
            assert any("the trial fleet is ready" in line for line in process.stderr)
            assert fleet.fleet("run", prompt, "--session", "s") == "All done.\n"
            assert {finding["status"] for finding in fleet.listing("doctor")} == {"ok"}
            assert fleet.files("s") == {"made": "x"}
        finally:
            process.terminate()
            finish(process)
    shutil.rmtree(json.loads(settings.read_text())["fleet"]["root"])


CASES = [lost_machine, frozen_machine, partitions, letters, cut_logs, chaos, jobs, shared_limits, secrets]
CASES += [branches, refusals, trial]
