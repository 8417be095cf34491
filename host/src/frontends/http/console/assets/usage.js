// The view of what was spent. The server gives a user only her own figures.

import { get } from "./api.js";
import { element, empty, facts, heading, table } from "./dom.js";
import { count, dollars, plural } from "./format.js";
import { load } from "./loading.js";

const DAY_MS = 86_400_000;
const PERIODS = { day: "today", week: "this week", month: "this month", total: "in total" };

/** @param {Api.Totals} totals */
const tokensOf = (totals) => totals.inputTokens + totals.outputTokens;

/** @param {Api.Token} me */
export function usageView(me) {
  const days = select("Period", { 7: "Last 7 days", 30: "Last 30 days", 90: "Last 90 days" });
  days.value = "30";
  const groups = {
    ...(me.role === "admin" && { token: "By token" }),
    agent: "By agent",
    model: "By model",
    day: "By day",
  };
  const group = select("Grouping", groups);
  const region = element("div", { class: "stack" });
  const refresh = () => load(region, () => render(Number(days.value), group.value));
  const choices = element("div", { class: "actions" }, days, group);
  choices.addEventListener("change", refresh);
  void refresh();
  return element(
    "div",
    { class: "stack" },
    element("div", { class: "title" }, heading("Usage"), choices),
    region,
  );
}

/** @param {string} label @param {Record<string, string>} choices */
function select(label, choices) {
  const options = Object.entries(choices).map(([value, text]) =>
    element("option", { value }, text),
  );
  return element("select", { "aria-label": label }, ...options);
}

/** @param {number} length @param {string} by */
async function render(length, by) {
  const first = Date.now() - (length - 1) * DAY_MS;
  const days = Array.from({ length }, (_, index) =>
    new Date(first + index * DAY_MS).toISOString().slice(0, 10),
  );
  const since = days[0];
  /** @type {[Api.Token, Api.Usage, Api.Usage]} */
  const [me, daily, grouped] = await Promise.all([
    get("me"),
    get("usage", { by: "day", since }),
    get("usage", { by, since }),
  ]);
  if (daily.rows.length === 0) return [budget(me), empty("Nothing was used in this period.")];
  const rows = grouped.rows
    .toSorted((one, other) =>
      by === "day"
        ? other.name.localeCompare(one.name)
        : other.cost - one.cost || tokensOf(other) - tokensOf(one),
    )
    .map((row) => [
      row.name,
      count(row.turns),
      count(row.inputTokens),
      count(row.outputTokens),
      dollars(row.cost),
    ]);
  const { cost, turns, unpricedTokens } = daily.total;
  const charts = [
    chart(`${dollars(cost)} spent`, days, daily, (row) => row.cost, dollars),
    chart(
      `${plural(tokensOf(daily.total), "token")} in ${plural(turns, "turn")}`,
      days,
      daily,
      tokensOf,
      count,
    ),
  ];
  const unpriced = `The cost leaves out ${plural(unpricedTokens, "token")} of models without a known price.`;
  return [
    budget(me),
    element("div", { class: "charts" }, ...charts),
    table([by, "turns", "input", "output", "cost"], rows),
    unpricedTokens > 0 && element("p", { class: "hint" }, unpriced),
  ];
}

/**
 * A bar for each day.
 * @param {string} title @param {string[]} days @param {Api.Usage} report
 * @param {(row: Api.Totals) => number} measure @param {(value: number) => string} format
 */
function chart(title, days, report, measure, format) {
  const values = new Map(report.rows.map((row) => [row.name, measure(row)]));
  const peak = Math.max(...values.values());
  const bars = days.map((day) => {
    const value = values.get(day) ?? 0;
    const bar = element("div", { title: `${day}: ${format(value)}`, role: value > 0 && "img" });
    bar.style.setProperty("--share", `${peak && (100 * value) / peak}%`);
    return bar;
  });
  return element(
    "figure",
    { class: "card" },
    element(
      "figcaption",
      {},
      element("h2", {}, title),
      facts(`The busiest day had ${format(peak)}.`),
    ),
    element("div", { class: "bars" }, ...bars),
    element(
      "div",
      { class: "bar hint" },
      element("span", {}, days[0]),
      element("span", {}, "Today (UTC)"),
    ),
  );
}

/** @param {Api.Token} me */
function budget({ budget: maxCost, budgetTokens: maxTokens, budgetPeriod, spent }) {
  /** @param {number} used @param {number} limit @param {string} text */
  const meter = (used, limit, text) => {
    const bar = element("progress", { value: `${used}`, max: `${limit}` });
    return element("label", {}, `You have used ${text} ${PERIODS[budgetPeriod]}.`, bar);
  };
  return (
    spent &&
    element(
      "section",
      { class: "card stack" },
      element("h2", {}, "Your budget"),
      maxCost !== null &&
        meter(spent.cost, maxCost, `${dollars(spent.cost)} of ${dollars(maxCost)}`),
      maxTokens !== null &&
        meter(spent.tokens, maxTokens, `${count(spent.tokens)} of ${plural(maxTokens, "token")}`),
    )
  );
}
