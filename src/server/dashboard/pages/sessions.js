// The list of sessions, its search, and the dialog that starts one.

import { getList, repeatableSender } from "../api.js";
import { element, fill } from "../dom.js";
import { field, openDialog, placeFields } from "../forms.js";
import { folderName, pageLink } from "../format.js";
import { actionButton, badge, emptyState, linkRow, liveList, pageHeader, rememberFilter, searchBox, timeFromNow } from "../widgets.js";

const STATUSES = ["running", "paused", "completed", "failed", "interrupted"];

/** @param {View} view */
export function sessionsPage(view) {
  const { root, signal, query } = view;
  const list = liveList(signal, {
    load: (wanted, own) => getList("/sessions", Object.fromEntries(query), own, wanted),
    keyOf: (/** @type {Session} */ { id }) => id,
    render: sessionRow,
    empty: () => query.size > 0
      ? emptyState("search", "No session matches", "Try fewer words, or another status.")
      : emptyState("sessions", "No sessions yet", "Give hakase a task. It goes on when you close this page.", newTaskButton(view)),
  });
  /** @type {(name: string, value: string) => void} */
  const filter = (name, value) => {
    rememberFilter(query, name, value);
    list.reload();
  };
  const options = STATUSES.map((name) => element("option", { selected: name === query.get("status") }, name));
  const status = element("select", { "aria-label": "Status" }, element("option", { value: "" }, "Any status"), ...options);
  status.addEventListener("change", () => filter("status", status.value));
  const search = searchBox("Search the sessions", query.get("q") ?? "", (words) => filter("q", words));
  fill(root, pageHeader("Sessions", null, newTaskButton(view)), element("div", { class: "toolbar" }, search, status), list.node);
}

/**
 * @param {Session} session
 * @returns {HTMLElement}
 */
export function sessionRow({ id, title, workspace, status, updated, snippet }) {
  const details = snippet ?? `${folderName(workspace)} · ${id}`;
  return linkRow(pageLink("sessions", id), title || id, [details], timeFromNow(updated), badge(status));
}

/**
 * @param {View} view
 * @returns {HTMLElement}
 */
export function newTaskButton(view) {
  return actionButton("New task", () => {
    const prompt = element("textarea", { name: "prompt", rows: "5", required: true, placeholder: "Find the failing test and fix it" });
    const place = placeFields(view);
    const send = repeatableSender();
    const start = async () => {
      /** @type {Session} */
      const session = await send("/sessions", { prompt: prompt.value, ...place.read() });
      location.hash = pageLink("sessions", session.id);
    };
    openDialog("New task", "Start", start, field("What should hakase do?", prompt), place.node);
  }, "primary");
}
