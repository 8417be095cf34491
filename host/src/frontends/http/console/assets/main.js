// Starts the console, and polls the server for as long as somebody is signed in.

import { connection, describe, get, hasCode } from "./api.js";
import { element } from "./dom.js";
import { signIn } from "./login.js";
import { shell } from "./shell.js";

const POLL_MS = 1000;
const banner = element("p", { class: "banner", role: "alert" });

/**
 * Asks until the server answers. It gives null if nobody is signed in.
 * @param {Parameters<typeof get>} request
 */
async function getPatiently(...request) {
  for (;;) {
    try {
      const answer = await get(...request);
      if (banner.textContent) connection.dispatchEvent(new Event("reconnect"));
      banner.textContent = "";
      return answer;
    } catch (error) {
      const isSignedOut = hasCode(error, "unauthorized");
      const text = isSignedOut ? "" : `${describe(error)} Trying again…`;
      if (banner.textContent !== text) banner.textContent = text;
      if (isSignedOut) return null;
    }
    await pause();
  }
}

const pause = () => new Promise((resolve) => setTimeout(resolve, POLL_MS));

/** Shows the views until the login ends. @param {Api.Token} me */
async function run(me) {
  const views = shell(me);
  document.body.replaceChildren(...views.nodes, banner);
  views.open();
  for (let answer; (answer = await getPatiently("turns", { active: "true" })); await pause()) {
    views.update(answer.turns);
  }
  views.close();
}

document.body.append(banner);
for (let notice = ""; ;) {
  const me = await getPatiently("me");
  if (me) {
    await run(me);
    notice = "Your login has ended. Sign in again.";
  }
  await signIn(notice, banner);
  notice = "The browser did not keep the login. Allow cookies for this page.";
}
