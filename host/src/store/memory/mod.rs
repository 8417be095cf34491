//! A store in memory, with which runners and turns are tested without a disk.

mod team;

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tackroom_plugin_api::{Binding, CancellationToken, History, async_trait};

use self::team::TeamRecords;
use super::search_text::{fold, snippet, words};
use super::*;
use crate::types::audit::AuditAction;
use crate::types::grant::Grant;
use crate::types::records::{StoredTurn, TurnState};
use crate::types::{Entry, MessageEntry, Origin, PricedUsage, ThreadState};

const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Clones share their sessions, as the hosts of one installation do.
#[derive(Clone, Default)]
pub(crate) struct MemoryStore(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Turns, entries, epochs, cleanups and commands all take their ids from this counter.
    last_id: u64,
    sessions: Vec<Session>,
    /// For each lease that is held, the signal of its loss.
    leased: HashMap<SessionKey, CancellationToken>,
    cleanups: Vec<Cleanup>,
    commands: BTreeMap<u64, (SentCommand, Option<CommandReply>)>,
    team: TeamRecords,
    logins: Vec<(TokenDigest, Login)>,
    keys: HashMap<[u8; 32], KeyedRequest>,
}

struct Session {
    info: SessionInfo,
    epoch: u64,
    turns: Vec<TurnInfo>,
    entries: Vec<StoredEntry>,
    threads: BTreeMap<String, Thread>,
}

struct Guard(MemoryStore, SessionKey);

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.0.lock().leased.remove(&self.1);
    }
}

fn visible(stored: &StoredEntry) -> Option<&MessageEntry> {
    match &stored.numbered.entry {
        Entry::Message(entry) if !entry.hidden => Some(entry),
        _ => None,
    }
}

fn with_images(stored: &StoredEntry, keep: bool) -> StoredEntry {
    let mut stored = stored.clone();
    if let (Entry::Message(entry), false) = (&mut stored.numbered.entry, keep) {
        entry.message.images.clear();
    }
    stored
}

impl Session {
    fn last_message(&self, generation: u64) -> u64 {
        let is_last = |it: &&StoredEntry| it.generation == generation && visible(it).is_some();
        self.entries.iter().rfind(is_last).map_or(0, |stored| stored.id)
    }

    fn turn(&mut self, id: u64) -> Option<&mut TurnInfo> {
        self.turns.iter_mut().find(|info| info.turn.id == id)
    }
}

impl State {
    fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn session(&mut self, key: &SessionKey) -> Option<&mut Session> {
        self.sessions.iter_mut().find(|session| session.info.key == *key)
    }

    fn add_cleanup(&mut self, key: &SessionKey, leftover: Leftover) {
        let id = self.next_id();
        self.cleanups.push(Cleanup { id, session: key.clone(), leftover });
    }

    fn retire(&mut self, key: &SessionKey, only: Option<&str>, delete: bool) {
        let threads = &mut self.session(key).unwrap().threads;
        let retired: Vec<_> =
            threads.extract_if(.., |id, _| only.is_none_or(|it| it == id)).collect();
        for (harness, thread) in retired {
            self.add_cleanup(
                key,
                Leftover::Thread { harness, binding: thread.binding.data, delete },
            );
        }
    }

    fn account_for(&mut self, key: &SessionKey, turn: u64, entries: &[NumberedEntry]) {
        let StoredTurn { run, token, agent, .. } =
            self.session(key).unwrap().turn(turn).unwrap().turn.clone();
        self.team.charge(&Account { token, agent }, accounting::charges(entries));
        self.team.record(accounting::decisions(key, &run, entries));
    }

