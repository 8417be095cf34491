// A running turn, with the end of its output and a way to cancel it.

import { describe, post, turnPath } from "./api.js";
import { mainArgument } from "./code.js";
import { badge, button, element } from "./dom.js";
import { readEvents } from "./events.js";
import { sessionLink } from "./sessions.js";

/** The card keeps this many pieces of output, and this many characters of each. */
const [MAX_PIECES, MAX_CHARACTERS] = [30, 4000];

/** @param {Api.Turn} turn */
export function turnCard(turn) {
  const state = badge(turn.state);
  const model = element("span");
  const output = element("div");
  const problem = element("p", { class: "problem", role: "alert" });
  const cancel = button(
    "Cancel",
    async () => {
      if (!confirm(`Cancel the turn in ${turn.session}?`)) return;
      problem.textContent = await post(`${turnPath(turn.id)}/cancel`).then(() => "", describe);
    },
    "quiet",
  );
  const title = element("h3", { tabindex: "-1" }, sessionLink(turn.session));
  const about = element("p", { class: "facts" }, element("span", {}, turn.token), model);
  const node = element(
    "article",
    { class: "card stack turn" },
    element("header", { class: "bar" }, element("div", {}, title, about), state, cancel),
    element(
      "div",
      { class: "output", tabindex: "0", role: "group", "aria-label": "Output" },
      output,
    ),
    problem,
  );
  let [seen, latest, hasResult] = [0, turn.lastEventId, false];
  /** The piece that the reply's text goes on in. @type {HTMLElement | null} */
  let reply = null;
  /** The length of each piece of the reply, with the start that was dropped. @type {WeakMap<Element, number>} */
  const fullLengths = new WeakMap();

  /** @param {string} word */
  function setState(word) {
    state.textContent = state.dataset.state = word;
  }

  /** @param {string} text @param {string} style */
  function addPiece(text, style) {
    const piece = element("p", { class: style }, text.slice(0, MAX_CHARACTERS));
    output.append(piece);
    if (output.childElementCount > MAX_PIECES) output.firstElementChild?.remove();
    reply = null;
    return piece;
  }

  /** @param {Api.Event} event */
  function show(event) {
    switch (event.type) {
      case "attempt":
        model.textContent = event.model;
        break;
      case "text":
        reply ??= addPiece("", "prose");
        reply.textContent = (reply.textContent + event.text).slice(-MAX_CHARACTERS);
        fullLengths.set(reply, (fullLengths.get(reply) ?? 0) + event.text.length);
        break;
      case "supersede":
        withdraw(event.withdrawn.length);
        break;
      case "tool_start":
        addPiece(`${event.name} ${mainArgument(event.args)}`, "step");
        break;
      case "progress":
      case "notice":
        addPiece(event.text, "hint");
        break;
      case "fallback":
        addPiece(event.message, "hint");
        break;
      case "gap":
        addPiece("Some output is left out here.", "hint");
        break;
      case "result":
        setState(event.status);
        if (event.status === "failed") addPiece(event.error?.message ?? "", "problem");
        hasResult = true;
        break;
    }
  }

  /** Takes characters off the end of the reply, which tool calls may have split. @param {number} length */
  function withdraw(length) {
    for (const piece of [...output.querySelectorAll(".prose")].toReversed()) {
      const [text, fullLength] = [piece.textContent, fullLengths.get(piece) ?? 0];
      piece.textContent = text.slice(0, Math.max(text.length - length, 0));
      fullLengths.set(piece, Math.max(fullLength - length, 0));
      length = Math.max(length - fullLength, 0);
    }
  }

  return {
    node,
    /** @param {Api.Turn} now */
    update(now) {
      latest = now.lastEventId;
      if (!hasResult) setState(now.requests.length > 0 ? "waiting" : now.state);
    },
    finish() {
      if (!hasResult) setState("ended");
      latest = Infinity;
      if (document.activeElement === cancel) title.focus({ preventScroll: true });
      cancel.disabled = true;
      node.classList.add("done");
    },
    async catchUp() {
      if (hasResult || seen >= latest) return;
      try {
        for await (const [id, event] of readEvents(turn.id, seen, latest)) {
          seen = id;
          show(event);
        }
      } catch {
        // The next poll resumes from `seen`, and reports a server that cannot be reached.
      }
    },
  };
}
