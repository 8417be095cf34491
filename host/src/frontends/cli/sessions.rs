//! `tackroom sessions`.

use std::fmt::Write as _;
use std::process::ExitCode;

use jiff::Timestamp;
use serde_json::json;
use tackroom_plugin_api::{PromptContext, Role};

use super::output::Output;
use super::terminal::{indented, note, one_line, table};
use super::{backup, moment};
use crate::sessions::{
    Pruned, SearchHit, SessionInfo, SessionKey, StoredMessage, StoredTurn, Transcript,
};
use crate::types::json::{escape_controls, is_control};
use crate::{Error, Host, Rewrite};

#[derive(clap::Subcommand)]
#[command(defer = true)]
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
    /// Find the messages that contain every given word, the newest first
    Search {
        /// The words, in any letter case
        #[arg(required = true)]
        text: Vec<String>,
        /// Show at most this many
        #[arg(long, value_name = "N", default_value_t = 50)]
        limit: u32,
    },
    /// Print all that a session has ever held, as JSON
    Export {
        /// The session's key
        key: String,
    },
    /// Empty a session's history and have every harness forget it
    Reset {
        /// The session's key
        key: String,
    },
    /// Erase a session, its delivered files and its native threads
    Delete {
        /// The session's key
        key: String,
    },
    /// Delete the sessions that nobody has used for some time
    Prune {
        /// A length such as 30d, or a date
        #[arg(long, value_name = "AGE", value_parser = moment::past)]
        older_than: Timestamp,
        /// List them, and delete nothing
        #[arg(long)]
        dry_run: bool,
    },
    #[command(flatten)]
    Backup(backup::Command),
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
            let titles = store.titles(sessions.iter().map(|session| &session.key)).await?;
            let listed = Vec::from_iter(
                sessions.into_iter().zip(titles).map(|(session, title)| Listed { session, title }),
            );
            output.result(&listed, |listed| list(listed))
        }
        Command::Show { key } => {
            let transcript = store.show(&SessionKey::parse(&key)?).await?;
            store.fetch_media(&transcript).await?;
            output.result(&transcript, show)
        }
        Command::Search { text, limit } => {
            let (text, limit) = (text.join(" "), limit as usize);
            if text.trim().is_empty() {
                return Err(Error::usage("the search is empty; give a word to look for"));
            }
            let mut hits = store.search(&text, limit.saturating_add(1)).await?;
            if hits.len() > limit {
                hits.truncate(limit);
                note(format_args!("More messages match than these {limit}; raise --limit."));
            }
            output.result(&hits, |hits| found(hits))
        }
        Command::Export { key } => {
            let transcript = store.export(&SessionKey::parse(&key)?).await?;
            store.fetch_media(&transcript).await?;
            output.json(&transcript)
        }
        Command::Reset { key } => {
            host.reset_session(&SessionKey::parse(&key)?).await?;
            output.result(&json!({ "session": key, "reset": true }), |_| format!("Reset {key}.\n"))
        }
        Command::Delete { key } => {
            host.delete_session(&SessionKey::parse(&key)?).await?;
            let deleted = json!({ "session": key, "deleted": true });
            output.result(&deleted, |_| format!("Deleted {key}.\n"))
        }
        Command::Prune { older_than, dry_run: true } => {
            let (mut keys, active) =
                (store.unused_since(older_than).await?, host.turns().active(None).await?);
            keys.retain(|key| active.iter().all(|turn| turn.session != *key));
            output.result(&json!({ "wouldDelete": keys }), |_| {
                note(format_args!("Sessions last used before {older_than:.0}: {}", keys.len()));
                keys.iter().map(|key| format!("{key}\n")).collect()
            })
        }
        Command::Prune { older_than, dry_run: false } => {
            output.result(&store.prune(older_than).await?, |Pruned { deleted, in_use, .. }| {
                let kept = in_use.iter().map(|key| format!("Kept {key}, which is in use.\n"));
                let count = deleted.len();
                format!("Deleted the sessions last used before {older_than:.0}: {count}\n")
                    + &String::from_iter(kept)
            })
        }
        Command::Backup(command) => backup::run(host, command, output),
    }
}

