//! `tackroom doctor`.

use std::fmt::Write as _;
use std::process::ExitCode;

use serde::Serialize;
use tackroom_plugin_api::TurnError;

use super::args::Globals;
use super::output::{self, Output};
use super::terminal::{flat, table};
use crate::admin::{Examination, Finding, HarnessState, Repairs, Severity};
use crate::{ConfigError, Error};

#[derive(clap::Args)]
pub(super) struct Options {
    /// First remove ignored pins and rewrite openai-codex/* to openai/*, keeping a backup
    #[arg(long)]
    fix: bool,
}

#[derive(Serialize)]
struct Report {
    #[serde(flatten)]
    examination: Examination,
    #[serde(flatten)]
    repairs: Option<Repairs>,
    /// The first finding that would make a turn fail.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<TurnError>,
}

pub(super) async fn doctor(
    options: Options,
    globals: &Globals,
    output: &Output,
) -> Result<ExitCode, Error> {
    let mut host = match super::open(globals) {
        Ok(host) => host,
        // A configuration that does not load is the finding.
        Err(error) => {
            let invalid = error.downcast_ref::<ConfigError>().cloned().ok_or(error)?;
            return report(invalid.into(), None, output);
        }
    };
    let repairs = options.fix.then(|| host.repair_config()).transpose()?;
    if repairs.is_some() {
        // The first host has started nothing, so it needs no shutdown.
        host = super::open(globals)?;
    }
    let reported = report(host.doctor().await, repairs, output);
    host.shutdown().await;
    reported
}

fn report(
    examination: Examination,
    repairs: Option<Repairs>,
    output: &Output,
) -> Result<ExitCode, Error> {
    let first_error =
        examination.findings.iter().find(|finding| finding.severity == Severity::Error);
    let error = first_error.cloned().map(|Finding { code, message, .. }| TurnError {
        code,
        message,
        retry_after_ms: None,
    });
    let exit = match &error {
        None => ExitCode::SUCCESS,
        Some(error) if error.code == "invalid_config" => output::exit_code(error),
        Some(_) => ExitCode::FAILURE,
    };
    output.result(&Report { examination, repairs, error }, describe).map(|_| exit)
}

fn describe(Report { examination, repairs, .. }: &Report) -> String {
    let mut text = String::new();
    if let Some(Repairs { fixed, backup }) = repairs {
        text.extend(fixed.iter().map(|change| format!("fixed: {}\n", flat(change))));
        let _ = match backup {
            Some(backup) => writeln!(text, "The earlier file is {}.\n", flat(backup.display())),
            None => writeln!(text, "There was nothing for --fix to change.\n"),
        };
    }
    for Finding { severity, code, message, place, remedy } in &examination.findings {
        let _ = writeln!(text, "{severity}[{code}]: {}", flat(message));
        text.extend(place.iter().map(|place| format!("  at {}\n", flat(place))));
        let _ = writeln!(text, "  remedy: {}\n", flat(remedy));
    }
    text.extend(examination.sandbox.iter().map(|sandbox| sandbox.to_string()));
    text = (text + &harness_table(&examination.harnesses)).trim_end().to_owned();
    text += if text.is_empty() { "" } else { "\n\n" };
    let count = |severity| examination.findings.iter().filter(|f| f.severity == severity).count();
    let _ = match (count(Severity::Error), count(Severity::Warning)) {
        (0, 0) => writeln!(text, "No problems found."),
        (errors, warnings) => writeln!(text, "Errors: {errors}. Warnings: {warnings}."),
    };
    text
}

/// An empty line and a table of the harnesses that reported on their programs; nothing if none did.
pub(super) fn harness_table(harnesses: &[HarnessState]) -> String {
    let diagnosed = harnesses.iter().filter(|state| state.diagnosis != Default::default());
    let rows = diagnosed.map(|HarnessState { id, diagnosis, .. }| {
        let login = diagnosis.logged_in.map(|yes| if yes { "logged in" } else { "not logged in" });
        let cell = |text: Option<&str>| text.unwrap_or("-").to_owned();
        [
            id.clone(),
            cell(diagnosis.version.as_deref()),
            cell(login),
            cell(diagnosis.problem.as_deref()),
        ]
    });
    match rows.collect::<Vec<_>>() {
        rows if rows.is_empty() => String::new(),
        rows => "\n".to_owned() + &table(["HARNESS", "VERSION", "LOGIN", "PROBLEM"], rows),
    }
}
