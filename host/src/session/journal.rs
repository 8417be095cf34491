//! The journal of a running turn.
//!
//! Appending an entry does three things in one step: it sends the entry's event to clients, adds the
//! entry to the result, and queues it for the store. One write is under way at a time, and takes
//! all the entries that are waiting.

use std::mem;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tackroom_plugin_api::{History, HistoryQuery, Message, TurnStatus, async_trait};
use tokio::runtime::Handle;

use super::cleanup::Cleaner;
use super::events::MAX_BACKLOG_BYTES;
use super::opening::Opening;
use super::runner::{LiveTurn, to_completion};
use super::threads::{self, Threads};
use super::token_watch::TokenWatch;
use super::views::{self, ResultView};
use super::workspace_watch::WorkspaceWatch;
use crate::store::{Begun, HistoryRequest, Lease, Reader, Store, StoreError};
use crate::turn::setup::Setup;
use crate::turn::{AttemptStart, Journal, Sink, Target, ThreadUse};
use crate::types::grant::Grant;
use crate::types::registry::HarnessEntry;
use crate::types::{
    AttemptEnd, Entry, Error, ErrorCode, MediaFile, MessageEntry, NumberedEntry, Origin,
    SessionKey, ThreadState, TurnEnd, TurnEvent, TurnResult,
};

/// The most bytes of entries that one turn may add after its prompt, without images.
const MAX_TURN_BYTES: usize = 512 << 20;

/// The reply and the end of its attempt wait this long to share a write with the end of the turn.
const LINGER: Duration = Duration::from_millis(50);

/// What looks at a turn's entries beside the store.
pub(super) struct Watches {
    pub token: Option<Arc<TokenWatch>>,
    pub workspace: Option<WorkspaceWatch>,
}

pub(super) struct TurnJournal {
    me: Weak<Self>,
    /// Entries also arrive on the threads of plugins.
    runtime: Handle,
    store: Arc<dyn Store>,
    /// A harness can keep the journal alive after its turn, which must not keep the lease.
    lease: Weak<Lease>,
    key: SessionKey,
    turn: Arc<LiveTurn>,
    setup: Weak<Setup>,
    watches: Watches,
    state: Mutex<State>,
    /// The write that is under way holds this lock.
    writing: tokio::sync::Mutex<()>,
    begun: OnceLock<Begun>,
    /// Why the first write that failed did so.
    failure: OnceLock<Error>,
}

struct State {
    /// It is taken when the turn is first written.
    opening: Opening,
    /// The entries that no write has taken yet.
    pending: Vec<NumberedEntry>,
    /// How soon the next write will take them, if one is due.
    write_due_in: Option<Duration>,
    has_ended: bool,
    has_summary: bool,
    bytes: usize,
    last_event: u64,
    /// The id of the first text event since the last piece of the reply was stored, or 0.
    first_text_event: u64,
    /// How many bytes of text that event and each later one had, up to the latest text event.
    pieces: Vec<usize>,
    /// The history that came with the beginning of the turn, and the model that it is for.
    first_history: Option<(History, String)>,
    /// The `provider/model` and the harness of the current attempt.
    author: (String, String),
    result: ResultView,
    threads: Threads,
}

impl State {
    /// Notes that the last event streamed this text.
    fn note_text(&mut self, text: &str) {
        if self.first_text_event == 0 {
            self.first_text_event = self.last_event;
        }
        self.pieces.resize((self.last_event - self.first_text_event) as usize, 0);
        self.pieces.push(text.len());
    }

    /// Queues an entry for the store. A piece of the reply goes before the usage that was reported
    /// after its text. The journal then has the order in which clients got the two. A message with a
    /// tool call cannot move, because its own event came later.
    fn queue(&mut self, mut numbered: NumberedEntry, has_event: bool) {
        let mut index = self.pending.len();
        while !has_event
            && (1..numbered.event).contains(&numbered.first_text_event)
            && self.pending[..index].last().is_some_and(|earlier| {
                matches!(earlier.entry, Entry::Usage(_)) && earlier.event == numbered.event
            })
        {
            (index, numbered.event) = (index - 1, numbered.event - 1);
        }
        self.pending.insert(index, numbered);
    }
}

