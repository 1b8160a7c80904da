// Starts the dashboard: signs in, draws the navigation, and opens the page that the address names.

import { connection, get, getList, hasToken, send, setToken, watch } from "./api.js";
import { element, fill, icon } from "./dom.js";
import { fromNow } from "./format.js";
import { inboxPage } from "./pages/inbox.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { knowledgePage, notePage } from "./pages/knowledge.js";
import { sessionPage } from "./pages/session.js";
import { sessionsPage } from "./pages/sessions.js";
import { redeemCode, signInPage } from "./pages/sign_in.js";
import { skillPage, skillsPage } from "./pages/skills.js";
import { usagePage } from "./pages/usage.js";
import { actionButton, emptyState, messageOf, pageHeader } from "./widgets.js";

/** @typedef {(view: View) => unknown} ShowPage */

/** @type {{name: import("./dom.js").IconName, label: string, list: ShowPage, item?: ShowPage}[]} */
const SECTIONS = [
  { name: "inbox", label: "Inbox", list: inboxPage },
  { name: "sessions", label: "Sessions", list: sessionsPage, item: sessionPage },
  { name: "jobs", label: "Jobs", list: jobsPage, item: jobPage },
  { name: "usage", label: "Usage", list: usagePage },
  { name: "knowledge", label: "Knowledge", list: knowledgePage, item: notePage },
  { name: "skills", label: "Skills", list: skillsPage, item: skillPage },
];
const THEMES = ["system", "light", "dark"];
const THEME_KEY = "hakase.theme";

const offline = element("p", { class: "offline", role: "status" });
let application = new AbortController();

/** Draws the whole window afresh, for a user who is signed in or for one who is not. */
async function start() {
  application.abort();
  application = new AbortController();
  const { signal } = application;
  const problem = await redeemCode();
  if (!hasToken()) {
    fill(document.body, offline, signInPage(problem, start));
    return;
  }
  fill(document.body, offline);
  /** @type {Server | null} */
  const server = await get("/server", signal).catch(() => null);
  if (!server) return;
  const main = element("main", { tabindex: "-1" });
  const skip = element("button", { class: "skip", onclick: () => main.focus() }, "Skip to the content");
  fill(document.body, skip, navigation(signal), main, offline, element("div", { class: "toasts", role: "status" }));

  let page = new AbortController();
  const open = () => {
    page.abort();
    page = new AbortController();
    showPage(main, server, AbortSignal.any([signal, page.signal]));
  };
  addEventListener("hashchange", () => {
    open();
    main.focus({ preventScroll: true });
  }, { signal });
  open();
}

/**
 * @param {HTMLElement} main
 * @param {Server} server
 * @param {AbortSignal} signal
 */
async function showPage(main, server, signal) {
  const root = element("div", { class: "page" });
  fill(main, root);
  document.querySelector("dialog")?.close();
  scrollTo(0, 0);
  try {
    const [address = "", query] = location.hash.replace(/^#\/?/, "").split("?");
    const [name, ...path] = address.split("/").filter(Boolean).map(decodeURIComponent);
    const section = SECTIONS.find((known) => known.name === (name ?? "inbox"));
    for (const link of document.querySelectorAll(".sections a")) {
      link.ariaCurrent = link.getAttribute("href") === `#/${section?.name}` ? "page" : null;
    }
    const show = path.length > 0 ? section?.item : section?.list;
    if (!show) throw new Error("There is no such page.");
    await show({ root, signal, path, query: new URLSearchParams(query), server });
  } catch (error) {
    if (signal.aborted) return;
    const home = element("a", { class: "button", href: "#/inbox" }, "Go to the inbox");
    fill(root, pageHeader("Not available", null), emptyState("alert", "This page cannot be shown", messageOf(error), home));
  }
}

/**
 * @param {AbortSignal} signal
 * @returns {HTMLElement}
 */
function navigation(signal) {
  const waiting = element("span", { class: "count" });
  watch(signal, () => getList("/inbox", {}, signal), ({ items }) => fill(waiting, items.length > 0 && String(items.length))).catch(() => fill(waiting));
  const links = SECTIONS.map(({ name, label }) =>
    element("a", { href: `#/${name}` }, icon(name), element("span", {}, label), name === "inbox" && waiting));
  const brand = element("p", { class: "brand" }, element("img", { src: "/dashboard/icon.svg", alt: "" }), "hakase");
  const signOut = actionButton("Sign out", async () => {
    await send("/sign-out");
    connection.dispatchEvent(new Event("signed-out"));
  }, "quiet");
  return element("header", { class: "sidebar" },
    brand,
    element("nav", { class: "sections", "aria-label": "Sections" }, ...links),
    element("div", { class: "settings" }, themeSelect(), signOut));
}

/** @returns {HTMLElement} */
function themeSelect() {
  const root = document.documentElement;
  const options = THEMES.map((theme) =>
    element("option", { value: theme, selected: theme === root.dataset["theme"] }, theme.charAt(0).toUpperCase() + theme.slice(1)));
  const select = element("select", { "aria-label": "Theme", class: "quiet" }, ...options);
  select.addEventListener("change", () => {
    root.dataset["theme"] = select.value;
    localStorage.setItem(THEME_KEY, select.value);
  });
  return select;
}

/**
 * `/` goes to the search box. No key answers a request, since one could be pressed by mistake.
 * @param {KeyboardEvent} event
 */
function handleKey(event) {
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
}

document.documentElement.dataset["theme"] = localStorage.getItem(THEME_KEY) ?? "system";
connection.addEventListener("online", () => fill(offline));
connection.addEventListener("offline", () => offline.textContent || fill(offline, "hakase cannot be reached. Reconnecting…"));
connection.addEventListener("signed-out", () => {
  setToken(null);
  start();
});
addEventListener("hashchange", (event) => {
  if (!location.hash.startsWith("#code=")) return;
  event.stopImmediatePropagation();
  start();
});
addEventListener("keydown", handleKey);
setInterval(() => {
  for (const time of document.querySelectorAll("time")) time.textContent = fromNow(time.dateTime);
}, 20_000);
start();
