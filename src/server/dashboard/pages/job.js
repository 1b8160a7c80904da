// One job: its next times, its runs with their digests, and what can be done with it.

import { get, getList, send, watch } from "../api.js";
import { markdown, warnings } from "../content.js";
import { element, fill, folded } from "../dom.js";
import { openDialog } from "../forms.js";
import { count, dateAndTime, folderName, pageLink, pathOf, withoutCommandHint } from "../format.js";
import { actionButton, backLink, badge, emptyState, liveList, messageOf, pageHeader, timeFromNow, toast } from "../widgets.js";
import { openJobDialog } from "./jobs.js";

/** @param {View} view */
export async function jobPage(view) {
  const { root, signal, path: [id = ""] } = view;
  /** @type {() => Promise<JobDetails>} */
  const load = () => get(pathOf("jobs", id), signal);
  let job = await load();
  const runNow = actionButton("Run now", () => send(pathOf("jobs", id, "run")).then(() => toast("The job has started.")), "primary");
  const pause = actionButton("Pause", () => send(pathOf("jobs", id, job.state === "paused" ? "resume" : "pause")));
  const remove = actionButton("Remove…", () => {
    const confirmed = () => send(pathOf("jobs", id), {}, { method: "DELETE" }).then(() => (location.hash = "#/jobs"));
    openDialog("Remove this job?", "Remove", confirmed, element("p", {}, "Its history is removed too. Its digests and its sessions stay."));
  });
  const facts = element("span", { class: "facts" });
  const header = pageHeader(titleOf(job), facts, runNow, pause, actionButton("Edit…", () => openJobDialog(view, job)), remove);
  const overview = element("div", { class: "columns" });
  let isLatest = true;
  const runs = liveList(signal, {
    load: (wanted, own) => getList(pathOf("jobs", id, "runs"), {}, own, wanted).finally(() => (isLatest = true)),
    keyOf: (/** @type {Run} */ { planned, session }) => `${planned} ${session}`,
    render(run) {
      const opens = isLatest && run.status === "ok";
      isLatest &&= !opens;
      return runRow(run, job.timezone, opens, signal);
    },
    empty: () => emptyState("jobs", "It has not run yet", "Each run shows here, with its digest."),
  });
  fill(root, backLink("Jobs", "#/jobs"), header, overview, element("section", {}, element("h2", { class: "section-header" }, "History"), runs.node));

  await watch(signal, load, (latest) => {
    job = latest;
    fill(header.querySelector("h1") ?? header, titleOf(job));
    fill(facts, badge(job.state), element("span", {}, `${job.schedule} (${job.timezone})`), element("span", { title: job.workspace }, folderName(job.workspace)));
    fill(pause, job.state === "paused" ? "Resume" : "Pause");
    pause.hidden = job.state === "completed";
    const times = job.next_runs.map((time) => element("li", {}, dateAndTime(time, job.timezone), element("span", { class: "muted" }, timeFromNow(time))));
    fill(overview,
      element("section", { class: "card stack" }, element("h2", {}, "Task"), element("p", { class: "question" }, job.prompt),
        job.if_changed && element("p", { class: "muted" }, "Only when this changes: ", element("code", {}, job.if_changed)),
        job.each && element("p", { class: "muted" }, "Once for each item of: ", element("code", {}, job.each)),
        job.deliver_to.length > 0 && element("p", { class: "muted" }, `Digests go to ${job.deliver_to.join(", ")}.`)),
      element("section", { class: "card stack" }, element("h2", {}, "Next times"),
        times.length > 0 ? element("ul", { class: "times" }, ...times) : element("p", { class: "muted" }, job.state === "scheduled" ? "It has no schedule." : `None, since the job is ${job.state}.`)));
  });
}

/**
 * @param {Run} run
 * @param {string} zone
 * @param {boolean} opens
 * @param {AbortSignal} signal
 * @returns {HTMLElement}
 */
function runRow(run, zone, opens, signal) {
  const remark = run.item ?? run.reason ?? (run.count > 1 ? count(run.count, "time") : run.manual ? "started by hand" : "");
  const label = [element("span", { class: "row-title" }, dateAndTime(run.planned, zone)), element("span", { class: "summary" }, remark), badge(run.status)];
  const block = folded("run", label, async (body) => {
    const deliveries = run.deliveries.map(({ to, status, error }) => element("p", { class: "facts muted" }, badge(status), to, error && ` (${error})`));
    const link = run.session && element("a", { href: pageLink("sessions", run.session) }, "Open its session");
    fill(body, ...warnings(run.reason ? [withoutCommandHint(run.reason)] : []), ...(await digest(run, signal)), ...deliveries, link);
  });
  block.open = opens;
  return element("li", {}, block);
}

/**
 * @param {Run} run
 * @param {AbortSignal} signal
 * @returns {Promise<Child[]>}
 */
async function digest({ session, status }, signal) {
  const note = (/** @type {string} */ text) => [element("p", { class: "muted" }, text)];
  if (status === "silent" && session === null) return note("No model was called.");
  if (status === "silent") return note("There was nothing new to report.");
  if (status === "running") return note("The digest shows here when the run has ended.");
  if (!session) return [];
  try {
    /** @type {SessionDetails} */
    const details = await get(pathOf("sessions", session), signal);
    return [markdown(details.answer_html, session), ...warnings(details.warnings)];
  } catch (error) {
    return note(messageOf(error));
  }
}

/**
 * @param {Job} job
 * @returns {string}
 */
function titleOf({ name, prompt }) {
  return name || (prompt.length > 60 ? `${prompt.slice(0, 60)}…` : prompt);
}