impl TurnJournal {
    /// Nothing is stored until the first attempt starts.
    pub(super) fn new(
        store: Arc<dyn Store>,
        lease: &Arc<Lease>,
        turn: Arc<LiveTurn>,
        setup: &Arc<Setup>,
        watches: Watches,
        opening: Opening,
    ) -> Arc<Self> {
        let state = State {
            author: (opening.turn.model.clone(), opening.turn.harness.clone()),
            opening,
            pending: Vec::new(),
            write_due_in: None,
            has_ended: false,
            has_summary: false,
            bytes: 0,
            last_event: 0,
            first_text_event: 0,
            pieces: Vec::new(),
            first_history: None,
            result: ResultView::new(&lease.key, &turn.id),
            threads: Threads::default(),
        };
        Arc::new_cyclic(|me| Self {
            me: me.clone(),
            runtime: Handle::current(),
            store,
            lease: Arc::downgrade(lease),
            key: lease.key.clone(),
            turn,
            setup: Arc::downgrade(setup),
            watches,
            state: Mutex::new(state),
            writing: Default::default(),
            begun: OnceLock::new(),
            failure: OnceLock::new(),
        })
    }

    /// Gives access to the opening, which is not stored until the first attempt starts.
    pub(super) fn with_opening<T>(&self, work: impl FnOnce(&mut Opening) -> T) -> T {
        work(&mut self.state.lock().opening)
    }

    /// The turn's id in the store, once it has begun.
    pub(super) fn turn_id(&self) -> u64 {
        self.begun().turn
    }

    /// Stores the end of the turn, and resolves when the whole turn would survive a power cut.
    ///
    /// A turn that ends before its first attempt is not stored, and its error is passed on. The
    /// exceptions are a turn that meets a shutdown, whose caller may no longer be listening, and
    /// one in which a hook has refused the prompt or has left an entry.
    pub(super) async fn end(
        &self,
        verdict: Result<TurnStatus, Error>,
        target: Target,
    ) -> Result<TurnResult, Error> {
        let is_worth_storing = |error: &Error| {
            matches!(error.code(), ErrorCode::ShuttingDown | ErrorCode::PromptRefused)
                || !self.state.lock().pending.is_empty()
        };
        match &verdict {
            _ if self.begun.get().is_some() => {}
            Err(error) if !is_worth_storing(error) => return Err(error.clone()),
            _ => self.begin(None).await?,
        }
        let writing = self.writing.lock().await;
        let mut end =
            self.turn_end(self.failure.get().cloned().map_or(verdict, Err), target.clone());
        let entries = {
            let mut state = self.state.lock();
            let (event, entry) = (state.last_event + 1, Entry::Ended(end.clone()));
            state.pending.push(NumberedEntry { event, first_text_event: 0, entry });
            state.has_ended = true;
            mem::take(&mut state.pending)
        };
        if let Err(error) = self.write(entries).await {
            end = self.turn_end(Err(self.failure.get().cloned().unwrap_or(error)), target);
        }
        drop(writing);
        let (result, threads) = {
            let mut state = self.state.lock();
            state.result.apply(&Entry::Ended(end));
            (state.result.0.clone(), mem::take(&mut state.threads))
        };
        let has_lost_lease = self.failure.get().is_some_and(|it| it.code() == ErrorCode::LeaseLost);
        threads.clean_up(&self.cleaner()?, has_lost_lease).await;
        Ok(result)
    }

