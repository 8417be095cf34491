// A list that follows the server while somebody works in it. A card is built once and new cards go
// at the end. A card that is done keeps its place for a while, so that no other slides into it.

import { button, element, empty } from "./dom.js";

const LINGER_MS = 10_000;

/** @typedef {{node: HTMLElement, finish(): void}} Card */

/** @template {Card} Kind */
export class CardList {
  /** @type {Map<string, Kind>} */
  cards = new Map();
  /** When each card that is done was first missing from the server's list. @type {Map<string, number>} */
  #doneAt = new Map();
  #list = element("div", { class: "stack" });
  #placeholder = empty("Loading…");
  #clear = button("Clear finished", () => this.#remove([...this.#doneAt.keys()]), "quiet");
  #heading;
  #options;

  /**
   * With `pinned`, only the user's own click can move a card that is still open.
   * @param {{title: string, emptyText: string, pinned: boolean}} options
   */
  constructor(options) {
    this.#options = options;
    this.#heading = element("h2", { tabindex: "-1" }, options.title);
    this.#clear.hidden = true;
    const bar = element("div", { class: "bar" }, this.#heading, this.#clear);
    const attributes = { "aria-label": options.title };
    this.node = element("section", attributes, bar, this.#list, this.#placeholder);
  }

  /** @param {Map<string, () => Kind>} open How to build each card that the server lists, by key. */
  update(open) {
    for (const [key, card] of this.cards) {
      if (open.has(key) || this.#doneAt.has(key)) continue;
      this.#doneAt.set(key, Date.now());
      card.finish();
    }
    for (const [key, build] of open) {
      if (this.cards.has(key)) continue;
      const card = build();
      this.cards.set(key, card);
      this.#list.append(card.node);
    }
    /** @param {string} key */
    const isOld = (key) => Date.now() - (this.#doneAt.get(key) ?? Infinity) > LINGER_MS;
    const keys = [...this.cards.keys()];
    const { pinned } = this.#options;
    /** @param {string} key */
    const mayGo = (key) =>
      isOld(key) && !(pinned ? this.#list : this.cards.get(key)?.node)?.matches(":hover");
    const firstFree = pinned ? keys.findLastIndex((key) => !mayGo(key)) + 1 : 0;
    this.#remove(keys.slice(firstFree).filter(mayGo));
  }

  /** @param {string[]} keys */
  #remove(keys) {
    const hadFocus = this.node.contains(document.activeElement);
    for (const key of keys) {
      this.cards.get(key)?.node.remove();
      this.cards.delete(key);
      this.#doneAt.delete(key);
    }
    const lostButton = this.#doneAt.size === 0 && document.activeElement === this.#clear;
    if (lostButton || (hadFocus && !this.node.contains(document.activeElement))) {
      this.#heading.focus({ preventScroll: true });
    }
    this.#clear.hidden = this.#doneAt.size === 0;
    this.#placeholder.textContent = this.#options.emptyText;
    this.#placeholder.hidden = this.cards.size > 0;
  }
}
