import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { button, requestIn, scenario, sees, visit } from "./browser.mjs";
import { serve, write } from "./server.mjs";

await scenario(async (open) => {
  let server = await serve();
  const ann = server.client("ann", "user");
  await ann.reach("approval", "before", [write("a")]);

  // The proxy serves the console under a path. It keeps one address while the server restarts.
  let [target, fail] = [server.url, (response) => response.destroy()];
  const proxy = createServer((incoming, response) => {
    if (!target) return fail(response);
    const { method, headers, url } = incoming;
    const outgoing = request(
      target + url.slice("/agents/".length),
      { method, headers },
      (answer) => {
        answer.on("error", () => response.destroy());
        answer.pipe(response.writeHead(answer.statusCode, answer.headers));
      },
    );
    incoming.pipe(outgoing.on("error", () => response.destroy()));
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const page = await open(`http://127.0.0.1:${proxy.address().port}/agents/`, ann.token);
  const card = requestIn(page, "before");
  const place = await button(card, "Approve").boundingBox();

  target = null;
  await server.stop();
  await sees(page, "The server cannot be reached. Trying again…");
  assert.deepEqual(await button(card, "Approve").boundingBox(), place);
  await button(card, "Approve").click();
  await sees(card, "The server cannot be reached.");
  fail = (response) => response.writeHead(502).end("<h1>Bad Gateway</h1>");
  await visit(page, "Sessions");
  await sees(page.getByRole("main"), "The server cannot be reached.");

  server = await serve();
  target = server.url;
  await sees(page.getByRole("listitem"), "before");
  await page.getByText("Trying again…").waitFor({ state: "hidden" });
  await visit(page, "Activity");
  await sees(card, "No longer waiting");
  await page.clock.setFixedTime(Date.now() + 3_600_000);
  await sees(page, "Nothing is waiting for an answer.");
});
