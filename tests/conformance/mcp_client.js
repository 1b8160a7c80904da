// Drives a task with the official MCP client, on each transport and in each revision, and checks each message that
// hakase sends.
//
// usage: node mcp_client.js BINARY URL TOKEN

import assert from "node:assert/strict";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

import { checker, mcpSchema } from "./schemas.js";

const [command, url, token] = process.argv.slice(2);
const transports = [
  () => new StdioClientTransport({ command, args: ["mcp", "serve"], env: process.env }),
  () => new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${token}` } } }),
];
// The tasks extension has no types in the revision's schema. Its client checks those messages itself.
const RESULTS = {
  initialize: "InitializeResult",
  "server/discover": "DiscoverResult",
  "tools/list": "ListToolsResult",
  "tools/call": "CallToolResult",
  "prompts/list": "ListPromptsResult",
  "prompts/get": "GetPromptResult",
};

/** Returns a list that gets each message which arrives on this transport, with the method that it answers. */
function record(transport) {
  const methods = new Map();
  const received = [];
  const send = transport.send.bind(transport);
  transport.send = (message, options) => {
    methods.set(message.id, message.method);
    return send(message, options);
  };
  let deliver;
  Object.defineProperty(transport, "onmessage", {
    get: () => deliver,
    set: (handler) => {
      deliver = (message, extra) => {
        received.push([methods.get(message.id), structuredClone(message)]);
        handler?.(message, extra);
      };
    },
  });
  return received;
}

async function drive(transport, revision) {
  const received = record(transport);
  const tasks = revision === "2026-07-28" ? new TasksClientExtension() : null;
  const options = tasks ? { versionNegotiation: { mode: { pin: revision } }, extensions: [tasks] } : {};
  const client = new Client({ name: "test", version: "1" }, options);
  await client.connect(transport);
  const use = async (name, given) => (await client.callTool({ name, arguments: given })).structuredContent;

  assert.ok((await client.listTools()).tools.some((tool) => tool.name === "run_task"));
  const request = { prompt: "go", wait_seconds: 0 };
  let ended;
  if (tasks) {
    const { task } = await tasks.callTool({ name: "run_task", arguments: request });
    ended = (await tasks.waitFor(task.taskId, { pollIntervalMs: 100 })).result.structuredContent;
  } else {
    const { task_id, status } = await use("run_task", request);
    assert.equal(status, "running");
    ended = await use("task_status", { task_id, wait_seconds: 50 });
  }
  assert.equal(ended.answer, "Slept");
  assert.match(ended.report, /sleep 1/);
  assert.equal((await use("search_knowledge", { query: "moon" })).notes[0].title, "Tides");
  assert.ok((await client.callTool({ name: "stop_task", arguments: {} })).isError);
  await assert.rejects(client.getPrompt({ name: "none" }), { code: -32602 });
  await client.getPrompt({ name: (await client.listPrompts()).prompts[0].name });
  await client.close();

  const check = checker(mcpSchema(revision));
  assert.ok(received.length >= 8);
  for (const [method, message] of received) {
    check("JSONRPCMessage", message);
    if (message.result && message.result.resultType !== "task") check(RESULTS[method] ?? "Result", message.result);
  }
  console.log(`${received.length} messages fit the schema of ${revision}`);
}

for (const open of transports) {
  for (const revision of ["2025-11-25", "2026-07-28"]) await drive(open(), revision);
}
