// Drives the dashboard's main journeys in Chromium.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Rig, call, inspect, launchBrowser, say } from "./rig.js";

const CHART = `<svg xmlns="http://www.w3.org/2000/svg" width="420" height="140"><script>parent.wasRun = true</script>
  <polyline points="10,120 90,100 170,108 250,60 330,48 410,20" fill="none" stroke="#4650c9" stroke-width="3"/></svg>`;
const ANSWER = `Sales **rose by 18%** in the last quarter.

| Month | Orders |
|---|--:|
| October | 1,204 |
| November | 1,420 |

![Orders by month](outputs/orders.svg)`;

let browser;
before(async () => (browser = await launchBrowser()));
after(() => browser.close());

function journey(name, settings, steps) {
  test(name, { timeout: 300_000 }, async () => {
    const rig = await Rig.start(browser, settings);
    try {
      await steps(rig);
      assert.deepEqual(rig.problems, []);
    } finally {
      await rig.close();
    }
  });
}

const see = (place, text) => place.getByText(text).first().waitFor();
const press = (place, name) => place.getByRole("button", { name, exact: true }).first().click();
const go = (page, name) => page.getByRole("link", { name }).first().click();

/** Returns a promise, and the function that resolves it. */
function gate() {
  let open;
  return [new Promise((resolve) => (open = resolve)), open];
}

journey("a link signs one browser in, and a revoked token signs it out", {}, async (rig) => {
  const page = await rig.open();
  await see(page, "You are all caught up");
  await inspect(page, "inbox-empty");
  assert.ok(!page.url().includes("code"));
  assert.deepEqual(await rig.context.cookies(), []);
  for (const [section, words] of [["Sessions", "No sessions yet"], ["Jobs", "No jobs yet"], ["Usage", "Nothing was used"], ["Knowledge", "No notes yet"]]) {
    await go(page, section);
    await see(page, words);
  }
  await page.goto(`${rig.url}/#/sessions/absent`);
  await see(page, 'There is no session "absent"');
  await inspect(page, "error");

  const [{ name }] = JSON.parse(await rig.run("token", "list", "--json"));
  await rig.run("token", "revoke", name);
  await see(page, "Sign in to hakase");
  await page.goto(rig.link);
  await see(page, "has been used or has expired");
  await inspect(page, "sign-in");
  await page.getByLabel("Or paste a token").fill(await rig.run("token", "create", "phone"));
  await page.keyboard.press("Enter");
  await see(page, "You are all caught up");
});

journey("requests are approved, denied and answered in the inbox", { sandbox: { permissions: { patch: "ask" }, ask_commands: ["git push"] } }, async (rig) => {
  rig.write("prices.py", "def total(items):\n    return sum(item.price for item in items)\n");
  const [released, release] = gate();
  rig.tasks = {
    "Fix the rounding": [call("patch", { path: "prices.py", old_string: "return sum(item.price for item in items)", new_string: "return round(sum(item.price for item in items), 2)" })],
    "Publish": [call("system_exec", { command: "git push origin release" })],
    "Plan the move": [call("clarify", { question: "Which database should the orders move to?", choices: ["PostgreSQL", "SQLite"] })],
    "Compare": [async function* () { yield say(await released); }],
  };
  await rig.run("run", "Sum up last week's support tickets", "--session", "tickets");
  const prompts = { rounding: "Fix the rounding of order totals", move: "Plan the move off the old database", parsers: "Compare three CSV parsers on our exports" };
  for (const [session, prompt] of Object.entries(prompts)) await rig.run("run", prompt, "--session", session, "--detach");
  const page = await rig.open();
  await see(page, "2 requests wait for you");
  await see(page, "Latest results");
  await inspect(page, "inbox");
  await rig.run("run", "Publish the release", "--session", "publish", "--detach");
  const card = (text) => page.getByRole("article").filter({ hasText: text });

  await card("round(sum").getByRole("button", { name: "Approve" }).focus();
  await page.keyboard.press("Enter");
  await see(card("round(sum"), "Approved");
  await card("Which database").getByLabel("SQLite").check();
  await press(card("Which database"), "Answer");
  await see(page, "Answered: SQLite");
  await see(card("git push origin release"), "Allow system_exec?");
  await rig.run("deny", "publish", "--reason", "not today");
  await see(card("git push"), "Answered elsewhere");
  release("The second is the fastest.");
  await go(page, "Sessions");
  await page.locator(".badge", { hasText: "completed" }).nth(4).waitFor();
  assert.match(rig.read("prices.py"), /round/);
  assert.match(JSON.stringify(rig.requests), /The user answered: SQLite/);
  await inspect(page, "sessions");
  await page.keyboard.press("/");
  await page.keyboard.type("fastest");
  await page.getByText("Publish the release").waitFor({ state: "detached" });
  await see(page, "Compare three CSV parsers");
});

