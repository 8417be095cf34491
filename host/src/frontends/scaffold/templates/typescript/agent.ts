// A Tackroom agent. It streams the prompt back: replace `reply` with your own agent.
//
// Standard output carries the protocol, so print with `console.error`.

import { randomUUID } from "node:crypto";
import { Readable, Writable } from "node:stream";

import * as acp from "@agentclientprotocol/sdk";

import { HostTools } from "./host-tools.js";

/** The operator's `config`. The host has checked it against `configSchema` in the manifest. */
const config: { prefix?: string } = JSON.parse(process.env.TACKROOM_PLUGIN_CONFIG ?? "{}");

/** One conversation. */
interface Session {
  tools: HostTools;
  turn?: AbortController;
}

const sessions = new Map<string, Session>();

/** Yields the reply to the user's text, piece by piece. `signal` aborts when the turn is cancelled. */
async function* reply(session: Session, text: string, signal: AbortSignal): AsyncGenerator<string> {
  yield config.prefix ?? "";
  if (text.startsWith("read ")) {
    const result = await session.tools.call("read", { path: text.slice("read ".length) }, signal);
    yield result.isError ? `I cannot read it: ${result.text}` : result.text;
  } else {
    yield* text.split(/(?<=\n)/);
  }
}

async function prompt(request: acp.PromptRequest, client: acp.AgentContext): Promise<acp.PromptResponse> {
  const { sessionId } = request;
  const session = sessions.get(sessionId);
  if (!session) throw acp.RequestError.resourceNotFound(sessionId);
  session.turn = new AbortController();
  const { signal } = session.turn;
  // The user's text is the last text block. Instructions and history come before it.
  const text = request.prompt.findLast((block) => block.type === "text")?.text ?? "";
  try {
    for await (const piece of reply(session, text, signal)) {
      signal.throwIfAborted();
      await client.notify(acp.methods.client.session.update, {
        sessionId,
        update: { sessionUpdate: "agent_message_chunk", content: { type: "text", text: piece } },
      });
    }
  } catch (error) {
    if (!signal.aborted) throw error;
  }
  return { stopReason: signal.aborted ? "cancelled" : "end_turn" };
}

// These are the methods that the Agent Client Protocol requires.
acp
  .agent()
  .onRequest(acp.methods.agent.initialize, () => ({ protocolVersion: acp.PROTOCOL_VERSION }))
  .onRequest(acp.methods.agent.session.new, ({ params }) => {
    const sessionId = randomUUID();
    sessions.set(sessionId, { tools: new HostTools(params.mcpServers) });
    return { sessionId };
  })
  .onRequest(acp.methods.agent.session.prompt, ({ params, client }) => prompt(params, client))
  .onNotification(acp.methods.agent.session.cancel, ({ params }) => {
    sessions.get(params.sessionId)?.turn?.abort();
  })
  .connect(acp.ndJsonStream(Writable.toWeb(process.stdout), Readable.toWeb(process.stdin)));
