// Uses the Vercel AI SDK as its guides do. The model is the tests' forecaster.

import assert from "node:assert/strict";

import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const weather = tool({
  description: "Looks up the weather.",
  inputSchema: z.object({ city: z.string() }),
  execute: ({ city }) => `dry in ${city}`,
});
const onError = ({ error }) => assert.ifError(error);

async function converse(model, run) {
  const options = { model, tools: { weather }, stopWhen: stepCountIs(5), onError };
  const messages = [{ role: "user", content: "Weather in Oslo and Rome" }];
  const first = await run({ ...options, messages });
  assert.equal(await first.text, "dry in Oslo, dry in Rome");
  const steps = await first.steps;
  assert.deepEqual(steps.map((step) => step.finishReason), ["tool-calls", "stop"]);
  assert.deepEqual(steps.map((step) => step.usage.totalTokens), [12, 12]);

  // On the Responses API, the earlier answers now go out as references.
  messages.push(...(await first.responseMessages), { role: "user", content: "Thanks" });
  const heard = await (await run({ ...options, messages })).text;
  assert.match(heard, /^user: Weather in Oslo and Rome\|assistant: Looking\.\|call: weather/);
  assert.match(heard, /result: dry in Rome\|assistant: dry in Oslo, dry in Rome\|user: Thanks$/);
}

const models = [openai("tackroom/main"), openai.chat("tackroom/main")];
await Promise.all(models.flatMap((model) => [generateText, streamText].map((run) => converse(model, run))));
