// Forms, their fields, and the dialogs that hold them.

import { ApiError, getList } from "./api.js";
import { element, fill } from "./dom.js";
import { messageOf } from "./widgets.js";

/**
 * @param {string} label
 * @param {HTMLElement} control
 * @param {string} [hint]
 * @returns {HTMLElement}
 */
export function field(label, control, hint) {
  return element("label", { class: "field" }, element("span", {}, label), control, hint && element("small", { class: "muted" }, hint));
}

/**
 * @param {string} label
 * @param {HTMLInputElement} input A checkbox or a radio button.
 * @returns {HTMLElement}
 */
export function choice(label, input) {
  return element("label", { class: "choice" }, input, element("span", {}, label));
}

/**
 * Returns a form that runs `submit` once at a time, and keeps what was typed if that fails. Ctrl+Enter submits it from a
 * text area too.
 * @param {string} className
 * @param {() => Promise<unknown>} submit
 * @param {...Child} children
 * @returns {HTMLFormElement}
 */
export function form(className, submit, ...children) {
  const problem = element("p", { class: "form-problem", role: "alert" });
  const node = element("form", { class: className }, ...children, problem);
  node.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) node.requestSubmit();
  });
  node.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (node.ariaBusy === "true") return;
    node.ariaBusy = "true";
    fill(problem);
    node.append(problem);
    node.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
    try {
      await submit();
    } catch (error) {
      fill(problem, messageOf(error));
      const culprit = error instanceof ApiError && node.elements.namedItem(error.field ?? "");
      if (culprit instanceof HTMLElement) {
        culprit.ariaInvalid = "true";
        culprit.closest(".field")?.append(problem);
        culprit.focus();
      }
    }
    node.ariaBusy = null;
  });
  return node;
}

/**
 * Opens a dialog, which closes when `submit` has succeeded.
 * @param {string} title
 * @param {string} verb The label of the button that submits it.
 * @param {() => Promise<unknown>} submit
 * @param {...Child} children
 */
export function openDialog(title, verb, submit, ...children) {
  const dialog = element("dialog", { "aria-labelledby": "dialog-title" });
  dialog.addEventListener("close", () => dialog.remove());
  const cancel = element("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const buttons = element("div", { class: "actions dialog-buttons" }, cancel, element("button", { class: "primary" }, verb));
  const submitAndClose = () => submit().then(() => dialog.close());
  dialog.append(form("stack", submitAndClose, element("h2", { id: "dialog-title" }, title), ...children, buttons));
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Returns the fields that say where a task is done and by which agent, and a function that reads them.
 * @param {View} view
 * @param {Job} [job] The job that is being edited.
 * @returns {{node: HTMLElement, read: () => {workspace?: string, agent: string, worktree: boolean}}}
 */
export function placeFields({ server, signal }, job) {
  const folders = [...new Set([...(job ? [job.workspace] : []), ...server.workspaces])];
  const workspace = element("select", { name: "workspace" }, ...folders.map((folder) => element("option", { value: folder }, folder)));
  const agent = element("select", { name: "agent" });
  const worktree = element("input", { type: "checkbox", checked: job?.worktree });
  /** @param {string[]} names */
  const offer = (names) => {
    const chosen = agent.length > 0 ? agent.value : (job?.agent ?? "");
    const option = (/** @type {string} */ name) => element("option", { value: name, selected: name === chosen }, name || "The usual one");
    fill(agent, ...[...new Set(["", chosen, ...names])].map(option));
  };
  const loadAgents = async () => {
    /** @type {Page<Agent> | null} */
    const agents = await getList("/agents", { workspace: workspace.value }, signal).catch(() => null);
    offer(agents?.items.map(({ name }) => name) ?? []);
  };
  workspace.addEventListener("change", loadAgents);
  offer([]);
  loadAgents();
  const selects = element("div", { class: "columns" }, field("Folder", workspace), field("Agent", agent));
  return {
    node: element("div", { class: "stack" }, selects, choice("Work on a branch and in a checkout of its own", worktree)),
    // A job keeps its folder even if the server was not given that one.
    read: () => ({ workspace: workspace.value === job?.workspace ? undefined : workspace.value, agent: agent.value, worktree: worktree.checked }),
  };
}