fn found(hits: &[SearchHit]) -> String {
    let rows = hits.iter().map(|SearchHit { session, created, role, snippet, .. }| {
        let role = format!("{role:?}").to_lowercase();
        [session.to_string(), format!("{created:.0}"), role, snippet.clone()]
    });
    table(["SESSION", "WHEN", "ROLE", "TEXT"], rows)
}

#[derive(serde::Serialize)]
struct Listed {
    #[serde(flatten)]
    session: SessionInfo,
    title: Option<String>,
}

fn list(sessions: &[Listed]) -> String {
    let rows = sessions.iter().map(|Listed { session, title }| {
        let SessionInfo { key, updated, turns, agent, model, harness, workspace, .. } = session;
        [
            key.to_string(),
            format!("{updated:.0}"),
            turns.to_string(),
            agent.clone(),
            model.clone(),
            harness.clone(),
            workspace.clone().unwrap_or_else(|| "-".to_owned()),
            one_line(title.as_deref().unwrap_or_default(), 48),
        ]
    });
    table(
        ["SESSION", "UPDATED", "TURNS", "AGENT", "MODEL", "HARNESS", "WORKSPACE", "FIRST WORDS"],
        rows,
    )
}

fn show(transcript: &Transcript) -> String {
    let mut text = String::new();
    let mut messages = transcript.messages.iter().peekable();
    for turn in &transcript.turns {
        let StoredTurn { started, model, harness, status, cost, .. } = turn;
        let (model, harness) = (name(model), name(harness));
        let (status, cost) = (status.as_str(), cost.map(|dollars| format!(", ${dollars:.4}")));
        let cost = cost.unwrap_or_default();
        let _ = writeln!(text, "--- {started:.0}  {model} on {harness}: {status}{cost}");
        while let Some(stored) = messages.next_if(|stored| stored.turn == turn.id) {
            text += &message(stored);
        }
        for file in &turn.media {
            let _ = writeln!(
                text,
                "[delivered {} {}]",
                name(&file.mime),
                name(&file.path.to_string_lossy())
            );
        }
        for Rewrite { name: tool, plugins, args, .. } in &turn.rewrites {
            let (tool, plugins) = (name(tool), plugins.join(", "));
            let args = args.to_string();
            let _ = writeln!(text, "[{tool} rewritten by {plugins}: {}]", escape_controls(&args));
        }
        for notice in &turn.notices {
            let _ = writeln!(text, "notice: {}", indented(notice));
        }
        for note in &turn.repairs {
            let _ = writeln!(text, "warning: {}", indented(note));
        }
        if let Some(error) = &turn.error {
            let _ = writeln!(text, "error[{}]: {}", name(&error.code), indented(&error.message));
        }
    }
    text
}

fn message(stored: &StoredMessage) -> String {
    let message = &stored.message;
    let speaker = match message.role {
        Role::User if stored.partial => "user (no model reads this)".to_owned(),
        Role::User => "user".to_owned(),
        Role::Assistant if stored.partial && message.tool_calls.is_empty() => {
            "assistant (unfinished)".to_owned()
        }
        Role::Assistant => "assistant".to_owned(),
        Role::Tool => format!("tool {}", name(message.tool_name.as_deref().unwrap_or_default())),
    };
    // Later lines of text are indented further than the host's remarks, so that none can pass for
    // a remark or for another speaker.
    let said = format!("{speaker}: {}", indented(message.text.trim_end()));
    let images = (stored.image_count > 0).then(|| format!("[images: {}]", stored.image_count));
    let calls = message.tool_calls.iter().map(|call| {
        format!("[calls {} {}]", name(&call.name), escape_controls(&call.args.to_string()))
    });
    let context = stored.context.iter().map(|PromptContext { plugin, text }| {
        format!("[context from {}] {}", name(plugin), indented(text.trim_end()))
    });
    let lines = [said.trim_end().to_owned()].into_iter().chain(images).chain(context).chain(calls);
    let lines: Vec<_> = lines.collect();
    lines.join("\n  ") + "\n"
}

/// A name that a model or a client chose. It is quoted unless it is one plain word.
fn name(text: &str) -> String {
    let is_plain = !text.contains(|c: char| c.is_whitespace() || is_control(c) || c == '"');
    if is_plain { text.to_owned() } else { format!("{text:?}") }
}
