// Signing in and out. The token is exchanged for a cookie, and the page does not keep it.

import { describe, hasCode, post } from "./api.js";
import { element, form, heading } from "./dom.js";

/** All tabs share the cookie, so a tab must not go on showing a login that another has replaced. */
const otherTabs = new BroadcastChannel("login");
otherTabs.addEventListener("message", startAfresh);
// oxlint-disable-next-line unicorn/require-post-message-target-origin -- A channel takes no origin.
const tellOtherTabs = () => otherTabs.postMessage(null);

/** The address goes too, because it may name a session or hold the words of a search. */
function startAfresh() {
  history.replaceState(null, "", location.pathname);
  location.reload();
}

export async function signOut() {
  try {
    await post("logout");
    tellOtherTabs();
    startAfresh();
  } catch (error) {
    alert(describe(error));
  }
}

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
        tellOtherTabs();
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
