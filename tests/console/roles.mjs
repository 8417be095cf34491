import assert from "node:assert/strict";
import { button, requestIn, scenario, sees, turnIn, visit } from "./browser.mjs";
import { configure, serve, spend, tool, write, writeInHome } from "./server.mjs";

const rowsOf = (page) => page.locator("tbody tr").allInnerTexts();

await scenario(async (open) => {
  const models = [{ id: "any", cost: { input: 1000, output: 4000 } }];
  configure({ models: { providers: { script: { models } } } });
  writeInHome("plugins/libbroken.so", "This is no library.");
  const server = await serve();
  const ann = server.client("ann", "user", "--budget", "25");
  const dana = server.client("dana", "admin");
  await ann.run("paid", [spend(600, 100), { text: "Done." }]);
  await dana.run("private", [spend(1200, 200), { text: "Done." }]);
  const outside = await ann.reach("approval", "outside", [
    tool("exec", { command: "echo out", outsideSandbox: true }),
  ]);
  await dana.reach("approval", "token:ann:helped", [write("a")]);

  const user = await open(server.url, ann.token);
  await sees(requestIn(user, "outside"), "Only an admin can approve this.");
  assert.deepEqual(await requestIn(user, "outside").getByRole("button").allTextContents(), [
    "Deny",
  ]);
  assert.ok(await button(requestIn(user, "helped"), "Deny").isDisabled());
  assert.ok(await button(turnIn(user, "helped"), "Cancel").isEnabled());
  assert.equal(await user.getByRole("link", { name: "Plugins" }).count(), 0);
  await visit(user, "Sessions");
  await sees(user, /^paid$/);
  assert.equal(await user.getByText("private").count(), 0);
  await visit(user, "Usage");
  await sees(user, "You have used $1.00 of $25.00 this month.");
  assert.deepEqual(await rowsOf(user), ["main\t1\t600\t100\t$1.00"]);

  const admin = await open(server.url, dana.token, { timezoneId: "Pacific/Kiritimati" });
  await visit(admin, "Usage");
  await sees(admin, "$3.00 spent");
  assert.deepEqual(await rowsOf(admin), ["dana\t1\t1.2K\t200\t$2.00", "ann\t1\t600\t100\t$1.00"]);
  const bars = admin.getByRole("figure", { name: "spent" }).getByRole("img");
  const shares = await bars.evaluateAll((all) =>
    all.map((bar) => bar.style.getPropertyValue("--share")),
  );
  assert.ok(shares.includes("100%"), `${shares}`);
  await admin.getByLabel("Grouping").selectOption("day");
  const { rows } = await (await dana.call("usage?by=day")).json();
  await admin.getByRole("rowheader", { name: rows[0].name }).waitFor();
  await bars.and(admin.getByTitle(rows[0].name)).waitFor();

  await visit(admin, "Plugins");
  const { plugins } = await (await dana.call("plugins")).json();
  assert.ok(plugins.some((plugin) => plugin.state === "refused" && plugin.reason));
  for (const [index, { id, version, state, reason }] of plugins.entries()) {
    const shown = await admin.getByRole("listitem").nth(index).textContent();
    assert.equal(shown, `${id} ${version ?? ""}${state}${reason ?? ""}`);
  }

  await visit(admin, "Activity");
  await button(requestIn(admin, "token:ann:outside"), "Approve").click();
  assert.equal((await outside.until("tool_end")).isError, false);
});
