// A harness for OpenClaw that does what the script harness does with plain text: it says the
// prompt back, and the transcript gets both messages.
import { emitAgentEvent } from "openclaw/plugin-sdk/agent-harness-runtime";
import { definePluginEntry } from "openclaw/plugin-sdk/plugin-entry";
import { appendSessionTranscriptMessageByIdentity } from "openclaw/plugin-sdk/session-transcript-runtime";

const ID = "parrot";
const FREE = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };

/** The fields of a result in which nothing went wrong and no tool ran. */
function uneventful() {
  const flags = ["aborted", "externalAbort", "timedOut", "idleTimedOut", "didSendViaMessagingTool"];
  const lists = ["toolMetas", "messagingToolSentTexts", "messagingToolSentMediaUrls", "messagingToolSentTargets"];
  return {
    ...Object.fromEntries(flags.map((name) => [name, false])),
    ...Object.fromEntries(lists.map((name) => [name, []])),
    promptError: null,
    replayMetadata: { replaySafe: true, hadPotentialSideEffects: false },
    itemLifecycle: { activeCount: 0, startedCount: 0, completedCount: 0 },
  };
}

async function runAttempt(attempt) {
  const { agentId, config, prompt: text, runId, sessionId, sessionKey } = attempt;
  emitAgentEvent({ runId, stream: "assistant", data: { delta: text, text } });

  const question = { role: "user", timestamp: Date.now(), content: text };
  const answer = {
    role: "assistant",
    timestamp: Date.now(),
    content: [{ type: "text", text }],
    provider: ID,
    model: attempt.modelId,
    api: attempt.model.api,
    stopReason: "stop",
    usage: { ...FREE, totalTokens: 0, cost: { ...FREE, total: 0 } },
  };
  const store = (message) =>
    appendSessionTranscriptMessageByIdentity({ agentId, config, message, sessionId, sessionKey });
  // Newer versions have stored the prompt already.
  if (!attempt.userTurnTranscriptRecorder?.hasPersisted()) await store(question);
  await store(answer);
  return {
    ...uneventful(),
    sessionIdUsed: sessionId,
    assistantTexts: [text],
    lastAssistant: answer,
    messagesSnapshot: [question, answer],
  };
}

/** A model needs an address, although nothing is sent to it. */
function resolveDynamicModel({ modelId }) {
  const endpoint = { api: "openai-completions", baseUrl: "http://127.0.0.1:1" };
  const abilities = { contextWindow: 200_000, maxTokens: 8192, input: ["text"], reasoning: false };
  return { id: modelId, name: modelId, provider: ID, cost: FREE, ...endpoint, ...abilities };
}

export default definePluginEntry({
  id: ID,
  name: ID,
  description: "Says the prompt back.",
  register(host) {
    const supports = ({ provider }) => ({ priority: 100, supported: provider === ID });
    host.registerProvider({ id: ID, label: ID, auth: [], resolveDynamicModel });
    host.registerAgentHarness({ id: ID, label: ID, authBootstrap: "harness", supports, runAttempt });
  },
});
