//! What the operations of a [`Store`](super::Store) take and give.

use std::any::Any;
use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;
use tackroom_plugin_api::{Binding, CancellationToken, History, HistoryQuery};

use crate::types::records::{SessionInfo, StoredTurn};
use crate::types::token::{Token, TokenDigest, TokenLimits};
use crate::types::{Command, NumberedEntry, SessionKey, WorkspaceFiles};

/// What a lease is wanted for. The default is a command such as a reset.
#[derive(Debug, Clone, Copy, Default)]
pub struct LeaseRequest {
    /// Whether the caller has just made the key up, so that nothing needs to be read.
    pub is_new: bool,
    /// The named token of the turn that is to run.
    pub(crate) token: Option<TokenDigest>,
}

/// The right to write to a session. It ends when this is dropped, or when its host dies.
pub struct Lease {
    pub key: SessionKey,
    /// It tells this lease from the session's others. Each write checks it.
    pub epoch: u64,
    /// The session as it was when the lease was taken, if it existed.
    pub session: Option<SessionInfo>,
    /// A turn that an earlier holder began and never ended.
    pub unfinished_turn: Option<u64>,
    /// It is `None` unless the store is [shared](super::SharedStore).
    pub shared: Option<SharedFacts>,
    /// It fires if the store learns that the lease has ended, as a lease with an expiry can.
    pub lost: CancellationToken,
    /// Whatever the store holds to keep other hosts out.
    pub(super) guard: Box<dyn Any + Send + Sync>,
}

/// What a shared store reads in the step that takes a lease.
#[derive(Debug, Clone, Default)]
pub struct SharedFacts {
    /// The request's token as it is now, unless another has replaced it.
    pub token: Option<Token>,
    /// Whether all hosts together already run as many turns of that token as it allows.
    pub is_over_limit: bool,
    /// What the session's workspace held when a host last looked.
    pub workspace_files: Option<WorkspaceFiles>,
}

/// A turn that is about to begin.
#[derive(Debug, Clone, Default)]
pub struct NewTurn {
    pub run: String,
    /// The name of the token that pays for it.
    pub token: String,
    /// Whether its caller has approved its actions in advance.
    pub is_pre_approved: bool,
    pub agent: String,
    /// The `provider/model` of the first attempt.
    pub model: String,
    /// The harness of the first attempt.
    pub harness: String,
    pub workspace: String,
    /// When the session is due for deletion. Each turn replaces this.
    pub expires: Option<Timestamp>,
    /// Whether another host may have been given the same `run`. Only the first of them may begin.
    pub id_may_be_taken: bool,
    /// Whether the first attempt is sure to read the whole history.
    pub reads_history: bool,
}

/// What a turn needs to know once it has begun.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Begun {
    /// The turn's id in the store.
    pub turn: u64,
    /// The id of the last message before the prompt that models see; 0 if there is none.
    pub history_cursor: u64,
    /// This machine's native threads by harness, as they were before the turn's first entries.
    pub threads: BTreeMap<String, Thread>,
    /// Whether this machine has anything of this session still to remove.
    pub has_cleanups: bool,
    /// The history for a turn that [reads it](NewTurn::reads_history), if that saves a round trip.
    pub history: Option<History>,
}