    /// The turn's messages as stored, from the prompt on, without provider state. A prompt that
    /// was refused is left out, because a hook might pass it on to a model.
    pub(super) async fn messages(&self) -> Vec<Message> {
        let entries =
            self.store.entries(self.turn_id(), 0, Reader::Runner).await.unwrap_or_else(|error| {
                tracing::warn!(target: "sessions", "agent_end hooks get no messages: {error}");
                Vec::new()
            });
        let messages = entries.into_iter().filter_map(|stored| match stored.numbered.entry {
            Entry::Message(MessageEntry { origin: Origin::Prompt, hidden: true, .. }) => None,
            Entry::Message(MessageEntry { origin, message, .. }) if origin != Origin::Context => {
                Some(Message { provider_state: None, ..message })
            }
            _ => None,
        });
        messages.collect()
    }

    fn turn_end(
        &self,
        verdict: Result<TurnStatus, Error>,
        Target { model, harness }: Target,
    ) -> TurnEnd {
        let result = &self.state.lock().result.0;
        let (status, error) = match verdict {
            Ok(status) => (status, None),
            Err(error) if error.code() == ErrorCode::Cancelled => {
                (TurnStatus::Cancelled, Some(error))
            }
            Err(error) if result.tools.is_empty() => (TurnStatus::Failed, Some(error)),
            Err(error) => {
                let tools: std::collections::BTreeSet<_> =
                    result.tools.iter().map(String::as_str).collect();
                let tools = Vec::from_iter(tools).join(", ");
                let message = format_args!("{error} (after calling these tools: {tools})");
                (TurnStatus::Failed, Some(error.reworded(message)))
            }
        };
        let (usage, attempts) = (result.priced_usage(), result.attempts.clone());
        TurnEnd { status, error: error.map(Into::into), model, harness, usage, attempts }
    }

    /// Stores the opening in one write with `next`, and only then tells clients of them.
    async fn begin(&self, next: Option<Entry>) -> Result<(), Error> {
        let (turn, entries, events) = {
            let mut state = self.state.lock();
            let Opening { turn, entries } = mem::take(&mut state.opening);
            // Clients have had the events of the prompt hooks' entries, so these come first.
            let mut all = mem::take(&mut state.pending);
            let numbered =
                entries.into_iter().chain(next).map(|entry| self.number(&mut state, entry));
            let (entries, events): (Vec<_>, Vec<_>) = numbered.unzip();
            all.extend(entries);
            (turn, all, events)
        };
        let model = turn.model.clone();
        let mut begun = self.store.begin(&*self.lease()?, turn, entries).await?;
        self.state.lock().first_history = begun.history.take().zip(Some(model));
        self.state.lock().threads = Threads::new(self.begun.get_or_init(|| begun));
        self.turn.stored.cancel();
        events.into_iter().flatten().for_each(|event| self.send(event));
        Ok(())
    }

    fn begun(&self) -> &Begun {
        self.begun.get().expect("nothing but the opening is written before the turn has begun")
    }

    /// Gives an entry its author and its place among the events, and adds it to the result.
    fn number(&self, state: &mut State, mut entry: Entry) -> (NumberedEntry, Option<TurnEvent>) {
        match &mut entry {
            Entry::Message(message) => (message.model, message.harness) = state.author.clone(),
            Entry::AttemptStarted { model, harness } => {
                state.author = (model.clone(), harness.clone())
            }
            Entry::BindingSaved { harness, data } => state.threads.save(harness, data),
            Entry::Compacted { summary, through, .. } => {
                // A summary can stand only for messages before this turn.
                *through = self.begun().history_cursor.min(*through);
                summary.take_if(|text| *through == 0 || text.trim().is_empty());
                state.has_summary |= summary.is_some();
                state.first_history = None;
            }
            _ => {}
        }
        state.result.apply(&entry);
        let event = views::event(&entry, &self.key, &self.turn.id);
        state.last_event += u64::from(event.is_some());
        let first_text_event =
            entry.reply_text().map_or(0, |_| mem::take(&mut state.first_text_event));
        if let Entry::Message(message @ MessageEntry { reply: Some(_), .. }) = &mut entry {
            message.pieces = mem::take(&mut state.pieces);
        }
        (NumberedEntry { event: state.last_event, first_text_event, entry }, event)
    }

