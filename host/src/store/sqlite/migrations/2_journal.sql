-- Version 2, which is the current schema. `journal.rs` then moves the messages, the summaries and
-- the delivered files into `entries`, and drops the old tables.
--
-- Times are milliseconds since the Unix epoch. Ids are never used again.

DROP TABLE search;
DROP TABLE search_progress;
DROP INDEX sessions_by_use;
DROP INDEX sessions_by_agent;
DROP INDEX sessions_by_expiry;
DROP INDEX turns_by_session;
DROP INDEX messages_by_session;
ALTER TABLE sessions RENAME TO old_sessions;
ALTER TABLE turns RENAME TO old_turns;
ALTER TABLE images RENAME TO old_images;

CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    -- Null from the moment that the session is deleted until its rows have been erased.
    key TEXT UNIQUE,
    -- The user's name in the key, if there is one.
    owner TEXT,
    -- The epoch of the latest lease that has written. Writes under an earlier one are refused.
    epoch INTEGER NOT NULL DEFAULT 0,
    -- A reset starts the next generation. Earlier ones are kept for export and search.
    generation INTEGER NOT NULL DEFAULT 0,
    turns INTEGER NOT NULL DEFAULT 0,
    -- This orders sessions by use, whatever the clock does.
    last_turn INTEGER NOT NULL DEFAULT 0,
    agent TEXT NOT NULL DEFAULT '',
    chosen_model TEXT,
    workspace TEXT,
    created INTEGER NOT NULL,
    expires INTEGER
) STRICT;
CREATE INDEX sessions_by_use ON sessions (last_turn);
CREATE INDEX sessions_by_owner ON sessions (owner, last_turn) WHERE owner IS NOT NULL;
CREATE INDEX sessions_by_workspace ON sessions (workspace, last_turn) WHERE expires IS NULL;
CREATE INDEX sessions_by_expiry ON sessions (expires) WHERE expires IS NOT NULL;

-- The journal.
CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session INTEGER NOT NULL REFERENCES sessions,
    generation INTEGER NOT NULL,
    turn INTEGER NOT NULL,
    created INTEGER NOT NULL,
    -- These two are the fields of `NumberedEntry`.
    event INTEGER NOT NULL,
    first_text_event INTEGER NOT NULL,
    -- `encoding.rs` describes the rest.
    kind TEXT NOT NULL,
    images INTEGER NOT NULL,
    data TEXT NOT NULL,
    text TEXT NOT NULL
) STRICT;
CREATE INDEX entries_by_session ON entries (session, generation);
CREATE INDEX summary_entries ON entries (session, generation) WHERE kind = 'summary';
CREATE INDEX repair_entries ON entries (session, generation) WHERE kind = 'repair';
CREATE INDEX grant_entries ON entries (session, generation) WHERE kind = 'grant';

CREATE TABLE images (
    entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
    position INTEGER NOT NULL,
    mime TEXT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (entry, position)
) STRICT;

-- Each turn's state, as its entries have left it.
CREATE TABLE turns (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    session INTEGER NOT NULL REFERENCES sessions,
    generation INTEGER NOT NULL,
    run TEXT NOT NULL,
    token TEXT NOT NULL DEFAULT '(local)',
    agent TEXT NOT NULL,
    model TEXT NOT NULL,
    harness TEXT NOT NULL,
    status TEXT NOT NULL DEFAULT 'running',
    started INTEGER NOT NULL,
    ended INTEGER,
    -- All of the turn's entries have a higher id than this. It is null for a turn from version 1.
    after_entry INTEGER,
    last_event INTEGER,
    error TEXT, -- JSON
    usage TEXT, -- JSON
    attempts TEXT -- JSON
) STRICT;
CREATE INDEX turns_by_session ON turns (session, generation);
CREATE INDEX turns_by_run ON turns (run) WHERE after_entry IS NOT NULL;
CREATE INDEX running_turns ON turns (id) WHERE status = 'running';

