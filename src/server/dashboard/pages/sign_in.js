// Signs a browser in, with the code in a link or with a token that is pasted.

import { request, setToken } from "../api.js";
import { element } from "../dom.js";
import { field, form } from "../forms.js";
import { messageOf } from "../widgets.js";

/**
 * Exchanges the code in the address for a token, if there is one.
 * @returns {Promise<string | null>} Why that has failed.
 */
export async function redeemCode() {
  const code = /^#code=(\w+)$/.exec(location.hash)?.[1];
  if (!code) return null;
  history.replaceState(null, "", "#/inbox");
  try {
    /** @type {{token: string}} */
    const { token } = await (await request("/sign-in", { method: "POST" }, code)).json();
    setToken(token);
    return null;
  } catch (error) {
    return messageOf(error);
  }
}

/**
 * @param {string | null} problem
 * @param {() => unknown} signedIn
 * @returns {HTMLElement}
 */
export function signInPage(problem, signedIn) {
  document.title = "Sign in · hakase";
  const input = element("input", { type: "password", name: "Authorization", required: true, autocomplete: "off", pattern: "\\s*\\w+\\s*" });
  const submit = async () => {
    await request("/server", {}, input.value.trim());
    setToken(input.value.trim());
    signedIn();
  };
  return element("main", { class: "sign-in" }, form("card stack", submit,
    element("img", { src: "/dashboard/icon.svg", alt: "" }),
    element("h1", {}, "Sign in to hakase"),
    problem && element("p", { class: "callout" }, problem),
    element("p", {}, "Run ", element("code", {}, "hakase web"), " in a terminal, and open the link that it prints."),
    field("Or paste a token", input, "The command hakase token create NAME makes one."),
    element("button", { class: "primary" }, "Sign in")));
}