    fn add(&mut self, key: &SessionKey, turn: u64, mut numbered: NumberedEntry) {
        let (id, created) = (self.next_id(), Timestamp::now());
        let session = self.session(key).unwrap();
        let generation = session.turn(turn).unwrap().turn.generation;
        let (was_reset, mut image_count) = (generation < session.info.generation, 0);
        match &mut numbered.entry {
            Entry::Message(entry) => {
                (entry.message.id, image_count) = (id, entry.message.images.len() as u64);
            }
            Entry::AttemptStarted { model, harness } => {
                session.threads.get_mut(harness).into_iter().for_each(|it| it.uncertain = true);
                (session.info.model, session.info.harness) = (model.clone(), harness.clone());
                let row = &mut session.turn(turn).unwrap().turn;
                (row.model, row.harness) = (model.clone(), harness.clone());
            }
            Entry::AttemptEnded(end) if end.thread != ThreadState::Unknown => {
                let cursor =
                    (end.thread == ThreadState::Current).then(|| session.last_message(generation));
                if let Some(Thread { binding, uncertain }) =
                    session.threads.get_mut(&end.record.harness)
                {
                    (binding.cursor, *uncertain) = (cursor.unwrap_or(binding.cursor), false);
                }
            }
            Entry::BindingSaved { harness, data } if data.is_null() => {
                drop(session.threads.remove(harness))
            }
            Entry::BindingSaved { harness, data } if was_reset => {
                let (harness, binding) = (harness.clone(), data.clone());
                self.add_cleanup(key, Leftover::Thread { harness, binding, delete: false });
            }
            Entry::BindingSaved { harness, data } => {
                let cursor = session.threads.get(harness).map_or(0, |it| it.binding.cursor);
                let binding = Binding { data: data.clone(), cursor };
                session.threads.insert(harness.clone(), Thread { binding, uncertain: true });
            }
            Entry::ThreadRetired { harness } => self.retire(key, Some(harness), false),
            Entry::Ended(end) => {
                let TurnInfo { turn: row, last_event, .. } = session.turn(turn).unwrap();
                (row.status, row.ended) = (TurnState::Ended(end.status), Some(created));
                (row.error, row.usage) = (end.error.clone(), end.usage.map(|it| it.tokens));
                row.cost = end.usage.and_then(|usage| usage.cost);
                (row.attempts, *last_event) = (Some(end.attempts.clone()), Some(numbered.event));
            }
            _ => {}
        }
        let stored = StoredEntry { id, generation, turn, created, image_count, numbered };
        self.session(key).unwrap().entries.push(stored);
    }

