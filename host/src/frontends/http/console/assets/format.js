// Writes numbers, times and addresses for people.

import { element } from "./dom.js";

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const dateTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {number} value */
export const count = (value) => compact.format(value);

/** @param {number} value @param {string} noun */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** An amount below a cent gets more digits, so that it does not read as zero. @param {number} value */
export function dollars(value) {
  const maximumFractionDigits = value < 0.01 ? 4 : 2;
  return value.toLocaleString("en", { style: "currency", currency: "USD", maximumFractionDigits });
}

/** @param {string} timestamp */
export const time = (timestamp) =>
  element("time", { datetime: timestamp }, dateTime.format(new Date(timestamp)));

/** The address of a view. @param {string} view @param {Record<string, string>} query */
export const address = (view, query) => `#${view}?${new URLSearchParams(query)}`;
