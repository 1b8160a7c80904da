// Builds and updates elements. A string is always text here, and never markup.

import { withVisibleOverrides } from "./format.js";

/**
 * Returns an element. An attribute whose name starts with "on" is a listener, and one that is false is left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean | undefined | ((event: Event) => unknown)>} [attributes]
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      node.addEventListener(name.slice("on".length), value);
    } else if (value !== false && value !== undefined) {
      node.setAttribute(name, value === true ? "" : value);
    }
  }
  fill(node, ...children);
  return node;
}

/**
 * Replaces an element's children.
 * @param {Element} parent
 * @param {...Child} children
 */
export function fill(parent, ...children) {
  const present = children.flatMap((child) => (child ? [child] : []));
  parent.replaceChildren(...present.map((child) => (typeof child === "string" ? withVisibleOverrides(child) : child)));
}

/**
 * Returns a function that shows a list in `parent`. An item that has not changed keeps its element, and so its focus.
 * @template T
 * @param {HTMLElement} parent
 * @param {(item: T) => string} keyOf
 * @param {(item: T) => HTMLElement} render
 * @returns {(items: T[]) => void}
 */
export function keyedList(parent, keyOf, render) {
  /** @type {Map<string, {json: string, node: HTMLElement}>} */
  let shown = new Map();
  return (items) => {
    const focusedKey = [...shown].find(([, { node }]) => node.contains(document.activeElement))?.[0];
    const earlier = shown;
    shown = new Map();
    for (const item of items) {
      const json = JSON.stringify(item);
      const known = earlier.get(keyOf(item));
      shown.set(keyOf(item), known?.json === json ? known : { json, node: render(item) });
    }
    for (const [key, { node }] of earlier) {
      if (shown.get(key)?.node !== node) node.remove();
    }
    [...shown.values()].forEach(({ node }, index) => {
      if (parent.children[index] !== node) parent.insertBefore(node, parent.children[index] ?? null);
    });
    const focused = focusedKey === undefined ? undefined : shown.get(focusedKey)?.node;
    if (focused && !focused.contains(document.activeElement)) {
      /** @type {HTMLElement | null} */ (focused.querySelector("a, summary, button"))?.focus({ preventScroll: true });
    }
  };
}

/**
 * Returns a folded block whose contents are built when it is first opened.
 * @param {string} className
 * @param {Child[]} summary
 * @param {(body: HTMLElement) => unknown} build
 * @returns {HTMLDetailsElement}
 */
export function folded(className, summary, build) {
  const body = element("div", { class: "folded-body" });
  const block = element("details", { class: className }, element("summary", {}, ...summary), body);
  block.addEventListener("toggle", () => build(body), { once: true });
  return block;
}

const ICONS = {
  inbox: "M3 13h5l1.5 3h5l1.5-3h5M3 13l3-8h12l3 8v6H3z",
  sessions: "M4 5h16v11H10l-4 4v-4H4z",
  jobs: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 7v5l3 2",
  usage: "M5 20v-8M12 20V4M19 20V9",
  knowledge: "M12 6c-2-1.5-5-2-8-2v14c3 0 6 .5 8 2 2-1.5 5-2 8-2V4c-3 0-6 .5-8 2zM12 6v14",
  skills: "M13 3 5 14h6l-1 7 8-11h-6z",
  check: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM8 12.5l3 3 5-6.5",
  alert: "M12 3a9 9 0 1 0 0 18 9 9 0 0 0 0-18zM12 7.5v5.5M12 16.5v.01",
  search: "M11 4a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM16 16l5 5",
};

/** @typedef {keyof typeof ICONS} IconName */

/**
 * @param {IconName} name
 * @returns {SVGElement}
 */
export function icon(name) {
  const namespace = "http://www.w3.org/2000/svg";
  const picture = document.createElementNS(namespace, "svg");
  picture.setAttribute("viewBox", "0 0 24 24");
  picture.setAttribute("class", "icon");
  picture.setAttribute("aria-hidden", "true");
  picture.appendChild(document.createElementNS(namespace, "path")).setAttribute("d", ICONS[name]);
  return picture;
}
