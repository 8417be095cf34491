// The sign-in form. The token is exchanged for a cookie, and the page does not keep it.

import { describe, hasCode, post } from "./api.js";
import { element, form, heading } from "./dom.js";

/**
 * Takes over the page until a token is accepted.
 * @param {string} notice @param {HTMLElement} banner
 * @returns {Promise<void>}
 */
export function signIn(notice, banner) {
  const input = element("input", { type: "password", required: true, autocomplete: "off" });
  const problem = element("p", { class: "problem", role: "alert" }, notice);
  return new Promise((resolve) => {
    async function submit() {
      try {
        await post("login", { token: input.value });
        input.value = "";
        resolve();
      } catch (error) {
        const refused = "This token is wrong, has expired or was revoked.";
        problem.textContent = hasCode(error, "unauthorized") ? refused : describe(error);
        input.select();
      }
    }
    const fields = form(
      submit,
      element("img", { src: "console/icon.svg", alt: "" }),
      heading("Sign in to Tackroom"),
      element("label", {}, "Token", input),
      problem,
      element("button", { class: "primary" }, "Sign in"),
      element("p", { class: "hint" }, "Whoever runs this server can give you a token."),
    );
    fields.className = "card stack";
    document.title = "Sign in · Tackroom";
    document.body.replaceChildren(element("main", { class: "login" }, fields), banner);
    input.focus();
  });
}
