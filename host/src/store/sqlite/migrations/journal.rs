//! The part of migration 2 that turns messages, summaries and delivered files into entries.
//!
//! It writes entries in today's encoding. A migration that changes the encoding must therefore
//! accept entries that have the new one already.

use std::collections::HashSet;
use std::fs;

use jiff::Timestamp;
use rusqlite::{Connection, Result, Row};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tackroom_plugin_api::{Message, ToolCall};

use crate::store::sqlite::entries::{self, EntryRow};
use crate::store::sqlite::rows::{self, Columns as _, execute};
use crate::store::sqlite::usage;
use crate::store::{Account, accounting};
use crate::system::home::Home;
use crate::types::usage::day_of;
use crate::types::{Entry, MediaFile, MessageEntry, ModelUsage, NumberedEntry, Origin};

/// How many messages are moved at a time.
const BATCH: i64 = 500;
/// A smaller store is migrated before anybody could read a message about it.
const MIN_REPORTED_BYTES: i64 = 2 << 20;

pub(super) fn fill(db: &Connection, home: &Home) -> Result<()> {
    move_messages(db)?;
    move_summaries(db)?;
    add_delivered_files(db, home)?;
    add_owners(db)?;
    add_usage(db)?;
    db.execute_batch(
        "DROP TABLE old_images; DROP TABLE messages; DROP TABLE summaries; DROP TABLE bindings;
         DROP TABLE old_turns; DROP TABLE old_sessions;",
    )
}

fn add_owners(db: &Connection) -> Result<()> {
    let keys: Vec<_> = rows::all(db, "SELECT key FROM sessions", [], |row| row.key())?;
    keys.iter().filter(|key| key.owner().is_some()).try_for_each(|key| {
        let sql = "UPDATE sessions SET owner = ? WHERE key = ?";
        execute(db, sql, (key.owner(), key.as_str())).map(drop)
    })
}

/// Version 1 recorded neither prices nor who started a turn.
fn add_usage(db: &Connection) -> Result<()> {
    let mut turns = db.prepare("SELECT * FROM turns WHERE ended IS NOT NULL")?;
    let mut turns = turns.query([])?;
    while let Some(turn) = turns.next()? {
        let account = Account { token: turn.get("token")?, agent: turn.get("agent")? };
        let spent = ModelUsage { model: turn.get("model")?, usage: turn.json("usage")? };
        let mut charges = accounting::charges_for(&[spent]);
        charges.values_mut().for_each(|totals| totals.turns = 1);
        usage::add(db, day_of(turn.time("ended")?), &account, charges)?;
    }
    Ok(())
}

/// Each batch frees its old rows for the next one, so the file does not double in size.
fn move_messages(db: &Connection) -> Result<()> {
    let number = |sql| rows::one(db, sql, [], |row| row.get::<_, i64>(0));
    let total = number("SELECT count(*) FROM messages")?;
    let bytes = number("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")?;
    let (mut moved, mut reported) = (0, -1);
    while moved < total {
        let tenths = moved * 10 / total;
        if bytes >= MIN_REPORTED_BYTES && tenths > reported {
            let percent = tenths * 10;
            tracing::info!(target: "migration", "migrating the session store to version 2: {percent}% of {total} messages");
            reported = tenths;
        }
        let mut last = 0;
        let mut batch = db.prepare_cached("SELECT * FROM messages ORDER BY id LIMIT ?")?;
        for row in batch.query_map([BATCH], message)? {
            last = entries::insert(db, row?)?;
            moved += 1;
        }
        for sql in [
            "INSERT INTO images SELECT * FROM old_images WHERE message <= ?",
            "UPDATE entries SET images = (SELECT count(*) FROM images WHERE entry = entries.id)
             WHERE id IN (SELECT message FROM old_images WHERE message <= ?)",
            "DELETE FROM old_images WHERE message <= ?",
            "DELETE FROM messages WHERE id <= ?",
        ] {
            execute(db, sql, [last])?;
        }
    }
    Ok(())
}

