//! `tackroom status`.

use std::process::ExitCode;

use serde_json::json;
use tackroom_plugin_api::SandboxMode;

use super::output::Output;
use super::terminal;
use crate::admin::{ApprovalMode, Candidate};
use crate::{Error, Host, SessionKey, Status, StatusRequest};

#[derive(clap::Args)]
pub(super) struct Options {
    /// Ask about this provider/model in place of the agent's
    #[arg(long, short)]
    model: Option<String>,
    /// Use this agent's settings
    #[arg(long, value_name = "ID")]
    agent: Option<String>,
    /// Use this session's agent and saved model
    #[arg(long, value_name = "KEY")]
    session: Option<String>,
}

pub(super) async fn status(
    host: &Host,
    options: Options,
    output: &Output,
) -> Result<ExitCode, Error> {
    let session = options.session.as_deref().map(SessionKey::parse).transpose()?;
    let request = StatusRequest { model: options.model, agent: options.agent, session };
    let status = host.status(&request).await;
    for problem in host.ineffective_policies().await {
        terminal::report("warning", problem);
    }
    super::warn_of_refusals(host);
    output.result(&status?, describe)
}

/// Says which model a turn gets and why, if nobody chose that model.
pub(super) fn default_model_note(status: &Status) -> Option<String> {
    let (model, reason) = (&status.model, status.default_reason.as_ref()?);
    Some(format!("using {model}, because {reason}"))
}

pub(super) fn describe(status: &Status) -> String {
    let Status { selection, .. } = status;
    let policy = match &selection.rule {
        Some(rule) => format!("{} (from {rule})", selection.policy),
        None => selection.policy.to_string(),
    };
    let native_tools = status.native_tools.as_ref().map(|tools| match &tools.reason {
        Some(reason) => format!("off, because {reason}"),
        None => "on".to_owned(),
    });
    let mut lines = vec![
        ("agent", status.agent.clone()),
        ("model", status.model.clone()),
        ("default", status.default_reason.clone().unwrap_or_default()),
        ("fallbacks", status.fallbacks.join(", ")),
        ("harness", selection.harness.clone()),
        ("reason", selection.reason.clone()),
        ("policy", policy),
        ("auth", status.auth.to_string()),
        ("sandbox", sandbox(status)),
        ("approval", approval(status)),
        ("prompt hooks", status.prompt_hooks.join(", ")),
        ("guards", status.guards.join(", ")),
        ("middleware", status.middleware.join(", ")),
        ("native tools", native_tools.unwrap_or_default()),
    ];
    lines.extend(selection.candidates.iter().map(|candidate| ("candidate", answer(candidate))));
    rows(lines)
}

/// A line for each label that has a value.
pub(super) fn rows(rows: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let rows = rows.into_iter().filter(|(_, value)| !value.is_empty());
    rows.map(|(label, value)| format!("{label:<14}{}\n", terminal::flat(value))).collect()
}

fn sandbox(status: &Status) -> String {
    let (mode, network) = (json!(status.sandbox), if status.network { "with" } else { "without" });
    match status.sandbox_problem() {
        _ if status.sandbox == SandboxMode::Off => "off".to_owned(),
        Some(why) => format!("none, because {why}. Each command needs its own approval"),
        None => format!("{}, {network} the network", mode.as_str().unwrap_or_default()),
    }
}

fn approval(Status { approval, rules, .. }: &Status) -> String {
    let mode = match approval {
        ApprovalMode::Ask => "ask, so changes need your approval",
        ApprovalMode::Allow => "allow, so changes run unasked",
    };
    if *rules == 0 { mode.to_owned() } else { format!("{mode} (rules: {rules})") }
}

fn answer(candidate: &Candidate) -> String {
    let verdict = match candidate.priority.filter(|_| candidate.supported) {
        Some(priority) => format!("claims it at priority {priority}"),
        None => "declines".to_owned(),
    };
    let reason = candidate.reason.as_ref().map(|reason| format!(": {reason}"));
    format!("{} {verdict}{}", candidate.id, reason.unwrap_or_default())
}
