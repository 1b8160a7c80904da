// A session's activity: follows its events, loads earlier ones, and sends the user's messages.

import { connection, follow, readEvents, repeatableSender, request } from "../api.js";
import { element, fill } from "../dom.js";
import { form } from "../forms.js";
import { pathOf } from "../format.js";
import { actionButton } from "../widgets.js";
import { showRequests } from "./requests.js";
import { Transcript } from "./transcript.js";

/** How many journal entries are loaded at once, however long the session is. */
const ENTRIES_AT_ONCE = 400;
/** The page follows new events while the user is this many pixels from its end, or fewer. */
const FOLLOW_DISTANCE = 160;
/** The events after which the session's status or its requests may differ. */
const STATE_EVENTS = ["finished", "turn_ended", "question", "approval_requested", "approval_decided"];

/**
 * @param {HTMLElement} root
 * @param {string} id
 * @param {AbortSignal} signal
 */
export async function activityTab(root, id, signal) {
  const path = pathOf("sessions", id, "events");
  const transcript = new Transcript(id);
  const history = element("div", {}, transcript.node);
  const requests = element("div", { class: "stack" });
  const hint = element("p", { class: "note", hidden: true }, "The agent reads a message only once its request is answered. To call the task off, stop it.");
  const composer = messageForm(id);
  /** @type {string | undefined} */
  let firstCursor;

  const earlier = actionButton("Show earlier steps", async () => {
    const response = await request(`${path}?html=true&before=${firstCursor}&tail=${ENTRIES_AT_ONCE}`, { signal });
    /** @type {{id?: string, event: SessionEvent}[]} */
    const events = [];
    await readEvents(response, (batch) => events.push(...batch));
    const part = new Transcript(id);
    for (const { event } of events) part.add(event);
    part.settle();
    firstCursor = events[0]?.id ?? firstCursor;
    const fromEnd = document.documentElement.scrollHeight - scrollY;
    history.prepend(part.node);
    earlier.hidden = response.headers.get("Has-Earlier") !== "true";
    scrollTo(0, document.documentElement.scrollHeight - fromEnd);
  }, "earlier");
  earlier.hidden = true;
  fill(root, earlier, history, requests, hint, composer.node);
  followEnd(root, signal);

  await Promise.all([
    showRequests(requests, signal, { session: id, changed: (open) => (hint.hidden = open === 0) }),
    follow(path, ENTRIES_AT_ONCE, signal, {
      opened(hasEarlier) {
        if (hasEarlier !== null) earlier.hidden = !hasEarlier;
        transcript.dropPreviews();
      },
      take(events) {
        firstCursor ??= events.find((event) => event.id)?.id;
        for (const { event } of events) transcript.add(event);
        composer.offer(transcript.runningAgents());
        if (events.some(({ event }) => STATE_EVENTS.includes(event.type))) connection.dispatchEvent(new Event("changed"));
      },
    }),
  ]);
}

/**
 * Keeps the end of the page in view while it grows, unless the user has scrolled up or opened a step.
 * @param {HTMLElement} content
 * @param {AbortSignal} signal
 */
function followEnd(content, signal) {
  const page = document.documentElement;
  let isFollowing = true;
  let lastTop = scrollY;
  addEventListener("scroll", () => {
    const isAtEnd = page.scrollHeight - scrollY - innerHeight < FOLLOW_DISTANCE;
    if (isAtEnd || scrollY < lastTop) isFollowing = isAtEnd;
    lastTop = scrollY;
  }, { signal });
  content.addEventListener("click", (event) => {
    if (event.target instanceof Element && event.target.closest("summary, .earlier")) isFollowing = false;
  });
  const observer = new ResizeObserver(() => isFollowing && scrollTo(0, page.scrollHeight));
  observer.observe(content);
  signal.addEventListener("abort", () => observer.disconnect());
}

/**
 * Returns the form for a message, and a function that says which sub-agents can get one. A draft outlasts the page.
 * @param {string} id
 * @returns {{node: HTMLElement, offer: (agents: string[]) => void}}
 */
function messageForm(id) {
  const draftKey = `hakase.draft.${id}`;
  const text = element("textarea", { name: "text", rows: "1", required: true, "aria-label": "Message", placeholder: "Steer it, or ask for more" });
  text.value = sessionStorage.getItem(draftKey) ?? "";
  text.addEventListener("input", () => sessionStorage.setItem(draftKey, text.value));
  const recipient = element("select", { name: "agent", "aria-label": "Recipient", hidden: true });
  const send = repeatableSender();
  const submit = async () => {
    const sent = text.value;
    await send(pathOf("sessions", id, "messages"), { text: sent, agent: recipient.value || undefined });
    if (text.value === sent) text.value = "";
    sessionStorage.setItem(draftKey, text.value);
  };
  const button = element("button", { class: "primary", title: "Ctrl+Enter", "aria-keyshortcuts": "Control+Enter" }, "Send");
  let offered = "";
  return {
    node: form("composer", submit, element("div", { class: "composer-box" }, text, recipient, button)),
    offer(agents) {
      if (agents.join() === offered) return;
      offered = agents.join();
      // A message that is being written to a sub-agent must not go to another agent when that one ends.
      const chosen = text.value || agents.includes(recipient.value) ? recipient.value : "";
      const names = [...new Set(["", chosen, ...agents])];
      fill(recipient, ...names.map((name) => element("option", { value: name, selected: name === chosen }, name || "orchestrator")));
      recipient.hidden = names.length === 1;
    },
  };
}
