// The real binary as a server, with a scratch home, a scripted model and a browser.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import os from "node:os";
import path from "node:path";
import { promisify } from "node:util";

import axe from "axe-core";
import { chromium } from "playwright-core";

const BINARY = process.env.HAKASE_BIN ?? new URL("../../target/debug/hakase", import.meta.url).pathname;
export const DESKTOP = { width: 1280, height: 800 };
export const PHONE = { width: 375, height: 760 };

export const say = (content) => ({ content });
export const call = (name, args) => ({ tool_calls: [{ index: 0, id: crypto.randomUUID(), function: { name, arguments: JSON.stringify(args) } }] });

export function launchBrowser() {
  return chromium.launch({ executablePath: process.env.CHROMIUM ?? "/usr/bin/chromium" });
}

export class Rig {
  /** For the start of a prompt, its replies in order. A reply may be a function that yields the pieces of one. */
  tasks = {};
  /** What the browser has reported as an error, and each request that it sent elsewhere. */
  problems = [];
  requests = [];

  static async start(browser, settings = {}) {
    const rig = new Rig();
    rig.browser = browser;
    rig.root = fs.realpathSync(fs.mkdtempSync(path.join(os.tmpdir(), "hakase-")));
    rig.work = path.join(rig.root, "shop");
    rig.model = http.createServer((request, response) => rig.reply(request, response)).listen(0, "127.0.0.1");
    await once(rig.model, "listening");
    rig.env = {
      PATH: process.env.PATH,
      HOME: rig.root,
      HAKASE_PROVIDER: "openai-compatible",
      HAKASE_MODEL: "scripted",
      HAKASE_BASE_URL: `http://127.0.0.1:${rig.model.address().port}/v1`,
    };
    fs.mkdirSync(rig.work);
    rig.write("../.hakase/config.json", JSON.stringify({ context_tokens: 10_000_000, prices: { scripted: { input: 3, output: 15 } }, ...settings }));
    await rig.serve();
    return rig;
  }

  async reply(request, response) {
    if (request.method !== "POST") return response.writeHead(404).end();
    const body = Buffer.concat(await request.toArray()).toString();
    const { messages } = JSON.parse(body);
    this.requests.push(messages);
    const prompt = JSON.stringify(messages.find(({ role }) => role === "user").content);
    const replies = Object.entries(this.tasks).find(([start]) => prompt.includes(start))?.[1] ?? [];
    const reply = replies[messages.filter(({ role }) => role === "assistant").length] ?? say("All done.");
    const send = (data) => response.write(`data: ${JSON.stringify(data)}\n\n`);
    for await (const delta of typeof reply === "function" ? reply() : [reply]) {
      if (response.destroyed) return;
      send({ choices: [{ delta }] });
    }
    send({ choices: [{ delta: {}, finish_reason: "stop" }], usage: { prompt_tokens: Math.round(body.length / 4), completion_tokens: 200 } });
    response.end("data: [DONE]\n\n");
  }

  /** Starts the server, on the port that it had before if it has had one. */
  async serve() {
    const address = this.url ? new URL(this.url).host : "127.0.0.1:0";
    this.server = spawn(BINARY, ["serve", "--listen", address], { cwd: this.work, env: this.env, stdio: ["ignore", "pipe", "ignore"] });
    this.url = String(await once(this.server.stdout, "data")).trim();
  }

  async kill(signal = "SIGKILL") {
    this.server.kill(signal);
    await once(this.server, "exit");
  }

  async run(...args) {
    const running = promisify(execFile)(BINARY, args, { cwd: this.work, env: this.env, maxBuffer: Infinity });
    running.child.stdin.end();
    return (await running).stdout;
  }

  write(name, text) {
    fs.mkdirSync(path.dirname(path.join(this.work, name)), { recursive: true });
    fs.writeFileSync(path.join(this.work, name), text);
  }

  read(name) {
    return fs.readFileSync(path.join(this.work, name), "utf8");
  }

  /** Opens the dashboard as a user does, with the link that `hakase web` prints. */
  async open(options = {}) {
    this.context = await this.browser.newContext({ viewport: DESKTOP, locale: "en-GB", ...options });
    const page = await this.context.newPage();
    page.on("pageerror", (error) => this.problems.push(error.message));
    page.on("console", (message) => message.text().includes("Content Security Policy") && this.problems.push(message.text()));
    page.on("request", (request) => /^http/.test(request.url()) && !request.url().startsWith(this.url) && this.problems.push(request.url()));
    this.link = (await this.run("web", "--no-open")).trim();
    await page.goto(this.link);
    await page.getByRole("heading", { name: "Inbox" }).waitFor();
    return page;
  }

  async close() {
    await this.context?.close();
    await this.kill("SIGTERM");
    this.model.closeAllConnections();
    this.model.close();
    fs.rmSync(this.root, { recursive: true, force: true, maxRetries: 5 });
  }
}

/** Checks what is shown with axe, and that it fits, in both themes and at both widths. SCREENSHOTS names a folder for pictures. */
export async function inspect(page, name) {
  await page.evaluate(axe.source);
  for (const [device, viewport, colorScheme] of [["phone", PHONE, "dark"], ["desktop", DESKTOP, "dark"], ["phone", PHONE, "light"], ["desktop", DESKTOP, "light"]]) {
    await page.setViewportSize(viewport);
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate(() => globalThis.axe.run({ resultTypes: ["violations"] }));
    const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
    assert.deepEqual(serious.map(({ id, nodes }) => `${name}, ${device}: ${id} at ${nodes[0].html}`), []);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${name} is too wide for a ${device}`);
    if (process.env.SCREENSHOTS) await page.screenshot({ path: path.join(process.env.SCREENSHOTS, `${name}-${device}-${colorScheme}.png`) });
  }
}
