//! `tackroom usage`.

use std::process::ExitCode;

use jiff::civil::Date;

use super::moment;
use super::output::Output;
use super::terminal::table;
use crate::access::{UsageGroup, UsageQuery, UsageReport, UsageTotals};
use crate::{Error, Host};

#[derive(clap::Args)]
pub(super) struct Options {
    /// What the report has a row for
    #[arg(long, value_name = "WHAT", default_value = "token", ignore_case = true)]
    by: UsageGroup,
    /// The first day in UTC: a date, or a length such as 7d [default: the earliest]
    #[arg(long, value_name = "WHEN", value_parser = moment::past_day)]
    since: Option<Date>,
    /// The last day in UTC [default: today]
    #[arg(long, value_name = "WHEN", value_parser = moment::past_day)]
    until: Option<Date>,
    /// Only the turns of this token
    #[arg(long, value_name = "NAME")]
    token: Option<String>,
}

pub(super) async fn usage(
    host: &Host,
    options: Options,
    output: &Output,
) -> Result<ExitCode, Error> {
    let Options { by, since, until, token } = options;
    output.result(&host.usage(UsageQuery { by, since, until, token }).await?, describe)
}

fn describe(UsageReport { by, rows, total, .. }: &UsageReport) -> String {
    if rows.is_empty() {
        return "No turn ran in this period.\n".to_owned();
    }
    let row =
        |(name, UsageTotals { turns, tokens, cost, unpriced_tokens }): (&str, &UsageTotals)| {
            let counts =
                [*turns, tokens.input_tokens, tokens.cached_input_tokens, tokens.output_tokens];
            let [turns, input, cached, output] = counts.map(|count| count.to_string());
            let cost = format!("${cost:.4}{}", if *unpriced_tokens > 0 { " *" } else { "" });
            [name.to_owned(), turns, input, cached, output, cost]
        };
    let rows = rows.iter().map(|row| (row.name.as_str(), &row.totals)).chain([("(total)", total)]);
    let heading = format!("{by:?}").to_uppercase();
    let mut text = table([&heading, "TURNS", "INPUT", "CACHED", "OUTPUT", "COST"], rows.map(row));
    if total.unpriced_tokens > 0 {
        let unpriced = total.unpriced_tokens;
        text += &format!("\n* The cost leaves out {unpriced} tokens whose price was not known.\n");
    }
    text
}
