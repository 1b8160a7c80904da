// Searches and shows the notes of the knowledge base.

import { get, getList } from "../api.js";
import { markdown, source } from "../content.js";
import { element, fill } from "../dom.js";
import { pathOf } from "../format.js";
import { backLink, badge, emptyState, linkRow, liveList, pageHeader } from "../widgets.js";
import { inWorkspace, libraryLink, libraryPage } from "./library.js";

const WIKILINK = /(\[\[[^[\]\n]+\]\])/;

/** @param {View} view */
export function knowledgePage(view) {
  const { signal, query } = view;
  libraryPage(view, "Knowledge", "What your agents have learnt and written down", liveList(signal, {
    load: (wanted, own) => getList("/knowledge", Object.fromEntries(query), own, wanted),
    keyOf: (/** @type {Note} */ { name }) => name,
    render: ({ name, title, snippet, tags }) => linkRow(libraryLink(query, "knowledge", name), title, [snippet], ...tags.slice(0, 2).map((tag) => badge("", tag))),
    empty: () => query.has("q")
      ? emptyState("search", "No note matches", "Try fewer words, or other ones.")
      : emptyState("knowledge", "No notes yet", "Ask an agent to save what it finds, or put Markdown files in the folder knowledge."),
    // A search may call an embedding model, which is paid for.
    isLoadedOnce: true,
  }));
}

/** @param {View} view */
export async function notePage({ root, signal, path: [name = ""], query }) {
  /** @type {NoteDetails} */
  const note = await get(pathOf("knowledge", name) + inWorkspace(query), signal);
  const body = markdown(note.html);
  linkNotes(body, query);
  const firstHeading = body.querySelector("h1");
  if (firstHeading?.textContent === note.title) firstHeading.remove();
  /** @type {(title: string, lines: Child[]) => Child} */
  const section = (title, lines) => lines.length > 0 && element("section", {},
    element("h2", { class: "section-header" }, title),
    element("ul", { class: "lines" }, ...lines.map((line) => element("li", {}, line))));
  const facts = element("span", { class: "facts" }, element("span", {}, note.name), ...note.tags.map((tag) => badge("", tag)));
  fill(root,
    backLink("Knowledge", libraryLink(query, "knowledge")),
    pageHeader(note.title, facts),
    element("div", { class: "card" }, body),
    section("Sources", note.sources.map(source)),
    section("Linked from", note.backlinks.map((other) => element("a", { href: libraryLink(query, "knowledge", other) }, other))));
}

/**
 * Makes links of the `[[names]]` in a note's text.
 * @param {HTMLElement} body
 * @param {URLSearchParams} query
 */
function linkNotes(body, query) {
  for (const parent of body.querySelectorAll(":not(pre, code, a, a *)")) {
    for (const node of [...parent.childNodes].filter((child) => child instanceof Text)) {
      node.replaceWith(...node.data.split(WIKILINK).map((part) => {
        if (!WIKILINK.test(part)) return part;
        const [target = "", label = target] = part.slice(2, -2).split("|");
        return element("a", { href: libraryLink(query, "knowledge", target.split("#")[0] ?? "") }, label);
      }));
    }
  }
}
