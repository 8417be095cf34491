//! `tackroom sessions`.

use std::fmt::Write as _;
use std::process::ExitCode;

use tackroom_plugin_api::Role;

use super::output::Output;
use super::terminal::table;
use crate::sessions::{SessionInfo, SessionKey, StoredMessage, StoredTurn, Transcript};
use crate::{Error, Host};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List sessions, the last used first
    List {
        /// Show at most this many [default: all]
        #[arg(long, value_name = "N")]
        limit: Option<u32>,
    },
    /// Show a session's messages
    Show {
        /// The session's key
        key: String,
    },
}

pub(super) async fn sessions(
    host: &Host,
    command: Command,
    output: &Output,
) -> Result<ExitCode, Error> {
    let store = host.sessions()?;
    match command {
        Command::List { limit } => {
            let sessions = store.list(limit.unwrap_or(u32::MAX) as usize, None).await?;
            output.result(&sessions, |sessions| list(sessions))
        }
        Command::Show { key } => output.result(&store.show(&SessionKey::parse(&key)?).await?, show),
    }
}

fn list(sessions: &[SessionInfo]) -> String {
    let rows = sessions.iter().map(|session| {
        let SessionInfo { key, updated, turns, agent, model, harness, .. } = session;
        [
            key.to_string(),
            format!("{updated:.0}"),
            turns.to_string(),
            agent.clone(),
            model.clone(),
            harness.clone(),
        ]
    });
    table(["SESSION", "UPDATED", "TURNS", "AGENT", "MODEL", "HARNESS"], rows)
}

fn show(transcript: &Transcript) -> String {
    let mut text = String::new();
    let mut messages = transcript.messages.iter().peekable();
    for turn in &transcript.turns {
        let StoredTurn { started, model, harness, status, .. } = turn;
        let _ = writeln!(text, "--- {started:.0}  {model} on {harness}: {}", status.as_str());
        while let Some(stored) = messages.next_if(|stored| stored.turn == turn.id) {
            text += &message(stored);
        }
        if let Some(error) = &turn.error {
            let _ = writeln!(text, "error[{}]: {}", error.code, error.message);
        }
    }
    text
}

fn message(stored: &StoredMessage) -> String {
    let message = &stored.message;
    let speaker = match message.role {
        Role::User => "user".to_owned(),
        Role::Assistant if stored.partial => "assistant (unfinished)".to_owned(),
        Role::Assistant => "assistant".to_owned(),
        Role::Tool => format!("tool {}", message.tool_name.as_deref().unwrap_or_default()),
    };
    // Later lines are indented, so that no text can pass for another speaker's.
    let said =
        Some(message.text.trim_end().replace('\n', "\n    ")).filter(|text| !text.is_empty());
    let images = (stored.image_count > 0).then(|| format!("[images: {}]", stored.image_count));
    let calls =
        message.tool_calls.iter().map(|call| format!("[calls {} {}]", call.name, call.args));
    let parts: Vec<_> = said.into_iter().chain(images).chain(calls).collect();
    format!("{speaker}: {}\n", parts.join("\n    "))
}
