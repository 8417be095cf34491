//! The store as a PostgreSQL database, for the hosts of any number of machines.
//!
//! The hosts know nothing of each other. Rows and their locks say who may write, and notifications
//! say when to read.

mod append;
mod arguments;
mod cleanups;
mod commands;
pub(crate) mod copy;
mod database;
mod entries;
pub(crate) mod inspect;
mod leases;
mod listener;
mod machine;
mod rows;
mod schema;
mod search;
mod sessions;
mod shared;
mod team;
#[cfg(test)]
pub(crate) mod tests;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use tackroom_plugin_api::{History, async_trait};
use tokio::sync::Semaphore;

use self::database::{Database, Lane};
use self::leases::Leases;
use self::listener::Listener;
use self::rows::signed;
use super::*;
use crate::config::DatabaseUrl;
use crate::system::home::Home;
use crate::types::grant::Grant;

/// How often a subscriber looks for what has no notification, such as a lease's expiry.
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// How long closing waits for leases to be released. They expire anyway.
const CLOSE_LIMIT: Duration = Duration::from_secs(2);

/// One host's connections to the database. The first statement creates the schema if need be.
pub(crate) struct PostgresStore {
    home: Home,
    database: Arc<Database>,
    leases: Arc<Leases>,
    listener: Listener,
    /// Searches leave half of their pool to quicker reads.
    slow_work: Semaphore,
}

impl PostgresStore {
    pub(crate) fn new(
        home: Home,
        url: &DatabaseUrl,
        connections: usize,
        lease_length: Duration,
    ) -> Result<Self> {
        let database = Arc::new(Database::new(url, connections)?);
        Ok(Self {
            leases: Leases::new(Arc::clone(&database), machine::name(&home)?, lease_length),
            listener: Listener::new(Arc::clone(&database)),
            slow_work: Semaphore::new(database.size_of(Lane::Browse) / 2),
            home,
            database,
        })
    }
}

#[async_trait]
impl Store for PostgresStore {
    async fn acquire(&self, key: &SessionKey, request: LeaseRequest) -> Result<Option<Lease>> {
        // In a task, a lease whose caller has stopped waiting is still released.
        let acquiring = tokio::spawn(Arc::clone(&self.leases).acquire(key.clone(), request));
        acquiring.await.map_err(|error| self.database.refusal(error))?
    }

    async fn begin(
        &self,
        lease: &Lease,
        turn: NewTurn,
        entries: Vec<NumberedEntry>,
    ) -> Result<Begun> {
        self.begin_turn(lease, turn, entries).await
    }

    async fn append(
        &self,
        lease: &Lease,
        turn: u64,
        entries: Vec<NumberedEntry>,
    ) -> Result<Appended> {
        self.append_entries(lease, turn, entries).await
    }

    async fn add_usage(&self, turn: u64, account: Account, usage: Vec<ModelUsage>) -> Result<()> {
        self.add_late_usage(signed(turn), account, &usage).await
    }

    async fn update(&self, key: &SessionKey, update: SessionUpdate) -> Result<bool> {
        self.update_session(key.as_str(), update).await
    }

    async fn cleanups(&self, key: Option<&SessionKey>) -> Result<Vec<Cleanup>> {
        self.list_cleanups(key).await
    }

    async fn add_cleanup(&self, key: &SessionKey, leftover: Leftover) -> Result<()> {
        self.insert_cleanup(key.as_str(), leftover).await
    }

    async fn finish_cleanup(&self, id: u64) -> Result<()> {
        self.database.execute(Lane::Turn, "SELECT finish_cleanup($1)", &[&signed(id)]).await
    }

    async fn erase_deleted(&self) -> Result<()> {
        self.erase().await
    }

    async fn sessions(&self, query: SessionQuery) -> Result<Vec<SessionInfo>> {
        self.find_sessions(query).await
    }

    async fn turns(&self, query: TurnQuery) -> Result<Vec<TurnInfo>> {
        self.find_turns(query).await
    }

