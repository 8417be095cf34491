//! Where journals are kept.
//!
//! Every operation of [`Store`] takes data and gives data, so an implementation may be a file on
//! this machine or a database that many hosts share. A warm turn without tools waits for four
//! calls at most:
//! [`acquire`](Store::acquire), [`begin`](Store::begin), [`history`](Store::history) and
//! [`append`](Store::append).

mod accounting;
mod columns;
mod encoding;
mod error;
mod history;
pub(crate) mod media;
#[cfg(test)]
pub(crate) mod memory;
mod operations;
pub(crate) mod postgres;
mod search_text;
mod shared;
pub(crate) mod sqlite;
#[cfg(test)]
pub(crate) mod tests;

use std::time::Duration;

use futures_util::stream::{self, BoxStream, StreamExt as _};
use tackroom_plugin_api::{History, TurnError, async_trait};

pub(crate) use self::accounting::Account;
pub use self::error::StoreError;
pub(crate) use self::operations::*;
pub(crate) use self::shared::*;
use crate::types::audit::{AuditEvent, AuditQuery, AuditRecord};
use crate::types::grant::Grant;
use crate::types::records::{SearchHit, SessionInfo};
use crate::types::token::{Token, TokenDigest};
use crate::types::usage::{UsageQuery, UsageRow};
use crate::types::{Command, ModelUsage, NumberedEntry, SessionKey};

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// How a turn's host answered a command.
pub(crate) type CommandReply = Result<(), TurnError>;

