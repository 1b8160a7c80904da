// What all sessions have cost, as charts by day, model and job.

import { get, watch } from "../api.js";
import { element, fill } from "../dom.js";
import { amount, cost, dollars, spending, tokens } from "../format.js";
import { emptyState, pageHeader, statistics, tabs } from "../widgets.js";

const PERIODS = ["7", "30", "90"];

/** @typedef {{of: (spent: Spent) => number, label: (spent: Spent) => string, scale: (value: number) => string}} Measure */

/** @type {{cost: Measure, tokens: Measure}} */
const MEASURES = {
  cost: { of: (spent) => spent.cost_usd, label: cost, scale: dollars },
  tokens: { of: tokens, label: (spent) => amount(tokens(spent)), scale: amount },
};

/** @param {View} view */
export async function usagePage({ root, signal, query }) {
  const days = PERIODS.find((period) => period === query.get("days")) ?? "30";
  /** @type {(name: string, value: string) => string} */
  const linkWith = (name, value) => `#/usage?${new URLSearchParams({ ...Object.fromEntries(query), [name]: value })}`;
  const periods = PERIODS.map((period) => ({ name: `${period} days`, href: linkWith("days", period), isCurrent: period === days }));
  const body = element("div", { class: "tab-body" });
  fill(root, pageHeader("Usage", null, tabs("Period", "switch", periods)), body);

  /** @type {() => Promise<Usage>} */
  const load = () => get(`/usage?days=${days}`, signal);
  await watch(signal, load, (usage) => {
    const total = sum(usage.by_day);
    if (tokens(total) === 0) {
      fill(body, emptyState("usage", `Nothing was used in these ${days} days`, "Each model call is counted here, by day, model and job."));
      return;
    }
    // Without any price, a chart of costs would be empty.
    const name = query.get("show") ?? (total.cost_usd > 0 ? "cost" : "tokens");
    const measure = name === "cost" ? MEASURES.cost : MEASURES.tokens;
    const measures = Object.keys(MEASURES).map((other) => ({ name: other, href: linkWith("show", other), isCurrent: other === name }));
    fill(body,
      statistics({ Cost: cost(total), Today: cost(sum(usage.by_day.slice(-1))), Tokens: amount(tokens(total)), Steps: amount(total.steps) }),
      total.unpriced_calls > 0 && element("p", { class: "callout" }, "Some calls have no known price, so the cost leaves them out. The command hakase models --refresh fetches prices."),
      element("section", { class: "card stack" },
        element("header", { class: "section-header" }, element("h2", {}, "By day"), tabs("Measure", "switch", measures)),
        columnChart(usage.by_day, measure)),
      element("div", { class: "columns" }, barChart("By model", usage.by_model, measure), barChart("By job", usage.by_job, measure)));
  });
}

/**
 * @param {Spent[]} groups
 * @returns {Spent}
 */
function sum(groups) {
  const of = (/** @type {keyof Spent} */ key) => groups.reduce((total, group) => total + group[key], 0);
  return { steps: of("steps"), input_tokens: of("input_tokens"), output_tokens: of("output_tokens"), cost_usd: of("cost_usd"), unpriced_calls: of("unpriced_calls") };
}

/**
 * Returns a bar whose length is a share of its track's, from 0 to 1.
 * @param {number} share
 * @returns {HTMLElement}
 */
function bar(share) {
  const node = element("span", { class: share > 0 ? "bar" : "bar none" });
  node.style.setProperty("--share", `${100 * (share || 0)}%`);
  return node;
}

/**
 * @param {UsageGroup[]} days
 * @param {Measure} measure
 * @returns {HTMLElement}
 */
function columnChart(days, measure) {
  const highest = Math.max(...days.map(measure.of));
  const date = (/** @type {UsageGroup | undefined} */ day) => new Date(`${day?.name}T12:00`).toLocaleDateString(undefined, { day: "numeric", month: "short" });
  const hint = "Point at a day for its figures.";
  const readout = element("p", { class: "muted readout" }, hint);
  const columns = days.map((day) => {
    const words = `${date(day)}: ${spending(day)}`;
    const show = () => fill(readout, words);
    return element("li", { "aria-label": words, tabindex: tokens(day) > 0 && "0", onpointerenter: show, onfocus: show }, bar(measure.of(day) / highest));
  });
  const labels = (/** @type {string} */ className, /** @type {string[]} */ texts) =>
    element("div", { class: className, "aria-hidden": "true" }, ...texts.map((text) => element("span", {}, text)));
  return element("div", { class: "column-chart" },
    labels("scale", [highest, highest / 2, 0].map(measure.scale)),
    element("ol", { onpointerleave: () => fill(readout, hint) }, ...columns),
    labels("dates", [days[0], days[Math.floor(days.length / 2)], days.at(-1)].map(date)),
    readout);
}

/**
 * @param {string} title
 * @param {UsageGroup[]} groups
 * @param {Measure} measure
 * @returns {HTMLElement}
 */
function barChart(title, groups, measure) {
  const highest = Math.max(...groups.map(measure.of));
  const rows = groups.toSorted((one, other) => measure.of(other) - measure.of(one)).map((group) =>
    element("li", { title: spending(group) },
      element("span", { class: "summary" }, group.name || "Not from a job"),
      element("span", {}, measure.label(group)),
      element("span", { class: "track" }, bar(measure.of(group) / highest))));
  return element("section", { class: "card stack" }, element("h2", {}, title), element("ul", { class: "bar-chart" }, ...rows));
}
