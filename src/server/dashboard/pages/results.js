// What a session has done: its report, its changes, and its files and charts.

import { changesMade, get, watch } from "../api.js";
import { code, diff, downloadButton, fetchFile, lineCounts, markdown, picture, source, warnings } from "../content.js";
import { element, fill, folded, keyedList } from "../dom.js";
import { amount, cost, count, duration, pathOf, tokens } from "../format.js";
import { badge, emptyState, messageOf, statistics } from "../widgets.js";

const IMAGE = /\.(png|jpe?g|gif|webp|svg)$/i;
const MAX_PREVIEW_BYTES = 200_000;
/** In a longer list of files, each starts folded. */
const MAX_OPEN_ITEMS = 20;
const MAX_LINES = 500;

/**
 * Loads something about a session again only when the session has moved on, since that can be costly.
 * @template T
 * @param {string} id
 * @param {string} route
 * @param {AbortSignal} signal
 * @param {(value: T, session: SessionDetails) => void} show
 * @returns {Promise<never>}
 */
function watchResult(id, route, signal, show) {
  /** @type {{json: string, session: SessionDetails, value: T} | undefined} */
  let last;
  const load = async () => {
    /** @type {SessionDetails} */
    const session = await get(pathOf("sessions", id), signal);
    const json = JSON.stringify(session) + changesMade();
    if (last?.json !== json) last = { json, session, value: await get(pathOf("sessions", id, route), signal) };
    return last;
  };
  return watch(signal, load, ({ value, session }) => show(value, session));
}

/**
 * @param {HTMLElement} root
 * @param {string} id
 * @param {AbortSignal} signal
 */
export async function reportTab(root, id, signal) {
  await watchResult(id, "report", signal, (/** @type {SessionReport} */ report, session) => {
    const verdict = (/** @type {boolean | null} */ ok, /** @type {string} */ good, /** @type {string} */ bad) => badge(ok === null ? "unknown" : ok ? good : bad);
    const branches = [
      ...(report.branch ? [`The work is on the branch ${report.branch}.`] : []),
      ...(report.unmerged_branches ?? []).map((branch) => `The branch ${branch} has not been merged.`),
    ];
    fill(root,
      statistics({ Cost: cost(report.cost), Time: duration(report.duration_ms), Steps: amount(report.cost.steps), Tokens: amount(tokens(report.cost)) }),
      ...warnings([...(session.reason ? [session.reason] : []), ...session.warnings, ...branches]),
      session.answer && element("section", {}, element("h2", { class: "section-header" }, "Answer"), element("div", { class: "card" }, markdown(session.answer_html, id))),
      section("Effects that are unknown", report.unknown_effects, ({ tool, summary }) => [`${tool} ${summary}`, badge("unknown")]),
      section("Checks", report.checks, ({ command, ok, after_last_edit }) =>
        [command, after_last_edit ? verdict(ok, "passed", "failed") : badge("unknown", `${ok ? "passed" : "failed"} before the last edit`)]),
      section("Files", report.files, (change) => [change.path, element("span", { class: "facts" }, lineCounts(change), badge(change.kind))]),
      section("Commands", report.commands, ({ command, ok }) => [command, verdict(ok, "ok", "failed")]),
      section("Sources", report.sources, ({ url, failure }) => [source(url), failure && badge("failed", "not read")]),
      section("Approvals", report.approvals, ({ action, approved }) => [action, approved === null ? badge("paused", "waiting") : verdict(approved, "approved", "denied")]));
  });
}

/**
 * @template T
 * @param {string} title
 * @param {T[]} items
 * @param {(item: T) => [Child, Child]} describe
 * @returns {Child}
 */
function section(title, items, describe) {
  const lines = items.slice(-MAX_LINES).map(describe).map(([text, aside]) => element("li", {}, element("span", { class: "path" }, text), aside));
  const heading = items.length > MAX_LINES ? `${title} (the last ${MAX_LINES} of ${items.length})` : title;
  return items.length > 0 && element("section", {}, element("h2", { class: "section-header" }, heading), element("ul", { class: "lines" }, ...lines));
}

/**
 * @param {HTMLElement} root
 * @param {string} id
 * @param {AbortSignal} signal
 */
export async function changesTab(root, id, signal) {
  const notes = element("div", { class: "stack" });
  const list = element("div", { class: "stack" });
  fill(root, notes, list);
  let isShort = true;
  const showFiles = keyedList(list, (/** @type {FileChange} */ { path }) => path, (change) => {
    const label = [element("span", { class: "path" }, change.path), lineCounts(change), badge(change.kind)];
    const block = folded("file", label, (body) => fill(body, diff(change.diff ?? "(empty)")));
    block.open = isShort;
    return block;
  });
  await watchResult(id, "diff", signal, (/** @type {{files: FileChange[], warnings: string[]}} */ changes) => {
    isShort = changes.files.length <= MAX_OPEN_ITEMS;
    showFiles(changes.files);
    fill(notes, ...warnings(changes.warnings), changes.files.length === 0
      ? emptyState("check", "No changes", "What the session changes in its folder shows here, until you undo it.")
      : element("p", { class: "muted" }, `${count(changes.files.length, "file")} changed`));
  });
}

/**
 * @param {HTMLElement} root
 * @param {string} id
 * @param {AbortSignal} signal
 */
export async function filesTab(root, id, signal) {
  const list = element("div", { class: "stack" });
  const nothing = element("div");
  fill(root, list, nothing);
  const showFiles = keyedList(list, (/** @type {{path: string}} */ { path }) => path, ({ path }) => fileBlock(id, path, list.childElementCount < MAX_OPEN_ITEMS));
  await watchResult(id, "report", signal, (/** @type {SessionReport} */ report, session) => {
    // A long list of changes ends with a line that counts the rest.
    const written = report.files.filter(({ kind, path }) => kind !== "deleted" && !/^\(\d+ more\)$/.test(path));
    const files = new Map([...session.answer_files.map((path) => ({ path })), ...written].map((file) => [file.path, file]));
    showFiles([...files.values()].sort((one, other) => Number(IMAGE.test(other.path)) - Number(IMAGE.test(one.path))));
    fill(nothing, files.size === 0 && emptyState("knowledge", "No files", "The files and charts that the session writes show here."));
  });
}

/**
 * Shows a file as a picture or as text. A page is shown as its source, and never run.
 * @param {string} id
 * @param {string} path
 * @param {boolean} opensPicture
 * @returns {HTMLElement}
 */
function fileBlock(id, path, opensPicture) {
  const block = folded("file", [element("span", { class: "path" }, path)], async (body) => {
    const content = IMAGE.test(path) ? picture(id, path) : await textPreview(id, path);
    fill(body, content, element("div", { class: "file-footer" }, downloadButton(id, path)));
  });
  block.open = opensPicture && IMAGE.test(path);
  return block;
}

/**
 * @param {string} id
 * @param {string} path
 * @returns {Promise<HTMLElement>}
 */
async function textPreview(id, path) {
  const note = (/** @type {string} */ text) => element("p", { class: "muted file-footer" }, text);
  try {
    const file = await fetchFile(id, path);
    const text = await file.slice(0, MAX_PREVIEW_BYTES).text();
    if (text.includes("\0") || file.type === "application/pdf") return note("This kind of file has no preview.");
    return element("div", {}, code(text), file.size > MAX_PREVIEW_BYTES && note("This is only the start of the file."));
  } catch (error) {
    return note(messageOf(error));
  }
}