    async fn entries(&self, turn: u64, after: u64, reader: Reader) -> Result<Vec<StoredEntry>> {
        self.turn_entries(turn, after, reader).await
    }

    async fn journal(&self, key: &SessionKey, extent: Extent) -> Result<Option<SessionJournal>> {
        self.read_journal(key, extent).await
    }

    async fn first_messages(
        &self,
        keys: Vec<SessionKey>,
        max_chars: usize,
    ) -> Result<Vec<Option<String>>> {
        self.read_first_messages(&keys, max_chars).await
    }

    async fn grants(&self, turn: u64) -> Result<Vec<Grant>> {
        self.read_grants(turn).await
    }

    async fn history(&self, request: HistoryRequest) -> Result<History> {
        self.read_history(request).await
    }

    async fn search(
        &self,
        text: &str,
        owner: Option<&str>,
        limit: usize,
    ) -> Result<Vec<SearchHit>> {
        self.find_messages(text, owner, limit).await
    }

    async fn tokens(&self, query: TokenQuery) -> Result<Vec<Token>> {
        self.find_tokens(query).await
    }

    async fn change_token(&self, change: TokenChange, event: AuditEvent) -> Result<bool> {
        self.apply_token_change(change, event).await
    }

    async fn login(&self, digest: TokenDigest) -> Result<Option<Login>> {
        self.find_login(&digest.0).await
    }

    async fn set_login(&self, digest: TokenDigest, login: Option<Login>) -> Result<()> {
        self.replace_login(&digest.0, login).await
    }

    async fn swap_key(&self, swap: KeySwap) -> Result<Option<KeyedRequest>> {
        self.swap_idempotency_key(swap).await
    }

    async fn usage(&self, query: UsageQuery) -> Result<Vec<UsageRow>> {
        self.report_usage(query).await
    }

    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditRecord>> {
        self.find_audit(query).await
    }

    async fn add_audit(&self, events: Vec<AuditEvent>) -> Result<()> {
        let events = arguments::audit_events(events);
        self.database.execute(Lane::Browse, "SELECT add_audit($1, NULL)", &[&events]).await
    }

    async fn erase_audit_details(&self, key: &SessionKey) -> Result<()> {
        let sql = "UPDATE audit SET details = NULL WHERE session = $1 AND details IS NOT NULL";
        self.database.execute(Lane::Browse, sql, &[&key.as_str()]).await
    }

    async fn send(
        &self,
        run: &str,
        command: Command,
        limit: Duration,
    ) -> Result<Option<CommandReply>> {
        self.send_command(run, command, limit).await
    }

    async fn receive(&self) -> Result<Vec<SentCommand>> {
        self.unanswered_commands().await
    }

    async fn reply(&self, command: u64, reply: CommandReply) -> Result<()> {
        self.reply_to_command(command, reply).await
    }

    fn subscribe(&self, topic: Topic) -> BoxStream<'static, ()> {
        let (name, max_wait) = match &topic {
            Topic::Turn(run) => (format!("turn {run}"), LOOK_AGAIN),
            Topic::Lease(key) => (format!("lease {key}"), LOOK_AGAIN),
            Topic::Commands => ("commands".to_owned(), Duration::MAX),
            Topic::Followed(run) => (format!("{}{run}", listener::FOLLOWED), Duration::MAX),
            Topic::Tokens { .. } => (listener::TOKENS.to_owned(), Duration::MAX),
            Topic::Cleanups => (format!("cleanups {}", self.leases.machine), Duration::MAX),
        };
        let changes = self.listener.subscribe(name, max_wait);
        let is_behind =
            matches!(topic, Topic::Tokens { since } if self.listener.have_tokens_changed(since));
        stream::iter(is_behind.then_some(())).chain(changes).boxed()
    }

    fn shared(&self) -> Option<&dyn SharedStore> {
        Some(self)
    }

    async fn close(&self) {
        drop(self.database.within(CLOSE_LIMIT, self.leases.finish_releases(None)).await);
        self.listener.stop();
        self.database.close();
    }
}
