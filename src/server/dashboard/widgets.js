// The pieces that several pages share: headings, badges, empty pages, buttons and lists.

import { watch } from "./api.js";
import { element, fill, icon, keyedList } from "./dom.js";
import { dateAndTime, fromNow } from "./format.js";

const PAGE_LENGTH = 50;
const TOAST_TIME = 6_000;

/** @type {Record<string, string>} */
const TONES = {
  running: "busy",
  completed: "good", ok: "good", passed: "good", approved: "good", verified: "good", scheduled: "good", delivered: "good",
  failed: "bad", timed_out: "bad", denied: "bad", lost: "bad",
  paused: "warning", interrupted: "warning", missed: "warning", skipped: "warning", unverified: "warning", unknown: "warning",
};

/**
 * Returns a page's heading, and gives the browser's tab its title.
 * @param {string} title
 * @param {Child} subtitle
 * @param {...Child} actions
 * @returns {HTMLElement}
 */
export function pageHeader(title, subtitle, ...actions) {
  document.title = `${title} · hakase`;
  const words = element("div", { class: "page-title" }, element("h1", {}, title), subtitle && element("p", { class: "muted" }, subtitle));
  return element("header", { class: "page-header" }, words, element("div", { class: "actions" }, ...actions));
}

/**
 * @param {string} label
 * @param {string} href
 * @returns {HTMLElement}
 */
export function backLink(label, href) {
  return element("a", { class: "back", href }, `← ${label}`);
}

/**
 * @param {string} status
 * @param {string} [label]
 * @returns {HTMLElement}
 */
export function badge(status, label = status.replace("_", " ")) {
  return element("span", { class: `badge ${TONES[status] ?? ""}` }, label);
}

/**
 * Returns a time in words, which the application keeps current.
 * @param {string} time
 * @returns {HTMLElement}
 */
export function timeFromNow(time) {
  return element("time", { datetime: time, title: dateAndTime(time) }, fromNow(time));
}

/**
 * @param {import("./dom.js").IconName} iconName
 * @param {string} title
 * @param {string} advice
 * @param {Child} [action]
 * @returns {HTMLElement}
 */
export function emptyState(iconName, title, advice, action) {
  return element("div", { class: "empty" }, icon(iconName), element("h2", {}, title), element("p", { class: "muted" }, advice), action);
}

/**
 * @param {Record<string, string>} figures
 * @returns {HTMLElement}
 */
export function statistics(figures) {
  const cards = Object.entries(figures).map(([name, value]) => element("div", { class: "card" }, element("dt", {}, name), element("dd", {}, value)));
  return element("dl", { class: "statistics" }, ...cards);
}

/**
 * Returns an error's message as a sentence.
 * @param {unknown} error
 * @returns {string}
 */
export function messageOf(error) {
  const message = error instanceof Error ? error.message : String(error);
  return message.startsWith("hakase") ? message : message.charAt(0).toUpperCase() + message.slice(1);
}

/**
 * @param {string} text
 * @param {"good" | "bad"} [tone]
 */
export function toast(text, tone = "good") {
  const note = element("p", { class: `toast ${tone}` }, text);
  document.querySelector(".toasts")?.append(note);
  setTimeout(() => note.remove(), TOAST_TIME * (tone === "bad" ? 2 : 1));
}

/**
 * Returns a button that cannot be pressed again while its action runs, and that shows the action's failure.
 * @param {string} label
 * @param {() => unknown} action
 * @param {string} [className]
 * @returns {HTMLButtonElement}
 */
export function actionButton(label, action, className = "") {
  const button = element("button", { type: "button", class: className }, label);
  button.addEventListener("click", async () => {
    // A button that was really disabled would lose the keyboard's focus.
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = "true";
    try {
      await action();
    } catch (error) {
      toast(messageOf(error), "bad");
    }
    button.ariaDisabled = null;
  });
  return button;
}

/**
 * Returns links of which one stands for the page that is shown.
 * @param {string} label
 * @param {string} className
 * @param {{name: string, href: string, isCurrent: boolean}[]} links
 * @returns {HTMLElement}
 */
export function tabs(label, className, links) {
  const items = links.map(({ name, href, isCurrent }) => element("a", { href, "aria-current": isCurrent && "page" }, name));
  return element("nav", { class: className, "aria-label": label }, ...items);
}

/**
 * Returns a row of a list, all of which is one link.
 * @param {string} href
 * @param {string} title
 * @param {Child[]} details
 * @param {...Child} aside
 * @returns {HTMLElement}
 */
export function linkRow(href, title, details, ...aside) {
  const words = element("span", { class: "row-words" }, element("span", { class: "row-title" }, title), element("span", { class: "row-details" }, ...details));
  return element("li", {}, element("a", { class: "row", href }, words, element("span", { class: "row-aside" }, ...aside)));
}

/**
 * Returns a box that calls `search` when the user pauses in typing.
 * @param {string} label
 * @param {string} words
 * @param {(words: string) => void} search
 * @returns {HTMLElement}
 */
export function searchBox(label, words, search) {
  const input = element("input", { type: "search", placeholder: label, "aria-label": label, value: words, "aria-keyshortcuts": "/" });
  let timer = 0;
  input.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => input.isConnected && search(input.value.trim()), 200);
  });
  return element("div", { class: "search", role: "search" }, icon("search"), input);
}

/**
 * Returns a list that keeps itself current, and grows when the user asks for more. `reload` starts it afresh.
 * @template T
 * @param {AbortSignal} signal
 * @param {{load: (wanted: number, signal: AbortSignal) => Promise<Page<T>>, keyOf: (item: T) => string,
 *   render: (item: T) => HTMLElement, empty: () => HTMLElement, isLoadedOnce?: boolean}} source
 * @returns {{node: HTMLElement, reload: () => void}}
 */
export function liveList(signal, { load, keyOf, render, empty, isLoadedOnce = false }) {
  const rows = element("ul", { class: "rows" });
  const footer = element("div", { class: "list-footer" });
  const showRows = keyedList(rows, keyOf, render);
  let current = new AbortController();
  const start = (/** @type {number} */ wanted) => {
    current.abort();
    current = new AbortController();
    const own = AbortSignal.any([signal, current.signal]);
    const more = actionButton("Show more", () => start(wanted + 2 * PAGE_LENGTH));
    const show = (/** @type {Page<T>} */ page) => {
      showRows(page.items);
      fill(footer, page.items.length === 0 ? empty() : page.next_cursor && more);
    };
    const shown = isLoadedOnce ? load(wanted, own).then(show) : watch(own, () => load(wanted, own), show);
    shown.catch((error) => {
      if (own.aborted) return;
      showRows([]);
      fill(footer, emptyState("alert", "This list cannot be shown", messageOf(error)));
    });
  };
  start(PAGE_LENGTH);
  return { node: element("div", {}, rows, footer), reload: () => start(PAGE_LENGTH) };
}

/**
 * Stores a filter in the address without opening the page again, so that going back finds it.
 * @param {URLSearchParams} query
 * @param {string} name
 * @param {string} value
 */
export function rememberFilter(query, name, value) {
  if (value) query.set(name, value);
  else query.delete(name);
  history.replaceState(null, "", location.hash.split("?")[0] + (query.size > 0 ? `?${query}` : ""));
}
