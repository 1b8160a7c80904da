"""What hakase adds to a model's own time: the launch, the first request, and each step."""

import subprocess
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median

from rig import Rig, fresh, peak_mib
from scripted import Json, Request, calls

LAUNCHES, STEPS, RUNS, SPAWNS, SAMPLE = 21, 500, 7, 200, 50


def install(folder: Path, agents: int, skills: int) -> None:
    """Writes agents and skills of a usual size, about 5 kB each, into Claude Code's folder."""
    paths = [folder / f"agents/agent-{number}.md" for number in range(agents)]
    paths += [folder / f"skills/skill-{number}/SKILL.md" for number in range(skills)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        description = f"Handles topic {number}. " + "Use it when a task calls for this kind of work. " * 4
        body = "Follow this instruction with care, and check the result.\n" * 80
        path.write_text(f"---\nname: item-{number}\ndescription: {description}\n---\n{body}")


def launch(binary: Path, agents: int, skills: int) -> None:
    print(f"with {agents} agents and {skills} skills installed")
    with fresh(binary) as rig:
        install(rig.home.parent / ".claude", agents, skills)
        ours, theirs = [], []
        for _ in range(LAUNCHES):
            ours.append(rig.until_request("run", "hi"))
            size = len(rig.last.body)
            theirs.append(curl_request(rig))
        print(f"launch to first request: {median(ours):.1f} ms, {median(ours) / median(theirs):.2f} x curl")
        rig.configure(context_tokens=8192)
        rig.run("run", "hi")
        print(f"first request: {size} bytes; {len(rig.last.body)} in an 8k window")


def editor_launch(binary: Path) -> None:
    hello = b'{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}\n'
    with fresh(binary) as rig:
        ours, theirs = [], []
        for _ in range(LAUNCHES):
            began = time.monotonic()
            with subprocess.Popen([binary, "acp"], env=rig.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as agent:
                assert agent.stdin and agent.stdout
                agent.stdin.write(hello)
                agent.stdin.flush()
                answer = agent.stdout.readline()
                ours.append((time.monotonic() - began) * 1000)
            if b"agentCapabilities" not in answer:
                raise RuntimeError(f"initialize was not answered: {answer!r}")
            theirs.append(curl_request(rig))
        print(f"launch to the answer to an editor: {median(ours):.1f} ms, {median(ours) / median(theirs):.2f} x curl")


def curl_request(rig: Rig) -> float:
    """The milliseconds from curl's launch to its request."""
    url = rig.env["HAKASE_BASE_URL"] + "/chat/completions"
    began = time.monotonic()
    subprocess.run(["curl", "-q", "-s", "--noproxy", "*", "-d", "{}", url], check=True, capture_output=True)
    return (rig.last.arrived - began) * 1000


def bare_spawn() -> float:
    began = time.monotonic()
    subprocess.run(["sh", "-c", "echo 1"], check=True, stdout=subprocess.PIPE)
    return (time.monotonic() - began) * 1000


def one_run(binary: Path, line: str) -> tuple[float, float, float, float]:
    """A step's milliseconds, those over a bare spawn's, the last steps over the first, and the peak MiB."""
    requests: list[Request] = []
    peaks: list[float] = []
    with fresh(binary) as rig:

        def script(request: Request) -> Iterator[Json]:
            requests.append(request)
            if len(requests) <= STEPS:
                yield calls(("system_exec", {"command": line.format(len(requests))}))
            else:
                peaks.append(peak_mib(rig.process.pid))
                yield {"content": "done"}

        rig.script, bare = script, median(bare_spawn() for _ in range(SPAWNS))
        rig.run("run", "go")
    if rig.last.messages[-1]["content"] != f"{STEPS}\n[exit code 0]":
        raise RuntimeError(f"the commands did not run: {rig.last.messages[-1]}")
    gaps = [(later.arrived - earlier.answered) * 1000 for earlier, later in pairwise(requests)]
    return median(gaps), median(gaps) / bare, median(gaps[-SAMPLE:]) / median(gaps[:SAMPLE]), peaks[0]


def measure(binary: Path) -> None:
    launch(binary, 0, 0)
    launch(binary, 200, 500)
    editor_launch(binary)
    names = ["ms a step", "x a bare spawn", f"step {STEPS} over step 1", "peak MiB"]
    for name, values in zip(names, zip(*(one_run(binary, "echo {}") for _ in range(RUNS)), strict=True), strict=True):
        print(f"{name}: {median(values):.2f} (from {min(values):.2f} to {max(values):.2f} in {RUNS} runs)")