    fn turns_of(&self, session: &Session) -> Vec<TurnInfo> {
        let mut turns = session.turns.clone();
        if !self.leased.contains_key(&session.info.key) {
            let running = turns.iter_mut().filter(|info| info.turn.status == TurnState::Running);
            running.for_each(|info| info.turn.status = TurnState::Interrupted);
        }
        turns
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn acquire(&self, key: &SessionKey, _: LeaseRequest) -> Result<Option<Lease>> {
        let mut state = self.0.lock();
        if state.leased.contains_key(key) {
            return Ok(None);
        }
        let lost = state.leased.entry(key.clone()).or_default().clone();
        let (epoch, session) = (state.next_id(), state.session(key));
        let last = session.as_ref().and_then(|session| session.turns.last());
        Ok(Some(Lease {
            key: key.clone(),
            epoch,
            unfinished_turn: last
                .filter(|it| it.turn.status == TurnState::Running)
                .map(|it| it.turn.id),
            session: session.map(|session| session.info.clone()),
            lost,
            shared: None,
            guard: Box::new(Guard(self.clone(), key.clone())),
        }))
    }

    async fn begin(
        &self,
        lease: &Lease,
        new: NewTurn,
        entries: Vec<NumberedEntry>,
    ) -> Result<Begun> {
        let (mut state, key, now) = (self.0.lock(), &lease.key, Timestamp::now());
        let mut stored = state.sessions.iter().flat_map(|session| &session.turns);
        if new.id_may_be_taken && stored.any(|info| info.turn.run == new.run) {
            return Err(StoreError::TurnGivenUp);
        }
        let approval = accounting::advance_approval(key, &new);
        let NewTurn { run, token, agent, model, harness, workspace, expires, .. } = new;
        let id = state.next_id();
        let mut info = SessionInfo {
            key: key.clone(),
            agent: agent.clone(),
            model: model.clone(),
            harness: harness.clone(),
            chosen_model: None,
            workspace: Some(workspace),
            generation: 0,
            turns: 1,
            created: now,
            updated: now,
            expires,
            position: id,
        };
        if let Some(Session { info: old, epoch, .. }) = state.session(key) {
            if *epoch > lease.epoch {
                return Err(StoreError::LeaseLost(key.clone()));
            }
            (info.generation, info.turns, info.created) =
                (old.generation, old.turns + 1, old.created);
            info.chosen_model = old.chosen_model.take();
        } else {
            let (turns, entries, threads) = Default::default();
            state.sessions.push(Session { info: info.clone(), epoch: 0, turns, entries, threads });
        }
        let has_cleanups = state.cleanups.iter().any(|cleanup| cleanup.session == *key);
        let (generation, session) = (info.generation, state.session(key).unwrap());
        (session.info, session.epoch) = (info, lease.epoch);
        let running = session.turns.iter_mut().filter(|it| it.turn.status == TurnState::Running);
        running.for_each(|info| info.turn.status = TurnState::Interrupted);
        let (error, usage, cost, attempts, ended, media, approvals) = Default::default();
        let (status, started) = (TurnState::Running, now);
        let turn = StoredTurn {
            id,
            run,
            token,
            generation,
            agent,
            model,
            harness,
            status,
            error,
            usage,
            cost,
            attempts,
            started,
            ended,
            media,
            repairs: Vec::new(),
            notices: Vec::new(),
            rewrites: Vec::new(),
            approvals,
        };
        session.turns.push(TurnInfo { session: key.clone(), turn, last_event: None });
        let mut begun =
            Begun { turn: id, threads: session.threads.clone(), has_cleanups, ..Begun::default() };
        state.team.record(approval);
        state.account_for(key, id, &entries);
        for numbered in entries {
            if let Entry::Message(MessageEntry { origin: Origin::Prompt, .. }) = numbered.entry {
                begun.history_cursor = state.session(key).unwrap().last_message(generation);
            }
            state.add(key, id, numbered);
        }
        Ok(begun)
    }

    async fn append(
        &self,
        lease: &Lease,
        turn: u64,
        entries: Vec<NumberedEntry>,
    ) -> Result<Appended> {
        let (mut state, lost) = (self.0.lock(), || StoreError::LeaseLost(lease.key.clone()));
        let session =
            state.session(&lease.key).filter(|it| it.epoch <= lease.epoch).ok_or_else(lost)?;
        let was_reset =
            session.turn(turn).ok_or_else(lost)?.turn.generation < session.info.generation;
        session.epoch = lease.epoch;
        state.account_for(&lease.key, turn, &entries);
        entries.into_iter().for_each(|numbered| state.add(&lease.key, turn, numbered));
        Ok(Appended { was_reset })
    }

    async fn add_usage(&self, turn: u64, account: Account, more: Vec<ModelUsage>) -> Result<()> {
        let mut state = self.0.lock();
        state.team.charge(&account, accounting::charges_for(&more));
        if let Some(TurnInfo { turn, .. }) = state.sessions.iter_mut().find_map(|it| it.turn(turn))
        {
            let stored = turn.usage.map(|tokens| PricedUsage { tokens, cost: turn.cost });
            let sum = more.iter().fold(stored, |sum, it| Some(it.usage.plus(sum)));
            (turn.usage, turn.cost) = (sum.map(|it| it.tokens), sum.and_then(|it| it.cost));
        }
        Ok(())
    }

    async fn update(&self, key: &SessionKey, update: SessionUpdate) -> Result<bool> {
        let mut state = self.0.lock();
        let Some(Session { info, .. }) = state.session(key) else { return Ok(false) };
        match update {
            SessionUpdate::ChooseModel(model) => info.chosen_model = model,
            SessionUpdate::Reset => {
                (info.generation, info.turns) = (info.generation + 1, 0);
                state.retire(key, None, false);
            }
            SessionUpdate::Delete { by } => {
                let event =
                    |by: String| AuditEvent::new(&by, AuditAction::SessionDeleted, key.as_str());
                state.team.record(by.map(event));
                state.retire(key, None, true);
                for cleanup in state.cleanups.iter_mut().filter(|it| it.session == *key) {
                    if let Leftover::Thread { delete, .. } = &mut cleanup.leftover {
                        *delete = true;
                    }
                }
                state.add_cleanup(key, Leftover::Files);
                state.leased.get(key).inspect(|lost| lost.cancel());
                state.sessions.retain(|session| session.info.key != *key);
            }
        }
        Ok(true)
    }

    async fn cleanups(&self, key: Option<&SessionKey>) -> Result<Vec<Cleanup>> {
        let is_wanted = |cleanup: &&Cleanup| key.is_none_or(|key| cleanup.session == *key);
        Ok(self.0.lock().cleanups.iter().filter(is_wanted).cloned().collect())
    }

    async fn add_cleanup(&self, key: &SessionKey, leftover: Leftover) -> Result<()> {
        self.0.lock().add_cleanup(key, leftover);
        Ok(())
    }

    async fn finish_cleanup(&self, id: u64) -> Result<()> {
        let mut state = self.0.lock();
        let done = state.cleanups.extract_if(.., |cleanup| cleanup.id == id).next();
        if let Some(Cleanup { session, leftover: Leftover::Thread { harness, .. }, .. }) = done
            && let Some(thread) =
                state.session(&session).and_then(|it| it.threads.get_mut(&harness))
        {
            thread.uncertain = true;
        }
        Ok(())
    }

    /// A delete has left nothing to erase.
    async fn erase_deleted(&self) -> Result<()> {
        Ok(())
    }

    async fn sessions(&self, query: SessionQuery) -> Result<Vec<SessionInfo>> {
        let mut all: Vec<_> = self.0.lock().sessions.iter().map(|it| it.info.clone()).collect();
        all.sort_by_key(|info| std::cmp::Reverse(info.position));
        match query {
            SessionQuery::Key(key) => all.retain(|info| info.key == key),
            SessionQuery::Page { owner, limit, before } => {
                all.retain(|info| owner.is_none() || owner.as_deref() == info.key.owner());
                all.retain(|info| before.is_none_or(|before| info.position < before));
                all.truncate(limit);
            }
            SessionQuery::Lasting { workspace, limit, before } => {
                all.retain(|info| info.expires.is_none() && info.workspace.is_some());
                all.retain(|info| workspace.is_none() || workspace == info.workspace);
                all.retain(|info| before.is_none_or(|before| info.position < before));
                all.truncate(limit);
            }
            SessionQuery::Latest { agent, workspace } => {
                all.retain(|info| {
                    info.expires.is_none() && agent.as_ref().is_none_or(|it| *it == info.agent)
                });
                all.retain(|info| workspace.is_none() || workspace == info.workspace);
                all.truncate(1);
            }
            SessionQuery::Expired(now) => {
                all.retain(|info| info.expires.is_some_and(|at| at <= now));
                all.sort_by_key(|info| info.expires);
            }
            SessionQuery::UnusedSince(time) => {
                all.retain(|info| info.updated < time);
                all.reverse();
            }
        }
        Ok(all)
    }

    async fn turns(&self, query: TurnQuery) -> Result<Vec<TurnInfo>> {
        let state = self.0.lock();
        let mut all: Vec<_> = state.sessions.iter().flat_map(|it| state.turns_of(it)).collect();
        all.sort_by_key(|info| info.turn.id);
        match query {
            TurnQuery::Run(run) => all.retain(|info| info.turn.run == run),
            TurnQuery::Unfinished(key) => {
                all.retain(|it| it.session == key && it.turn.status == TurnState::Running)
            }
            TurnQuery::Recent { session, since, limit } => {
                all.retain(|info| session.as_ref().is_none_or(|key| info.session == *key));
                let first =
                    all.iter().rev().take(limit).map(|it| it.turn.id).min().unwrap_or(u64::MAX);
                all.retain(|TurnInfo { turn, .. }| {
                    turn.status == TurnState::Running
                        || turn.id >= first && turn.ended.unwrap_or(turn.started) >= since
                });
            }
        }
        Ok(all)
    }

    async fn entries(&self, turn: u64, after: u64, reader: Reader) -> Result<Vec<StoredEntry>> {
        let state = self.0.lock();
        let all = state.sessions.iter().flat_map(|session| &session.entries);
        Ok(all
            .filter(|it| it.turn == turn && it.id > after)
            .map(|it| with_images(it, reader == Reader::Runner))
            .collect())
    }

    async fn journal(&self, key: &SessionKey, extent: Extent) -> Result<Option<SessionJournal>> {
        let state = self.0.lock();
        Ok(state.sessions.iter().find(|session| session.info.key == *key).map(|session| {
            let (first, images) = match extent {
                Extent::SinceReset => (session.info.generation, false),
                Extent::SinceResetWithImages => (session.info.generation, true),
                Extent::AllText | Extent::Page { .. } => (0, false),
                Extent::Everything => (0, true),
            };
            let mut turns =
                Vec::from_iter(state.turns_of(session).into_iter().map(|info| info.turn));
            turns.retain(|turn| turn.generation >= first);
            if let Extent::Page { turns: count, before } = extent {
                turns.retain(|turn| before.is_none_or(|before| turn.id < before));
                turns.drain(..turns.len().saturating_sub(count));
            }
            let entries =
                session.entries.iter().filter(|it| turns.iter().any(|turn| turn.id == it.turn));
            SessionJournal {
                session: session.info.clone(),
                entries: entries.map(|stored| with_images(stored, images)).collect(),
                turns,
            }
        }))
    }

    async fn first_messages(
        &self,
        keys: Vec<SessionKey>,
        max_chars: usize,
    ) -> Result<Vec<Option<String>>> {
        let mut messages = Vec::new();
        for key in keys {
            let journal = self.journal(&key, Extent::SinceReset).await?;
            let mut entries = journal.into_iter().flat_map(|journal| journal.entries);
            messages.push(entries.find_map(|stored| match stored.numbered.entry {
                Entry::Message(it) if !it.hidden => {
                    Some(it.message.text.chars().take(max_chars).collect())
                }
                _ => None,
            }));
        }
        Ok(messages)
    }

    async fn grants(&self, turn: u64) -> Result<Vec<Grant>> {
        let mut state = self.0.lock();
        let of_session = |session: &mut Session| {
            let generation = session.turn(turn)?.turn.generation;
            let entries = session.entries.iter().filter(|stored| stored.generation == generation);
            Some(entries.filter_map(|stored| stored.numbered.entry.clone().into_grant()).collect())
        };
        Ok(state.sessions.iter_mut().find_map(of_session).unwrap_or_default())
    }

    async fn history(&self, request: HistoryRequest) -> Result<History> {
        let mut state = self.0.lock();
        let generation = |it: &mut Session| Some(it.turn(request.turn)?.turn.generation);
        let found = state.sessions.iter_mut().find_map(|it| Some((generation(it)?, &it.entries)));
        let Some((generation, entries)) = found else { return Ok(History::default()) };
        let newest_first = || entries.iter().rev().filter(|stored| stored.generation == generation);
        let (model, entry) = (&request.model, |stored: &StoredEntry| stored.numbered.entry.clone());
        let others = || newest_first().filter(|it| !matches!(it.numbered.entry, Entry::Message(_)));
        let summary = others().find_map(|it| history::summary_for(model, entry(it)));
        let repairs = others().rev().filter_map(|it| history::repair_for(model, it.id, entry(it)));
        let through = request.through;
        let Ok(history) = history::collect(&request, summary, repairs.collect(), |after| {
            let wanted =
                newest_first().filter(move |stored| after < stored.id && stored.id <= through);
            Ok::<_, Infallible>(wanted.filter_map(visible).cloned().map(Ok))
        });
        Ok(history)
    }

    async fn search(
        &self,
        text: &str,
        owner: Option<&str>,
        limit: usize,
    ) -> Result<Vec<SearchHit>> {
        let (state, words, mut hits) =
            (self.0.lock(), words(text).map(fold).collect::<Vec<_>>(), Vec::new());
        for Session { info, entries, .. } in &state.sessions {
            for &StoredEntry { id: message, turn, generation, created, ref numbered, .. } in entries
            {
                if let Entry::Message(entry) = &numbered.entry
                    && let Some(snippet) = snippet(&entry.message.text, &words)
                {
                    let (session, role) = (info.key.clone(), entry.message.role);
                    hits.push(SearchHit {
                        session,
                        message,
                        turn,
                        generation,
                        role,
                        created,
                        snippet,
                    });
                }
            }
        }
        hits.retain(|hit| owner.is_none() || owner == hit.session.owner());
        hits.sort_by_key(|hit| std::cmp::Reverse(hit.message));
        hits.truncate(limit);
        Ok(hits)
    }

    async fn tokens(&self, query: TokenQuery) -> Result<Vec<Token>> {
        Ok(self.0.lock().team.tokens(&query))
    }

    async fn change_token(&self, change: TokenChange, event: AuditEvent) -> Result<bool> {
        let team = &mut self.0.lock().team;
        Ok(team.change_token(change).map(|()| team.record([event])).is_some())
    }

    async fn login(&self, digest: TokenDigest) -> Result<Option<Login>> {
        Ok(self.0.lock().logins.iter().find(|(known, _)| *known == digest).map(|(_, login)| *login))
    }

    async fn set_login(&self, digest: TokenDigest, login: Option<Login>) -> Result<()> {
        let logins = &mut self.0.lock().logins;
        logins.retain(|(known, login)| *known != digest && login.expires > Timestamp::now());
        logins.extend(login.map(|login| (digest, login)));
        Ok(())
    }

    async fn swap_key(&self, swap: KeySwap) -> Result<Option<KeyedRequest>> {
        let keys = &mut self.0.lock().keys;
        keys.retain(|_, request| request.expires > Timestamp::now());
        let found = keys.remove(&swap.key);
        let kept = if found == swap.expected { swap.new } else { found.clone() };
        keys.extend(kept.map(|request| (swap.key, request)));
        Ok(found)
    }

    async fn usage(&self, query: UsageQuery) -> Result<Vec<UsageRow>> {
        Ok(self.0.lock().team.usage(&query))
    }

    async fn audit(&self, query: AuditQuery) -> Result<Vec<AuditRecord>> {
        Ok(self.0.lock().team.audit(&query))
    }

    async fn add_audit(&self, events: Vec<AuditEvent>) -> Result<()> {
        self.0.lock().team.record(events);
        Ok(())
    }

    async fn erase_audit_details(&self, key: &SessionKey) -> Result<()> {
        self.0.lock().team.erase_details(key);
        Ok(())
    }

    async fn send(
        &self,
        run: &str,
        command: Command,
        limit: Duration,
    ) -> Result<Option<CommandReply>> {
        let id = self.0.lock().next_id();
        self.0.lock().commands.insert(id, (SentCommand { id, run: run.to_owned(), command }, None));
        let replied = async {
            while self.0.lock().commands[&id].1.is_none() {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        drop(tokio::time::timeout(limit, replied).await);
        Ok(self.0.lock().commands.remove(&id).and_then(|(_, reply)| reply))
    }

    async fn receive(&self) -> Result<Vec<SentCommand>> {
        let state = self.0.lock();
        let open = state.commands.iter().filter(|(_, (_, reply))| reply.is_none());
        Ok(open.map(|(_, (sent, _))| sent.clone()).collect())
    }

    async fn reply(&self, command: u64, reply: CommandReply) -> Result<()> {
        self.0.lock().commands.entry(command).and_modify(|sent| sent.1 = Some(reply));
        Ok(())
    }

    fn subscribe(&self, topic: Topic) -> BoxStream<'static, ()> {
        poll(&topic, POLL_INTERVAL)
    }

    async fn close(&self) {}
}
