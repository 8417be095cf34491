// The view of the server's plugins, for admins.

import { get } from "./api.js";
import { reveal } from "./code.js";
import { badge, element, heading } from "./dom.js";
import { loaded } from "./loading.js";

export function pluginsView() {
  return element(
    "div",
    { class: "stack" },
    element("div", { class: "title" }, heading("Plugins")),
    loaded(render),
  );
}

async function render() {
  /** @type {{plugins: Api.Plugin[], problems: string[]}} */
  const { plugins, problems } = await get("plugins");
  const rows = plugins.map(({ id, version, state, reason }) => {
    const name = element(
      "span",
      {},
      element("b", {}, reveal(id)),
      " ",
      element("span", { class: "hint" }, version),
    );
    const why = reason && element("p", { class: "hint prose" }, reason);
    return element(
      "li",
      {},
      element("div", {}, element("div", { class: "bar" }, name, badge(state)), why),
    );
  });
  const warnings = problems.map((problem) => element("p", { class: "problem prose" }, problem));
  const title = "Not running as configured";
  return [
    element("ul", { class: "card rows" }, ...rows),
    problems.length > 0 &&
      element("section", { class: "card stack" }, element("h2", {}, title), ...warnings),
  ];
}
