//! What a turn needs from the journal of its session.

use std::sync::Arc;

use tackroom_plugin_api::{Binding, History, HistoryQuery, async_trait};

use crate::types::grant::Grant;
use crate::types::registry::HarnessEntry;
use crate::types::{AttemptEnd, Entry, Error, MediaFile, TurnEvent};

/// Takes what happens in a turn, in order. It may be called from any thread, and never blocks.
pub(crate) trait Sink: Send + Sync {
    /// Adds an entry. Clients get its event, and it is written to the store soon.
    fn append(&self, entry: Entry);

    /// Sends clients an event that is not stored, such as a piece of text.
    fn stream(&self, event: TurnEvent);
}

/// The journal of a running turn. If a write fails, the journal stops the turn.
#[async_trait]
pub(crate) trait Journal: Sink {
    /// Resolves when every entry so far is stored, and synced if one of them needs that.
    async fn commit(self: Arc<Self>) -> Result<(), Error>;

    /// Stores that an attempt begins, and decides whether its harness may resume a native thread.
    async fn start_attempt(
        self: Arc<Self>,
        model: &str,
        harness: &HarnessEntry,
    ) -> Result<AttemptStart, Error>;

    /// Records the end of the attempt. The journal fills in [`AttemptEnd::thread`].
    fn end_attempt(&self, end: AttemptEnd, thread_use: ThreadUse);

    /// Records a file that has been saved for the user, and keeps it where every host finds it.
    async fn deliver(&self, file: MediaFile, _content: &[u8]) -> Result<(), Error> {
        self.append(Entry::Delivered(file));
        Ok(())
    }

    /// Whether other hosts will look for the workspace, so that it must stay even if it is empty.
    fn needs_workspace(&self) -> bool {
        false
    }

    /// What the user has approved for the rest of the session, in this turn or an earlier one.
    async fn grants(self: Arc<Self>) -> Result<Vec<Grant>, Error> {
        Ok(Vec::new())
    }

    /// The session before this turn, as `model` may see it.
    async fn history(self: Arc<Self>, query: HistoryQuery, model: String)
    -> Result<History, Error>;
}

/// What an attempt is told of its session.
#[derive(Debug, Clone, Default)]
pub(crate) struct AttemptStart {
    pub binding: Option<Binding>,
    pub history_cursor: u64,
}

/// What the host saw of an attempt that tells it what a native thread now holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ThreadUse {
    pub ending: Ending,
    pub saved_binding: bool,
    /// Whether the harness was given steering that its thread may or may not hold.
    pub steering_in_doubt: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The harness was never called.
    NotRun,
    Completed,
    /// The harness reported that its model failed, for example with a rate limit.
    ModelFailed,
    /// The turn was stopped after the model had begun to answer, and the harness wound down.
    StoppedAfterOutput,
    /// The harness failed or hung, or was stopped before it showed any sign of the prompt.
    Broken,
}

impl<S: Sink + ?Sized> Sink for Arc<S> {
    fn append(&self, entry: Entry) {
        (**self).append(entry);
    }

    fn stream(&self, event: TurnEvent) {
        (**self).stream(event);
    }
}
