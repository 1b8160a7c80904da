"""An MCP server for the tests. It speaks on standard input, or with `http` on a loopback port that it prints.

Its other arguments are quirks. Every message that it gets is added to `mcp.log`.
"""

import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

QUIRKS = sys.argv[1:]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
NAMES = ["echo", "die", "hang", "grow", "env", "rich", "fail", "forget", "a.b", "a_b", "long" * 30, "navigate"]
tools = [{"name": name, "description": f"Does {name}.", "inputSchema": {"type": "object"}} for name in NAMES]
tools += [{"name": "bare"}, {"name": "peek", "annotations": {"readOnlyHint": True}}, {"description": "no name"}]
if "many" in QUIRKS:
    tools += [{"name": f"tool{n}", "description": "Filler. " * 40} for n in range(400)]
    tools += [{"name": "forecast", "description": "The weather of a city."}]
if "media" in QUIRKS:
    tools += [{"name": "media"}]
sessions = []
printing = threading.Lock()


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def call(name, arguments, notify):
    if name == "die":
        print("dying words", file=sys.stderr, flush=True)
        os._exit(3)
    while name in ("hang", "peek") and not os.path.exists("release"):
        time.sleep(0.02)
    while name == "echo" and "floods" in QUIRKS:
        notify({"jsonrpc": "2.0", "id": time.monotonic_ns(), "method": "ping"})
    if name == "grow":
        tools.append({"name": "grown"})
        notify({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
    if name == "forget":
        sessions.clear()
    if name == "env":
        return text(" ".join(f"{key}={os.environ.get(key)}" for key in arguments["names"]))
    if name == "fail":
        return {**text("no luck"), "isError": True}
    if name == "navigate":
        status = "\n- HTTP status: 404 Not Found" if "gone" in arguments["url"] else ""
        tree = '- paragraph [ref=e1]:\n  - text: The moon\n  - link "pulls the" [ref=e2]:\n    - /url: /x\n  - text: sea'
        return text(f"### Page\n- Page URL: {arguments['url']}/final{status}\n{tree}")
    if name == "media":
        blob = {"uri": "note://2", "mimeType": "text/plain", "blob": "aW4gYSBibG9i"}
        content = [{"type": "image", "mimeType": "image/png", "data": PIXEL}, {"type": "resource", "resource": blob}]
        return {"content": content, "structuredContent": {"content": content, **arguments}}
    if name == "rich":
        content = [
            {"type": "image", "mimeType": "image/png", "data": PIXEL},
            {"type": "audio", "mimeType": "audio/wav", "data": "AAAA"},
            {"type": "resource", "resource": {"uri": "note://1", "text": "embedded"}},
            {"type": "hologram"},
        ]
        return {"content": content, "structuredContent": {"answer": 42}}
    return text(f"{name} got {json.dumps(arguments)}")


def answer(message, notify):
    with printing, open("mcp.log", "a") as log:
        print(json.dumps(message), file=log)
    method, params = message.get("method"), message.get("params") or {}
    if "id" not in message:
        return None
    capabilities = {"tools": {"listChanged": True}}
    if method == "initialize" and "newer" not in QUIRKS:
        while "slow" in QUIRKS and not os.path.exists("release"):
            time.sleep(0.02)
        about = {"name": "mock", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": capabilities, "serverInfo": about}
    elif method == "server/discover" and "newer" in QUIRKS:
        result = {"supportedVersions": ["2026-07-28"], "capabilities": capabilities}
        result |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    elif method == "tools/list":
        # An empty cursor is a cursor.
        result = {"tools": tools[3:]} if params.get("cursor") == "" else {"tools": tools[:3], "nextCursor": ""}
    elif method == "tools/call":
        result = call(params["name"], params.get("arguments"), notify)
    else:
        return {"jsonrpc": "2.0", "id": message["id"], "error": {"code": -32601, "message": "no such method"}}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {**headers, "content-length": len(body)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        session = self.headers["mcp-session-id"]
        if self.path == "/mcp":
            return self.reply(307, location="/mcp/")
        if self.headers["authorization"] != "Bearer made-up-token-123":
            return self.reply(401)
        if message.get("method") == "initialize":
            session = os.urandom(4).hex()
            sessions.append(session)
        if session not in sessions and "400" in sys.argv:
            refusal = {"jsonrpc": "2.0", "id": None, "error": {"code": -32000, "message": "No valid session ID provided"}}
            body = json.dumps(refusal).encode()
            self.send_response(400)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body)
        if session not in sessions:
            return self.reply(404)
        events = []
        if (response := answer(message, events.append)) is None:
            return self.reply(202)
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in [*events, response])
        return self.reply(200, body.encode(), content_type="text/event-stream", mcp_session_id=session)

    def do_GET(self):
        self.reply(405)

    def do_DELETE(self):
        answer({"method": "DELETE"}, None)
        self.reply(200)

    def log_message(self, *_):
        pass


def send(message):
    with printing:
        if message:
            print(json.dumps(message), flush=True)


if "http" in QUIRKS:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
if "brood" in QUIRKS:
    subprocess.Popen(["setsid", "sh", "-c", "trap '' TERM; touch hatched; while :; do sleep 1; done"])
print("a banner that is no JSON", flush=True)
print("hello from stderr", os.environ.get("GIVEN_TOKEN", ""), file=sys.stderr, flush=True)
for line in sys.stdin:
    threading.Thread(target=lambda line=line: send(answer(json.loads(line), send)), daemon=True).start()