journey("a task is started, followed, steered, reviewed, undone and forked", {}, async (rig) => {
  // A page is sent only those pieces of a reply that are written after it has connected, so the model keeps writing.
  let isCounting = true;
  async function* count() {
    while (isCounting) yield await sleep(200, say("Counting. "));
    yield say("There are 2,624 orders.");
  }
  rig.write("notes.txt", "old\n");
  rig.tasks = {
    "Count the orders": [call("system_exec", { command: "echo 2624" }), count],
    "Chart our sales": [
      call("delegate_task", { goal: "Count the orders of each month" }),
      call("write_file", { path: "outputs/orders.svg", content: CHART }),
      call("system_exec", { command: "echo new > notes.txt" }),
      say(ANSWER),
    ],
  };
  const page = await rig.open();
  await press(page, "New task");
  await page.getByLabel("What should hakase do?").fill("Chart our sales for the last quarter");
  await inspect(page, "new-task");
  await page.keyboard.press("Control+Enter");
  await page.getByText("general_purpose-1").first().click();
  await see(page, "Counting.");
  await inspect(page, "session-live");
  await page.getByLabel("Message").fill("Leave refunds out");
  await press(page, "Send");
  await page.locator(".from-user", { hasText: "Leave refunds out" }).waitFor();
  isCounting = false;
  await page.getByRole("img", { name: "Orders by month" }).waitFor();
  await page.getByRole("button", { name: "Undo…" }).waitFor();
  await inspect(page, "session");

  await go(page, "report");
  await see(page, "echo new > notes.txt");
  await inspect(page, "report");
  await go(page, "files");
  await page.getByRole("img", { name: "outputs/orders.svg" }).waitFor();
  await inspect(page, "files");
  const download = page.waitForEvent("download");
  await press(page, "Download");
  assert.equal((await download).suggestedFilename(), "orders.svg");
  await go(page, "changes");
  await see(page, "+new");
  await inspect(page, "changes");
  await press(page, "Undo…");
  await see(page.getByRole("dialog"), "notes.txt");
  await inspect(page, "undo");
  await press(page, "Undo");
  await see(page, "No changes");
  assert.equal(rig.read("notes.txt"), "old\n");
  await press(page, "Fork…");
  await page.getByLabel("Name of the copy").fill("a name with spaces");
  await press(page, "Fork");
  await see(page.getByRole("alert"), "a session name has");
  await page.getByLabel("Name of the copy").fill("copy");
  await press(page, "Fork");
  await page.waitForURL(/sessions\/copy$/);
  await see(page, "rose by 18%");
});

journey("a session is stopped and resumed, and the page outlasts a kill of the server", {}, async (rig) => {
  const [released, release] = gate();
  rig.tasks = { go: [call("system_exec", { command: "echo first-step" }), async function* () { yield say(await released); }] };
  await rig.run("run", "go", "--session", "s", "--detach");
  const page = await rig.open();
  await page.goto(`${rig.url}/#/sessions/s`);
  await see(page, "first-step");
  await press(page, "Stop");
  await see(page, "stopped by the user");
  await press(page, "Resume");
  await page.locator(".page-header .badge", { hasText: "running" }).waitFor();
  await page.getByLabel("Message").fill("a draft");
  await rig.kill();
  await see(page, "Reconnecting");
  await rig.serve();
  release("The last word.");
  await see(page, "The last word.");
  await page.getByText("Reconnecting").waitFor({ state: "detached" });
  assert.equal(await page.locator(".step").count(), 1);
  assert.equal(await page.getByLabel("Message").inputValue(), "a draft");
});

journey("a long session opens at its end, and shows each earlier step once", {}, async (rig) => {
  const steps = Array.from({ length: 300 }, (_, step) => call("write_file", { path: `file-${step}`, content: "x" }));
  rig.tasks = { go: [...steps, say("The last word.")] };
  await rig.run("run", "go", "--session", "s");
  const page = await rig.open();
  await page.goto(`${rig.url}/#/sessions/s`);
  await see(page, "The last word.");
  assert.ok(await page.locator(".step").count() <= 110);
  await page.waitForFunction(() => scrollY > 0);
  const earlier = page.getByRole("button", { name: "Show earlier steps" });
  while (await earlier.isVisible()) {
    const shown = await page.locator(".step").count();
    await earlier.click();
    await page.waitForFunction((count) => document.querySelectorAll(".step").length > count || document.querySelector(".earlier").hidden, shown);
  }
  const names = (await page.locator(".step .summary").allTextContents()).filter(Boolean);
  assert.deepEqual(names, steps.map((_, step) => `file-${step}`));
});

