//! The store as a SQLite database, for the processes of one machine.

mod append;
mod audit;
pub(crate) mod backup;
mod cleanups;
mod commands;
mod database;
pub(super) mod delivered;
mod entries;
mod erase;
pub(crate) mod export;
mod growing_file;
mod idempotency;
mod lock;
mod migrations;
mod readers;
mod rows;
mod search;
mod sessions;
#[cfg(test)]
mod tests;
mod tokens;
mod usage;
mod writer;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tackroom_plugin_api::{CancellationToken, History, async_trait};

use self::database::Database;
use self::entries::Images;
use self::readers::{Lane, Readers};
use self::rows::signed;
use self::sessions::LeaseFacts;
use self::writer::{Durability, Writer};
use super::*;
use crate::system::home::Home;
use crate::types::grant::Grant;
use crate::types::records::{StoredTurn, TurnState};

/// How often a process looks for other processes' commands and entries, while it needs them.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The sessions of one home. Nothing is created before the first turn, and until then the store
/// reads as empty.
pub(crate) struct SqliteStore(Arc<Shared>);

struct Shared {
    database: Arc<Database>,
    readers: Readers,
    writer: Writer,
    first_lease: Once,
    erasing: tokio::sync::Mutex<()>,
    /// The deleted sessions that wait only for the log to be emptied.
    awaiting_log: Mutex<HashSet<i64>>,
    emptying_log: tokio::sync::Mutex<()>,
    closed: AtomicBool,
}

impl SqliteStore {
    pub(crate) fn new(home: Home) -> Self {
        let database = Arc::new(Database::new(home));
        Self(Arc::new(Shared {
            readers: Readers::new(Arc::clone(&database)),
            writer: Writer::new(Arc::clone(&database)),
            database,
            first_lease: Once::new(),
            erasing: Default::default(),
            awaiting_log: Mutex::default(),
            emptying_log: Default::default(),
            closed: AtomicBool::new(false),
        }))
    }

    /// A turn whose host has died is stored as running until its session's next turn.
    async fn notice_interruption(&self, key: &SessionKey, turn: &mut StoredTurn) -> Result<()> {
        if turn.status == TurnState::Running && self.0.database.locks.is_free(&key.file_name()) {
            // The lock is also free if the turn ended after it was read.
            let (sql, id) = ("SELECT 1 FROM turns WHERE id = ? AND ended IS NULL", signed(turn.id));
            if self
                .0
                .readers
                .read(Lane::Browse, move |db| db.prepare_cached(sql)?.exists([id]))
                .await?
            {
                turn.status = TurnState::Interrupted;
            }
        }
        Ok(())
    }
}

impl Shared {
    fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Relaxed)
    }
}

fn durability(entries: &[NumberedEntry]) -> Durability {
    let needs_sync = entries.iter().any(|numbered| numbered.entry.needs_sync());
    if needs_sync { Durability::Synced } else { Durability::Written }
}

#[async_trait]
impl Store for SqliteStore {
    async fn acquire(&self, key: &SessionKey, request: LeaseRequest) -> Result<Option<Lease>> {
        let (locks, key) = (&self.0.database.locks, key.clone());
        self.0.first_lease.call_once(|| locks.remove_abandoned());
        let Some(lock) = locks.try_take(&key.file_name())? else { return Ok(None) };
        let wanted = key.clone();
        let LeaseFacts { session, epoch, unfinished_turn } = match request.is_new {
            true => LeaseFacts::default(),
            false => self.0.readers.peek(move |db| sessions::lease_facts(db, &wanted)).await?,
        };
        self.0.writer.connect_early();
        // Taking the lease writes nothing, so the clock keeps two holders from getting one epoch.
        let epoch = (epoch + 1).max(Timestamp::now().as_microsecond().unsigned_abs());
        // A file lock cannot expire.
        let lost = CancellationToken::new();
        let guard = Box::new(lock);
        Ok(Some(Lease { key, epoch, session, unfinished_turn, shared: None, lost, guard }))
    }

