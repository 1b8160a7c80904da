// Searches and shows the skills.

import { get, getList } from "../api.js";
import { code, markdown } from "../content.js";
import { element, fill } from "../dom.js";
import { pathOf } from "../format.js";
import { backLink, badge, emptyState, linkRow, liveList, pageHeader } from "../widgets.js";
import { inWorkspace, libraryLink, libraryPage } from "./library.js";

/** @param {View} view */
export function skillsPage(view) {
  const { signal, query } = view;
  /** @type {(wanted: number, signal: AbortSignal) => Promise<Page<Skill>>} */
  const load = async (_wanted, own) => {
    /** @type {Page<Skill>} */
    const all = await getList("/skills", Object.fromEntries(new URLSearchParams(inWorkspace(query))), own);
    const words = (query.get("q") ?? "").toLowerCase().split(/\s+/);
    return { ...all, items: all.items.filter(({ name, description }) => words.every((word) => `${name} ${description}`.toLowerCase().includes(word))) };
  };
  libraryPage(view, "Skills", "Instructions that an agent loads when it needs them", liveList(signal, {
    load,
    keyOf: ({ name }) => name,
    render: (skill) => linkRow(libraryLink(query, "skills", skill.name), skill.name, [skill.description], stateBadge(skill)),
    empty: () => emptyState("search", "No skill matches", "The command hakase skill create NAME writes a new one."),
    isLoadedOnce: true,
  }));
}

/** @param {View} view */
export async function skillPage({ root, signal, path: [name = ""], query }) {
  /** @type {SkillDetails} */
  const skill = await get(pathOf("skills", name) + inWorkspace(query), signal);
  const facts = element("span", { class: "facts" }, stateBadge(skill), skill.scope !== "builtin" && element("span", { class: "path" }, skill.path));
  const commands = skill.commands.length > 0 && element("section", { class: "stack" },
    element("h2", {}, skill.verified ? "Loading it runs" : "Once it is verified, loading it runs"),
    ...skill.commands.map(code));
  fill(root,
    backLink("Skills", libraryLink(query, "skills")),
    pageHeader(skill.name, facts),
    element("p", {}, skill.description),
    commands,
    element("div", { class: "card" }, markdown(skill.html)));
}

/**
 * @param {Skill} skill
 * @returns {HTMLElement}
 */
function stateBadge({ scope, verified }) {
  if (scope === "builtin") return badge("", "built in");
  return badge(verified ? "verified" : scope === "user" ? "yours" : "unverified");
}
