"""Plays a user and a model around the real binary, for the official MCP conformance suite.

usage: client.py HAKASE SERVER_URL

The model calls each tool that it is offered. The user signs in when hakase asks for that, and answers each question
with its default or its first choice. All that reaches the server comes from hakase.
"""

import contextlib
import fcntl
import json
import os
import pty
import re
import select
import subprocess
import sys
import tempfile
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HAKASE, URL = sys.argv[1], sys.argv[-1]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
MAX_SIGN_INS = 3
SAMPLES = {"number": 2, "integer": 2, "boolean": True, "object": {}, "array": []}


def calls_for(tools):
    if "toolCalls" in CONTEXT:
        return [(f"mcp_s_{call['name']}", call["arguments"]) for call in CONTEXT["toolCalls"]]
    calls = []
    for tool in tools:
        fields = tool["parameters"].get("properties", {})
        arguments = {name: SAMPLES.get(fields[name].get("type"), "x") for name in tool["parameters"].get("required", [])}
        if "schema" in arguments:
            arguments["schema"] = next(other["parameters"] for other in tools if other["name"].endswith("2020_12_tool"))
        if tool["name"] == "read_mcp_resource":
            calls += [(tool["name"], {"server": "s"}), (tool["name"], {"server": "s", "uri": "file:///a.txt"})]
        elif tool["name"].startswith("mcp_"):
            calls.append((tool["name"], arguments))
    return calls


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        has_called = any(message["role"] == "tool" for message in request["messages"])
        calls = [] if has_called else calls_for([tool["function"] for tool in request.get("tools", [])])
        calls = [
            {"index": index, "id": f"c{index}", "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
            for index, (name, given) in enumerate(calls)
        ]
        delta = {"tool_calls": calls} if calls else {"content": "done"}
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": "tool_calls" if calls else "stop"}]}
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *_):
        pass


def answer_to(question):
    if "(default: " in question:
        return b"default\n"
    return b"x\n" if "Type it" in question else b"1\n"


def run_task(start):
    """Runs one task at a terminal, and returns what it showed."""
    keyboard, terminal = pty.openpty()
    process = start("run", "go", preexec_fn=lambda: os.login_tty(terminal))
    os.close(terminal)
    shown = ""
    # Reading fails once hakase has exited.
    with contextlib.suppress(OSError):
        while True:
            # hakase drops what is typed before it listens, so the user answers whenever the terminal is quiet.
            if select.select([keyboard], [], [], 0.5)[0]:
                shown += os.read(keyboard, 4096).decode(errors="replace")
            elif details := re.findall(r'" asks: .*\n(.*)\n', shown):
                os.write(keyboard, answer_to(details[-1]))
    process.wait()
    return shown


def sign_in(start):
    """Signs in as a browser would, and returns whether hakase has accepted the result."""
    process = start("mcp", "login", "s", stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
    for line in process.stderr:
        print(line, end="", file=sys.stderr)
        if line.startswith("http"):
            try:
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(line.strip()).close()
            except urllib.error.URLError:
                process.kill()
    return process.wait() == 0


def main(folder):
    model = ThreadingHTTPServer(("127.0.0.1", 0), Model)
    threading.Thread(target=model.serve_forever, daemon=True).start()
    oauth = {"clientId": CONTEXT.get("client_id"), "clientSecret": CONTEXT.get("client_secret")}
    if SCENARIO == "auth/basic-cimd":
        oauth["clientMetadataUrl"] = "https://conformance-test.local/client-metadata.json"
    settings = {
        "provider": "openai-compatible",
        "base_url": f"http://127.0.0.1:{model.server_port}/v1",
        "model_name": "m",
        "context_tokens": 200_000,
        "toolsets": [],
        "mcpServers": {"s": {"url": URL, "oauth": oauth}},
    }
    for name in ["home", "work"]:
        (folder / name).mkdir()
    (folder / "home/config.json").write_text(json.dumps(settings))
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), "HAKASE_HOME": str(folder / "home")}

    def start(*arguments, **streams):
        return subprocess.Popen([HAKASE, *arguments], cwd=folder / "work", env=variables, text=True, **streams)

    for sign_ins in range(MAX_SIGN_INS + 1):
        printed = run_task(start)
        if "is not ready after" in printed:
            printed = run_task(start)
        print(printed, file=sys.stderr)
        if "hakase mcp login" not in printed:
            return 0
        if sign_ins == MAX_SIGN_INS or not sign_in(start):
            return 1
    return 1


# The suite starts all its scenarios at once. They take turns, since a run waits only three seconds for its server.
with tempfile.TemporaryDirectory() as scratch, open(__file__) as turn:
    fcntl.flock(turn, fcntl.LOCK_EX)
    sys.exit(main(Path(scratch)))
