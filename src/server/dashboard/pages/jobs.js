// The list of scheduled jobs, and the dialog that adds or edits one.

import { getList, send } from "../api.js";
import { element, fill } from "../dom.js";
import { field, openDialog, placeFields } from "../forms.js";
import { folderName, pageLink, pathOf } from "../format.js";
import { actionButton, badge, emptyState, linkRow, liveList, pageHeader, timeFromNow } from "../widgets.js";

/** @param {View} view */
export function jobsPage(view) {
  const addButton = () => actionButton("New job", () => openJobDialog(view), "primary");
  const list = liveList(view.signal, {
    load: (wanted, signal) => getList("/jobs", {}, signal, wanted),
    keyOf: (/** @type {Job} */ { id }) => id,
    render: jobRow,
    empty: () => emptyState("jobs", "No jobs yet", "A job runs a task on a schedule, and tells you only what is new.", addButton()),
  });
  fill(view.root, pageHeader("Jobs", null, addButton()), list.node);
}

/**
 * @param {Job} job
 * @returns {HTMLElement}
 */
function jobRow({ id, name, prompt, schedule, workspace, state, next_run, last_status }) {
  return linkRow(pageLink("jobs", id), name || prompt, [`${schedule} · ${folderName(workspace)}`],
    next_run ? element("span", {}, "next ", timeFromNow(next_run)) : badge(state),
    last_status && badge(last_status, `last run ${last_status}`));
}

/**
 * @param {View} view
 * @param {Job} [job] The job to edit. Without it, the dialog adds one.
 */
export function openJobDialog(view, job) {
  const prompt = element("textarea", { name: "prompt", rows: "4", required: true, placeholder: "What is new in Rust?" });
  prompt.value = job?.prompt ?? "";
  const schedule = element("input", { name: "schedule", required: true, value: job?.schedule, placeholder: "every weekday at 8" });
  const timezone = element("input", { name: "timezone", required: true, value: job?.timezone ?? Intl.DateTimeFormat().resolvedOptions().timeZone });
  const name = element("input", { name: "name", value: job?.name, placeholder: "Optional" });
  const watch = element("input", { name: "if_changed", value: job?.if_changed ?? "", placeholder: "Optional: a command, or the address of a page or a feed" });
  const place = placeFields(view, job);
  const save = async () => {
    // A schedule that is sent again would be counted afresh from now.
    const changed = (/** @type {HTMLInputElement} */ input) => (job && input.value === input.defaultValue ? undefined : input.value);
    const fields = { prompt: prompt.value, name: name.value, schedule: changed(schedule), timezone: changed(timezone), if_changed: changed(watch), ...place.read() };
    /** @type {Job} */
    const saved = await (job ? send(pathOf("jobs", job.id), fields, { method: "PATCH" }) : send("/jobs", fields));
    location.hash = pageLink("jobs", saved.id);
  };
  openDialog(job ? "Edit the job" : "New job", "Save", save,
    field("What should hakase do?", prompt),
    element("div", { class: "columns" }, field("Schedule", schedule, "Such as “every 2h”, “tomorrow 09:00” or “0 8 * * 1-5”"), field("Time zone", timezone)),
    !job?.each && field("Only when this changes", watch),
    field("Name", name),
    place.node);
}
