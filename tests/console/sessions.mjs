import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { button, clickAndConfirm, scenario, sees, visit } from "./browser.mjs";
import { serve, tool } from "./server.mjs";

const KEY = "ops/a b?c#d&é%";

await scenario(async (open) => {
  const server = await serve();
  const ann = server.client("ann", "user");
  await Promise.all(Array.from({ length: 31 }, (_, number) => ann.run(`s${number}`, "Hello")));
  writeFileSync("fruit.txt", "quince\n");
  await ann.run(KEY, [tool("read", { path: "fruit.txt" }), { error: "auth" }]);
  await ann.call(`sessions/${encodeURIComponent(KEY)}/reset`, {});
  for (let number = 1; number <= 10; number++) await ann.run(KEY, `Message ${number}`);
  const page = await open(server.url, ann.token);
  const [rows, turns] = [page.getByRole("listitem"), page.getByRole("article")];

  await visit(page, "Sessions");
  await button(page, "Show older sessions").click();
  await rows.nth(31).waitFor();
  assert.equal(new Set(await rows.allTextContents()).size, 32);

  await page.getByRole("link", { name: KEY }).click();
  await sees(turns, "Message 10");
  assert.equal(await turns.count(), 10);
  await button(page, "Show earlier turns").click();
  await sees(page, "The session was reset here.");
  await sees(turns.first(), /^failed$/);
  await turns.first().getByText("read fruit.txt").click();
  await sees(turns.first(), "quince");
  assert.equal(await button(page, "Show earlier turns").count(), 0);

  await visit(page, "Sessions");
  await page.getByRole("searchbox").fill("medlar");
  await page.keyboard.press("Enter");
  await sees(page, "No message has all of these words.");
  await page.getByRole("searchbox").fill("quince");
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "quince" }).click();
  await sees(page.locator(".found"), "quince");
  assert.equal(await turns.count(), 1);
  await page.getByRole("link", { name: "Show the newest turns" }).click();
  await sees(turns, "Message 10");

  const address = page.url();
  await clickAndConfirm(button(page, "Delete session"));
  await button(page, "Show older sessions").waitFor();
  assert.equal(await page.getByRole("link", { name: KEY }).count(), 0);
  await page.goto(address);
  await button(page, "Try again").waitFor();

  await page.goto(`${server.url}#sessions?key=..`);
  await sees(page, "A browser cannot open a session with this key.");

  // A slow delete does not pull the user out of the view that she has gone on to.
  await page.goto(`${server.url}#sessions?key=s0`);
  await sees(turns, "Hello");
  await page.evaluate(() => {
    const { fetch } = window;
    window.fetch = (request) =>
      request.method === "DELETE"
        ? new Promise((resolve) => (window.endDelete = () => resolve(new Response())))
        : fetch(request);
  });
  await clickAndConfirm(button(page, "Delete session"));
  await visit(page, "Usage");
  await page.evaluate(() => window.endDelete());
  assert.equal(await page.evaluate(() => location.hash), "#usage");
});
