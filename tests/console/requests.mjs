import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { button, hasFocus, requestIn, scenario, sees, tabTo } from "./browser.mjs";
import { serve, tool, write } from "./server.mjs";

const questions = [
  {
    id: "colour",
    question: "Which colour?",
    options: [{ label: "Red" }, { label: "Blue" }],
    isOther: true,
  },
  { id: "name", question: "Which name?" },
];

await scenario(async (open) => {
  const server = await serve();
  const ann = server.client("ann", "user");
  writeFileSync("notes.txt", "old\n");
  const first = await ann.reach("approval", "first", [write("a")]);
  const edit = await ann.reach("approval", "edit", [write("notes.txt", "new\n")]);
  const ask = await ann.reach("question", "ask", [{ ask: questions }]);
  const page = await open(server.url, ann.token);
  const { keyboard } = page;
  const [editCard, askCard] = [requestIn(page, "edit"), requestIn(page, "ask")];

  await sees(editCard.locator(".removed"), "-old");
  await sees(editCard.locator(".added"), "+new");
  assert.equal(await page.title(), "(3) Activity · Tackroom");
  await tabTo(askCard.getByLabel("Red"));
  await keyboard.press("ArrowDown");
  await tabTo(askCard.getByLabel("Which name?"));
  await keyboard.type("Half");

  // An earlier request is answered elsewhere, and new ones arrive. One is of an unknown type.
  const approve = button(editCard, "Approve");
  const place = await approve.boundingBox();
  await page.route("**/api/turns?*", async (route) => {
    const { turns } = await (await ann.call("turns?active=true")).json();
    turns[0]?.requests.push({ type: "of_the_future", request: 99 });
    await route.fulfill({ json: { turns } });
  });
  await first.answer(1, { approved: false });
  await first.until("result");
  const secret = await ann.reach("question", "secret", [
    { ask: [{ id: "key", question: "Which key?", isSecret: true }] },
  ]);
  const exec = await ann.reach("approval", "exec", [
    tool("exec", { command: "echo a\u202Eb\u200Bc\rd\u00A0e\u{E0041}" }),
  ]);
  await sees(requestIn(page, "first"), "No longer waiting");
  await sees(requestIn(page, "exec"), "echo aU+202EbU+200BcU+000DdU+00A0eU+E0041");
  assert.equal(await page.locator(".request").count(), 5);

  // The finished turn leaves after a while. Its request stays, because open ones are below it.
  await page.clock.setFixedTime(Date.now() + 3_600_000);
  await page.locator(".turn.done").waitFor({ state: "detached" });
  assert.deepEqual(await approve.boundingBox(), place);
  assert.ok(await hasFocus(askCard.getByLabel("Which name?")));
  await keyboard.type(" typed\n");
  assert.deepEqual(JSON.parse((await ask.until("result")).text), {
    colour: "Blue",
    name: "Half typed",
  });
  await sees(askCard, "Answered");

  const password = page.getByLabel("Which key?");
  await tabTo(password);
  assert.equal(await password.getAttribute("type"), "password");
  await keyboard.type("made-up-secret\n");
  assert.equal((await secret.until("closed")).answered, true);
  await sees(requestIn(page, "secret"), "Answered");
  assert.equal(await password.inputValue(), "");

  await tabTo(button(requestIn(page, "exec"), "Deny"));
  await keyboard.press("Space");
  assert.equal((await exec.until("result")).denied[0].reason, "user");
  await sees(requestIn(page, "exec"), "Denied");
  await tabTo(approve);
  await keyboard.press("Enter");
  await edit.until("result");
  assert.equal(readFileSync("notes.txt", "utf8"), "new\n");

  const long = await ann.reach("approval", "long", [write("b", `${"a\n".repeat(300)}the end`)]);
  await sees(requestIn(page, "long").locator(".action"), "not shown");
  await sees(requestIn(page, "long").locator("details"), "the end");
  await long.answer(1, { approved: false });

  const skipped = await ann.reach("question", "skipped", [{ ask: ["Why?"] }]);
  await tabTo(button(requestIn(page, "skipped"), "Skip"));
  await keyboard.press("Enter");
  assert.deepEqual(JSON.parse((await skipped.until("result")).text), { "Why?": null });

  await page.waitForFunction(() => document.title === "Activity · Tackroom");
  await tabTo(button(page.getByRole("region", { name: "Waiting" }), "Clear finished"));
  await keyboard.press("Enter");
  await sees(page, "Nothing is waiting for an answer.");
  await tabTo(page.getByRole("link", { name: "Sessions" }));
  await keyboard.press("Enter");
  await tabTo(page.getByRole("link", { name: "notes.txt" }));
  await keyboard.press("Enter");
  await sees(page, "Approval of write: approved by ann");
  await page.unrouteAll({ behavior: "wait" });
});
