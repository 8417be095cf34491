// `tackroom serve` in the home and the workspace that tests/e2e/console.rs has prepared.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

const { TACKROOM, TACKROOM_HOME } = process.env;

export const tackroom = (...words) => execFileSync(TACKROOM, words, { encoding: "utf8" });

export const createToken = (name, role, ...options) =>
  JSON.parse(tackroom("tokens", "create", name, "--role", role, "--json", ...options)).token;

export const writeInHome = (name, content) => writeFileSync(`${TACKROOM_HOME}/${name}`, content);

export const configure = (config) => writeInHome("tackroom.json", JSON.stringify(config));

/** Starts the command in the background. It ends with this process at the latest. */
export function launch(...words) {
  const child = spawn(TACKROOM, words, { stdio: ["ignore", "pipe", "inherit"] });
  process.on("exit", () => child.kill("SIGKILL"));
  return child;
}

export async function serve() {
  const child = launch("serve", "--listen", "0", "--workspace", process.cwd(), "--drain", "0");
  const [line] = await once(createInterface(child.stdout), "line");
  const url = `${line.replace("listening on ", "")}/`;
  return {
    url,
    client: (...token) => client(url, createToken(...token)),
    stop: () => child.kill() && once(child, "exit"),
  };
}

function client(url, token) {
  async function call(path, body) {
    const request = body && { method: "POST", body: JSON.stringify(body) };
    const headers = { authorization: `Bearer ${token}` };
    const response = await fetch(`${url}api/${path}`, { headers, ...request });
    assert.ok(response.ok, `${path}: ${response.ok || (await response.text())}`);
    return response;
  }

  /** Reads a turn's events up to the first of this type. */
  async function until(id, type) {
    let text = "";
    const { body } = await call(`turns/${id}/events`);
    for await (const more of body.pipeThrough(new TextDecoderStream())) {
      text += more;
      const lines = [...text.matchAll(/^data: (.*)\n/gm)];
      const found = lines.map((line) => JSON.parse(line[1])).find((event) => event.type === type);
      if (found) return found;
    }
    assert.fail(`no ${type} in ${text}`);
  }

  /** Starts a turn on the script harness. `prompt` is a text or a list of steps. */
  async function start(session, prompt, model = "script/any") {
    const message = typeof prompt === "string" ? prompt : JSON.stringify(prompt);
    const { id } = await (await call("turns", { session, message, model })).json();
    return {
      until: (type) => until(id, type),
      answer: (number, body) => call(`turns/${id}/requests/${number}`, body),
    };
  }

  /** Starts a turn, and waits for its first event of this type. */
  async function reach(type, ...turn) {
    const started = await start(...turn);
    await started.until(type);
    return started;
  }

  return { token, call, start, reach, run: (...turn) => reach("result", ...turn) };
}

// These are steps of the script harness.
export const tool = (name, args) => ({ tool: name, args, quiet: true });
export const write = (path, content = "x") => tool("write", { path, content });
export const spend = (inputTokens, outputTokens) => ({
  event: { type: "usage", inputTokens, outputTokens },
});
export const untilCancelled = { sleepMs: 3_600_000 };
