// Shows what agents have written: Markdown, commands, diffs and files. None of it can run.

import { request } from "./api.js";
import { element, fill } from "./dom.js";
import { folderName, pathOf, withVisibleControls } from "./format.js";
import { actionButton } from "./widgets.js";

/** More lines than this are shown without colours, which would take an element for each. */
const MAX_COLOURED_LINES = 5_000;

/**
 * Shows HTML that the server has rendered from Markdown. It holds only the renderer's own tags.
 * @param {string} html
 * @param {string} [session] The session in whose workspace its images lie.
 * @returns {HTMLElement}
 */
export function markdown(html, session) {
  const template = element("template");
  template.innerHTML = html;
  const content = template.content;
  // An id could be mistaken for one of the page's own, and a link to it for the address of a page.
  for (const node of content.querySelectorAll("[id]")) node.removeAttribute("id");
  for (const link of content.querySelectorAll("a")) {
    if (link.getAttribute("href")?.startsWith("#")) link.replaceWith(...link.childNodes);
    else Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
  }
  for (const box of content.querySelectorAll("input")) box.replaceWith(box.checked ? "☑ " : "☐ ");
  for (const scrolling of content.querySelectorAll("pre, table")) scrolling.setAttribute("tabindex", "0");
  for (const image of content.querySelectorAll("img")) {
    const path = decodeURIComponent(image.dataset["file"] ?? "");
    image.replaceWith(session === undefined ? `[picture: ${path}]` : picture(session, path, image.alt));
  }
  return element("div", { class: "markdown" }, content);
}

/**
 * Returns an image of a session's workspace. It is shown from a `data:` address, so that an SVG has none of this page's
 * authority even if the user opens it in a tab.
 * @param {string} session
 * @param {string} path
 * @param {string} [description]
 * @returns {HTMLElement}
 */
export function picture(session, path, description) {
  const frame = element("span", { class: "picture" });
  const reader = new FileReader();
  reader.onload = () => fill(frame, element("img", { src: String(reader.result), alt: description || path }));
  fetchFile(session, path).then(
    (file) => reader.readAsDataURL(file),
    () => fill(frame, element("span", { class: "muted" }, `[picture: ${path}, which cannot be read]`)),
  );
  return frame;
}

/**
 * @param {string} session
 * @param {string} path
 * @returns {Promise<Blob>}
 */
export async function fetchFile(session, path) {
  return (await request(pathOf("sessions", session, "files", path))).blob();
}

/**
 * @param {string} session
 * @param {string} path
 * @returns {HTMLElement}
 */
export function downloadButton(session, path) {
  return actionButton("Download", async () => {
    // With this type, a browser only ever saves the file.
    const file = new Blob([await fetchFile(session, path)], { type: "application/octet-stream" });
    const address = URL.createObjectURL(file);
    element("a", { href: address, download: folderName(path) }).click();
    URL.revokeObjectURL(address);
  });
}

/**
 * Returns a text in a fixed font. Its lines wrap, so that none of it is out of view.
 * @param {string} text
 * @returns {HTMLElement}
 */
export function code(text) {
  return element("pre", { class: "code" }, withVisibleControls(text));
}

/**
 * Works like `code`, and colours the lines that are added or removed.
 * @param {string} text
 * @returns {HTMLElement}
 */
export function diff(text) {
  const lines = withVisibleControls(text).trimEnd().split("\n");
  if (lines.length > MAX_COLOURED_LINES) return code(text);
  /** @type {Record<string, string>} */
  const classes = { "+": "added", "-": "removed", "@": "hunk" };
  return element("pre", { class: "code diff" }, ...lines.map((line) => element("span", { class: classes[line.charAt(0)] }, `${line}\n`)));
}

/**
 * @param {FileChange} change
 * @returns {HTMLElement}
 */
export function lineCounts({ added, removed }) {
  return element("span", { class: "counts" },
    added > 0 && element("span", { class: "good" }, `+${added}`),
    removed > 0 && element("span", { class: "bad" }, `−${removed}`));
}

/**
 * Returns a link if the address is a web page's, and otherwise its text.
 * @param {string} address
 * @returns {Child}
 */
export function source(address) {
  return /^https?:\/\//i.test(address) ? element("a", { href: address, target: "_blank", rel: "noopener noreferrer" }, address) : address;
}

/**
 * @param {string[]} texts
 * @returns {HTMLElement[]}
 */
export function warnings(texts) {
  return texts.map((text) => element("p", { class: "callout" }, text));
}
