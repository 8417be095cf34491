import assert from "node:assert/strict";
import { button, scenario, sees, signIn, visit } from "./browser.mjs";
import { serve, tackroom } from "./server.mjs";

await scenario(async (open) => {
  const server = await serve();
  const { token } = server.client("ann", "user");
  const page = await open(server.url, "wrong");
  await sees(page, "This token is wrong");
  await signIn(page, server.client("probe", "monitor").token);
  await sees(page, "A monitor's token cannot sign in.");

  await signIn(page, token);
  await sees(page, "Nothing is waiting for an answer.");
  await sees(page, "No turn is running.");
  const [cookie] = await page.context().cookies();
  assert.deepEqual([cookie.httpOnly, cookie.sameSite], [true, "Strict"]);
  const readable = () => [document.cookie, localStorage.length, sessionStorage.length];
  assert.deepEqual(await page.evaluate(readable), ["", 0, 0]);

  let release;
  const held = new Promise((resolve) => (release = resolve));
  await page.route("**/api/sessions?*", (route) => held.then(() => route.fallback()));
  await visit(page, "Sessions");
  await sees(page, "Loading…");
  release();
  await sees(page, "There are no sessions yet.");
  await visit(page, "Usage");
  await page.reload();
  await sees(page, "Nothing was used in this period.");

  // This tab's polls get no answer, like those of a tab that the browser has put to sleep.
  const other = await page.context().newPage();
  await other.route("**/api/turns?*", () => {});
  await other.goto(`${server.url}#sessions?q=private`);
  await sees(other, "ann · user");
  await Promise.all([page.waitForEvent("load"), button(page, "Sign out").click()]);
  await sees(other, "Sign in to Tackroom");
  assert.deepEqual([page.url(), other.url()], [server.url, server.url]);
  await page.getByLabel("Token").waitFor();
  assert.deepEqual(await page.context().cookies(), []);

  await signIn(page, token);
  await sees(page, "ann · user");
  await sees(other, "ann · user");
  tackroom("tokens", "revoke", "ann");
  await sees(page, "Your login has ended.");
  assert.equal(await page.getByRole("navigation").count(), 0);
});
