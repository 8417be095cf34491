//! What a store does besides when the hosts of several machines share it.

use jiff::Timestamp;
use tackroom_plugin_api::{TurnError, async_trait};

use super::{Lease, Result};
use crate::types::{SessionKey, TurnEvent};

/// The operations that make up for having no disk in common, and for a load balancer that sends
/// each request to another host.
#[async_trait]
pub(crate) trait SharedStore: Send + Sync {
    /// The name under which this host's native threads and local files are recorded.
    fn machine(&self) -> &str;

    /// Fails if the store cannot take a turn just now. It answers within about two seconds.
    async fn check(&self) -> Result<()>;

    /// Tells other hosts of a turn that is not stored. Unless it has ended, the caller repeats this
    /// within the length of a lease. Otherwise the turn is [abandoned](Unstored::Abandoned), and
    /// [`begin`](super::Store::begin) refuses it.
    async fn announce(&self, turn: &UnstoredTurn) -> Result<()>;

    /// Takes back the announcement of a turn that has been stored.
    async fn withdraw(&self, run: &str) -> Result<()>;

    async fn unstored_turns(&self, query: UnstoredQuery) -> Result<Vec<UnstoredTurn>>;

    /// Hands a running turn's events to its followers on other hosts.
    async fn relay(&self, run: &str, events: &[RelayedEvent]) -> Result<()>;

    /// The relayed events with an id above `after`, in order. If nothing of the turn has been
    /// relayed, its host is asked to begin, through [`Topic::Followed`](super::Topic::Followed).
    async fn relayed(&self, run: &str, after: u64) -> Result<Vec<RelayedEvent>>;

    /// Keeps a delivered file, of which this machine has a copy.
    async fn save_file(&self, lease: &Lease, name: &str, content: &[u8]) -> Result<()>;

    async fn has_file(&self, key: &SessionKey, name: &str) -> Result<bool>;

    /// A delivered file's content. It records that this machine is about to have a copy.
    async fn fetch_file(&self, key: &SessionKey, name: &str) -> Result<Option<Vec<u8>>>;

    /// Asks the other machines to do their cleanups of a session, and names those that still hold
    /// a native thread or a delivered file of it.
    async fn request_cleanups(&self, key: &SessionKey) -> Result<Vec<String>>;

    /// Adds the messages that were stored since the last time to the search index.
    async fn update_search_index(&self) -> Result<()>;
}

/// A turn that a host has accepted and that is not in the journal.
#[derive(Debug, Clone, PartialEq)]
pub struct UnstoredTurn {
    pub run: String,
    pub session: SessionKey,
    pub token: String,
    pub state: Unstored,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Unstored {
    Waiting,
    /// It was refused or cancelled. Its result is the update with the id `result_id`.
    Ended {
        error: TurnError,
        result_id: u64,
    },
    /// Its host went away while it waited.
    Abandoned,
}

#[derive(Debug, Clone)]
pub enum UnstoredQuery {
    Run(String),
    /// The turns that wait, and those that still did at `since` or later.
    Recent {
        session: Option<SessionKey>,
        since: Timestamp,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct RelayedEvent {
    pub id: u64,
    /// It is `None` for the end of the turn.
    pub event: Option<TurnEvent>,
}
