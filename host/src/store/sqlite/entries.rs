//! The rows of `entries` and `images`.

use rusqlite::{Connection, Params, Result, Row};
use tackroom_plugin_api::{History, Media};

use super::rows::{self, Columns as _, execute, signed};
use crate::store::encoding::{Encoded, decode, encode};
use crate::store::{HistoryRequest, StoredEntry, columns, history};
use crate::system::home::Home;
use crate::types::grant::Grant;
use crate::types::{Entry, NumberedEntry, SessionKey};

/// Whether messages are read with their images.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Images {
    Read,
    Skip,
}

/// An entry on its way into the table.
pub(super) struct EntryRow {
    /// `None` lets the database choose.
    pub id: Option<i64>,
    pub session: i64,
    pub generation: i64,
    pub turn: i64,
    pub created: i64,
    pub numbered: NumberedEntry,
}

/// Adds the entry with its images, and gives its id.
pub(super) fn insert(db: &Connection, row: EntryRow) -> Result<i64> {
    let EntryRow { id, session, generation, turn, created, numbered } = row;
    let (event, first_text_event) = (signed(numbered.event), signed(numbered.first_text_event));
    let Encoded { kind, text, images, data } = encode(numbered.entry).map_err(rows::unwritable)?;
    let count = signed(images.len());
    execute(
        db,
        "INSERT INTO entries (id, session, generation, turn, created, event, first_text_event,
             kind, images, data, text) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (id, session, generation, turn, created, event, first_text_event, kind, count, data, text),
    )?;
    let id = db.last_insert_rowid();
    for (position, image) in (0_i64..).zip(&images) {
        let sql = "INSERT INTO images (entry, position, mime, data) VALUES (?, ?, ?, ?)";
        execute(db, sql, (id, position, &image.mime, &*image.data))?;
    }
    Ok(id)
}

/// The id of a generation's last message that models see; 0 if there is none.
pub(super) fn last_message(db: &Connection, session: i64, generation: i64) -> Result<i64> {
    let sql = "SELECT id FROM entries WHERE session = ? AND generation = ? AND kind = 'message'
               ORDER BY id DESC LIMIT 1";
    Ok(rows::first(db, sql, (session, generation), |row| row.get(0))?.unwrap_or(0))
}

/// The entries of one session that match `condition`.
pub(super) fn select(
    db: &Connection,
    place: (&Home, &SessionKey),
    images: Images,
    condition: &str,
    params: impl Params,
) -> Result<Vec<StoredEntry>> {
    let sql = format!(
        "SELECT id, images, data, text, generation, turn, created, event, first_text_event
         FROM entries WHERE {condition}"
    );
    let stored = |row: &Row| {
        entry(db, row, images)?.map(|entry| columns::stored_entry(row, place, entry)).transpose()
    };
    db.prepare_cached(&sql)?.query_map(params, stored)?.filter_map(Result::transpose).collect()
}

/// A turn's entries above `after`. There are none once its session is deleted.
pub(super) fn of_turn(
    db: &Connection,
    home: &Home,
    turn: u64,
    after: u64,
    images: Images,
) -> Result<Vec<StoredEntry>> {
    // The next turn's first entry ends the range.
    let sql = "SELECT session, t.generation, max(after_entry, ?1), coalesce((
                   SELECT after_entry FROM turns
                   WHERE session = t.session AND generation = t.generation AND id > t.id
                   ORDER BY id LIMIT 1
               ), ?2), key
               FROM turns t JOIN sessions s ON s.id = session WHERE t.id = ?3 AND key IS NOT NULL";
    let found = rows::first(db, sql, (signed(after), i64::MAX, signed(turn)), |row| {
        Ok((<(i64, i64, Option<i64>, i64)>::try_from(row)?, row.key()?))
    })?;
    let Some((range, key)) = found else { return Ok(Vec::new()) };
    let condition = "session = ? AND generation = ? AND id > ? AND id <= ? ORDER BY id";
    select(db, (home, &key), images, condition, range)
}

pub(super) fn history(db: &Connection, request: &HistoryRequest) -> Result<History> {
    let sql = "SELECT session, generation FROM turns WHERE id = ?";
    let found = rows::first(db, sql, [signed(request.turn)], |row| <(i64, i64)>::try_from(row))?;
    let Some((session, generation)) = found else { return Ok(History::default()) };

    let model = &request.model;
    let mut summaries = db.prepare_cached(
        "SELECT id, images, data, text FROM entries INDEXED BY summary_entries
         WHERE session = ? AND generation = ? AND kind = 'summary' ORDER BY id DESC",
    )?;
    let summary = summaries
        .query_map((session, generation), |row| {
            Ok(entry(db, row, Images::Skip)?.and_then(|entry| history::summary_for(model, entry)))
        })?
        .find_map(Result::transpose)
        .transpose()?;
    let sql = "SELECT id, images, data, text FROM entries INDEXED BY repair_entries
               WHERE session = ? AND generation = ? AND kind = 'repair' ORDER BY id";
    let repairs: Vec<_> = rows::all(db, sql, (session, generation), |row| {
        let id = row.number("id")?;
        Ok(entry(db, row, Images::Skip)?.and_then(|entry| history::repair_for(model, id, entry)))
    })?;
    let repairs = repairs.into_iter().flatten().collect();
    let mut statement = db.prepare_cached(
        "SELECT id, images, data, text FROM entries
         WHERE session = ? AND generation = ? AND id > ? AND id <= ? AND kind = 'message'
         ORDER BY id DESC",
    )?;
    let messages = &mut statement;
    history::collect(request, summary, repairs, move |after| {
        let range = (session, generation, signed(after), signed(request.through));
        let found = messages.query_map(range, |row| match entry(db, row, Images::Read)? {
            Some(Entry::Message(message)) => Ok(Some(message)),
            _ => Ok(None),
        })?;
        Ok(found.filter_map(Result::transpose))
    })
}

pub(super) fn grants(db: &Connection, turn: u64) -> Result<Vec<Grant>> {
    let sql =
        "SELECT e.id, images, data, text FROM turns t CROSS JOIN entries e INDEXED BY grant_entries
               ON e.session = t.session AND e.generation = t.generation
               WHERE t.id = ? AND kind = 'grant'";
    let entries: Vec<_> = rows::all(db, sql, [signed(turn)], |row| entry(db, row, Images::Skip))?;
    Ok(entries.into_iter().flatten().filter_map(Entry::into_grant).collect())
}

/// Reads a row that begins with `id, images, data, text`.
pub(super) fn entry(db: &Connection, row: &Row, wanted: Images) -> Result<Option<Entry>> {
    let (id, count): (i64, i64) = row.try_into()?;
    let images = if count > 0 && wanted == Images::Read { images(db, id)? } else { Vec::new() };
    Ok(decode(id.unsigned_abs(), row.get_ref(2)?.as_str()?, row.get(3)?, images))
}

pub(super) fn images(db: &Connection, entry: i64) -> Result<Vec<Media>> {
    let sql = "SELECT mime, data FROM images WHERE entry = ? ORDER BY position";
    rows::all(db, sql, [entry], |row| {
        Ok(Media::new(row.get::<_, String>(0)?, row.get_ref(1)?.as_blob()?))
    })
}