/// The sessions of one installation, which several hosts may use at once.
///
/// Beside the entries, a store keeps the turns, the native threads, the usage figures and the audit
/// record. It changes them as it appends entries, and in the same transaction.
#[async_trait]
pub(crate) trait Store: Send + Sync + 'static {
    /// Takes the session's lease, or gives `None` if somebody holds it.
    async fn acquire(&self, key: &SessionKey, request: LeaseRequest) -> Result<Option<Lease>>;

    /// Adds a turn with its first entries, and creates the session if it does not exist. A turn
    /// that an earlier holder left running becomes interrupted.
    async fn begin(
        &self,
        lease: &Lease,
        turn: NewTurn,
        entries: Vec<NumberedEntry>,
    ) -> Result<Begun>;

    /// Adds all of the entries to a turn, or none. They survive the death of the process, and also
    /// a power cut if one of them [needs a sync](crate::types::Entry::needs_sync).
    ///
    /// It fails with [`StoreError::LeaseLost`] once the session has been deleted, or a later lease
    /// has written to it.
    ///
    /// A store may end the lease together with the turn. It does not if the session was reset or an
    /// earlier write failed, because the holder then has threads to remove.
    async fn append(
        &self,
        lease: &Lease,
        turn: u64,
        entries: Vec<NumberedEntry>,
    ) -> Result<Appended>;

    /// Adds what hooks have spent to a turn that has ended. It needs no lease. The account is
    /// charged even if the turn is gone.
    async fn add_usage(&self, turn: u64, account: Account, usage: Vec<ModelUsage>) -> Result<()>;

    /// Changes a session whoever holds its lease, and says whether the session existed.
    async fn update(&self, key: &SessionKey, update: SessionUpdate) -> Result<bool>;

    /// What this machine has still to remove for one session or for all, the oldest first.
    async fn cleanups(&self, key: Option<&SessionKey>) -> Result<Vec<Cleanup>>;

    /// Records something that is to be removed.
    async fn add_cleanup(&self, key: &SessionKey, leftover: Leftover) -> Result<()>;

    /// Records that a cleanup has succeeded. A harness may have forgotten the whole session in
    /// doing it, so any newer thread of that harness becomes [uncertain](Thread::uncertain).
    async fn finish_cleanup(&self, id: u64) -> Result<()>;

    /// Overwrites what deleted sessions held, and clears away what dead hosts left behind. It works
    /// in small steps, so that no turn waits for it.
    async fn erase_deleted(&self) -> Result<()>;

    async fn sessions(&self, query: SessionQuery) -> Result<Vec<SessionInfo>>;

    /// The turns that match, the oldest first.
    async fn turns(&self, query: TurnQuery) -> Result<Vec<TurnInfo>>;

    /// A turn's entries with an id above `after`, in order.
    async fn entries(&self, turn: u64, after: u64, reader: Reader) -> Result<Vec<StoredEntry>>;

    /// A session's turns and entries, all from one moment.
    async fn journal(&self, key: &SessionKey, extent: Extent) -> Result<Option<SessionJournal>>;

    /// For each session, the start of its first message since its last reset.
    async fn first_messages(
        &self,
        keys: Vec<SessionKey>,
        max_chars: usize,
    ) -> Result<Vec<Option<String>>>;

    /// What has been approved for the rest of a turn's session, since the last reset before that turn.
    async fn grants(&self, turn: u64) -> Result<Vec<Grant>>;

    /// The messages before a turn that a model may see, as they were stored.
    async fn history(&self, request: HistoryRequest) -> Result<History>;

    /// The newest messages that contain every word of `text`, in any letter case. With an `owner`,
    /// only that user's sessions are searched.
    async fn search(&self, text: &str, owner: Option<&str>, limit: usize)
    -> Result<Vec<SearchHit>>;

    /// The tokens that match, in order of name. Those with a budget come with what they have spent.
    /// A server calls this for each request.
    async fn tokens(&self, query: TokenQuery) -> Result<Vec<Token>>;

    /// Makes the change and records the event, or does neither if the change does not apply.
    async fn change_token(&self, change: TokenChange, event: AuditEvent) -> Result<bool>;

    /// The login whose secret has this digest, even if it has expired.
    async fn login(&self, digest: TokenDigest) -> Result<Option<Login>>;

    /// Adds or removes a login, and removes all that have expired.
    async fn set_login(&self, digest: TokenDigest, login: Option<Login>) -> Result<()>;

    /// Gives what an idempotency key stood for, and replaces that in the same step if it is what
    /// was expected. It first removes all keys that have expired.
    async fn swap_key(&self, swap: KeySwap) -> Result<Option<KeyedRequest>>;

    /// The usage figures, in order of name.
    async fn usage(&self, query: UsageQuery) -> Result<Vec<UsageRow>>;

    /// The audit records that match, the newest first.
    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditRecord>>;

    /// Records events that are no part of a turn.
    async fn add_audit(&self, events: Vec<AuditEvent>) -> Result<()>;

    /// Overwrites what the audit record quotes from a session. The events themselves stay.
    async fn erase_audit_details(&self, key: &SessionKey) -> Result<()>;

    /// Sends a command to the host that runs a turn. It gives `None` if no reply comes in time.
    async fn send(
        &self,
        run: &str,
        command: Command,
        limit: Duration,
    ) -> Result<Option<CommandReply>>;

    /// The commands to any turn that have no reply yet.
    async fn receive(&self) -> Result<Vec<SentCommand>>;

    async fn reply(&self, command: u64, reply: CommandReply) -> Result<()>;

    /// A stream with an item whenever another host may have changed something about `topic` since
    /// this call. Subscribe first and read afterwards, so that no change is missed.
    fn subscribe(&self, topic: Topic) -> BoxStream<'static, ()>;

    /// It is `None` for a store that only the processes of one machine can use.
    fn shared(&self) -> Option<&dyn SharedStore> {
        None
    }

    /// Finishes the writes that have begun, and releases files and connections.
    async fn close(&self);
}

/// The subscription of a store that has no notifications. It looks for commands and entries at
/// this `interval`.
fn poll(topic: &Topic, interval: Duration) -> BoxStream<'static, ()> {
    let interval = match topic {
        Topic::Commands | Topic::Turn(_) => interval,
        Topic::Lease(_) => interval.min(Duration::from_millis(10)),
        Topic::Tokens { .. } => Duration::from_secs(1),
        Topic::Followed(_) | Topic::Cleanups => return stream::pending().boxed(),
    };
    stream::repeat(interval).then(tokio::time::sleep).boxed()
}