-- Each harness's native thread, as the entries have left it.
CREATE TABLE threads (
    session INTEGER NOT NULL REFERENCES sessions,
    harness TEXT NOT NULL,
    cursor INTEGER NOT NULL DEFAULT 0,
    uncertain INTEGER NOT NULL,
    binding TEXT NOT NULL, -- JSON
    PRIMARY KEY (session, harness)
) STRICT, WITHOUT ROWID;

-- What is still to be removed: a native thread, or the session's files if `harness` is null.
CREATE TABLE cleanups (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL,
    harness TEXT,
    binding TEXT, -- JSON
    is_delete INTEGER NOT NULL
) STRICT;
CREATE INDEX cleanups_by_key ON cleanups (key);

-- Commands on their way to the process that runs a turn. The sender removes its row.
CREATE TABLE commands (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    run TEXT NOT NULL,
    -- When the sender stops waiting.
    expires INTEGER NOT NULL,
    command TEXT NOT NULL, -- JSON
    reply TEXT -- JSON
) STRICT;

-- The latest token of each name.
CREATE TABLE tokens (
    -- The SHA-256 of its secret.
    digest BLOB PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL,
    created INTEGER NOT NULL,
    revoked INTEGER,
    limits TEXT NOT NULL -- JSON
) STRICT, WITHOUT ROWID;

-- The browsers that have signed in.
CREATE TABLE logins (
    -- The SHA-256 of the cookie's secret.
    digest BLOB PRIMARY KEY,
    -- The digest of the token, or null for the server's own.
    token BLOB,
    expires INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- The requests that came with an idempotency key. The columns are the fields of `KeyedRequest`.
CREATE TABLE idempotency_keys (
    key BLOB PRIMARY KEY,
    request BLOB NOT NULL,
    run TEXT NOT NULL,
    after INTEGER NOT NULL,
    held_until INTEGER,
    expires INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX idempotency_keys_by_expiry ON idempotency_keys (expires);

-- What turns have spent. It stays when their sessions are deleted.
CREATE TABLE usage (
    token TEXT NOT NULL,
    day TEXT NOT NULL, -- YYYY-MM-DD in UTC
    agent TEXT NOT NULL,
    model TEXT NOT NULL,
    turns INTEGER NOT NULL,
    input INTEGER NOT NULL,
    cached_input INTEGER NOT NULL,
    cache_write INTEGER NOT NULL,
    output INTEGER NOT NULL,
    reasoning INTEGER NOT NULL,
    cost REAL NOT NULL,
    -- The input and output tokens that `cost` leaves out, because their price was not known.
    unpriced INTEGER NOT NULL,
    PRIMARY KEY (token, day, agent, model)
) STRICT, WITHOUT ROWID;

CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    time INTEGER NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    details TEXT,
    session TEXT,
    run TEXT
) STRICT;
CREATE INDEX audit_details ON audit (session) WHERE details IS NOT NULL;

-- The search index is a file of its own. It matches this store only if it has the same revision.
CREATE TABLE search_index (revision TEXT NOT NULL) STRICT;
INSERT INTO search_index VALUES ('');

INSERT INTO sqlite_sequence
SELECT iif(name = 'messages', 'entries', substr(name, length('old_') + 1)), seq
FROM sqlite_sequence WHERE name IN ('old_sessions', 'old_turns', 'messages');

INSERT INTO sessions (id, key, generation, turns, last_turn, agent, chosen_model, created, expires)
SELECT id, key, generation, turns, last_turn, agent, chosen_model, created, expires
FROM old_sessions;

INSERT INTO turns (
    id, session, generation, run, agent, model, harness, status, started, ended, error, usage, attempts
)
SELECT id, session, generation, run, agent, model, harness,
    iif(status = 'running', 'interrupted', status), started, ended, error, usage, attempts
FROM old_turns;

-- A thread must not be resumed if a turn that used it never ended.
INSERT INTO threads (session, harness, cursor, uncertain, binding)
SELECT session, harness, cursor, EXISTS (
    SELECT 1 FROM turns t WHERE t.session = b.session AND t.ended IS NULL
    AND (t.id = b.turn OR t.id > b.turn AND t.harness = b.harness)
), data
FROM bindings b;
