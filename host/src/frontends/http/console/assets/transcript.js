// One session, a page of turns at a time.

import { describe, get, send, sessionPath } from "./api.js";
import { reveal } from "./code.js";
import { button, element, empty, heading } from "./dom.js";
import { address } from "./format.js";
import { load, pager } from "./loading.js";
import { storedTurn } from "./stored-turn.js";

const PAGE_SIZE = 10;

/** A search hit gives a `turn`, at which the page ends, and a `message` to mark. @param {URLSearchParams} query */
export function transcriptView(query) {
  const key = query.get("key") ?? "";
  // A browser resolves these in a path, even if they are encoded, and would ask for another route.
  if (["", ".", ".."].includes(key)) {
    const why = "A browser cannot open a session with this key. Use the command line.";
    return element("div", { class: "stack transcript" }, heading(key), empty(why));
  }
  const [lastTurn, found] = [Number(query.get("turn")), Number(query.get("message"))];
  const problem = element("p", { class: "problem", role: "alert" });

  async function remove() {
    if (!confirm(`Delete ${key} with its files? This cannot be undone.`)) return;
    try {
      await send(sessionPath(key), { method: "DELETE" });
      // The user may have gone on to another view in the meantime.
      if (problem.isConnected) location.replace("#sessions");
    } catch (error) {
      problem.textContent = describe(error);
    }
  }

  /**
   * @param {number | null} before
   * @param {number} [laterGeneration] The number of resets before the turn that follows this page.
   * @returns {Promise<import("./dom.js").Child[]>}
   */
  async function page(before, laterGeneration) {
    /** @type {Api.Transcript} */
    const { turns, messages, next } = await get(sessionPath(key), { limit: PAGE_SIZE, before });
    const nodes = turns.flatMap((turn, index) => {
      const own = messages.filter((message) => message.turn === turn.id);
      const wasReset = (turns[index + 1]?.generation ?? laterGeneration ?? 0) > turn.generation;
      const reset = wasReset && element("p", { class: "divider" }, "The session was reset here.");
      return [storedTurn(key, turn, own, found), reset];
    });
    const earlier = () => page(next, turns[0].generation);
    return [next !== null && pager("Show earlier turns", earlier), ...nodes];
  }

  const turns = element("div", { class: "stack" });
  void load(turns, () => page(lastTurn ? lastTurn + 1 : null)).then(() => {
    turns.querySelector(".found")?.scrollIntoView({ block: "center" });
  });
  const newest = element(
    "a",
    { href: address("sessions", { key }), class: "more" },
    "Show the newest turns",
  );
  const title = element(
    "div",
    { class: "title" },
    heading(reveal(key)),
    button("Delete session", remove, "danger"),
  );
  return element(
    "div",
    { class: "stack transcript" },
    title,
    problem,
    turns,
    lastTurn > 0 && newest,
  );
}
