//! Reading the rows of `entries`.

use tackroom_plugin_api::{History, Media};
use tokio_postgres::Row;

use super::PostgresStore;
use super::database::{Lane, Params};
use super::rows::{Columns as _, get, signed, without_nul};
use crate::store::encoding::decode;
use crate::store::{HistoryRequest, Reader, Result, StoredEntry, columns, history};
use crate::types::grant::Grant;
use crate::types::{Entry, SessionKey};

/// The columns of an entry `e`, with or without its images.
pub(super) fn columns(with_images: bool) -> String {
    let images = if with_images { "image_data" } else { "'{}'::bytea[] AS image_data" };
    format!(
        "e.id, e.generation, e.turn, e.created, event, first_text_event, data, text, image_types,
         cardinality(image_types)::bigint AS images, {images}"
    )
}

pub(super) fn text(row: &Row) -> Result<&str> {
    str::from_utf8(get(row, "text")?).map_err(|error| Row::invalid("text", error))
}

pub(super) fn entry(row: &Row) -> Result<Option<Entry>> {
    let (types, data): (Vec<&str>, Vec<&[u8]>) =
        (get(row, "image_types")?, get(row, "image_data")?);
    let images = types.into_iter().zip(data).map(|(mime, data)| Media::new(mime, data)).collect();
    Ok(decode(row.number("id")?, get(row, "data")?, text(row)?.to_owned(), images))
}

/// The history in the rows that `read_history` gave.
pub(super) fn history(request: &HistoryRequest, rows: &[Row]) -> Result<History> {
    let (mut summary, mut repairs, mut messages) = (None, Vec::new(), Vec::new());
    for row in rows {
        match (row.optional_text("kind")?, entry(row)?) {
            (_, Some(Entry::Message(message))) => messages.push(Ok(message)),
            (Some("summary"), Some(entry)) => summary = history::summary_for(&request.model, entry),
            (_, Some(entry)) => {
                repairs.extend(history::repair_for(&request.model, row.number("id")?, entry));
            }
            (_, None) => {}
        }
    }
    history::collect(request, summary, repairs, |_| Ok(messages.into_iter()))
}

impl PostgresStore {
    pub(super) fn stored_entries(
        &self,
        key: &SessionKey,
        rows: &[Row],
    ) -> Result<Vec<StoredEntry>> {
        let stored = |row| {
            entry(row)?
                .map(|entry| columns::stored_entry(row, (&self.home, key), entry))
                .transpose()
        };
        rows.iter().map(stored).filter_map(Result::transpose).collect()
    }

    pub(super) async fn turn_entries(
        &self,
        turn: u64,
        after: u64,
        reader: Reader,
    ) -> Result<Vec<StoredEntry>> {
        let lane = if reader == Reader::Runner { Lane::Turn } else { Lane::Browse };
        let wanted = match reader {
            Reader::Listing => {
                "kind = 'other' OR e.id = (SELECT max(id) FROM entries WHERE turn = $1)"
            }
            Reader::Runner | Reader::Client => "true",
        };
        let sql = format!(
            "SELECT key, {} FROM entries e JOIN sessions s ON s.id = session
             WHERE turn = $1 AND e.id > $2 AND key IS NOT NULL AND ({wanted}) ORDER BY e.id",
            columns(reader == Reader::Runner)
        );
        let rows = self.database.all(lane, &sql, &[&signed(turn), &signed(after)]).await?;
        rows.first().map_or(Ok(Vec::new()), |first| self.stored_entries(&first.key()?, &rows))
    }

    pub(super) async fn read_grants(&self, turn: u64) -> Result<Vec<Grant>> {
        let sql = format!(
            "SELECT {} FROM turns t JOIN entries e USING (session, generation)
             WHERE t.id = $1 AND kind = 'grant'",
            columns(false)
        );
        let rows = self.database.all(Lane::Turn, &sql, &[&signed(turn)]).await?;
        let entries: Vec<_> = rows.iter().map(entry).collect::<Result<_>>()?;
        Ok(entries.into_iter().flatten().filter_map(Entry::into_grant).collect())
    }

    pub(super) async fn read_history(&self, request: HistoryRequest) -> Result<History> {
        let sql = "SELECT h.id, kind, data, text, image_types, image_data
                   FROM turns t, read_history(t, $2, $3, $4, $5) h WHERE t.id = $1";
        let HistoryRequest { turn, through, query, model } = &request;
        let (after, budget) = (signed(query.after), query.max_tokens.map(signed));
        let params: &Params =
            &[&signed(*turn), &without_nul(model), &after, &signed(*through), &budget];
        history(&request, &self.database.all(Lane::Turn, sql, params).await?)
    }
}
