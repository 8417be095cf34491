//! The rows of `usage`.

use jiff::civil::Date;
use rusqlite::{Connection, Result};

use super::rows::{self, execute, signed};
use crate::store::accounting::Charges;
use crate::store::{Account, columns};
use crate::types::token::Spent;
use crate::types::usage::{UsageQuery, UsageRow, UsageTotals};

pub(super) fn add(db: &Connection, day: Date, account: &Account, charges: Charges) -> Result<()> {
    let sql =
        "INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
               turns = turns + ?5, input = input + ?6, cached_input = cached_input + ?7,
               cache_write = cache_write + ?8, output = output + ?9, reasoning = reasoning + ?10,
               cost = cost + ?11, unpriced = unpriced + ?12";
    charges.into_iter().try_for_each(|(model, totals)| {
        let UsageTotals { turns, tokens, cost, unpriced_tokens } = totals;
        let values = (
            &account.token,
            day.to_string(),
            &account.agent,
            model,
            signed(turns),
            signed(tokens.input_tokens),
            signed(tokens.cached_input_tokens),
            signed(tokens.cache_write_tokens),
            signed(tokens.output_tokens),
            signed(tokens.reasoning_tokens),
            cost,
            signed(unpriced_tokens),
        );
        execute(db, sql, values).map(drop)
    })
}

pub(super) fn spent(db: &Connection, token: &str, since: Date) -> Result<Spent> {
    let sql = "SELECT total(cost) AS cost, coalesce(sum(input + output), 0) AS tokens
               FROM usage WHERE token = ? AND day >= ?";
    rows::one(db, sql, (token, since.to_string()), |row| columns::spent(row))
}

pub(super) fn report(db: &Connection, query: &UsageQuery) -> Result<Vec<UsageRow>> {
    let column = columns::usage_group(query.by);
    let sql = format!(
        "SELECT {column} AS name, sum(turns) AS turns, sum(input) AS input,
             sum(cached_input) AS cached_input, sum(cache_write) AS cache_write,
             sum(output) AS output, sum(reasoning) AS reasoning, sum(cost) AS cost,
             sum(unpriced) AS unpriced
         FROM usage WHERE token = coalesce(?, token) AND day BETWEEN coalesce(?, day) AND coalesce(?, day)
         GROUP BY 1 ORDER BY 1"
    );
    let [since, until] = [query.since, query.until].map(|day| Some(day?.to_string()));
    rows::all(db, &sql, (&query.token, since, until), |row| columns::usage_row(row))
}
