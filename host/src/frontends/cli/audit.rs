//! `tackroom audit`.

use std::process::ExitCode;

use jiff::Timestamp;

use super::moment;
use super::output::Output;
use super::terminal::{note, one_line, table};
use crate::access::{AuditAction, AuditEvent, AuditQuery, AuditRecord};
use crate::{Error, Host};

/// How much of an event's details the table shows. `--json` has them whole.
const DETAILS_WIDTH: usize = 200;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Only the records from then on: a date, a time, or a length such as 7d
    #[arg(long, value_name = "WHEN", value_parser = moment::past)]
    since: Option<Timestamp>,
    /// Only what this token did
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Only this kind of record
    #[arg(long, ignore_case = true)]
    action: Option<AuditAction>,
    /// Show at most this many, the newest first
    #[arg(long, value_name = "N", default_value_t = 1000)]
    limit: u32,
}

pub(super) async fn audit(
    host: &Host,
    options: Options,
    output: &Output,
) -> Result<ExitCode, Error> {
    let (Options { since, actor, action, .. }, limit) = (&options, options.limit as usize);
    let (since, actor, action) = (*since, actor.clone(), *action);
    let query = AuditQuery { limit: Some(limit + 1), before: None, since, actor, action };
    let mut records = host.audit(query).await?;
    if records.len() > limit {
        records.truncate(limit);
        note(format_args!("More records match than these {limit}; raise --limit."));
    }
    output.result(&records, |records| list(records))
}

fn list(records: &[AuditRecord]) -> String {
    let rows = records.iter().map(|AuditRecord { time, event, .. }| {
        let AuditEvent { actor, action, subject, details, session, .. } = event;
        let details = one_line(details.as_deref().unwrap_or_default(), DETAILS_WIDTH);
        let session = session.clone().unwrap_or("-".to_owned());
        [format!("{time:.0}"), actor.clone(), action.to_string(), subject.clone(), session, details]
    });
    table(["WHEN", "WHO", "WHAT", "SUBJECT", "SESSION", "DETAILS"], rows)
}