journey("a job is added, run, read, edited, paused and removed, and its cost is charted", {}, async (rig) => {
  rig.tasks = { "What is new": [say("**Rust 2.0** is not out yet. See [the blog](https://blog.test/rust).")] };
  const page = await rig.open();
  await go(page, "Jobs");
  await press(page, "New job");
  await page.getByLabel("What should hakase do?").fill("What is new in Rust?");
  await page.getByLabel("Schedule").fill("whenever");
  await page.getByLabel("Name").fill("Rust news");
  await press(page, "Save");
  await page.locator("[name=schedule][aria-invalid=true]").waitFor();
  await inspect(page, "new-job");
  await page.getByLabel("Schedule").fill("every weekday at 8");
  await press(page, "Save");
  await see(page, "It has not run yet");
  await press(page, "Run now");
  await see(page, "is not out yet");
  await inspect(page, "job");
  await press(page, "Edit…");
  await page.getByLabel("Schedule").fill("every 2h");
  await press(page, "Save");
  await see(page, "every 2h (");
  await press(page, "Pause");
  await see(page, "None, since the job is paused");
  await go(page, "Jobs");
  await see(page, "last run ok");
  await inspect(page, "jobs");
  await rig.run("run", "Something else");
  await go(page, "Usage");
  await see(page.locator(".bar-chart").last(), "Rust news");
  await inspect(page, "usage");
  await go(page, "Jobs");
  await go(page, "Rust news");
  await press(page, "Remove…");
  await press(page, "Remove");
  await see(page, "No jobs yet");
});

journey("notes and skills are searched and read", {}, async (rig) => {
  rig.write("knowledge/heat pumps.md", "---\ntags: [energy]\nsources: [https://example.test/pumps]\n---\n# Heat pumps\n\nThey move heat. See [[Boilers]].\n");
  rig.write("knowledge/old/boilers.md", "# Boilers\n\nThey burn gas.\n");
  rig.write(".agents/skills/release/SKILL.md", "---\nname: release\ndescription: Write release notes\n---\nStart from !`git log`.\n");
  const page = await rig.open();
  await go(page, "Knowledge");
  await see(page, "They burn gas");
  await inspect(page, "knowledge");
  await page.getByRole("searchbox").fill("move");
  await page.getByText("They burn gas").waitFor({ state: "detached" });
  await go(page, "Heat pumps");
  await see(page, "https://example.test/pumps");
  await inspect(page, "note");
  await go(page, "Boilers");
  await see(page, "Linked from");
  await go(page, "Skills");
  await see(page, "Write release notes");
  await inspect(page, "skills");
  await page.getByRole("searchbox").fill("release notes");
  await page.getByText("built in").first().waitFor({ state: "detached" });
  await go(page, "release");
  await see(page, "Once it is verified, loading it runs");
  await inspect(page, "skill");
});

journey("what an agent writes stays text, and loads nothing", { sandbox: { permissions: { system_exec: "ask" } } }, async (rig) => {
  const markup = "<img src=x onerror='window.wasRun=true'><script>window.wasRun=true</script>";
  rig.tasks = {
    go: [
      call("write_file", { path: "outputs/page.html", content: markup }),
      call("write_file", { path: "outputs/orders.svg", content: CHART }),
      say(`${markup}\n\n[click](javascript:window.wasRun=true) ![pixel](http://127.0.0.1:9/pixel.png) ![chart](outputs/orders.svg)\n\n# dialog-title`),
      call("system_exec", { command: "echo safe \u202e; rm x" }),
    ],
  };
  await rig.run("run", `go ${markup}`, "--session", "s");
  const page = await rig.open();
  await page.goto(`${rig.url}/#/sessions/s`);
  assert.match(await page.getByRole("img", { name: "chart" }).getAttribute("src"), /^data:image\/svg/);
  assert.equal(await page.locator("main :is(script, [onerror], [id], [href^=javascript])").count(), 0);
  await page.getByLabel("Message").fill("more");
  await press(page, "Send");
  await see(page.getByRole("article"), "‹U+202E›");
  await inspect(page, "session-request");
  await go(page, "files");
  await page.getByText("outputs/page.html").click();
  await page.locator(".code", { hasText: "<script>" }).waitFor();
  assert.equal(await page.evaluate(() => globalThis.wasRun), undefined);
});
