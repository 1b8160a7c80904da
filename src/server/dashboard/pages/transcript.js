// Turns a session's events into its transcript. Each sub-agent's events go into a block of its own.

import { send } from "../api.js";
import { code, diff, lineCounts, markdown, warnings } from "../content.js";
import { element, fill, folded } from "../dom.js";
import { count, duration, pathOf, spending, withoutCommandHint } from "../format.js";
import { actionButton, badge } from "../widgets.js";

/** @typedef {{body: HTMLElement, state: HTMLElement, goal: HTMLElement, stop: HTMLElement, isRunning: boolean}} SubAgent */

export class Transcript {
  node = element("div", { class: "transcript" });
  /** @type {Map<string, SubAgent>} */
  #subAgents = new Map();
  /** The calls that have not finished. @type {Map<string, {row: HTMLElement, summary: string, output: HTMLElement}>} */
  #calls = new Map();
  /** For each agent, the reply that it is writing or what it waits for. @type {Map<string, HTMLElement>} */
  #previews = new Map();
  #session;

  /** @param {string} session */
  constructor(session) {
    this.#session = session;
  }

  /** @param {SessionEvent} event */
  add(event) {
    const agent = event.agent ?? "orchestrator";
    const parent = agent === "orchestrator" ? this.node : this.#subAgent(agent).body;
    switch (event.type) {
      case "prompt":
      case "interjection":
        // A sub-agent's block shows a short goal in its heading.
        if (event.type === "prompt" && parent !== this.node && event.text.length < 40) break;
        parent.append(element("p", { class: "from-user" }, event.text));
        break;
      case "text_delta":
        this.#preview(agent, parent, "streaming").append(event.text);
        break;
      case "status":
        fill(this.#preview(agent, parent, "note"), event.text);
        break;
      case "text":
        this.#dropPreview(agent);
        parent.append(markdown(event.html, this.#session));
        break;
      case "thinking":
        parent.append(folded("step", [element("span", { class: "tool" }, "thinking")], (body) => fill(body, code(event.text))));
        break;
      case "tool_started": {
        this.#dropPreview(agent);
        const output = element("pre", { class: "code live-output" });
        const row = element("div", { class: "step running" }, element("p", {}, ...stepLabel(event.tool, event.summary)), output);
        this.#calls.set(event.call, { row, summary: event.summary, output });
        parent.append(row);
        break;
      }
      case "tool_output": {
        const call = this.#calls.get(event.call);
        if (call) fill(call.output, event.text);
        break;
      }
      case "tool_finished": {
        const call = this.#calls.get(event.call);
        this.#calls.delete(event.call);
        const step = finishedStep(event, call?.summary ?? "");
        if (call) call.row.replaceWith(step);
        else parent.append(step);
        break;
      }
      case "delegation_started":
        fill(this.#subAgent(event.sub_agent).goal, event.goal);
        this.#setState(event.sub_agent, "running");
        break;
      case "delegation_finished":
        this.#setState(event.sub_agent, event.status);
        break;
      case "finished":
      case "turn_ended":
        this.settle();
        // The daemon goes on by itself after a shutdown, and a resume is stored as one too.
        if (event.stopped_by === "shutdown") break;
        parent.append(...warnings(event.caveats ?? []), endOfRun(event));
        break;
      default: {
        const text = describe(event);
        if (event.type === "retrying" || event.type === "model_changed") this.#dropPreview(agent);
        if (text) parent.append(element("p", { class: event.type === "warning" ? "callout" : "note" }, text));
      }
    }
  }

  /** @returns {string[]} */
  runningAgents() {
    return [...this.#subAgents].filter(([, { isRunning }]) => isRunning).map(([name]) => name);
  }

  /** Removes the replies that were being written. After a break in the stream, they would have a gap. */
  dropPreviews() {
    for (const agent of this.#previews.keys()) this.#dropPreview(agent);
  }

  /** Shows nothing as under way any more. */
  settle() {
    this.dropPreviews();
    for (const { row } of this.#calls.values()) row.classList.remove("running");
    for (const agent of this.runningAgents()) this.#setState(agent, "");
  }

  /**
   * Returns a sub-agent's block. Its start may lie before the events that have been loaded.
   * @param {string} name
   * @returns {SubAgent}
   */
  #subAgent(name) {
    const known = this.#subAgents.get(name);
    if (known) return known;
    const body = element("div", { class: "transcript" });
    const state = element("span");
    const goal = element("span", { class: "summary" });
    const stop = actionButton("Stop this agent", () => send(pathOf("sessions", this.#session, "stop"), { agent: name }));
    const summary = element("summary", {}, element("span", { class: "tool" }, name), goal, state);
    this.node.append(element("details", { class: "sub-agent" }, summary, element("div", { class: "folded-body" }, body, stop)));
    const subAgent = { body, state, goal, stop, isRunning: true };
    this.#subAgents.set(name, subAgent);
    return subAgent;
  }

  /**
   * @param {string} name
   * @param {string} status It is empty if it is not known.
   */
  #setState(name, status) {
    const subAgent = this.#subAgent(name);
    subAgent.isRunning = status === "running";
    subAgent.stop.hidden = !subAgent.isRunning;
    fill(subAgent.state, status && badge(status));
    this.#dropPreview(name);
  }

  /**
   * @param {string} agent
   * @param {HTMLElement} parent
   * @param {string} className
   * @returns {HTMLElement}
   */
  #preview(agent, parent, className) {
    const known = this.#previews.get(agent);
    if (known?.className === className) return known;
    known?.remove();
    const preview = parent.appendChild(element("p", { class: className }));
    this.#previews.set(agent, preview);
    return preview;
  }

  /** @param {string} agent */
  #dropPreview(agent) {
    this.#previews.get(agent)?.remove();
    this.#previews.delete(agent);
  }
}

/**
 * @param {string} tool
 * @param {string} summary
 * @returns {HTMLElement[]}
 */
function stepLabel(tool, summary) {
  return [element("span", { class: "tool" }, tool), element("span", { class: "summary" }, summary)];
}

/**
 * @param {Extract<SessionEvent, {type: "tool_finished"}>} event
 * @param {string} summary
 * @returns {HTMLElement}
 */
function finishedStep({ tool, ok, output, changes = [] }, summary) {
  const label = [...stepLabel(tool, summary), changes.length === 1 && changes[0] && lineCounts(changes[0]), !ok && badge("failed")];
  const diffs = () => changes.flatMap((change) => [element("p", { class: "path" }, change.path), change.diff && diff(change.diff)]);
  return folded("step", label, (body) => fill(body, summary.length > 60 && code(summary), output && code(output), ...diffs()));
}

/**
 * @param {Extract<SessionEvent, {type: "finished" | "turn_ended"}>} event
 * @returns {HTMLElement}
 */
function endOfRun({ status, reason, spent, work }) {
  const totals = [spent && spending(spent), work && duration(work.duration_ms)].filter(Boolean).join(" · ");
  const cause = reason && withoutCommandHint(reason);
  return element("p", { class: "end" }, badge(status), element("span", {}, cause ?? totals));
}

/**
 * Returns a line for an event that needs no more, or nothing for one that is not shown.
 * @param {SessionEvent} event
 * @returns {string | undefined}
 */
function describe(event) {
  switch (event.type) {
    case "warning": return event.text;
    case "reminder": return `Reminder: ${event.text}`;
    case "question": return `Asked you: ${event.question}`;
    case "approval_requested": return `Asked to use ${event.tool}, since ${event.reason}`;
    case "approval_decided": return `${event.approved ? "Approved" : "Denied"}${event.note ? `: ${event.note}` : ""}`;
    case "retrying": return `Trying again: ${event.reason}`;
    case "rate_limited": return "Waiting for a rate limit";
    case "model_changed": return `Going on with ${event.to}: ${event.reason}`;
    case "actor_restarted": return `A part was restarted: ${event.reason}`;
    case "verified": return `${event.command} ${event.ok ? "passed" : "failed"}`;
    case "sent_back": return "That answer was not accepted, so the work goes on";
    case "compacted": return "The conversation was shortened to make room";
    case "job_started": return `Started in the background: ${event.command}`;
    case "job_ended": return `${event.command} ${event.end}`;
    case "committed": return `Committed to ${event.branch}`;
    case "undone": return `You undid the changes to ${count(event.count, "file")}`;
    case "hook_finished": {
      const words = event.failure || event.message || event.reason;
      return words && `${event.event} hook: ${words}`;
    }
    default: return undefined;
  }
}
