//! `tackroom models`.

use std::process::ExitCode;

use super::output::Output;
use super::terminal::table;
use crate::admin::{ModelListing, Models, ProviderListing, Routed};
use crate::{Error, Host};

/// The most rows that one provider gets in a table that the user has not narrowed.
const MAX_ROWS: usize = 40;

#[derive(clap::Args)]
pub(super) struct Options {
    /// List only the models that have this text in their provider/model
    #[arg(value_name = "TEXT", default_value = "", hide_default_value = true)]
    filter: String,
    /// Also list the providers and the configured models that cannot run
    #[arg(long)]
    all: bool,
    /// Use this agent's policies
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
}

pub(super) async fn models(
    host: &Host,
    options: Options,
    output: &Output,
) -> Result<ExitCode, Error> {
    let mut listed = host.models(options.agent.as_deref()).await?;
    narrow(&mut listed, &options.filter, options.all);
    super::warn_of_refusals(host);
    output.result(&listed, |listed| describe(listed, &options))
}

/// Keeps the models that have `filter` in their reference and, unless `all` is set, that can run.
pub(super) fn narrow(listed: &mut Models, filter: &str, all: bool) {
    let filter = filter.to_lowercase();
    listed.models.retain(|Routed { listing, .. }| {
        (all || listing.available) && listing.model.to_string().to_lowercase().contains(&filter)
    });
}

fn harness<T>(routed: &Routed<T>) -> String {
    let refusal = routed.error.as_ref().map(|error| format!("none ({})", error.code));
    routed.harness.clone().or(refusal).unwrap_or_default()
}

fn describe(listed: &Models, options: &Options) -> String {
    let (shown, hidden): (Vec<_>, Vec<_>) =
        listed.providers.iter().partition(|routed| options.all || routed.listing.available);
    let mut parts = Vec::new();
    if !shown.is_empty() {
        let rows = shown.into_iter().map(|routed| {
            let ProviderListing { id, auth, base_url, available, .. } = &routed.listing;
            let (auth, url) = (auth.to_string(), base_url.clone().unwrap_or_default());
            [id.clone(), harness(routed), auth, url, mark(*available)]
        });
        parts.push(table(["PROVIDER", "HARNESS", "AUTH", "ENDPOINT", ""], rows));
    }
    parts.push(model_table(listed, options.filter.is_empty() && !options.all, "tackroom models"));
    if !hidden.is_empty() {
        let count = hidden.len();
        parts.push(format!(
            "Providers that cannot run: {count}. `tackroom models --all` lists them.\n"
        ));
    }
    parts.join("\n") + &super::doctor::harness_table(&listed.harnesses)
}

/// If it `shortens`, a provider with too many models gets a line that says how `command` lists them.
pub(super) fn model_table(listed: &Models, shortens: bool, command: &str) -> String {
    let (mut rows, mut notes) = (Vec::new(), String::new());
    let providers =
        listed.models.chunk_by(|a, b| a.listing.model.provider == b.listing.model.provider);
    for models in providers {
        if shortens && models.len() > MAX_ROWS {
            let (provider, count) = (&models[0].listing.model.provider, models.len());
            notes +=
                &format!("{provider} has {count} models. `{command} {provider}/` lists them.\n");
            continue;
        }
        rows.extend(models.iter().map(|routed| {
            let ModelListing { model, context_window, available, .. } = &routed.listing;
            [model.to_string(), harness(routed), context_window.to_string(), mark(*available)]
        }));
    }
    match (rows.is_empty(), notes.is_empty()) {
        (true, true) => "No such model is listed. A provider also takes ids that are not listed, such as the name of \
                         a deployment on Azure.\n".to_owned(),
        (true, false) => notes,
        (false, _) => table(["MODEL", "HARNESS", "CONTEXT", ""], rows) + &notes,
    }
}

fn mark(available: bool) -> String {
    if available { "" } else { "cannot run" }.to_owned()
}