    fn send(&self, event: TurnEvent) {
        self.turn.observer.lock().iter().for_each(|observer| observer.event(&event));
        if !self.turn.events.push(event) {
            let limit = MAX_BACKLOG_BYTES >> 20;
            self.stop_at_limit(format!("the reader fell more than {limit} MiB behind the turn"));
        }
    }

    fn stop_at_limit(&self, message: String) {
        self.turn.control.stop(Error::new(ErrorCode::OutputLimit, message));
    }

    async fn write_pending(&self) -> Result<(), Error> {
        let _writing = self.writing.lock().await;
        let entries = {
            let mut state = self.state.lock();
            state.write_due_in = None;
            mem::take(&mut state.pending)
        };
        if !entries.is_empty() {
            self.write(entries).await?;
        }
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// After a failure the journal has a hole, and the turn is stopped. Later entries are still
    /// tried, so that the turn can be stored as failed.
    async fn write(&self, mut entries: Vec<NumberedEntry>) -> Result<(), Error> {
        for NumberedEntry { entry, .. } in &mut entries {
            if let (Entry::AttemptEnded(end), Some(_)) = (entry, self.failure.get()) {
                end.thread = ThreadState::Unknown;
            }
        }
        if let Some(workspace) = &self.watches.workspace {
            workspace.add_to(&mut entries).await;
        }
        let saving = threads::harnesses_saving(&entries);
        let turn = self.turn_id();
        let written = async { Ok(self.store.append(&*self.lease()?, turn, entries).await?) }.await;
        self.state.lock().threads.note_write(saving, written.as_ref().ok());
        written.map(drop).inspect_err(|error: &Error| {
            self.turn.control.stop(self.failure.get_or_init(|| error.clone()).clone());
        })
    }

    fn lease(&self) -> Result<Arc<Lease>, Error> {
        self.lease.upgrade().ok_or_else(|| StoreError::LeaseLost(self.key.clone()).into())
    }

    fn cleaner(&self) -> Result<Cleaner, Error> {
        let setup = self.setup.upgrade().ok_or_else(|| StoreError::LeaseLost(self.key.clone()))?;
        Ok(Cleaner { store: Arc::clone(&self.store), setup, key: self.key.clone() })
    }
}

impl Sink for TurnJournal {
    fn append(&self, entry: Entry) {
        let mut state = self.state.lock();
        // A file that is delivered twice is recorded once.
        if state.has_ended
            || matches!(&entry, Entry::Delivered(file) if state.result.0.media.contains(file))
        {
            return;
        }
        state.bytes += entry.size();
        if state.bytes > MAX_TURN_BYTES {
            self.stop_at_limit(format!("the turn recorded more than {} MiB", MAX_TURN_BYTES >> 20));
        }
        if let Some(Err(spent)) =
            self.watches.token.as_ref().map(|token_watch| token_watch.note(&entry))
        {
            self.turn.control.stop(spent);
        }
        // Usage comes just before a message or the end of the turn, and shares that write. The
        // entries of prompt hooks wait for the opening.
        let can_wait = matches!(entry, Entry::Usage(_)) || self.begun.get().is_none();
        let may_be_last = matches!(
            entry,
            Entry::AttemptEnded(_) | Entry::Message(MessageEntry { origin: Origin::Attempt, .. })
        );
        self.watches.workspace.iter().for_each(|workspace| workspace.note(&entry));
        let (numbered, event) = self.number(&mut state, entry);
        let delay = if may_be_last && event.is_none() { LINGER } else { Duration::ZERO };
        state.queue(numbered, event.is_some());
        event.into_iter().for_each(|event| self.send(event));
        if !can_wait && state.write_due_in.is_none_or(|due| delay < due) {
            state.write_due_in = Some(delay);
            let journal = self.me.clone();
            self.runtime.spawn(async move {
                if !delay.is_zero() {
                    tokio::time::sleep(delay).await;
                }
                Some(journal.upgrade()?.write_pending().await)
            });
        }
    }