/// Version 1 could store arguments that nest too deeply to be parsed.
#[derive(Deserialize)]
struct OldCall {
    #[serde(default)]
    id: String,
    name: String,
    args: Box<RawValue>,
}

impl From<OldCall> for ToolCall {
    fn from(OldCall { id, name, args }: OldCall) -> Self {
        let args =
            serde_json::from_str(args.get()).unwrap_or_else(|_| json!({ "json": args.get() }));
        Self { id, name, args }
    }
}

fn message(row: &Row) -> Result<EntryRow> {
    let message = Message {
        role: row.variant("role")?,
        text: row.get("text")?,
        tool_calls: row
            .json::<Vec<OldCall>>("tool_calls")?
            .into_iter()
            .map(ToolCall::from)
            .collect(),
        tool_call_id: row.get("tool_call_id")?,
        tool_name: row.get("tool_name")?,
        is_error: row.get("is_error")?,
        provider_state: row.json("provider_state")?,
        ..Message::default()
    };
    let entry = Entry::Message(MessageEntry {
        hidden: row.get("partial")?,
        model: row.get("model")?,
        harness: row.get("harness")?,
        ..MessageEntry::new(Origin::Context, message)
    });
    Ok(EntryRow { id: row.get("id")?, ..entry_row(row, entry)? })
}

/// Version 1 did not record which turn wrote a summary, so each goes to the last of its generation.
fn move_summaries(db: &Connection) -> Result<()> {
    let sql = "SELECT s.session, s.generation, through, text, t.id AS turn, t.started AS created
               FROM summaries s JOIN turns t ON t.id = (
                   SELECT max(id) FROM turns WHERE session = s.session AND generation = s.generation
               ) ORDER BY s.id";
    let summary = |row: &Row| {
        let (summary, through) = (row.get("text")?, row.number("through")?);
        entry_row(row, Entry::Compacted { summary, through, only_for: None })
    };
    db.prepare(sql)?.query_map([], summary)?.try_for_each(|row| entries::insert(db, row?).map(drop))
}

/// Version 1 kept delivered files only in their folders. Each goes to the turn that ran when the
/// file was last written.
fn add_delivered_files(db: &Connection, home: &Home) -> Result<()> {
    let list = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
    let folders: HashSet<_> = list(home.media()).map(|folder| folder.path()).collect();
    let sessions: Vec<_> = rows::all(db, "SELECT id, key FROM sessions", [], |row| {
        Ok((row.get::<_, i64>("id")?, home.session_media(&row.key()?)))
    })?;
    for (session, folder) in sessions.into_iter().filter(|(_, folder)| folders.contains(folder)) {
        let written = |file: fs::DirEntry| {
            let time = Timestamp::try_from(file.metadata().ok()?.modified().ok()?).ok()?;
            Some((time.as_millisecond(), file.path()))
        };
        // A file without an extension is a temporary one that a crash left behind.
        let files = list(folder).filter_map(written).filter(|(_, path)| path.extension().is_some());
        let mut files: Vec<_> = files.collect();
        files.sort();
        for (time, path) in files {
            let mime = mime_guess::from_path(&path).first_or_octet_stream().to_string();
            let sql = "SELECT session, generation, id AS turn, ?1 AS created FROM turns
                       WHERE session = ?2 ORDER BY started <= ?1 DESC, id DESC LIMIT 1";
            let entry = Entry::Delivered(MediaFile { path, mime });
            if let Some(row) = rows::first(db, sql, (time, session), |row| entry_row(row, entry))? {
                entries::insert(db, row)?;
            }
        }
    }
    Ok(())
}

fn entry_row(row: &Row, entry: Entry) -> Result<EntryRow> {
    Ok(EntryRow {
        id: None,
        session: row.get("session")?,
        generation: row.get("generation")?,
        turn: row.get("turn")?,
        created: row.get("created")?,
        numbered: NumberedEntry { event: 0, first_text_event: 0, entry },
    })
}
