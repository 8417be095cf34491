//! Which rows of the SQLite store go into which table.

/// A table of the database.
pub(super) struct Table {
    pub name: &'static str,
    /// The columns that are written. The others keep their defaults.
    pub columns: &'static str,
    /// The SQLite query that the rows come from.
    pub query: &'static str,
    pub rows: Rows,
}

/// What a row of the query becomes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rows {
    /// One row, whose columns have the same names. `machine` is this machine.
    Same,
    /// The same, with what this machine has of the session.
    Sessions,
    /// The same, with the entry's images and with what `read_history` chooses it by.
    Entries,
    /// One row for each of the session's delivered files.
    Files,
}

impl Table {
    const fn new(name: &'static str, columns: &'static str, query: &'static str) -> Self {
        Self { name, columns, query, rows: Rows::Same }
    }

    const fn of(self, rows: Rows) -> Self {
        Self { rows, ..self }
    }
}

/// The tables whose ids come from a sequence.
pub(super) const NUMBERED: [&str; 5] = ["sessions", "turns", "entries", "cleanups", "audit"];

/// They are in the order in which hosts lock them. A deleted session has no key, and stays behind.
/// `CROSS JOIN` makes SQLite go through the first table in its own order, and so sort nothing.
pub(super) static TABLES: [Table; 12] = [
    Table::new(
        "sessions",
        "id, key, owner, generation, turns, last_turn, agent, chosen_model, workspace, created,
         expires, workspace_files, machines",
        "SELECT * FROM sessions WHERE +key IS NOT NULL",
    )
    .of(Rows::Sessions),
    // A running turn gets no epoch. It then reads as interrupted, and the next turn closes it.
    Table::new(
        "turns",
        "id, session, generation, has_events, run, token, agent, model, harness, status, started,
         ended, last_event, error, usage, attempts",
        "SELECT t.*, after_entry IS NOT NULL AS has_events
         FROM turns t CROSS JOIN sessions s ON s.id = session WHERE key IS NOT NULL",
    ),
    Table::new(
        "entries",
        "id, session, generation, turn, created, event, first_text_event, kind, data, text,
         image_types, image_data, tokens, only_for, through",
        "SELECT e.* FROM entries e CROSS JOIN sessions s ON s.id = session WHERE key IS NOT NULL",
    )
    .of(Rows::Entries),
    Table::new(
        "files",
        "session, name, content, machines",
        "SELECT id AS session, key FROM sessions WHERE key IS NOT NULL",
    )
    .of(Rows::Files),
    Table::new(
        "threads",
        "session, harness, machine, cursor, uncertain, binding",
        "SELECT t.* FROM threads t CROSS JOIN sessions s ON s.id = session WHERE key IS NOT NULL",
    ),
    Table::new(
        "cleanups",
        "id, key, machine, harness, binding, is_delete",
        "SELECT * FROM cleanups",
    ),
    Table::new(
        "unindexed",
        "session, turn, entry",
        "SELECT session, turn, e.id AS entry FROM entries e CROSS JOIN sessions s ON s.id = session
         WHERE key IS NOT NULL AND octet_length(text) > 0",
    ),
    Table::new("tokens", "name, digest, role, created, revoked, limits", "SELECT * FROM tokens"),
    Table::new("logins", "digest, token, expires", "SELECT * FROM logins"),
    Table::new(
        "idempotency_keys",
        "key, request, run, after, held_until, expires",
        "SELECT * FROM idempotency_keys",
    ),
    Table::new(
        "usage",
        "token, day, agent, model, shard, turns, input, cached_input, cache_write, output,
         reasoning, cost, unpriced",
        "SELECT *, 0 AS shard FROM usage",
    ),
    Table::new(
        "audit",
        "id, time, actor, action, subject, details, session, run",
        "SELECT * FROM audit",
    ),
];
