// What the pages for knowledge and skills share: both search a list that belongs to one workspace.

import { element, fill } from "../dom.js";
import { pageLink } from "../format.js";
import { pageHeader, rememberFilter, searchBox } from "../widgets.js";

/**
 * Draws a searchable list. It offers a choice of workspaces if the server has several.
 * @param {View} view
 * @param {string} title
 * @param {string} subtitle
 * @param {{node: HTMLElement, reload: () => void}} list
 */
export function libraryPage({ root, query, server }, title, subtitle, list) {
  /** @type {(name: string, value: string) => void} */
  const filter = (name, value) => {
    rememberFilter(query, name, value);
    list.reload();
  };
  const options = server.workspaces.map((folder) => element("option", { value: folder, selected: folder === query.get("workspace") }, folder));
  const workspace = element("select", { "aria-label": "Folder", hidden: options.length < 2 }, ...options);
  workspace.addEventListener("change", () => filter("workspace", workspace.value));
  const search = searchBox(`Search the ${title.toLowerCase()}`, query.get("q") ?? "", (words) => filter("q", words));
  fill(root, pageHeader(title, subtitle), element("div", { class: "toolbar" }, search, workspace), list.node);
}

/**
 * Returns the query string that keeps to the chosen workspace.
 * @param {URLSearchParams} query
 * @returns {string}
 */
export function inWorkspace(query) {
  const workspace = query.get("workspace");
  return workspace ? `?${new URLSearchParams({ workspace })}` : "";
}

/**
 * @param {URLSearchParams} query
 * @param {...string} parts
 * @returns {string}
 */
export function libraryLink(query, ...parts) {
  return pageLink(...parts) + inWorkspace(query);
}
