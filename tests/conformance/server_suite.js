// Runs the server scenarios of the MCP conformance suite against `hakase serve`. The suite cannot send a token, so it goes
// through a relay that adds one, and changes nothing else.
//
// usage: node server_suite.js ADDRESS TOKEN [arguments of the suite]

import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { fileURLToPath } from "node:url";

const [address, token, ...more] = process.argv.slice(2);
const relay = createServer((incoming, outgoing) => {
  const headers = [...incoming.rawHeaders, "Authorization", `Bearer ${token}`];
  const forwarded = request(`http://${address}${incoming.url}`, { method: incoming.method, headers }, (response) => {
    response.pipe(outgoing.writeHead(response.statusCode, response.rawHeaders));
  });
  incoming.pipe(forwarded.on("error", () => outgoing.destroy()));
});
await once(relay.listen(0, "127.0.0.1"), "listening");

const beside = (path) => fileURLToPath(new URL(path, import.meta.url));
const suite = beside("node_modules/@modelcontextprotocol/conformance/dist/index.js");
const url = `http://127.0.0.1:${relay.address().port}/mcp`;
const given = ["server", "--url", url, "--suite", "all", "--expected-failures", beside("expected-failures.yaml"), ...more];
const [code] = await once(spawn(process.execPath, [suite, ...given], { stdio: "inherit" }), "exit");
process.exit(code);
