// Drives Chromium, and fails a scenario whose page breaks its policy, throws or calls elsewhere.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { createRequire } from "node:module";

const { chromium } = createRequire(new URL("../../.tools/browser/", import.meta.url))(
  "playwright-core",
);

/** How long one step and a whole scenario may take before the test gives up. */
const [STEP_MS, SCENARIO_MS] = [60_000, 600_000];
export const PHONE = { width: 340, height: 700 };

/** `body` gets a function that opens an address with new cookies, and signs in if given a token. */
export async function scenario(body) {
  setTimeout(() => assert.fail("the scenario hangs"), SCENARIO_MS);
  const paths = process.env.PATH.split(":").map((folder) => `${folder}/chromium`);
  const executablePath = paths.find((path) => existsSync(path));
  assert.ok(executablePath, "there is no chromium on PATH");
  const browser = await chromium.launch({
    executablePath,
    args: ["--disable-gpu", "--disable-quic"],
  });
  const faults = [];

  async function open(url, token, options = {}) {
    const context = await browser.newContext({ locale: "en-US", timezoneId: "UTC", ...options });
    context.setDefaultTimeout(STEP_MS);
    context.on("weberror", (error) => faults.push(error.error().stack));
    context.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
    await context.exposeFunction("reportViolation", (what) => faults.push(what));
    await context.addInitScript(() => {
      addEventListener("securitypolicyviolation", (event) =>
        window.reportViolation(event.violatedDirective),
      );
    });
    const page = await context.newPage();
    page.faults = faults;
    // Finished cards leave after a while. With the clock stopped, a slow machine still finds them.
    await page.clock.setFixedTime(Date.now());
    await page.goto(url);
    if (token) await signIn(page, token);
    return page;
  }

  try {
    await body(open);
  } finally {
    await browser.close();
    if (faults.length > 0) console.error("The page's faults:", faults);
  }
  process.exit(faults.length > 0 ? 1 : 0);
}

export async function signIn(page, token) {
  await page.getByLabel("Token").fill(token);
  await page.keyboard.press("Enter");
}

export const sees = (scope, text) =>
  scope.getByText(text).filter({ visible: true }).first().waitFor();

export const button = (scope, name) => scope.getByRole("button", { name, exact: true });

export async function visit(page, view) {
  await page.getByRole("navigation").getByRole("link", { name: view }).click();
  await page.getByRole("heading", { name: view, level: 1 }).waitFor();
}

const card = (region) => (page, session) =>
  page
    .getByRole("region", { name: region })
    .getByRole("article")
    .filter({ has: page.getByRole("link", { name: session, exact: true }) });
export const requestIn = card("Waiting for an answer");
export const turnIn = card("Running");

export const hasFocus = (locator) => locator.evaluate((node) => node === document.activeElement);

/** Presses Tab until the focus is on `target`, where it must be visible. */
export async function tabTo(target) {
  await target.waitFor();
  for (let presses = 0; !(await hasFocus(target)); presses++) {
    assert.ok(presses < 60, `Tab does not reach ${target}`);
    await target.page().keyboard.press("Tab");
  }
  assert.equal(await target.evaluate((node) => getComputedStyle(node).outlineStyle), "solid");
}

/** Clicks a button, and accepts or dismisses the confirmation that it asks for. */
export async function clickAndConfirm(target, choice = "accept") {
  const answered = target
    .page()
    .waitForEvent("dialog")
    .then((dialog) => dialog[choice]());
  await Promise.all([answered, target.click()]);
}

export async function assertFits(page) {
  const excess = await page.locator("html").evaluate((root) => root.scrollWidth - root.clientWidth);
  assert.ok(excess <= 0, `${page.url()} scrolls sideways by ${excess} pixels`);
}
