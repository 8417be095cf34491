// Builds elements. A string always becomes a text node, so nothing is ever parsed as markup.

/** @typedef {Node | string | null | undefined | false} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean>} [attributes] One that is `false` is left out.
 * @param {Child[]} children
 */
export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(fragment(children));
  return node;
}

/** @param {Child[]} children */
export function fragment(children) {
  const node = document.createDocumentFragment();
  for (const child of children) if (child) node.append(child);
  return node;
}

/** @param {string} label @param {() => unknown} action */
export function button(label, action, style = "") {
  const node = element("button", { type: "button", class: style }, label);
  node.addEventListener("click", action);
  return node;
}

/** @param {() => unknown} action @param {Child[]} children */
export function form(action, ...children) {
  const node = element("form", {}, ...children);
  node.addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
  return node;
}

/** A view's title, which takes the focus when the view opens. @param {Child} title */
export const heading = (title) => element("h1", { tabindex: "-1" }, title);

/** Stands in for a list that has no entries. @param {string} text */
export const empty = (text) => element("p", { class: "empty" }, text);

/** A word for a state, which the style sheet colours. @param {string} state */
export const badge = (state, label = state) =>
  element("span", { class: "badge", "data-state": state }, label);

/** A line of small facts. @param {Child[]} parts */
export const facts = (...parts) =>
  element("p", { class: "facts" }, ...parts.map((part) => part && element("span", {}, part)));

/** The first cell of a row is its header. @param {string[]} columns @param {Child[][]} rows */
export function table(columns, rows, style = "") {
  const headers = columns.map((name) => element("th", { scope: "col" }, name));
  const body = rows.map(([name, ...cells]) => {
    const data = cells.map((cell) => element("td", {}, cell));
    return element("tr", {}, element("th", { scope: "row" }, name), ...data);
  });
  const head = element("thead", {}, element("tr", {}, ...headers));
  return element("table", { class: `card ${style}` }, head, element("tbody", {}, ...body));
}
