import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { assertFits, button, PHONE, requestIn, scenario, sees, turnIn, visit } from "./browser.mjs";
import { serve, spend, tool, write, writeInHome } from "./server.mjs";

const MARKUP = `"'><img id=injected src=x onerror=localStorage.ran=1>${"W".repeat(60)}`;
/** Markup that names the place where it should show as text. */
const at = (place) => `${place}${MARKUP}`;
const SCRIPT = "<script>localStorage.ran = 1</script>";
const FILES = {
  "page.html": `<!doctype html>${SCRIPT}`,
  "image.svg": `<svg xmlns="http://www.w3.org/2000/svg" width="900" height="9">${SCRIPT}</svg>`,
};

await scenario(async (open) => {
  for (const [name, content] of Object.entries(FILES)) writeFileSync(name, content);
  writeFileSync("result.txt", at("result"));
  writeInHome(`plugins/${at("plugin")}.so`, "This is no library.");
  const server = await serve();
  const dana = server.client("dana", "admin");
  const steps = [
    { text: at("reply") },
    tool("read", { path: "result.txt" }),
    tool(at("tool"), { path: at("argument") }),
    tool("message", { media: Object.keys(FILES) }),
    { event: { type: "progress", text: at("progress") } },
    spend(1, 1),
    write(at("path"), at("content")),
  ];
  await dana.run(at("stored"), at("prompt"));
  const turn = await dana.reach("approval", at("key"), steps, `script/${at("model")}`);
  const options = [{ label: at("label"), description: at("description") }];
  await dana.reach("question", "ask", [
    { ask: [{ id: at("id"), question: at("question"), options }] },
  ]);
  const page = await open(server.url, dana.token, { viewport: PHONE });

  async function showsAsText(scope, ...places) {
    for (const place of places) await sees(scope, at(place));
    assert.equal(await page.locator("#injected").count(), 0);
    await assertFits(page);
  }

  await showsAsText(page, "key", "path", "content", "question", "label", "description");
  await turnIn(page, at("key")).scrollIntoViewIfNeeded();
  await showsAsText(turnIn(page, at("key")), "reply", "tool", "argument", "progress", "model");
  await button(requestIn(page, at("key")), "Deny").click();
  await turn.until("result");
  await visit(page, "Plugins");
  await showsAsText(page, "plugin");
  await visit(page, "Usage");
  await page.getByLabel("Grouping").selectOption("model");
  await showsAsText(page, "model");
  await visit(page, "Sessions");
  await showsAsText(page, "stored", "key");
  await sees(page, at("prompt").slice(0, 40));
  await page.getByRole("searchbox").fill(at("result"));
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: /^\S*result"/ }).click();
  await showsAsText(page, "key", "reply", "result", "tool", "argument", "model");

  // The SVG file shows as an image. Either file is saved, even if its address is opened directly.
  await page.getByAltText("A delivered image").evaluate((image) => image.decode());
  const links = await page.getByRole("link", { name: "Download" }).all();
  const saved = [];
  for (const link of links) {
    await link.evaluate((node) => node.removeAttribute("download"));
    const [download] = await Promise.all([page.waitForEvent("download"), link.click()]);
    saved.push(readFileSync(await download.path(), "utf8"));
  }
  assert.deepEqual(saved, Object.values(FILES));
  assert.equal(await page.evaluate(() => localStorage.length), 0);

  // The policy would stop a mistake in the console's own code too, and the test would notice.
  assert.deepEqual(page.faults, []);
  const refusal = await page.evaluate(async (markup) => {
    const reported = new Promise((resolve) => addEventListener("securitypolicyviolation", resolve));
    try {
      document.body.innerHTML = markup;
      return "none";
    } catch (error) {
      await reported;
      await window.reportViolation("end");
      return error.name;
    }
  }, MARKUP);
  assert.deepEqual(
    [refusal, ...page.faults.splice(0)],
    ["TypeError", "require-trusted-types-for", "end"],
  );
});
