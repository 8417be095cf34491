// The view of what waits for an answer and what runs.

import { CardList } from "./card-list.js";
import { element, heading } from "./dom.js";
import { requestCard } from "./request-card.js";
import { turnCard } from "./turn-card.js";

/** @param {Api.Token} me */
export function activityView(me) {
  /** @type {CardList<ReturnType<typeof requestCard>>} */
  const requests = new CardList({
    title: "Waiting for an answer",
    emptyText: "Nothing is waiting for an answer.",
    pinned: true,
  });
  /** @type {CardList<ReturnType<typeof turnCard>>} */
  const running = new CardList({
    title: "Running",
    emptyText: "No turn is running.",
    pinned: false,
  });
  const title = heading("Activity");
  title.className = "unseen";
  let isReading = false;

  /** Reads one turn at a time, and only those near the screen, to leave connections for answers. */
  async function readOutput() {
    if (isReading || document.hidden) return;
    isReading = true;
    for (const card of running.cards.values()) {
      const { top, bottom, height } = card.node.getBoundingClientRect();
      if (height && bottom > -innerHeight && top < 2 * innerHeight) await card.catchUp();
    }
    isReading = false;
  }

  return {
    node: element("div", { class: "activity" }, title, requests.node, running.node),
    /** Gives the number of requests that wait. @param {Api.Turn[]} turns */
    update(turns) {
      const open = new Map();
      for (const turn of turns) {
        for (const request of turn.requests) {
          if (request.type !== "approval" && request.type !== "question") continue;
          open.set(`${turn.id}/${request.request}`, () => requestCard(me, turn, request));
        }
      }
      requests.update(open);
      running.update(new Map(turns.map((turn) => [turn.id, () => turnCard(turn)])));
      for (const turn of turns) running.cards.get(turn.id)?.update(turn);
      void readOutput();
      return open.size;
    },
  };
}
