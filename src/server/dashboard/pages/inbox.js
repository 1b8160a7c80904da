// The first page: what needs the user, what is running, what got done, and what today has cost.

import { get, getList, watch } from "../api.js";
import { element, fill, keyedList } from "../dom.js";
import { amount, cost, count, tokens } from "../format.js";
import { emptyState, pageHeader } from "../widgets.js";
import { showRequests } from "./requests.js";
import { newTaskButton, sessionRow } from "./sessions.js";

const SESSIONS_SHOWN = 5;

/** @param {View} view */
export async function inboxPage(view) {
  const { root, signal } = view;
  const waiting = element("span");
  const today = element("a", { href: "#/usage" });
  const requests = element("div", { class: "stack" });
  const nothing = element("div");
  const running = sessionSection("Running", "#/sessions?status=running");
  const ended = sessionSection("Latest results", "#/sessions");
  const subtitle = element("span", { class: "facts" }, waiting, today);
  fill(root, pageHeader("Inbox", subtitle, newTaskButton(view)), requests, nothing, running.node, ended.node);

  /** @param {number} open */
  const changed = (open) => {
    fill(waiting, open === 0 ? "Nothing waits for you" : `${count(open, "request")} ${open === 1 ? "waits" : "wait"} for you`);
    const advice = "When an agent needs your approval or has a question, it waits here until you answer.";
    fill(nothing, requests.childElementCount === 0 && emptyState("check", "You are all caught up", advice));
  };
  /** @type {() => Promise<[Page<Session>, Page<Session>, Usage]>} */
  const load = () => Promise.all([
    getList("/sessions", { status: "running" }, signal, SESSIONS_SHOWN),
    getList("/sessions", {}, signal, 50),
    get("/usage?days=1", signal),
  ]);
  await Promise.all([
    showRequests(requests, signal, { changed }),
    watch(signal, load, ([active, latest, usage]) => {
      running.show(active.items);
      ended.show(latest.items.filter(({ status }) => status !== "running").slice(0, SESSIONS_SHOWN));
      fill(today, ...usage.by_day.map((day) => `Today: ${cost(day) === "unknown" ? `${amount(tokens(day))} tokens` : cost(day)}`));
    }),
  ]);
}

/**
 * Returns a short list of sessions, which is hidden while it is empty.
 * @param {string} title
 * @param {string} all The address of the whole list.
 * @returns {{node: HTMLElement, show: (sessions: Session[]) => void}}
 */
function sessionSection(title, all) {
  const rows = element("ul", { class: "rows" });
  const header = element("header", { class: "section-header" }, element("h2", {}, title), element("a", { href: all }, "See all"));
  const node = element("section", { hidden: true }, header, rows);
  const showRows = keyedList(rows, (/** @type {Session} */ { id }) => id, sessionRow);
  return {
    node,
    show(sessions) {
      node.hidden = sessions.length === 0;
      showRows(sessions);
    },
  };
}