    async fn begin(
        &self,
        lease: &Lease,
        turn: NewTurn,
        entries: Vec<NumberedEntry>,
    ) -> Result<Begun> {
        let (key, epoch) = (lease.key.clone(), signed(lease.epoch));
        let begun = self.0.writer.write(durability(&entries), move |db| {
            append::begin(db, (&key, epoch), &turn, entries)
        });
        begun.await?
    }

    async fn append(
        &self,
        lease: &Lease,
        turn: u64,
        entries: Vec<NumberedEntry>,
    ) -> Result<Appended> {
        let (key, epoch) = (lease.key.clone(), signed(lease.epoch));
        let appended = self.0.writer.write(durability(&entries), move |db| {
            append::append(db, (&key, epoch), signed(turn), entries)
        });
        appended.await?
    }

    async fn add_usage(&self, turn: u64, account: Account, usage: Vec<ModelUsage>) -> Result<()> {
        let add = move |db: &_| append::add_usage(db, signed(turn), &account, &usage);
        self.0.writer.write(Durability::Synced, add).await
    }

    async fn update(&self, key: &SessionKey, update: SessionUpdate) -> Result<bool> {
        // Reading first keeps a mistyped key from creating a store.
        let Some(session) = self.sessions(SessionQuery::Key(key.clone())).await?.pop() else {
            return Ok(false);
        };
        self.0
            .writer
            .write(Durability::Synced, move |db| sessions::update(db, &session.key, update))
            .await
    }

    async fn cleanups(&self, key: Option<&SessionKey>) -> Result<Vec<Cleanup>> {
        let key = key.cloned();
        self.0.readers.read(Lane::Turn, move |db| cleanups::list(db, key.as_ref())).await
    }

    async fn add_cleanup(&self, key: &SessionKey, leftover: Leftover) -> Result<()> {
        let key = key.clone();
        self.0.writer.write(Durability::Synced, move |db| cleanups::add(db, &key, &leftover)).await
    }

    async fn finish_cleanup(&self, id: u64) -> Result<()> {
        self.0.writer.write(Durability::Written, move |db| cleanups::finish(db, signed(id))).await
    }

    async fn erase_deleted(&self) -> Result<()> {
        let database = Arc::clone(&self.0.database);
        // It fails only by a panic, which has been printed.
        let _ = tokio::task::spawn_blocking(move || database.locks.remove_abandoned()).await;
        self.0.remove_abandoned_commands().await?;
        self.0.erase_deleted().await
    }

    async fn sessions(&self, query: SessionQuery) -> Result<Vec<SessionInfo>> {
        let lane = match query {
            SessionQuery::Key(_) | SessionQuery::Latest { workspace: Some(_), .. } => Lane::Turn,
            _ => Lane::Browse,
        };
        self.0.readers.read(lane, move |db| sessions::find(db, &query)).await
    }

    async fn turns(&self, query: TurnQuery) -> Result<Vec<TurnInfo>> {
        let mut turns =
            self.0.readers.read(Lane::Browse, move |db| sessions::turns(db, &query)).await?;
        for TurnInfo { session, turn, .. } in &mut turns {
            self.notice_interruption(session, turn).await?;
        }
        Ok(turns)
    }

    async fn entries(&self, turn: u64, after: u64, reader: Reader) -> Result<Vec<StoredEntry>> {
        let (lane, images) = match reader {
            Reader::Runner => (Lane::Turn, Images::Read),
            Reader::Client | Reader::Listing => (Lane::Browse, Images::Skip),
        };
        let home = self.0.database.home.clone();
        self.0.readers.read(lane, move |db| entries::of_turn(db, &home, turn, after, images)).await
    }

    async fn journal(&self, key: &SessionKey, extent: Extent) -> Result<Option<SessionJournal>> {
        let (home, wanted) = (self.0.database.home.clone(), key.clone());
        let read = self
            .0
            .readers
            .read(Lane::Browse, move |db| sessions::journal(db, &home, &wanted, extent));
        let mut journal = read.await?;
        if let Some(turn) = journal.as_mut().and_then(|journal| journal.turns.last_mut()) {
            self.notice_interruption(key, turn).await?;
        }
        Ok(journal)
    }

