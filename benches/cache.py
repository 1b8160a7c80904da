"""How much of each request repeats the start of the same agent's last one, which is what a provider can cache.

One session of 200 steps is run on each wire. It delegates, loads skills, gets MCP tools late, and is killed and resumed.
"""

import json
import os
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from rig import Rig, fresh
from scripted import Json, Server

STEPS, SUB_AGENT_STEPS, DELEGATE_EVERY, SKILL_AT, MCP_AT, KILL_AT = 200, 8, 25, (10, 110), 60, 130
MCP_SERVER = Path(__file__).resolve().parent.parent / "tests/it/support/mcp_server.py"
# For each provider, the fields that make up the prompt, in the order in which its server reads them.
PROMPT_FIELDS = {
    "openai-compatible": ("tools", "messages"),
    "openai": ("tools", "instructions", "input"),
    "anthropic": ("tools", "system", "messages"),
    "gemini": ("tools", "systemInstruction", "contents"),
}
Call = tuple[str, Json]


def reply(provider: str, call: Call | None, tokens: int) -> Json:
    """Return a whole reply on this provider's wire, with signed reasoning. With no call it is the answer."""
    name, arguments = call or ("", {})
    call_id, signature = os.urandom(6).hex(), os.urandom(200).hex()
    if provider == "anthropic":
        block = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        thinking = {"type": "thinking", "thinking": "Next.", "signature": signature}
        content = [thinking, block if call else {"type": "text", "text": "Done."}]
        return {"type": "message", "content": content, "stop_reason": "end_turn", "usage": {"input_tokens": tokens}}
    if provider == "gemini":
        part: Json = {"functionCall": {"name": name, "args": arguments}} if call else {"text": "Done."}
        candidate = {"content": {"parts": [{**part, "thoughtSignature": signature}]}, "finishReason": "STOP"}
        return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": tokens}}
    function = {"name": name, "arguments": json.dumps(arguments)}
    if provider == "openai":
        item = {"type": "function_call", "call_id": call_id, **function}
        reasoning = {"type": "reasoning", "summary": [], "encrypted_content": signature}
        output = [reasoning, item if call else {"type": "message", "content": [{"text": "Done."}]}]
        return {"object": "response", "output": output, "usage": {"input_tokens": tokens}}
    message: Json = {"tool_calls": [{"id": call_id, "function": function}]} if call else {"content": "Done."}
    choice = {"message": {**message, "reasoning_content": "Next."}, "finish_reason": "stop"}
    return {"choices": [choice], "usage": {"prompt_tokens": tokens}}


class Session:
    """Plays the model, and adds up the bytes."""

    def __init__(self, rig: Rig, provider: str) -> None:
        self.rig, self.provider = rig, provider
        self.steps = Counter[str]()
        self.last: dict[str, bytes] = {}
        self.sent = self.repeated = self.tool_changes = 0
        self.tools: dict[str, Json] = {}

    def answer(self, body: Json) -> Json:
        fields = PROMPT_FIELDS[self.provider]
        prompt = "".join(json.dumps(body[field]) for field in fields).encode()
        opening = json.dumps(next(item for item in body[fields[-1]] if item.get("role") == "user"))
        agent = "orchestrator" if "The whole task" in opening else opening
        self.sent += len(prompt)
        if agent in self.last:
            self.repeated += len(os.path.commonprefix([self.last[agent], prompt]))
            self.tool_changes += self.tools[agent] != body["tools"]
        self.last[agent], self.tools[agent] = prompt, body["tools"]
        self.steps[agent] += 1
        return reply(self.provider, self.next_call(agent, self.steps[agent]), len(prompt) // 4)

    def next_call(self, agent: str, step: int) -> Call | None:
        work: Call = ("system_exec", {"command": f"seq {step}000 {step}150"})
        if agent != "orchestrator":
            return work if step < SUB_AGENT_STEPS else None
        if step == MCP_AT:
            (self.rig.work / "release").touch()
        if step == KILL_AT:
            self.rig.process.kill()
        if step in SKILL_AT:
            return "load_markdown_skill", {"name": f"skill-{step}"}
        if step % DELEGATE_EVERY == 0 and step < STEPS:
            return "delegate_task", {"goal": f"Part {step}"}
        return work if step < STEPS else None


def run(binary: Path, provider: str) -> Session:
    with fresh(binary) as rig:
        session = Session(rig, provider)

        class Model(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                answer = session.answer(json.loads(self.rfile.read(int(self.headers["content-length"]))))
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            def log_message(self, format: str, *args: object) -> None:
                pass

        server = Server(("127.0.0.1", 0), Model)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rig.env |= {"HAKASE_PROVIDER": provider, "HAKASE_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1"}
        rig.configure(mcpServers={"late": {"command": sys.executable, "args": [str(MCP_SERVER), "slow"]}})
        for step in SKILL_AT:
            (folder := rig.home / "skills" / f"skill-{step}").mkdir(parents=True)
            (folder / "SKILL.md").write_text(f"---\nname: skill-{step}\ndescription: A way to count\n---\n" + "Count. " * 400)
        rig.start("run", "The whole task", "--session", "s").wait()
        rig.run("resume", "s")
        server.shutdown()
        if not all(word in session.last["orchestrator"] for word in (b"Count. Count.", b"mcp_late_echo")):
            raise RuntimeError("the skills or the MCP tools never reached the model")
        return session


def measure(binary: Path) -> None:
    for provider in PROMPT_FIELDS:
        session = run(binary, provider)
        print(
            f"{provider}: {session.repeated / session.sent:.1%} of the input bytes repeat, "
            f"over {session.steps.total()} requests of {len(session.steps)} agents; changes of tools: {session.tool_changes}"
        )
