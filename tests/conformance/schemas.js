// Checks messages against the schemas that the two protocols publish.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { runInNewContext } from "node:vm";

import { parseExpressionAt } from "acorn";
import Ajv from "ajv/dist/2020.js";

const read = (path) => readFileSync(new URL(`node_modules/${path}`, import.meta.url), "utf8");

export const acpSchema = () => JSON.parse(read("@agentclientprotocol/sdk/schema/v1/schema.json"));

/** Returns the schema of a revision of MCP. No package has it as a file, but the conformance suite has it in its code. */
export function mcpSchema(revision) {
  const code = read("@modelcontextprotocol/conformance/dist/index.js");
  const starts = code.matchAll(/\{\$schema:`[^`]*2020-12[^`]*`,\$defs:\{Annotations/g);
  const schemas = [...starts].map(({ index }) => {
    const node = parseExpressionAt(code, index, { ecmaVersion: "latest" });
    return JSON.parse(JSON.stringify(runInNewContext(`(${code.slice(index, (node.expressions?.[0] ?? node).end)})`)));
  });
  return schemas.find((schema) => "DiscoverRequest" in schema.$defs === (revision === "2026-07-28"));
}

/** Returns a function that fails unless a value fits the named definition of this schema. */
export function checker(schema) {
  const ajv = new Ajv({ strict: false, validateFormats: false }).addSchema(schema, "protocol");
  return (name, value) => {
    const fits = ajv.getSchema(`protocol#/$defs/${name}`);
    assert.ok(fits(value), `${name}: ${ajv.errorsText(fits.errors)} in ${JSON.stringify(value)}`);
  };
}
