// The header, and the choice of a view by the address after `#`.

import { activityView } from "./activity.js";
import { button, element } from "./dom.js";
import { signOut } from "./login.js";
import { pluginsView } from "./plugins.js";
import { sessionsView } from "./sessions.js";
import { transcriptView } from "./transcript.js";
import { usageView } from "./usage.js";

/** @param {Api.Token} me */
export function shell(me) {
  // This view outlives a visit to another, so that a half-typed answer does too.
  const activity = activityView(me);
  /** @type {Map<string, (query: URLSearchParams) => Node>} */
  const views = new Map([
    ["Activity", () => activity.node],
    [
      "Sessions",
      (/** @type {URLSearchParams} */ query) =>
        query.has("key") ? transcriptView(query) : sessionsView(query),
    ],
    ["Usage", () => usageView(me)],
  ]);
  if (me.role === "admin") views.set("Plugins", pluginsView);

  const tabs = [...views].map(([name, view]) => {
    return { name, view, link: element("a", { href: `#${name.toLowerCase()}` }, name) };
  });
  const counter = element("span", { class: "counter", role: "status" });
  tabs[0].link.append(counter);
  const logo = element("img", { src: "console/icon.svg", alt: "" });
  const header = element(
    "header",
    { class: "top" },
    element("span", { class: "brand" }, logo, "Tackroom"),
    element("nav", { "aria-label": "Views" }, ...tabs.map((tab) => tab.link)),
    element("span", { class: "me" }, `${me.name} · ${me.role}`),
    button("Sign out", signOut, "quiet"),
  );
  const main = element("main");
  let [current, waiting] = [tabs[0], 0];

  function setTitle() {
    document.title = `${waiting ? `(${waiting}) ` : ""}${current.name} · Tackroom`;
  }

  function navigate() {
    const [hash, query] = location.hash.split("?");
    current = tabs.find((tab) => tab.link.hash === hash) ?? tabs[0];
    for (const tab of tabs) tab.link.ariaCurrent = tab === current ? "page" : null;
    main.replaceChildren(current.view(new URLSearchParams(query)));
    main.querySelector("h1")?.focus();
    scrollTo(0, 0);
    setTitle();
  }

  return {
    nodes: [header, main],
    open() {
      addEventListener("hashchange", navigate);
      navigate();
    },
    close: () => removeEventListener("hashchange", navigate),
    /** @param {Api.Turn[]} turns */
    update(turns) {
      const now = activity.update(turns);
      if (now === waiting) return;
      waiting = now;
      const unit = element("span", { class: "unseen" }, " waiting");
      counter.replaceChildren(...(waiting ? [String(waiting), unit] : []));
      setTitle();
    },
  };
}
