// Starts the agent as the host does, and talks to it with the SDK's client.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

import * as acp from "@agentclientprotocol/sdk";

/** Stands in for the host's MCP server. It never answers a call that reads `slow`. */
const TOOL_SERVER = `
require("node:readline").createInterface(process.stdin).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  const path = params?.arguments?.path;
  if (id === undefined || path === "slow") return;
  const result = method === "initialize"
    ? { protocolVersion: params.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "test", version: "1" } }
    : { tools: [], content: [{ type: "text", text: "the text of " + path }] };
  console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
});`;

/** Runs `story` in a new session of a new agent process. */
async function withSession(story: (session: acp.ActiveSession, agent: acp.ClientContext) => Promise<void>): Promise<void> {
  const child = spawn(process.execPath, [fileURLToPath(new URL("agent.js", import.meta.url))], {
    env: { ...process.env, TACKROOM_PLUGIN_CONFIG: '{"prefix": "> "}' },
    stdio: ["pipe", "pipe", "inherit"],
    timeout: 60_000,
  });
  const stream = acp.ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout));
  const tools = { name: "tackroom", command: process.execPath, args: ["-e", TOOL_SERVER], env: [] };
  try {
    await acp.client().connectWith(stream, async (agent) => {
      await agent.request(acp.methods.agent.initialize, { protocolVersion: acp.PROTOCOL_VERSION });
      await story(await agent.buildSession(process.cwd()).withMcpServer(tools).start(), agent);
    });
  } finally {
    child.kill();
  }
}

test("it streams the prompt back", () =>
  withSession(async (session) => {
    const [, text] = await Promise.all([session.prompt("Hello there"), session.readText()]);
    assert.equal(text, "> Hello there");
  }));

test("it reads a file through the host", () =>
  withSession(async (session) => {
    const [, text] = await Promise.all([session.prompt("read notes.txt"), session.readText()]);
    assert.equal(text, "> the text of notes.txt");
  }));

test("a cancel ends the turn", () =>
  withSession(async (session, agent) => {
    const turn = session.prompt("read slow");
    await session.nextUpdate();
    await agent.notify(acp.methods.agent.session.cancel, { sessionId: session.sessionId });
    assert.equal((await turn).stopReason, "cancelled");
  }));
