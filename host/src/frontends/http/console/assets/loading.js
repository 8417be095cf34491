// The loading and failed states of whatever is read from the server.

import { connection, describe, hasCode } from "./api.js";
import { button, element, fragment } from "./dom.js";

/** Fills `region` with what `render` gives. @param {HTMLElement} region @param {() => Promise<import("./dom.js").Child[]>} render */
export async function load(region, render) {
  const status = element("p", { class: "empty", role: "status" }, "Loading…");
  region.replaceChildren(status);
  try {
    const content = await render();
    // If a later load has taken the region over, `status` has no parent and this does nothing.
    status.replaceWith(fragment(content));
  } catch (error) {
    const retry = () => status.isConnected && load(region, render);
    status.replaceChildren(describe(error), button("Try again", retry));
    if (hasCode(error, "disconnected")) {
      connection.addEventListener("reconnect", retry, { once: true });
    }
  }
}

/** A region that loads at once. @param {Parameters<typeof load>[1]} render */
export function loaded(render) {
  const region = element("div", { class: "stack" });
  void load(region, render);
  return region;
}

/**
 * A button that makes way for a further page. The focus goes to where that page begins.
 * @param {string} label @param {Parameters<typeof load>[1]} render
 */
export function pager(label, render) {
  const region = element("div", { class: "stack", tabindex: "-1" });
  const more = button(
    label,
    () => {
      region.focus({ preventScroll: true });
      return load(region, render);
    },
    "more",
  );
  region.append(more);
  return region;
}
