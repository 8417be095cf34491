// Shows commands, diffs and names so that every character in them can be seen.

import { element, fragment } from "./dom.js";

/** These draw nothing, pass for a space, or reorder the text around them. */
const INVISIBLE = /((?![ \n\t])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;

/** @type {Record<string, string | undefined>} */
const DIFF_LINES = { "+": "added", "-": "removed", "@": "hunk" };

/** @param {string} character */
const codePoint = (character) =>
  `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;

/** The text, with each invisible character replaced by its code point. @param {string} text */
export function reveal(text) {
  const parts = text.split(INVISIBLE).map((part, index) => {
    return index % 2 ? element("span", { class: "invisible" }, codePoint(part)) : part;
  });
  return fragment(parts);
}

/** @param {string} text */
export const codeBlock = (text) => element("pre", {}, reveal(text));

/** @param {unknown} value */
export const jsonBlock = (value) => codeBlock(JSON.stringify(value, null, 2));

/** The whole summary of an approval. @param {{tool: string, summary: string}} approval */
export function actionBlock({ tool, summary }) {
  const isDiff = ["write", "edit"].includes(tool) || (tool !== "exec" && /^@@ /m.test(summary));
  const lines = summary.split(/(?<=\n)/).map((line) => {
    return element("span", { class: (isDiff && DIFF_LINES[line[0]]) || false }, reveal(line));
  });
  return element("pre", { class: "action" }, fragment(lines));
}

/** The start of a call's main argument, on one line. @param {unknown} args */
export function mainArgument(args) {
  const { command, path, ...others } = Object(args);
  const text = [command, path, ...Object.values(others)].find((it) => typeof it === "string");
  return (text ?? "").slice(0, 160).replaceAll("\n", " ");
}