    fn stream(&self, event: TurnEvent) {
        let mut state = self.state.lock();
        state.last_event += 1;
        match &event {
            TurnEvent::Text { text } => state.note_text(text),
            TurnEvent::Supersede { .. } => state.first_text_event = 0,
            _ => {}
        }
        self.send(event);
    }
}

#[async_trait]
impl Journal for TurnJournal {
    async fn commit(self: Arc<Self>) -> Result<(), Error> {
        // A write that was dropped half-way would leave nobody to notice its failure.
        to_completion(async move { self.write_pending().await }).await
    }

    async fn start_attempt(
        self: Arc<Self>,
        model: &str,
        harness: &HarnessEntry,
    ) -> Result<AttemptStart, Error> {
        let id = &harness.info.id;
        let started = Entry::AttemptStarted { model: model.to_owned(), harness: id.clone() };
        if self.begun.get().is_none() {
            self.begin(Some(started)).await?;
        } else {
            self.append(started);
            self.write_pending().await?;
        }
        let plan = self.state.lock().threads.start_attempt(harness);
        if plan.retire {
            self.append(Entry::ThreadRetired { harness: id.clone() });
            self.write_pending().await?;
        }
        if plan.clean_up {
            let has_no_files = plan.is_first && self.lease()?.session.is_none();
            self.turn
                .control
                .unless_stopped(self.cleaner()?.before_attempt(harness, has_no_files))
                .await?;
        }
        Ok(AttemptStart { binding: plan.binding, history_cursor: self.begun().history_cursor })
    }

    fn end_attempt(&self, end: AttemptEnd, thread_use: ThreadUse) {
        let thread = self.state.lock().threads.end_attempt(&end.record.harness, thread_use);
        self.append(Entry::AttemptEnded(AttemptEnd { thread, ..end }));
    }

    async fn deliver(&self, file: MediaFile, content: &[u8]) -> Result<(), Error> {
        if let Some(shared) = self.store.shared() {
            let name = file.path.file_name().unwrap_or_default().to_string_lossy();
            shared.save_file(&*self.lease()?, &name, content).await?;
        }
        self.append(Entry::Delivered(file));
        Ok(())
    }

    async fn grants(self: Arc<Self>) -> Result<Vec<Grant>, Error> {
        Arc::clone(&self).commit().await?;
        Ok(self.store.grants(self.turn_id()).await?)
    }

    fn needs_workspace(&self) -> bool {
        self.watches.workspace.as_ref().is_some_and(WorkspaceWatch::is_in_use)
    }

    async fn history(
        self: Arc<Self>,
        query: HistoryQuery,
        model: String,
    ) -> Result<History, Error> {
        let Some(begun) = self.begun.get().filter(|begun| query.after < begun.history_cursor)
        else {
            return Ok(History::default());
        };
        // A summary that this turn has written must be in the store first.
        if self.state.lock().has_summary {
            Arc::clone(&self).commit().await?;
        }
        let (is_raw, turn, through) = (query.raw, begun.turn, begun.history_cursor);
        let is_whole = query == HistoryQuery { raw: is_raw, ..HistoryQuery::default() };
        let first = self.state.lock().first_history.take();
        let mut history = match first.filter(|(_, reader)| is_whole && *reader == model) {
            Some((history, _)) => history,
            None => self.store.history(HistoryRequest { turn, through, query, model }).await?,
        };
        if !is_raw {
            history.messages = views::repair(history.messages);
        }
        Ok(history)
    }
}
