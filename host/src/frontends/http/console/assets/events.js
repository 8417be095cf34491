// Reads a turn's events without keeping its stream open. A browser has six connections to a host
// for all of its tabs, so open streams would soon leave none for an answer.

import { send, turnPath } from "./api.js";

/** The longest that one read holds a connection. The next read resumes where it stopped. */
const READ_MS = 3000;

/**
 * Yields the events after the id `after`, until it has passed the id `until` or the turn has ended.
 * @param {string} turn @param {number} after @param {number} until
 * @returns {AsyncGenerator<[number, Api.Event]>}
 */
export async function* readEvents(turn, after, until) {
  const headers = { "last-event-id": String(after) };
  const signal = AbortSignal.timeout(READ_MS);
  const { body } = await send(`${turnPath(turn)}/events`, { headers, signal });
  if (!body) return;
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let [id, unread] = [after, ""];
  try {
    while (id < until) {
      const { done, value } = await reader.read();
      if (done) return;
      const frames = (unread + value).split("\n\n");
      unread = frames.pop() ?? "";
      for (const frame of frames) {
        const fields = /^id: (\d+)\ndata: (.*)$/s.exec(frame);
        if (!fields) continue;
        id = Number(fields[1]);
        yield [id, JSON.parse(fields[2])];
      }
    }
  } finally {
    await reader.cancel();
  }
}
