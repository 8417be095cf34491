// The list of sessions, and the search in their messages.

import { get } from "./api.js";
import { reveal } from "./code.js";
import { element, empty, facts, form, heading } from "./dom.js";
import { address, plural, time } from "./format.js";
import { loaded, pager } from "./loading.js";

const [PAGE_SIZE, MAX_HITS] = [30, 100];

/** @param {string} key */
export const sessionLink = (key) =>
  element("a", { href: address("sessions", { key }) }, reveal(key));

/** @param {URLSearchParams} query */
export function sessionsView(query) {
  const words = query.get("q")?.trim() ?? "";
  const label = "Search messages";
  const input = element("input", {
    type: "search",
    value: words,
    placeholder: label,
    "aria-label": label,
  });
  const submit = () => (location.hash = address("sessions", { q: input.value }));
  const search = form(submit, input, element("button", {}, "Search"));
  search.role = "search";
  const results = loaded(() => (words ? hits(words) : page(null)));
  return element(
    "div",
    { class: "stack" },
    element("div", { class: "title" }, heading("Sessions"), search),
    results,
  );
}

/** @param {string} href @param {string} text @param {Node} details */
const row = (href, text, details) =>
  element("li", {}, element("a", { href }, element("span", { class: "lead" }, text), details));

/** @param {number | null} before @returns {Promise<import("./dom.js").Child[]>} */
async function page(before) {
  /** @type {{sessions: Api.Session[], next: number | null}} */
  const { sessions, next } = await get("sessions", { limit: PAGE_SIZE, before });
  if (sessions.length === 0) return [empty("There are no sessions yet.")];
  const rows = sessions.map(({ key, title, agent, turns, updated }) => {
    const details = facts(reveal(key), agent, plural(turns, "turn"), time(updated));
    return row(address("sessions", { key }), title || "Untitled", details);
  });
  const more = next !== null && pager("Show older sessions", () => page(next));
  return [element("ul", { class: "card rows" }, ...rows), more];
}

/** @param {string} words */
async function hits(words) {
  /** @type {{hits: Api.Hit[], more: boolean}} */
  const found = await get("search", { q: words, limit: MAX_HITS });
  if (found.hits.length === 0) return [empty("No message has all of these words.")];
  const rows = found.hits.map(({ session, turn, message, role, created, snippet }) => {
    const href = address("sessions", { key: session, turn: `${turn}`, message: `${message}` });
    return row(href, snippet, facts(reveal(session), role, time(created)));
  });
  const hint = `These are the newest ${MAX_HITS} matches. Add a word to find older ones.`;
  return [element("ul", { class: "card rows" }, ...rows), found.more && empty(hint)];
}
