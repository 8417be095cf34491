//! The search index. A search first adds what was stored since the last time, as a server's sweep
//! does, so that turns never pay for it.

use super::database::{Lane, Params};
use super::rows::{get, signed};
use super::{PostgresStore, entries};
use crate::store::search_text::{fold, snippet, words};
use crate::store::{Result, columns};
use crate::types::records::SearchHit;

/// One statement indexes this many messages at most, and stops early after a mebibyte.
const NEXT_BATCH: &str = "
    SELECT session, entry, text FROM (
        SELECT u.*, text, sum(length(text)) OVER (ORDER BY u.session, entry) - length(text) AS before
        FROM (
            SELECT * FROM unindexed WHERE (session, entry) > ($1, $2) ORDER BY session, entry LIMIT 1000
        ) u JOIN entries e ON e.turn = u.turn AND e.id = entry
    ) batch WHERE before < 1 << 20 ORDER BY session, entry";
/// Of two hosts that index one message, only the one that removes it from `unindexed` adds it.
const ADD_BATCH: &str = "
    WITH taken AS (
        DELETE FROM unindexed u
        USING unnest($1::bigint[], $2::bigint[], $3::text[]) AS batch (session, entry, words)
        WHERE u.session = batch.session AND u.entry = batch.entry
        RETURNING u.entry, u.session, u.turn, words
    )
    INSERT INTO search_index SELECT * FROM taken";

impl PostgresStore {
    /// It goes through the sessions once, so it ends however fast turns add to them.
    pub(super) async fn index_new_messages(&self) -> Result<()> {
        let _permit = self.slow_work.acquire().await;
        let db = self.database.connect(Lane::Browse).await?;
        let last = db.one("SELECT max(session) AS session FROM unindexed", &[]).await?;
        let (last, mut done): (Option<i64>, (i64, i64)) = (get(&last, "session")?, (0, 0));
        while Some(done.0) <= last {
            let (mut sessions, mut ids, mut texts) = (Vec::new(), Vec::new(), Vec::new());
            for row in db.all(NEXT_BATCH, &[&done.0, &done.1]).await? {
                done = (get(&row, "session")?, get(&row, "entry")?);
                sessions.push(done.0);
                ids.push(done.1);
                texts.push(Vec::from_iter(words(&fold(entries::text(&row)?))).join(" "));
            }
            if ids.is_empty() {
                break;
            }
            db.all(ADD_BATCH, &[&sessions, &ids, &texts]).await?;
        }
        Ok(())
    }

    pub(super) async fn find_messages(
        &self,
        text: &str,
        owner: Option<&str>,
        limit: usize,
    ) -> Result<Vec<SearchHit>> {
        let wanted: Vec<_> = words(text).map(fold).collect();
        let patterns: Vec<_> = wanted.iter().map(|word| contains(word)).collect();
        // The index cannot take a list, so it gets the word that should rule out the most.
        let Some(longest) = patterns.iter().max_by_key(|it| it.len()) else {
            return Ok(Vec::new());
        };
        self.index_new_messages().await?;
        let sql = format!(
            "SELECT key, {} FROM (
                 SELECT key, entry, turn FROM search_index JOIN sessions s ON s.id = session
                 WHERE words LIKE $1 AND words LIKE ALL ($2) AND key IS NOT NULL
                 AND ($3::text IS NULL OR owner = $3) ORDER BY entry DESC LIMIT $4
             ) found JOIN entries e ON e.turn = found.turn AND e.id = entry ORDER BY e.id DESC",
            entries::columns(false)
        );
        let params: &Params = &[longest, &patterns, &owner, &signed(limit)];
        let _permit = self.slow_work.acquire().await;
        let db = self.database.connect(Lane::Browse).await?;
        let mut hits = Vec::new();
        // The best plan depends on the words, so the statement is not kept.
        for row in db.watch(db.client().query(&sql, params)).await? {
            if let Some(snippet) = snippet(entries::text(&row)?, &wanted) {
                hits.extend(columns::search_hit(&row, entries::entry(&row)?, snippet)?);
            }
        }
        Ok(hits)
    }
}

/// The pattern of `LIKE` for any text that contains the word.
fn contains(word: &str) -> String {
    format!("%{}%", word.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_"))
}
