"""Ten thousand sessions that wait: half of them for a command to succeed, and half for an answer."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from rig import cpu_microseconds, fresh, peak_mib
from scripted import Json, Request, calls
from serving import Client

SESSIONS, BATCH, IDLE_SECONDS, ANSWERS = 10_000, 20, 20, 20


def waiting_agent(request: Request) -> Iterator[Json]:
    messages = request.messages
    if any(message["role"] == "tool" for message in messages):
        yield {"content": "done"}
    elif "sleep" in messages[1]["content"]:
        yield calls(("wait_for", {"command": "test -e ready", "every": "1h"}))
    else:
        yield calls(("clarify", {"question": "Which colour?"}))


def start_sessions(client: Client) -> None:
    began = time.monotonic()
    for number in range(SESSIONS):
        client.call("/v1/sessions", {"id": f"s{number}", "prompt": "sleep" if number % 2 else "ask"})
        while number % BATCH == BATCH - 1 and client.call("/v1/sessions?status=running&limit=1")["items"]:
            time.sleep(0.02)
    print(f"{SESSIONS} sessions have begun to wait after {time.monotonic() - began:.0f} s", flush=True)


def report_idle(name: str, client: Client) -> None:
    time.sleep(5)
    before = cpu_microseconds(client.server.pid)
    time.sleep(IDLE_SECONDS)
    used = max(cpu_microseconds(client.server.pid) - before, 0) / 1000
    print(f"{name}: {used:.1f} ms of CPU in {IDLE_SECONDS} s, and a peak of {peak_mib(client.server.pid):.0f} MiB")


def measure(binary: Path) -> None:
    with fresh(binary) as rig:
        rig.script = waiting_agent
        client = Client(rig)
        start_sessions(client)
        report_idle("the server that started them", client)
        client.close()
        client = Client(rig)
        report_idle("a new server", client)
        times = []
        for item in client.call(f"/v1/inbox?limit={ANSWERS}")["items"]:
            answered = time.monotonic()
            client.call(f"/v1/inbox/{item['id']}", {"answer": "blue"})
            while rig.last.arrived < answered:
                time.sleep(0.001)
            times.append((rig.last.arrived - answered) * 1000)
            time.sleep(0.2)
        print(f"from an answer to the next request: median {statistics.median(times):.0f} ms, at most {max(times):.0f} ms")
        print(f"peak memory after that: {peak_mib(client.server.pid):.0f} MiB")
        client.close()
