// The cards with which the user approves, denies or answers a request.

import { ApiError, getList, send, watch } from "../api.js";
import { code, diff } from "../content.js";
import { element, fill } from "../dom.js";
import { choice, form } from "../forms.js";
import { count, folderName, pageLink, pathOf, withVisibleControls } from "../format.js";
import { actionButton, badge, timeFromNow } from "../widgets.js";

/** The tools whose request is a change to a text. Any other line that starts with a sign is no diff. */
const EDITING_TOOL = /^(write_file|patch|apply_patch|\w*knowledge\w*|create_\w*skill)$/;

const MAX_GRANT_CHARS = 400;
/** A request with more lines or characters than this scrolls by itself, and says how long it is. */
const LONG_REQUEST = { lines: 25, characters: 2_000 };

/** @typedef {(body: object, outcome: string) => Promise<void>} Answer */

/**
 * Keeps a card in `parent` for each open request. One that has been answered keeps its place and its size, so that the next
 * does not slide under the user's finger.
 * @param {HTMLElement} parent
 * @param {AbortSignal} signal
 * @param {{session?: string, changed: (open: number) => void}} options With `session`, only that session's requests are
 *   shown, and only for as long as they are open.
 * @returns {Promise<never>}
 */
export function showRequests(parent, signal, { session, changed }) {
  /** @type {Map<string, ReturnType<typeof requestCard>>} */
  const cards = new Map();
  /** @type {() => Promise<Page<InboxItem>>} */
  const load = () => getList("/inbox", {}, signal);
  return watch(signal, load, ({ items }) => {
    const open = items.filter((item) => session === undefined || item.session === session);
    for (const [id, card] of cards) {
      if (open.some((item) => item.id === id)) continue;
      card.close("Answered elsewhere, or its session was stopped");
      if (session !== undefined && open.length === 0) {
        if (card.node.contains(document.activeElement)) document.querySelector("textarea")?.focus({ preventScroll: true });
        card.node.remove();
      }
      if (!card.node.isConnected) cards.delete(id);
    }
    for (const item of open.filter(({ id }) => !cards.get(id)?.isOpen())) {
      if (cards.get(item.id)?.isAnsweredHere()) continue;
      const card = requestCard(item, session === undefined);
      cards.get(item.id)?.node.remove();
      cards.set(item.id, card);
      parent.append(card.node);
    }
    changed(open.length);
  });
}

/**
 * @param {InboxItem} item
 * @param {boolean} namesSession
 */
function requestCard(item, namesSession) {
  const footer = element("div", { class: "request-footer" });
  let isOpen = true;
  let isAnsweredHere = false;
  let isSending = false;
  /** @param {string} outcome */
  const close = (outcome) => {
    if (!isOpen || isSending) return;
    isOpen = false;
    const hadFocus = footer.contains(document.activeElement);
    const note = element("p", { role: "status", tabindex: "-1", class: "outcome" }, outcome);
    footer.style.minHeight = `${footer.offsetHeight}px`;
    fill(footer, note);
    node.classList.add("closed");
    if (hadFocus) note.focus({ preventScroll: true });
  };
  /** @type {Answer} */
  const answer = async (body, outcome) => {
    isSending = true;
    const shown = await send(pathOf("inbox", item.id), body).then(() => outcome, (error) => {
      if (error instanceof ApiError && error.status === 409) return `Not counted: ${error.message}`;
      throw error;
    }).finally(() => (isSending = false));
    isAnsweredHere = true;
    close(shown);
  };
  const isApproval = item.kind === "approval";
  const heading = element("h2", {}, isApproval ? `Allow ${item.tool}?` : "A question for you");
  const origin = element("p", { class: "muted request-origin" },
    namesSession && element("a", { href: pageLink("sessions", item.session) }, item.title || item.session),
    element("span", { title: item.workspace }, folderName(item.workspace)),
    item.agent !== "orchestrator" && element("span", {}, item.agent),
    timeFromNow(item.asked));
  const body = isApproval
    ? [...actionOf(item), element("p", { class: "muted" }, `You are asked since ${item.reason}.`)]
    : [element("p", { class: "question" }, withVisibleControls(item.text))];
  fill(footer, isApproval ? approvalControls(item, answer) : questionControls(item, answer));
  const header = element("header", {}, element("div", {}, heading, origin), badge(item.kind));
  const node = element("article", { class: "card request" }, header, ...body, footer);
  return { node, close, isOpen: () => isOpen, isAnsweredHere: () => isAnsweredHere };
}

/**
 * @param {Approval} item
 * @returns {HTMLElement[]}
 */
function actionOf({ tool, text }) {
  const action = EDITING_TOOL.test(tool) ? diff(text) : code(text);
  const lines = text.trimEnd().split("\n").length;
  if (lines <= LONG_REQUEST.lines && text.length <= LONG_REQUEST.characters) return [action];
  action.classList.add("long");
  action.tabIndex = 0;
  return [action, element("p", { class: "callout" }, `That has ${count(lines, "line")} and ${count(text.length, "character")}. Scroll in it to read all.`)];
}

/**
 * @param {Approval} item
 * @param {Answer} answer
 * @returns {HTMLElement}
 */
function approvalControls(item, answer) {
  const note = element("input", { placeholder: "Add a note, such as what to do instead", "aria-label": "Note for the agent" });
  const always = element("input", { type: "checkbox" });
  // These are in no form, so that Enter in a field decides nothing.
  const approve = actionButton("Approve", () => answer({ approved: true, always: always.checked, note: note.value }, "Approved"), "primary");
  const deny = actionButton("Deny", () => answer({ approved: false, note: note.value }, "Denied"));
  return element("div", { class: "stack" },
    item.always_allows.length > 0 && choice(`From now on, agents in this project may ${clip(withVisibleControls(item.always_allows.join(", and ")))}`, always),
    element("div", { class: "actions" }, approve, deny, note));
}

/**
 * A grant may repeat a long command, which is in view above it.
 * @param {string} text
 * @returns {string}
 */
function clip(text) {
  return text.length > MAX_GRANT_CHARS ? `${text.slice(0, MAX_GRANT_CHARS)}…` : text;
}

/**
 * @param {Question} item
 * @param {Answer} answer
 * @returns {HTMLElement}
 */
function questionControls(item, answer) {
  const type = item.multi_select ? "checkbox" : "radio";
  const inputs = item.choices.map((value) => element("input", { type, name: "choice", value }));
  const words = element("input", { name: "answer", "aria-label": "Your answer", placeholder: inputs.length > 0 ? "Or answer in your own words" : "Your answer" });
  const submit = () => {
    const text = [...inputs.filter((input) => input.checked).map((input) => input.value), words.value.trim()].filter(Boolean).join("; ");
    return answer({ answer: text }, `Answered: ${text}`);
  };
  return form("stack", submit,
    inputs.length > 0 && element("div", { class: "choices" }, ...inputs.map((input) => choice(input.value, input))),
    element("div", { class: "actions" }, words, element("button", { class: "primary" }, "Answer")));
}
