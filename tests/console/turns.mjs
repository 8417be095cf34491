import assert from "node:assert/strict";
import { once } from "node:events";
import { button, clickAndConfirm, requestIn, scenario, sees, turnIn } from "./browser.mjs";
import { launch, serve, tool, untilCancelled, write } from "./server.mjs";

await scenario(async (open) => {
  const server = await serve();
  const dana = server.client("dana", "admin");
  const live = await dana.reach("approval", "live", [
    { text: "A draft." },
    { event: { type: "supersede" } },
    { text: "Before." },
    write("a"),
    { text: "A draft that is longer than a card keeps. ".repeat(200) },
    { event: { type: "supersede" } },
    { text: "After." },
    untilCancelled,
  ]);
  for (let number = 1; number <= 20; number++) {
    await dana.reach("text", `busy-${number}`, [{ text: `Busy with ${number}.` }, untilCancelled]);
  }
  await dana.start("busy-20", "This one waits for its session.");
  const steps = [{ text: "From a terminal." }, tool("read", { path: "a" }), untilCancelled];
  const local = launch("run", "--model", "script/any", "--session", "local", JSON.stringify(steps));
  const localExit = once(local, "exit");

  // The screen is tall enough to show every turn, so the page follows them all.
  const page = await open(server.url, dana.token, { viewport: { width: 1000, height: 5500 } });
  for (let number = 1; number <= 20; number++) await sees(page, `Busy with ${number}.`);
  await sees(turnIn(page, "busy-20"), "queued");
  await sees(turnIn(page, "local"), "From a terminal.");
  await page.setViewportSize({ width: 1000, height: 700 });

  const card = turnIn(page, "live");
  await clickAndConfirm(button(card, "Cancel"), "dismiss");
  await button(requestIn(page, "live"), "Approve").click();
  await sees(card, "After.");
  assert.equal(await card.getByLabel("Output").textContent(), "Before.write aAfter.");

  await clickAndConfirm(button(card, "Cancel"));
  assert.equal((await live.until("result")).status, "cancelled");
  await clickAndConfirm(button(turnIn(page, "local"), "Cancel"));
  await localExit;
  await sees(turnIn(page, "local"), /^cancelled$/);

  // A pointer that rests on the list does not make finished turns pile up.
  await turnIn(page, "busy-10").hover();
  await page.clock.setFixedTime(Date.now() + 3_600_000);
  await card.waitFor({ state: "detached" });
});
