"""An MCP server for the tests that has resources, prompts, questions and tasks. It speaks on standard input.

With the argument `newer` it speaks the protocol of 2026-07-28, and keeps no state but the files in its folder.
"""

import json
import os
import sys
import time

IS_NEWER = "newer" in sys.argv
FORM = {
    "mode": "form",
    "message": "Book a table",
    "requestedSchema": {
        "type": "object",
        "properties": {"place": {"type": "string", "enum": ["inside", "outside"]}, "seats": {"type": "integer", "maximum": 8}},
        "required": ["place", "seats"],
    },
}
TASK = {"taskId": "t1", "createdAt": "2026-01-01T00:00:00Z", "lastUpdatedAt": "2026-01-01T00:00:00Z", "ttlMs": None, "pollIntervalMs": 50}


def send(message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(word):
    with open("log", "a") as log:
        print(word, file=log)


def text(words):
    return {"content": [{"type": "text", "text": words}]}


def book(params):
    if "inputResponses" in params:
        return text(f"{params['requestState']} {json.dumps(params['inputResponses']['form'])}")
    note("asked")
    if IS_NEWER:
        requests = {"form": {"method": "elicitation/create", "params": FORM}}
        return {"resultType": "input_required", "inputRequests": requests, "requestState": "STATE"}
    send({"id": "question", "method": "elicitation/create", "params": FORM})
    return text(json.dumps(json.loads(sys.stdin.readline()).get("result")))


def result_of(method, params):
    capabilities = {"tools": {}, "resources": {}, "prompts": {}}
    match method:
        case "initialize" if not IS_NEWER:
            return {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": {"name": "a", "version": "1"}}
        case "server/discover":
            return {"supportedVersions": ["2026-07-28"], "capabilities": capabilities, "ttlMs": 0, "cacheScope": "private"}
        case "tools/list":
            return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ["book", "build"]]}
        case "tools/call" if params["name"] == "book":
            return book(params)
        case "tools/call":
            note("started")
            return {"resultType": "task", "status": "working", **TASK}
        case "tasks/get" if os.path.exists("release"):
            return {"status": "completed", "result": text("BUILT"), **TASK}
        case "tasks/get":
            open("polled", "w").close()
            return {"status": "working", **TASK}
        case "tasks/cancel":
            # Stopping a real job takes a moment, in which the server must not be shut down.
            time.sleep(0.2)
            note("cancelled")
            return {}
        case "resources/list":
            return {"resources": [{"uri": "note://menu", "name": "The menu"}]}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": "SOUP"}]}
        case "prompts/list":
            return {"prompts": [{"name": "order", "arguments": [{"name": "dish", "required": True}, {"name": "wish"}]}]}
        case "prompts/get":
            return {"messages": [{"role": "user", "content": {"type": "text", "text": "ORDER {dish}: {wish}".format(**params["arguments"])}}]}
    return None


while line := sys.stdin.readline():
    message = json.loads(line)
    if "id" in message and "method" in message:
        result = result_of(message["method"], message.get("params") or {})
        if result is None:
            send({"id": message["id"], "error": {"code": -32601, "message": "no such method"}})
        else:
            send({"id": message["id"], "result": {"resultType": "complete", **result} if IS_NEWER else result})
