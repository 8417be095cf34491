// One turn of a transcript: its messages, tool calls, approvals and files.

import { sessionPath } from "./api.js";
import { actionBlock, codeBlock, jsonBlock, mainArgument, reveal } from "./code.js";
import { badge, element, facts, fragment } from "./dom.js";
import { dollars, plural, time } from "./format.js";

/** A browser runs no script of an SVG file that it shows in an `img` element. */
const IMAGE = /\.(png|jpg|gif|webp|avif|svg)$/;

/**
 * @param {string} key @param {Api.StoredTurn} turn @param {Api.Message[]} messages
 * @param {number} found The id of a message to mark.
 */
export function storedTurn(key, turn, messages, found) {
  const parts = messages.flatMap((message, index) => {
    if (message.role === "tool") return [];
    const calls = (message.toolCalls ?? []).map((call) => {
      const result = messages.slice(index).find((later) => later.toolCallId === call.id);
      const isFound = result?.id === found || (message.id === found && !message.text);
      return toolCall(call, result, turn, isFound);
    });
    return [messageText(message, message.id === found), ...calls];
  });
  const about = facts(
    turn.token,
    time(turn.started),
    turn.model,
    turn.cost !== null && dollars(turn.cost),
  );
  return element(
    "article",
    { class: "card stack" },
    element("header", { class: "bar" }, about, badge(turn.status)),
    fragment(parts),
    turn.media.length > 0 &&
      element("ul", { class: "files" }, ...turn.media.map((it) => file(key, it))),
    fragment(turn.approvals.map(approval)),
    ...(turn.notices ?? []).map((notice) => element("p", { class: "hint prose" }, notice)),
    turn.error && element("p", { class: "problem" }, turn.error.message),
    turn.status === "running" && element("a", { href: "#activity" }, "Follow this turn"),
  );
}

/** @param {Api.Message} message @param {boolean} isFound */
function messageText({ role, text, imageCount }, isFound) {
  if (!text && !imageCount) return null;
  return element(
    "div",
    { class: `message${isFound ? " found" : ""}`, "data-role": role },
    element("span", { class: "unseen" }, `${role}: `),
    element("p", { class: "prose" }, text),
    imageCount > 0 &&
      element("p", { class: "hint" }, `It came with ${plural(imageCount, "image")}.`),
  );
}

/** @param {Api.ToolCall} call @param {Api.Message | undefined} result @param {Api.StoredTurn} turn @param {boolean} isFound */
function toolCall({ id, name, args }, result, turn, isFound) {
  const rewrite = turn.rewrites?.find((it) => it.id === id);
  const line = element(
    "code",
    {},
    element("b", {}, reveal(name)),
    " ",
    reveal(mainArgument((rewrite ?? { args }).args)),
  );
  return element(
    "details",
    { class: `call${isFound ? " found" : ""}`, open: isFound },
    element("summary", {}, line, result?.isError && badge("failed")),
    jsonBlock(args),
    rewrite &&
      fragment([
        element("p", { class: "hint" }, "A guard replaced the arguments with these."),
        jsonBlock(rewrite.args),
      ]),
    result ? codeBlock(result.text) : element("p", { class: "hint" }, "This call has no result."),
  );
}

/** @param {Api.StoredTurn["approvals"][number]} asked */
function approval(asked) {
  const outcome = `: ${asked.outcome ?? "not answered"}${asked.by ? ` by ${asked.by}` : ""}`;
  const summary = element("summary", {}, "Approval of ", reveal(asked.tool), outcome);
  return element("details", {}, summary, actionBlock(asked));
}

/** @param {string} key @param {Api.StoredTurn["media"][number]} delivered */
function file(key, { path, mime }) {
  const name = path.split(/[/\\]/).at(-1) ?? "";
  const href = `api/${sessionPath(key)}/media/${encodeURIComponent(name)}`;
  const preview = IMAGE.test(name) && element("img", { src: href, alt: "A delivered image" });
  return element("li", {}, preview, element("a", { href, download: name }, `Download (${mime})`));
}