/// A harness's native thread.
#[derive(Debug, Clone, PartialEq)]
pub struct Thread {
    pub binding: Binding,
    /// Whether the host cannot tell what the thread holds, so that it must not be resumed.
    pub uncertain: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Appended {
    /// Whether the session has been reset since the turn began. The entries then stay with the old
    /// messages, and a binding among them becomes a cleanup.
    pub was_reset: bool,
}

/// A change to a session that is not part of a turn.
#[derive(Debug, Clone)]
pub enum SessionUpdate {
    /// Saves or clears the `provider/model` for later turns.
    ChooseModel(Option<String>),
    /// Starts an empty history, and turns each native thread into a cleanup.
    Reset,
    /// Hides the session at once and frees its key. Its native threads and its files become
    /// cleanups. The audit record names `by`, which is `None` for a session that has expired.
    Delete { by: Option<String> },
}

/// Something outside the store that is to be removed. It stays recorded until that has succeeded.
#[derive(Debug, Clone, PartialEq)]
pub struct Cleanup {
    pub id: u64,
    pub session: SessionKey,
    pub leftover: Leftover,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Leftover {
    /// A native thread. With `delete`, nothing of it may stay on disk.
    Thread { harness: String, binding: Value, delete: bool },
    /// The session's delivered files and its own workspace.
    Files,
}

impl Leftover {
    /// The harness, the binding as JSON, and whether it is a delete.
    pub(super) fn columns(&self) -> (Option<&str>, Option<String>, bool) {
        match self {
            Self::Thread { harness, binding, delete } => {
                (Some(harness), Some(binding.to_string()), *delete)
            }
            Self::Files => (None, None, true),
        }
    }
}

#[derive(Debug, Clone)]
pub enum SessionQuery {
    Key(SessionKey),
    /// Up to `limit` sessions, the last used first, from below a [`SessionInfo::position`].
    Page {
        /// Only the sessions of this [owner](SessionKey::owner).
        owner: Option<String>,
        limit: usize,
        before: Option<u64>,
    },
    /// Like `Page`, among the sessions that never expire and have a recorded workspace. If a
    /// workspace is given, it must be that one.
    Lasting {
        workspace: Option<String>,
        limit: usize,
        before: Option<u64>,
    },
    /// The session that was used last among those that never expire. It must match each filter
    /// that is given.
    Latest {
        agent: Option<String>,
        workspace: Option<String>,
    },
    /// Those that are due for deletion at this time, the longest overdue first.
    Expired(Timestamp),
    /// Those that were last used before this time, in order of use.
    UnusedSince(Timestamp),
}

/// Turns from version 1 of the store have no events, so these queries leave them out.
#[derive(Debug, Clone)]
pub enum TurnQuery {
    Run(String),
    /// The turns of this session that have not ended.
    Unfinished(SessionKey),
    /// The turns that run, and up to `limit` others that were active at `since` or later.
    Recent {
        session: Option<SessionKey>,
        since: Timestamp,
        limit: usize,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct TurnInfo {
    pub session: SessionKey,
    /// The turn, without its files and approvals.
    pub turn: StoredTurn,
    /// The id of its last event, if it has ended.
    pub last_event: Option<u64>,
}

#[derive(Debug, Clone)]
pub enum TokenQuery {
    All,
    Name(String),
    Digest(TokenDigest),
}

#[derive(Debug, Clone)]
pub enum TokenChange {
    /// Adds a token. It does not apply if an active token has the name, and replaces any other.
    Create(Token),
    /// Replaces the limits of a token that has not been revoked.
    Limit { name: String, limits: TokenLimits },
    /// It does not apply to a token that has been revoked already.
    Revoke { name: String },
}

/// A browser that has signed in with a token.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Login {
    /// It is `None` for the server's own token.
    pub token: Option<TokenDigest>,
    pub expires: Timestamp,
}

/// The request that an idempotency key stands for. It holds none of the request's text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct KeyedRequest {
    /// A digest of the request.
    pub request: [u8; 32],
    /// The turn that answers it.
    pub run: String,
    /// The answer is what follows the calls of this request of the turn's, or the start for 0.
    pub after: u64,
    /// Until the turn is stored, its host keeps this time in the future.
    pub held_until: Option<Timestamp>,
    pub expires: Timestamp,
}

/// A compare-and-swap of an idempotency key. Its times are in whole milliseconds.
#[derive(Debug, Clone)]
pub struct KeySwap {
    /// A digest of the key and its token's name.
    pub key: [u8; 32],
    pub expected: Option<KeyedRequest>,
    pub new: Option<KeyedRequest>,
}

/// Who reads a turn's entries.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reader {
    /// The session's runner, which gets messages with their images.
    Runner,
    /// A client, which gets no images, and must never keep a runner waiting.
    Client,
    /// A list of turns, which needs only the requests and the last entry. It may get the others too.
    Listing,
}

/// What a host wants to hear of.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Topic {
    /// New commands to any turn.
    Commands,
    /// New entries or relayed events of the turn with this `run`, or its interruption.
    Turn(String),
    /// A follower on another host who wants the events of the turn with this `run`.
    Followed(String),
    /// The end of a lease that [`acquire`](super::Store::acquire) has found to be held.
    Lease(SessionKey),
    /// Changes to tokens from this time on, apart from what they spend.
    Tokens { since: Timestamp },
    /// Cleanups that another machine wants this one to do.
    Cleanups,
}

/// How much of a session is read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// What came after the last reset, without images.
    SinceReset,
    SinceResetWithImages,
    /// Every generation, without images.
    AllText,
    Everything,
    /// Up to this many of the newest turns with an id below `before`, of any generation and without
    /// images.
    Page {
        turns: usize,
        before: Option<u64>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct StoredEntry {
    /// It grows with each entry and is never used again. A message's id is its entry's.
    pub id: u64,
    /// The number of resets before its turn.
    pub generation: u64,
    pub turn: u64,
    pub created: Timestamp,
    pub image_count: u64,
    pub numbered: NumberedEntry,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SessionJournal {
    pub session: SessionInfo,
    /// Its turns, without their files and approvals.
    pub turns: Vec<StoredTurn>,
    pub entries: Vec<StoredEntry>,
}

#[derive(Debug, Clone)]
pub struct HistoryRequest {
    /// The turn that asks.
    pub turn: u64,
    /// The id of the last message before that turn's prompt.
    pub through: u64,
    pub query: HistoryQuery,
    /// The `provider/model` that will read it. Only its own provider state is kept.
    pub model: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct SentCommand {
    pub id: u64,
    pub run: String,
    pub command: Command,
}