    async fn first_messages(
        &self,
        keys: Vec<SessionKey>,
        max_chars: usize,
    ) -> Result<Vec<Option<String>>> {
        let count = keys.len();
        let read = move |db: &_| {
            keys.iter().map(|key| sessions::first_message(db, key, max_chars)).collect()
        };
        let mut messages: Vec<_> = self.0.readers.read(Lane::Browse, read).await?;
        // A store that has no file yet gives nothing.
        messages.resize(count, None);
        Ok(messages)
    }

    async fn grants(&self, turn: u64) -> Result<Vec<Grant>> {
        self.0.readers.read(Lane::Turn, move |db| entries::grants(db, turn)).await
    }

    async fn history(&self, request: HistoryRequest) -> Result<History> {
        self.0.readers.read(Lane::Turn, move |db| entries::history(db, &request)).await
    }

    async fn search(
        &self,
        text: &str,
        owner: Option<&str>,
        limit: usize,
    ) -> Result<Vec<SearchHit>> {
        self.0.search(text, owner.map(str::to_owned), limit).await
    }

    async fn tokens(&self, query: TokenQuery) -> Result<Vec<Token>> {
        match query {
            TokenQuery::Digest(_) => self.0.readers.peek(move |db| tokens::find(db, &query)).await,
            _ => self.0.readers.read(Lane::Browse, move |db| tokens::find(db, &query)).await,
        }
    }

    async fn change_token(&self, change: TokenChange, event: AuditEvent) -> Result<bool> {
        let change = move |db: &_| {
            let applied = tokens::change(db, change)?;
            audit::add(db, applied.then_some(event)).map(|()| applied)
        };
        self.0.writer.write(Durability::Synced, change).await
    }

    async fn login(&self, digest: TokenDigest) -> Result<Option<Login>> {
        self.0.readers.peek(move |db| tokens::login(db, digest)).await
    }

    async fn set_login(&self, digest: TokenDigest, login: Option<Login>) -> Result<()> {
        self.0
            .writer
            .write(Durability::Synced, move |db| tokens::set_login(db, digest, login))
            .await
    }

    /// The sync before the turn's first tool call, or at its end, covers this write too.
    async fn swap_key(&self, swap: KeySwap) -> Result<Option<KeyedRequest>> {
        self.0.writer.write(Durability::Written, move |db| idempotency::swap(db, swap)).await
    }

    async fn usage(&self, query: UsageQuery) -> Result<Vec<UsageRow>> {
        self.0.readers.read(Lane::Browse, move |db| usage::report(db, &query)).await
    }

    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditRecord>> {
        self.0.readers.read(Lane::Browse, move |db| audit::find(db, &query)).await
    }

    async fn add_audit(&self, events: Vec<AuditEvent>) -> Result<()> {
        self.0.writer.write(Durability::Synced, move |db| audit::add(db, events)).await
    }

    async fn erase_audit_details(&self, key: &SessionKey) -> Result<()> {
        let (key, wanted) = (key.clone(), key.clone());
        if self.0.readers.read(Lane::Browse, move |db| audit::has_details(db, &wanted)).await? {
            let erase = move |db: &_| audit::erase_details(db, &key);
            self.0.writer.write(Durability::Synced, erase).await?;
            self.0.empty_log(Vec::new()).await;
        }
        Ok(())
    }

    async fn send(
        &self,
        run: &str,
        command: Command,
        limit: Duration,
    ) -> Result<Option<CommandReply>> {
        self.0.send(run.to_owned(), command, limit).await
    }

    async fn receive(&self) -> Result<Vec<SentCommand>> {
        self.0.readers.read(Lane::Turn, commands::unanswered).await
    }

    async fn reply(&self, command: u64, reply: CommandReply) -> Result<()> {
        self.0
            .writer
            .write(Durability::Written, move |db| commands::reply(db, command, &reply))
            .await
    }

    fn subscribe(&self, topic: Topic) -> BoxStream<'static, ()> {
        poll(&topic, POLL_INTERVAL)
    }

    /// The last connection to close leaves the store as a single file.
    async fn close(&self) {
        let store = Arc::clone(&self.0);
        store.closed.store(true, Ordering::Relaxed);
        let close = move || {
            store.readers.close();
            store.writer.stop();
        };
        // It fails only by a panic, which has been printed.
        let _ = tokio::task::spawn_blocking(close).await;
    }
}
