// One session: its heading, what can be done with it, and its tabs.

import { get, send, watch } from "../api.js";
import { warnings } from "../content.js";
import { element, fill } from "../dom.js";
import { field, openDialog } from "../forms.js";
import { count, folderName, pageLink, pathOf, spending } from "../format.js";
import { actionButton, backLink, badge, emptyState, messageOf, pageHeader, tabs, toast } from "../widgets.js";
import { activityTab } from "./activity.js";
import { changesTab, filesTab, reportTab } from "./results.js";

const TABS = { activity: activityTab, report: reportTab, changes: changesTab, files: filesTab };

/** @param {View} view */
export async function sessionPage({ root, signal, path: [id = "", tabName = "activity"] }) {
  /** @type {() => Promise<SessionDetails>} */
  const load = () => get(pathOf("sessions", id), signal);
  const first = await load();
  const facts = element("span", { class: "facts" });
  let latest = first;
  const buttons = sessionButtons(id, () => latest);
  const links = Object.keys(TABS).map((name) => ({ name, href: pageLink("sessions", id, name), isCurrent: name === tabName }));
  const body = element("div", { class: "tab-body" });
  const header = pageHeader(first.title || id, facts, buttons.giveUp, buttons.undo, buttons.fork);
  // This row stays in view, so that a long session can be stopped from anywhere in it.
  const tabRow = element("div", { class: "tab-row" }, tabs("Views of the session", "tabs", links), buttons.stop, buttons.resume);
  fill(root, backLink("Sessions", "#/sessions"), header, tabRow, body);

  /** @param {SessionDetails} session */
  const show = (session) => {
    latest = session;
    const { status, workspace, cost } = session;
    fill(facts, badge(status), element("span", { title: workspace }, `${folderName(workspace)} · ${id}`), element("span", {}, spending(cost)));
    const isRunning = status === "running";
    buttons.stop.hidden = !isRunning;
    buttons.giveUp.hidden = status !== "paused";
    buttons.resume.hidden = isRunning || status === "completed";
    buttons.undo.hidden = isRunning;
    buttons.fork.hidden = isRunning;
  };
  show(first);
  const showTab = Object.entries(TABS).find(([name]) => name === tabName)?.[1] ?? activityTab;
  showTab(body, id, signal).catch((error) => fill(body, emptyState("alert", "This cannot be shown", messageOf(error))));
  await watch(signal, load, show);
}

/**
 * @param {string} id
 * @param {() => SessionDetails} current
 * @returns {Record<"stop" | "giveUp" | "resume" | "undo" | "fork", HTMLElement>}
 */
function sessionButtons(id, current) {
  const stop = () => send(pathOf("sessions", id, "stop"));
  return {
    resume: actionButton("Resume", () => (current().at_limit ? askForLimits(current()) : send(pathOf("sessions", id, "resume"))), "primary"),
    stop: actionButton("Stop", stop),
    giveUp: actionButton("Stop", stop),
    undo: actionButton("Undo…", () => previewUndo(id)),
    fork: actionButton("Fork…", () => {
      const name = element("input", { name: "id", placeholder: "Optional" });
      const fork = async () => {
        /** @type {Session} */
        const copy = await send(pathOf("sessions", id, "fork"), { id: name.value.trim() || undefined });
        location.hash = pageLink("sessions", copy.id);
      };
      openDialog("Fork this session", "Fork", fork, field("Name of the copy", name, "The copy has the same history, and works in the same folder."));
    }),
  };
}

/**
 * Resumes a session that has reached a limit, with the higher ones that the user gives.
 * @param {SessionDetails} session
 */
function askForLimits({ id, reason }) {
  const input = (/** @type {string} */ name) => element("input", { name: `limits.${name}`, type: "number", min: "0", step: "any", placeholder: "Unchanged" });
  const inputs = { max_steps: input("max_steps"), tokens: input("tokens"), usd: input("usd"), timeout_ms: input("timeout_ms") };
  const resume = () => {
    const given = Object.entries(inputs).filter(([, { value }]) => value !== "");
    const limits = given.map(([name, { valueAsNumber }]) => [name, name === "timeout_ms" ? Math.round(valueAsNumber * 60_000) : valueAsNumber]);
    return send(pathOf("sessions", id, "resume"), { limits: Object.fromEntries(limits) });
  };
  openDialog("Resume with a higher limit", "Resume", resume,
    ...warnings([reason ?? ""]),
    element("div", { class: "columns" },
      field("Steps in all", inputs.max_steps), field("Tokens in all", inputs.tokens), field("Dollars in all", inputs.usd), field("Minutes in all", inputs.timeout_ms)));
}

/**
 * Shows what an undo would do, and does it if the user agrees.
 * @param {string} id
 */
async function previewUndo(id) {
  /** @type {Undone} */
  const preview = await send(pathOf("sessions", id, "undo"), { dry_run: true });
  if (preview.turn === null) {
    toast("Nothing is left to undo.");
    return;
  }
  const undo = async () => {
    /** @type {Undone} */
    const { files } = await send(pathOf("sessions", id, "undo"), { turn: preview.turn });
    const reverted = files.filter(({ action }) => action === "restore" || action === "remove");
    toast(`Reverted ${count(reverted.length, "file")}.`);
    for (const { path, reason } of files.filter(({ action }) => action === "failed")) toast(`${path} was not reverted: ${reason}`, "bad");
  };
  const lines = preview.files.map(({ path, action, reason }) =>
    element("li", {}, element("span", { class: "path" }, path, reason && element("small", { class: "muted" }, ` ${reason}`)), badge(action)));
  openDialog(`Undo turn ${preview.turn}?`, "Undo", undo,
    element("p", { class: "muted" }, "A file that you have changed since is kept."),
    element("ul", { class: "lines" }, ...lines),
    ...warnings(preview.gap ? [preview.gap] : []));
}
