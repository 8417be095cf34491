// With CONSOLE_SCREENSHOTS, this scenario also saves a picture of each view in that folder.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { assertFits, PHONE, scenario, sees, signIn, visit } from "./browser.mjs";
import { configure, serve, spend, tool, untilCancelled, writeInHome } from "./server.mjs";

const folder = process.env.CONSOLE_SCREENSHOTS;
const read = (path) => tool("read", { path });
const options = [
  { label: "Staging", description: "It has a copy of last night's data." },
  { label: "Production", description: "The maintenance window opens at 22:00." },
];
/** The prompt and the steps of each turn, by the name of its model. */
const STORIES = {
  writer: [
    "Summarise this week's retries for the team.",
    [
      read("retry.py"),
      spend(48_000, 2100),
      {
        text: "Retries rose on Tuesday, when the payment provider was slow. All but three succeeded.",
      },
      tool("message", { media: ["retries.svg"] }),
    ],
  ],
  coder: [
    "The retry test is flaky. Find out why.",
    [
      read("retry.py"),
      {
        text: "Every worker retries at the same moment, so they collide again. I will add jitter.",
      },
      tool("exec", { command: "pytest tests/test_retry.py --count 200" }),
    ],
  ],
  planner: [
    "Add the index on invoices.customer_id.",
    [
      { text: "The migration is ready. It builds the index without locking the table." },
      { ask: [{ id: "where", question: "Where should I run the migration first?", options }] },
    ],
  ],
  reviewer: [
    "Draft the release notes.",
    [
      read("CHANGELOG.md"),
      {
        text: "There are 14 changes since the last release. Two of them change the public API, so I am listing those first.",
      },
      untilCancelled,
    ],
  ],
};

await scenario(async (open) => {
  const entries = Object.entries(STORIES);
  const config = { models: Object.fromEntries(entries.map(([id, [, steps]]) => [id, steps])) };
  const models = entries.map(([id]) => ({ id, cost: { input: 3, output: 15 } }));
  configure({
    plugins: { entries: { script: { config } } },
    models: { providers: { script: { models } } },
  });
  writeInHome("plugins/libreviewer.so", "This is no library.");
  writeFileSync("retry.py", "def delay(attempt):\n    return 2**attempt\n");
  writeFileSync("CHANGELOG.md", "# Changes\n");
  const line = '<path d="M9 90 70 80 130 20 190 70 290 85" fill="none" stroke="teal"/>';
  writeFileSync(
    "retries.svg",
    `<svg xmlns="http://www.w3.org/2000/svg" width="300" height="110">${line}</svg>`,
  );
  const server = await serve();
  const [alice, bob] = ["alice", "bob"].map((name) => server.client(name, "user"));
  const dana = server.client("dana", "admin", "--budget", "2");
  const tell = (client, type, session, id) =>
    client.reach(type, session, STORIES[id][0], `script/${id}`);
  await tell(dana, "result", "weekly-report", "writer");
  await tell(alice, "approval", "flaky-test", "coder");
  await tell(bob, "question", "invoices", "planner");
  await tell(dana, "text", "release-notes", "reviewer");

  const page = await open(server.url, null, { viewport: { width: 1120, height: 770 } });
  const desktop = page.viewportSize();
  async function check(name, text) {
    await sees(page, text);
    const colours = [];
    for (const [suffix, size, colorScheme] of [
      ["-phone-dark", PHONE, "dark"],
      ["-phone", PHONE, "light"],
      ["-dark", desktop, "dark"],
      ["", desktop, "light"],
    ]) {
      await page.setViewportSize(size);
      await page.emulateMedia({ colorScheme });
      await assertFits(page);
      colours.push(await page.locator("html").evaluate((root) => getComputedStyle(root).color));
      if (folder) await page.screenshot({ path: `${folder}/${name}${suffix}.png`, fullPage: true });
    }
    assert.notEqual(colours[0], colours[1]);
  }

  await check("login", "Sign in to Tackroom");
  await signIn(page, dana.token);
  await check("activity", "There are 14 changes");
  await visit(page, "Sessions");
  await check("sessions", "weekly-report");
  await page.getByRole("link", { name: "weekly-report" }).click();
  await page.getByText("read retry.py").click();
  await check("transcript", "Download");
  await visit(page, "Usage");
  await check("usage", "Your budget");
  await visit(page, "Plugins");
  await check("plugins", "refused");
});
