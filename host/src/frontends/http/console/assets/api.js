// Calls the public API. Every address is relative, so a proxy may serve the console under a path.

const TIMEOUT_MS = 15_000;

/** It gets the event `reconnect` when the server answers again. */
export const connection = new EventTarget();

export class ApiError extends Error {
  /** @param {string} code The API's code, or `disconnected`. @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** @param {unknown} error @param {string} code */
export const hasCode = (error, code) => error instanceof ApiError && error.code === code;

/** The failure as a sentence. @param {unknown} error */
export function describe(error) {
  const text = error instanceof Error ? error.message : String(error);
  return text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
}

/** @returns {never} */
function disconnected() {
  throw new ApiError("disconnected", "The server cannot be reached.");
}

/** @param {string} path @param {RequestInit} [options] */
export async function send(path, options) {
  const defaults = { signal: AbortSignal.timeout(TIMEOUT_MS) };
  const request = new Request(`api/${path}`, { ...defaults, ...options, cache: "no-store" });
  const response = await fetch(request).catch(disconnected);
  if (response.ok) return response;
  // A failure that is not in the API's form comes from a proxy whose server is down.
  const { error } = await response.json().catch(disconnected);
  throw error?.code ? new ApiError(error.code, error.message) : disconnected();
}

/**
 * @param {string} path
 * @param {Record<string, string | number | null>} [query] A null is left out.
 */
export async function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== null);
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  return (await send(`${path}?${search}`)).json().catch(disconnected);
}

/** @param {string} path @param {object} [body] */
export function post(path, body = {}) {
  const headers = { "content-type": "application/json" };
  return send(path, { method: "POST", headers, body: JSON.stringify(body) });
}

/** @param {string} key */
export const sessionPath = (key) => `sessions/${encodeURIComponent(key)}`;

/** @param {string} id */
export const turnPath = (id) => `turns/${encodeURIComponent(id)}`;
