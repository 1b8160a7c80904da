// Drives a task through `hakase acp` with the official ACP client, and checks each line that hakase sends.
//
// usage: node acp_client.js BINARY

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { PassThrough, Readable, Writable } from "node:stream";
import { text } from "node:stream/consumers";

import { client, ndJsonStream } from "@agentclientprotocol/sdk";

import { acpSchema, checker } from "./schemas.js";

const agent = spawn(process.argv[2], ["acp"], { stdio: ["pipe", "pipe", "inherit"] });
const toAgent = new PassThrough();
toAgent.pipe(agent.stdin);
const sent = text(toAgent.pipe(new PassThrough()));
const received = text(agent.stdout.pipe(new PassThrough()));
const stream = ndJsonStream(Writable.toWeb(toAgent), Readable.toWeb(agent.stdout.pipe(new PassThrough())));

const updates = [];
const commandStarted = Promise.withResolvers();
await client({ name: "test" })
  .onRequest("session/request_permission", ({ params }) => {
    const { optionId } = params.options.find((option) => option.kind === "allow_once");
    return { outcome: { outcome: "selected", optionId } };
  })
  .onRequest("elicitation/create", () => ({ action: "accept", content: { answer: "yes" } }))
  .onNotification("session/update", ({ params: { update } }) => {
    updates.push(update);
    if (update.kind === "execute") commandStarted.resolve();
  })
  .connectWith(stream, async (context) => {
    const clientCapabilities = { elicitation: { form: {} }, session: { notices: {} } };
    await context.request("initialize", { protocolVersion: 1, clientCapabilities });
    const place = { cwd: process.cwd(), mcpServers: [] };
    const { sessionId } = await context.request("session/new", place);
    const prompt = (text) => context.request("session/prompt", { sessionId, prompt: [{ type: "text", text }] });
    await context.request("session/set_mode", { sessionId, modeId: "default" });
    await context.request("session/set_config_option", { sessionId, configId: "model", value: "other" });
    assert.equal((await prompt("go")).stopReason, "end_turn");

    const held = prompt("now wait");
    await commandStarted.promise;
    await context.notify("session/cancel", { sessionId });
    assert.equal((await held).stopReason, "cancelled");

    assert.equal((await context.request("session/list", {})).sessions[0].sessionId, sessionId);
    await context.request("session/close", { sessionId });
    await assert.rejects(prompt("closed"), { code: -32002 });
    await context.request("session/load", { sessionId, ...place });
    await context.request("session/delete", { sessionId });
  });
toAgent.end();
assert.deepEqual(await once(agent, "exit"), [0, null]);

const kinds = new Set(updates.map((update) => update.sessionUpdate));
const expected = `user_message_chunk agent_message_chunk agent_thought_chunk tool_call tool_call_update plan usage_update
  available_commands_update current_mode_update config_option_update session_info_update`;
assert.deepEqual(expected.split(/\s+/).filter((kind) => !kinds.has(kind)), []);

// The schema's own root lets any result pass as that of an extension, so each message is checked against its own type.
const schema = acpSchema();
const check = checker(schema);
const typeOf = (method, isResponse) =>
  Object.keys(schema.$defs).find((name) => schema.$defs[name]["x-method"] === method && name.endsWith("Response") === isResponse);
const messagesIn = (lines) => lines.trimEnd().split("\n").map((line) => JSON.parse(line));
const methods = new Map(messagesIn(await sent).filter((message) => message.method).map(({ id, method }) => [id, method]));
const messages = messagesIn(await received);
for (const { jsonrpc, id, method, params, result, error } of messages) {
  assert.equal(jsonrpc, "2.0");
  if (error) check("Error", error);
  else if (method) check(typeOf(method, false), params);
  else check(typeOf(methods.get(id), true), result);
}
console.log(`${messages.length} messages fit the schema`);
