//! The one suite that every implementation of [`Store`] must pass.

use futures_util::StreamExt as _;
use jiff::Timestamp;
use serde_json::{Value, json};
use tackroom_plugin_api::tokens::estimate_tokens;
use tackroom_plugin_api::{
    Binding, HistoryQuery, Media, Message, Role, ToolCall, TurnStatus, Usage,
};

use super::*;
use crate::types::audit::AuditAction;
use crate::types::grant::ActionKind;
use crate::types::records::RequestOutcome;
use crate::types::token::{BudgetPeriod, Spent, TokenDigest, TokenLimits, TokenRole};
use crate::types::usage::UsageGroup;
use crate::types::{Action, PricedUsage};
use crate::types::{AttemptEnd, AttemptRecord, Entry, MessageEntry, Origin, ThreadState, TurnEnd};

pub const MODEL: &str = "acme/large";
pub const HARNESS: &str = "native";

pub fn key(text: &str) -> SessionKey {
    SessionKey::parse(text).unwrap()
}

pub fn message(origin: Origin, message: Message) -> Entry {
    Entry::Message(MessageEntry { model: MODEL.into(), ..MessageEntry::new(origin, message) })
}

pub fn reply(text: &str) -> Entry {
    message(Origin::Attempt, Message::new(Role::Assistant, text))
}

pub fn ended() -> Entry {
    Entry::Ended(TurnEnd { status: TurnStatus::Ok, ..TurnEnd::default() })
}

fn started() -> Entry {
    Entry::AttemptStarted { model: MODEL.into(), harness: HARNESS.into() }
}

pub fn saved(data: Value) -> Entry {
    Entry::BindingSaved { harness: HARNESS.into(), data }
}

pub fn attempt_ended(thread: ThreadState) -> Entry {
    let record = AttemptRecord {
        model: MODEL.into(),
        harness: HARNESS.into(),
        outcome: "ok".into(),
        message: None,
    };
    let (side_effects, truncated, denied, falls_back) = Default::default();
    Entry::AttemptEnded(AttemptEnd { record, side_effects, truncated, denied, falls_back, thread })
}

fn numbered(entries: impl IntoIterator<Item = Entry>) -> Vec<NumberedEntry> {
    let number = |(entry, event)| NumberedEntry { event, first_text_event: 0, entry };
    entries.into_iter().zip(1..).map(number).collect()
}

/// A turn that has begun, with its lease.
pub struct Turn<'a> {
    store: &'a dyn Store,
    pub lease: Lease,
    pub begun: Begun,
}

impl<'a> Turn<'a> {
    pub async fn begin(store: &'a dyn Store, session: &str, prompt: &str) -> Self {
        Self::begin_with(store, session, new_turn(prompt), Message::new(Role::User, prompt)).await
    }

    pub async fn begin_with(
        store: &'a dyn Store,
        session: &str,
        turn: NewTurn,
        prompt: Message,
    ) -> Self {
        let lease = loop {
            match store.acquire(&key(session), LeaseRequest::default()).await.unwrap() {
                Some(lease) => break lease,
                None => tokio::task::yield_now().await,
            }
        };
        let opening = numbered([message(Origin::Prompt, prompt), started()]);
        Self { store, begun: store.begin(&lease, turn, opening).await.unwrap(), lease }
    }

    pub async fn append(&self, entries: impl IntoIterator<Item = Entry>) -> Result<Appended> {
        self.store.append(&self.lease, self.begun.turn, numbered(entries)).await
    }

    async fn read(&self, query: HistoryQuery, model: &str) -> History {
        let (turn, through, model) = (self.begun.turn, self.begun.history_cursor, model.to_owned());
        self.store.history(HistoryRequest { turn, through, query, model }).await.unwrap()
    }

    pub async fn history(&self) -> Vec<Message> {
        self.read(HistoryQuery::default(), MODEL).await.messages
    }
}

pub fn token(secret: &str, limits: TokenLimits) -> Token {
    Token {
        digest: Some(TokenDigest::of(secret)),
        ..Token::new("ann".into(), TokenRole::User, limits)
    }
}

pub async fn change(store: &dyn Store, change: TokenChange) -> bool {
    let event = AuditEvent::new("(local)", AuditAction::TokenUpdated, "ann");
    store.change_token(change, event).await.unwrap()
}

/// Its run is named after its prompt.
pub fn new_turn(run: &str) -> NewTurn {
    let (agent, model, harness) = ("main".into(), MODEL.into(), HARNESS.into());
    NewTurn {
        run: run.chars().take(40).collect(),
        agent,
        model,
        harness,
        token: "ann".into(),
        workspace: "/here".into(),
        ..NewTurn::default()
    }
}

pub async fn turn(store: &dyn Store, session: &str, prompt: &str, answer: &str) {
    Turn::begin(store, session, prompt).await.append([reply(answer), ended()]).await.unwrap();
}

pub fn texts(messages: &[Message]) -> Vec<&str> {
    messages.iter().map(|message| message.text.as_str()).collect()
}

pub async fn stored_texts(store: &dyn Store, session: &str, extent: Extent) -> Vec<String> {
    let entries = store.journal(&key(session), extent).await.unwrap().unwrap().entries;
    let text = |stored: StoredEntry| match stored.numbered.entry {
        Entry::Message(entry) => Some(entry.message.text),
        _ => None,
    };
    entries.into_iter().filter_map(text).collect()
}

pub async fn statuses(store: &dyn Store, session: &str) -> Vec<&'static str> {
    let journal = store.journal(&key(session), Extent::SinceReset).await.unwrap().unwrap();
    journal.turns.iter().map(|turn| turn.status.as_str()).collect()
}

async fn leftovers(store: &dyn Store) -> Vec<Leftover> {
    store.cleanups(Some(&key("s"))).await.unwrap().into_iter().map(|it| it.leftover).collect()
}

fn thread(binding: Value, delete: bool) -> Leftover {
    Leftover::Thread { harness: HARNESS.into(), binding, delete }
}

/// Defines each test once for every store.
macro_rules! for_each_store {
    ($(async fn $name:ident($store:ident) $body:block)*) => {
        $(async fn $name($store: &dyn Store) $body)*

        mod in_memory {
            $(#[tokio::test]
            async fn $name() {
                super::$name(&crate::store::memory::MemoryStore::default()).await;
            })*
        }

        mod in_sqlite {
            $(#[tokio::test]
            async fn $name() {
                let home = tempfile::tempdir().unwrap();
                let home = crate::system::home::Home::new(home.path()).unwrap();
                super::$name(&crate::store::sqlite::SqliteStore::new(home)).await;
            })*
        }

        mod in_postgres {
            $(#[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn $name() {
                let site = crate::store::postgres::tests::Site::new();
                super::$name(&site.store("a")).await;
            })*
        }
    };
}

for_each_store! {
    async fn a_turn_comes_back_whole_with_provider_state_for_its_own_model_only(store) {
        let images = vec![Media::new("image/png", [0, 255, 1]), Media::new("image/gif", [])];
        let prompt = Message { images, ..Message::new(Role::User, "a\0b") };
        let first = Turn::begin_with(store, "s", new_turn("q"), prompt).await;
        let (state, call) = (json!({ "signature": "x" }), ToolCall::new("read", json!({ "path": "f" })));
        let provider_state = Some(state.clone());
        let response = Message { tool_calls: vec![call], provider_state, ..Message::new(Role::Assistant, "") };
        let result = Message { is_error: true, ..Message::new(Role::Tool, "denied") };
        let usage = Some(Usage { input_tokens: 7, ..Usage::default() });
        let end = Entry::Ended(TurnEnd { usage: usage.map(|tokens| PricedUsage { tokens, cost: Some(0.25) }), ..TurnEnd::default() });
        first.append([message(Origin::Attempt, response), message(Origin::Attempt, result), end]).await.unwrap();
        let entries = store.entries(first.begun.turn, 0, Reader::Client).await.unwrap();
        assert_eq!((entries.len(), entries[0].image_count), (5, 2));
        assert_eq!(store.entries(first.begun.turn, entries[2].id, Reader::Runner).await.unwrap(), entries[3..]);
        drop(first);

        let next = Turn::begin(store, "s", "next").await;
        let history = next.history().await;
        assert_eq!((texts(&history), next.begun.history_cursor), (vec!["a\0b", "", "denied"], entries[3].id));
        assert_eq!((&*history[0].images[0].data, &history[1].provider_state), (&[0, 255, 1][..], &Some(state)));
        assert_eq!(next.read(HistoryQuery::default(), "other/large").await.messages[1].provider_state, None);
        let listed = store.turns(TurnQuery::Run("q".into())).await.unwrap();
        assert_eq!((listed[0].turn.usage, listed[0].last_event), (usage, Some(3)));
        assert_eq!(listed[0].turn.cost, Some(0.25));
    }

    async fn a_hidden_message_is_shown_but_is_not_history(store) {
        let unfinished = MessageEntry::new(Origin::Attempt, Message::new(Role::Assistant, "hal"));
        let unfinished = Entry::Message(MessageEntry { hidden: true, ..unfinished });
        Turn::begin(store, "s", "q").await.append([unfinished, ended()]).await.unwrap();
        assert_eq!(texts(&Turn::begin(store, "s", "again").await.history().await), ["q"]);
        assert_eq!(stored_texts(store, "s", Extent::SinceReset).await, ["q", "hal", "again"]);
    }

    async fn history_has_a_prompts_context_and_the_transcript_keeps_it_apart(store) {
        let context = vec![tackroom_plugin_api::PromptContext { plugin: "p".into(), text: "c".into() }];
        let read = tackroom_plugin_api::PromptContext::render(&context) + "more";
        let more = MessageEntry::new(Origin::Steering, Message::new(Role::User, "more"));
        let more = Entry::Message(MessageEntry { context, ..more });
        Turn::begin(store, "s", "q").await.append([more, ended()]).await.unwrap();
        assert_eq!(texts(&Turn::begin(store, "s", "again").await.history().await), ["q", &read]);
        assert_eq!(stored_texts(store, "s", Extent::SinceReset).await, ["q", "more", "again"]);
    }

    async fn usage_is_added_to_an_ended_turn_while_another_holds_the_lease(store) {
        let first = Turn::begin(store, "s", "q").await;
        first.append([ended()]).await.unwrap();
        let id = first.begun.turn;
        drop(first);
        let _second = Turn::begin(store, "s", "again").await;
        let tokens = tackroom_plugin_api::Usage { input_tokens: 2, ..Default::default() };
        for turn in [id, id, id + 1000] {
            let spent = ModelUsage { model: MODEL.into(), usage: PricedUsage { tokens, cost: Some(0.25) } };
            store.add_usage(turn, Account::default(), vec![spent]).await.unwrap();
        }
        assert_eq!(store.usage(UsageQuery::default()).await.unwrap()[0].totals.cost, 0.75);
        let turns = store.journal(&key("s"), Extent::SinceReset).await.unwrap().unwrap().turns;
        assert_eq!((turns[0].usage.unwrap().input_tokens, turns[0].cost), (4, Some(0.5)));
        assert_eq!(turns[1].usage, None);
    }

    async fn usage_outlives_its_session_and_counts_towards_the_budget_of_a_name(store) {
        let spend = |model: &str, input_tokens, cost| {
            let usage = PricedUsage { tokens: Usage { input_tokens, ..Usage::default() }, cost };
            Entry::Usage(ModelUsage { model: model.into(), usage })
        };
        let end = Entry::Ended(TurnEnd { model: Some(MODEL.into()), ..TurnEnd::default() });
        let entries = [spend(MODEL, 1, Some(0.1)), spend(MODEL, 2, Some(0.2)), spend("a/judge", 4, None), end];
        Turn::begin(store, "s", "q").await.append(entries).await.unwrap();
        store.update(&key("s"), SessionUpdate::Delete { by: None }).await.unwrap();

        let report = async |query| {
            let rows = store.usage(query).await.unwrap().into_iter();
            Vec::from_iter(rows.map(|UsageRow { name, totals }| (name, totals.turns, totals.cost, totals.unpriced_tokens)))
        };
        let by = |by| UsageQuery { by, ..UsageQuery::default() };
        assert_eq!(report(by(UsageGroup::Model)).await, [("a/judge".into(), 0, 0.0, 4), (MODEL.into(), 1, 0.3, 0)]);
        assert_eq!(report(by(UsageGroup::Token)).await, [("ann".into(), 1, 0.3, 4)]);
        assert_eq!(report(by(UsageGroup::Agent)).await[0].0, "main");
        let day = report(by(UsageGroup::Day)).await[0].0.parse::<jiff::civil::Date>().unwrap();
        assert_eq!(report(UsageQuery { since: Some(day), until: Some(day), ..Default::default() }).await.len(), 1);
        assert_eq!(report(UsageQuery { since: day.tomorrow().ok(), ..Default::default() }).await, []);
        assert_eq!(report(UsageQuery { token: Some("bob".into()), ..Default::default() }).await, []);

        let limits = TokenLimits { budget: Some(1.0), budget_period: BudgetPeriod::Total, ..Default::default() };
        assert!(change(store, TokenChange::Create(token("secret", limits))).await);
        let found = store.tokens(TokenQuery::Digest(TokenDigest::of("secret"))).await.unwrap();
        assert_eq!(found[0].spent, Some(Spent { cost: 0.3, tokens: 7 }));
    }

    async fn a_name_has_one_active_token_and_only_a_change_that_applies_is_recorded(store) {
        let create = |secret| TokenChange::Create(token(secret, TokenLimits::default()));
        let limit = |expires| TokenChange::Limit { name: "ann".into(), limits: TokenLimits { expires, ..Default::default() } };
        let revoke = || TokenChange::Revoke { name: "ann".into() };
        let past = Some(Timestamp::UNIX_EPOCH);
        for (step, applies) in [
            (revoke(), false),
            (create("one"), true),
            (create("two"), false),
            (limit(past), true),
            (create("three"), true),
            (revoke(), true),
            (revoke(), false),
            (limit(None), false),
            (create("four"), true),
        ] {
            assert_eq!(change(store, step.clone()).await, applies, "{step:?}");
        }
        for (secret, count) in [("one", 0), ("three", 0), ("four", 1)] {
            assert_eq!(store.tokens(TokenQuery::Digest(TokenDigest::of(secret))).await.unwrap().len(), count);
        }
        assert!(store.tokens(TokenQuery::All).await.unwrap().iter().all(Token::is_active));
        assert_eq!(store.audit(AuditQuery::default()).await.unwrap().len(), 5);
    }

    async fn decisions_stay_in_the_audit_record_and_their_details_can_be_erased(store) {
        let action = Some(Action { tool: "exec".into(), summary: "make".into() });
        let closed = Entry::RequestClosed { id: 1, outcome: RequestOutcome::Approved, by: Some("bob".into()), action };
        Turn::begin(store, "s", "q").await.append([closed, ended()]).await.unwrap();
        store.update(&key("s"), SessionUpdate::Delete { by: Some("ann".into()) }).await.unwrap();
        let events = async |query| Vec::from_iter(store.audit(query).await.unwrap().into_iter().map(|it| it.event));
        let deleted = AuditEvent::new("ann", AuditAction::SessionDeleted, "s");
        let approved = AuditEvent::new("bob", AuditAction::Approved, "exec");
        let approved = AuditEvent { session: Some("s".into()), run: Some("q".into()), ..approved };
        assert_eq!(events(AuditQuery::default()).await, [deleted.clone(), approved.clone().details("make")]);

        store.erase_audit_details(&key("s")).await.unwrap();
        let newest = store.audit(AuditQuery { limit: Some(1), ..Default::default() }).await.unwrap();
        assert_eq!(events(AuditQuery { before: Some(newest[0].id), ..Default::default() }).await, [approved]);
        assert_eq!(events(AuditQuery { actor: Some("ann".into()), ..Default::default() }).await, [deleted]);
        assert_eq!(events(AuditQuery { action: Some(AuditAction::Denied), ..Default::default() }).await, []);
        assert_eq!(events(AuditQuery { since: Some(Timestamp::MAX), ..Default::default() }).await, []);
    }

    async fn a_login_lasts_until_it_is_removed_and_expired_ones_go_with_the_next_change(store) {
        let [old, new] = ["old", "new"].map(TokenDigest::of);
        let login = Login { token: Some(TokenDigest::of("secret")), expires: "9000-01-01T00:00Z".parse().unwrap() };
        store.set_login(old, Some(Login { token: None, expires: Timestamp::UNIX_EPOCH })).await.unwrap();
        store.set_login(new, Some(login)).await.unwrap();
        assert_eq!((store.login(old).await.unwrap(), store.login(new).await.unwrap()), (None, Some(login)));
        store.set_login(new, None).await.unwrap();
        assert_eq!(store.login(new).await.unwrap(), None);
    }

    async fn pages_of_turns_cover_a_session_across_its_resets(store) {
        for n in 1..=5 {
            turn(store, "s", &format!("q{n}"), &format!("a{n}")).await;
            turn(store, "other", "x", "y").await;
            if n == 2 {
                store.update(&key("s"), SessionUpdate::Reset).await.unwrap();
            }
        }
        let mut before = None;
        for expected in [&["q4", "a4", "q5", "a5"][..], &["q2", "a2", "q3", "a3"], &["q1", "a1"], &[]] {
            let page = Extent::Page { turns: 2, before };
            assert_eq!(stored_texts(store, "s", page).await, expected);
            before = store.journal(&key("s"), page).await.unwrap().unwrap().turns.first().map(|it| it.id);
        }
    }

    async fn an_owner_finds_only_her_own_sessions(store) {
        for session in ["token:ann:s", "token:anna:s", "s"] {
            turn(store, session, "apple pie", "a").await;
        }
        let page = SessionQuery::Page { owner: Some("ann".into()), limit: 9, before: None };
        assert_eq!(Vec::from_iter(store.sessions(page).await.unwrap().into_iter().map(|it| it.key)), [key("token:ann:s")]);
        for text in ["apple", "pi"] {
            let hits = store.search(text, Some("ann"), 1).await.unwrap();
            assert_eq!(hits[0].session, key("token:ann:s"));
        }
    }

    async fn a_budget_keeps_the_newest_whole_turns_and_the_summary(store) {
        for n in 1..=3 {
            turn(store, "s", &format!("q{n}"), &format!("a{n}")).await;
        }
        let (turn, each) = (Turn::begin(store, "s", "q4").await, estimate_tokens(&Message::new(Role::User, "a1")));
        let read = async |after, max_tokens| turn.read(HistoryQuery { after, max_tokens, raw: false }, MODEL).await;
        let cut = read(0, Some(each * 5)).await;
        assert_eq!((texts(&cut.messages), cut.truncated), (vec!["q2", "a2", "q3", "a3"], true));
        assert!(!read(0, Some(each * 6)).await.truncated);
        assert_eq!(read(0, Some(each)).await.messages, []);
        assert_eq!(read(u64::MAX, None).await.messages, []);

        let through = turn.history().await[1].id;
        turn.append([Entry::Compacted { summary: Some("earlier".into()), through, only_for: None }]).await.unwrap();
        let cut = read(0, Some(each * 4)).await;
        assert_eq!((cut.summary.as_deref(), texts(&cut.messages)), (Some("earlier"), vec!["q3", "a3"]));
        let unseen = read(through, None).await;
        assert_eq!((unseen.summary, unseen.messages.len()), (None, 4));
    }

    async fn a_repair_and_its_summary_come_back_only_to_their_model(store) {
        turn(store, "s", "q1", "a1").await;
        let first = Turn::begin(store, "s", "q2").await;
        let (through, model) = (first.history().await[1].id, MODEL.to_owned());
        let summary = Entry::Compacted { summary: Some("gist".into()), through, only_for: Some(model.clone()) };
        let repaired = Entry::Repaired { model, note: String::new(), data: json!(1) };
        first.append([summary, repaired, reply("a2"), ended()]).await.unwrap();
        drop(first);

        let second = Turn::begin(store, "s", "q3").await;
        let History { summary, messages, repairs, .. } = second.read(HistoryQuery::default(), MODEL).await;
        assert_eq!((summary.as_deref(), texts(&messages)), (Some("gist"), vec!["q2", "a2"]));
        assert_eq!((repairs.len(), &repairs[0].data), (1, &json!(1)));
        assert!((messages[0].id..messages[1].id).contains(&repairs[0].id));
        let other = second.read(HistoryQuery::default(), "other/model").await;
        assert_eq!((other.summary, other.messages.len(), other.repairs), (None, 4, Vec::new()));
    }

    async fn a_thread_is_uncertain_until_an_attempt_establishes_what_it_holds(store) {
        let first = Turn::begin(store, "s", "q1").await;
        let falls_back = [attempt_ended(ThreadState::Current), reply("from elsewhere"), ended()];
        first.append([saved(json!(1)), reply("a1")].into_iter().chain(falls_back)).await.unwrap();
        drop(first);

        let second = Turn::begin(store, "s", "q2").await;
        let binding = Binding { data: json!(1), cursor: second.history().await[1].id };
        assert_eq!(second.begun.threads[HARNESS], Thread { binding: binding.clone(), uncertain: false });
        second.append([attempt_ended(ThreadState::Unchanged), ended()]).await.unwrap();
        drop(second);
        // This turn's host dies without having saved anything.
        assert!(!Turn::begin(store, "s", "q3").await.begun.threads[HARNESS].uncertain);

        let fourth = Turn::begin(store, "s", "q4").await;
        assert_eq!(fourth.begun.threads[HARNESS], Thread { binding, uncertain: true });
        fourth.append([Entry::ThreadRetired { harness: HARNESS.into() }, saved(json!(2))]).await.unwrap();
        fourth.append([attempt_ended(ThreadState::Current), ended()]).await.unwrap();
        drop(fourth);
        assert_eq!(leftovers(store).await, [thread(json!(1), false)]);
        store.finish_cleanup(store.cleanups(None).await.unwrap()[0].id).await.unwrap();

        let fifth = Turn::begin(store, "s", "q5").await;
        assert!(fifth.begun.threads[HARNESS].uncertain && !fifth.begun.has_cleanups);
        fifth.append([saved(Value::Null)]).await.unwrap();
        drop(fifth);
        assert!(Turn::begin(store, "s", "q6").await.begun.threads.is_empty());
    }

    async fn a_lease_is_exclusive_and_its_end_interrupts_a_running_turn(store) {
        let first = Turn::begin(store, "s", "q1").await;
        assert!(store.acquire(&key("s"), LeaseRequest::default()).await.unwrap().is_none());
        assert!(store.acquire(&key("S"), LeaseRequest::default()).await.unwrap().is_some());
        assert_eq!(statuses(store, "s").await, ["running"]);
        let (id, epoch) = (first.begun.turn, first.lease.epoch);
        drop(first);
        assert_eq!(statuses(store, "s").await, ["interrupted"]);
        let second = Turn::begin(store, "s", "q2").await;
        assert!(second.lease.epoch > epoch && second.lease.unfinished_turn == Some(id));
        assert_eq!(statuses(store, "s").await, ["interrupted", "running"]);
    }

    async fn a_holder_that_lost_its_lease_can_write_nothing(store) {
        let mut frozen = Turn::begin(store, "s", "q1").await;
        frozen.lease.guard = Box::new(());
        turn(store, "s", "q2", "a2").await;
        let lost = StoreError::LeaseLost(key("s"));
        assert_eq!(frozen.append([reply("late")]).await.unwrap_err(), lost);
        assert_eq!(store.begin(&frozen.lease, new_turn("q3"), Vec::new()).await.unwrap_err(), lost);
        assert_eq!(stored_texts(store, "s", Extent::Everything).await, ["q1", "q2", "a2"]);
    }

    async fn of_two_turns_with_one_id_only_the_first_begins(store) {
        let twin = || NewTurn { id_may_be_taken: true, ..new_turn("run") };
        drop(Turn::begin_with(store, "a", twin(), Message::default()).await);
        let lease = store.acquire(&key("b"), LeaseRequest::default()).await.unwrap().unwrap();
        assert_eq!(store.begin(&lease, twin(), Vec::new()).await, Err(StoreError::TurnGivenUp));
        assert_eq!(store.sessions(SessionQuery::Key(key("b"))).await.unwrap(), []);
    }

    async fn a_reset_during_a_turn_leaves_that_turn_in_the_old_generation(store) {
        let running = Turn::begin(store, "s", "q1").await;
        running.append([saved(json!(1))]).await.unwrap();
        assert!(store.update(&key("s"), SessionUpdate::Reset).await.unwrap());
        let late = [reply("late"), saved(json!(2)), attempt_ended(ThreadState::Current), ended()];
        assert!(running.append(late).await.unwrap().was_reset);
        drop(running);
        assert_eq!(leftovers(store).await, [thread(json!(1), false), thread(json!(2), false)]);

        let Begun { history_cursor, threads, has_cleanups, .. } = Turn::begin(store, "s", "fresh").await.begun;
        assert_eq!((history_cursor, threads.len(), has_cleanups), (0, 0, true));
        assert_eq!(stored_texts(store, "s", Extent::SinceReset).await, ["fresh"]);
        assert_eq!(stored_texts(store, "s", Extent::AllText).await, ["q1", "late", "fresh"]);
    }

    async fn a_delete_ends_the_lease_and_lists_what_is_left_to_remove(store) {
        let mut running = Turn::begin(store, "s", "q1").await;
        running.append([saved(json!(1))]).await.unwrap();
        assert!(store.update(&key("s"), SessionUpdate::Delete { by: None }).await.unwrap());
        assert!(!store.update(&key("s"), SessionUpdate::Delete { by: None }).await.unwrap());
        assert_eq!(store.journal(&key("s"), Extent::Everything).await.unwrap(), None);
        assert_eq!(store.turns(TurnQuery::Run("q1".into())).await.unwrap(), []);
        assert_eq!(store.search("q1", None, 9).await.unwrap(), []);
        assert_eq!(leftovers(store).await, [thread(json!(1), true), Leftover::Files]);

        running.lease.guard = Box::new(());
        turn(store, "s", "fresh", "a").await;
        assert_eq!(running.append([reply("late")]).await.unwrap_err().code(), "lease_lost");
        store.erase_deleted().await.unwrap();
        assert_eq!(stored_texts(store, "s", Extent::Everything).await, ["fresh", "a"]);
    }

    async fn sessions_are_listed_by_last_use_and_continued_by_agent_and_workspace(store) {
        let expires = Timestamp::from_millisecond(1000).unwrap();
        let begin = async |session, turn| drop(Turn::begin_with(store, session, turn, Message::default()).await);
        turn(store, "a", "q", "a").await;
        begin("b", NewTurn { agent: "ops".into(), workspace: "/there".into(), ..new_turn("q") }).await;
        turn(store, "a", "q", "a").await;
        begin("brief", NewTurn { expires: Some(expires), ..new_turn("q") }).await;
        store.update(&key("a"), SessionUpdate::ChooseModel(Some("acme/small".into()))).await.unwrap();

        let page = store.sessions(SessionQuery::Page { owner: None, limit: 2, before: None }).await.unwrap();
        assert_eq!([&page[0].key, &page[1].key], [&key("brief"), &key("a")]);
        assert_eq!((page[1].turns, page[1].chosen_model.as_deref()), (2, Some("acme/small")));
        let keys = async |query| -> Vec<_> {
            store.sessions(query).await.unwrap().iter().map(|it| it.key.to_string()).collect()
        };
        assert_eq!(keys(SessionQuery::Page { owner: None, limit: usize::MAX, before: Some(page[1].position) }).await, ["b"]);
        let latest = |agent: Option<&str>, workspace: Option<&str>| {
            keys(SessionQuery::Latest { agent: agent.map(Into::into), workspace: workspace.map(Into::into) })
        };
        assert_eq!([latest(None, None).await, latest(None, Some("/here")).await], [["a"], ["a"]]);
        assert_eq!([latest(Some("ops"), None).await, latest(None, Some("/there")).await], [["b"], ["b"]]);
        assert_eq!(latest(Some("ops"), Some("/here")).await, [""; 0]);
        let lasting = |workspace: Option<&str>, before| {
            keys(SessionQuery::Lasting { workspace: workspace.map(Into::into), limit: 9, before })
        };
        assert_eq!(lasting(None, None).await, ["a", "b"]);
        assert_eq!([lasting(Some("/there"), None).await, lasting(None, Some(page[1].position)).await], [["b"], ["b"]]);
        assert_eq!(keys(SessionQuery::Expired(expires)).await, ["brief"]);
        assert_eq!(keys(SessionQuery::Expired(Timestamp::UNIX_EPOCH)).await, [""; 0]);
    }

    async fn the_first_message_is_the_first_since_the_last_reset(store) {
        let first = async || store.first_messages(vec![key("none"), key("a")], 4).await.unwrap().remove(1);
        assert_eq!(first().await, None);
        turn(store, "a", "Grüße", "a").await;
        turn(store, "a", "later", "a").await;
        assert_eq!(first().await.as_deref(), Some("Grüß"));
        store.update(&key("a"), SessionUpdate::Reset).await.unwrap();
        assert_eq!(first().await, None);
    }

    async fn grants_hold_for_their_session_until_it_is_reset(store) {
        let (kinds, workspace) = (vec![ActionKind::FileChanges], "/here".to_owned());
        let grant = Grant { kinds, workspace, was_sandboxed: true, needed_admin: false };
        let granting = Turn::begin(store, "a", "one").await;
        granting.append([Entry::Granted(grant.clone())]).await.unwrap();
        drop(granting);
        let seen_by = async |name| store.grants(Turn::begin(store, name, "next").await.begun.turn).await.unwrap();
        assert_eq!((seen_by("a").await, seen_by("b").await), (vec![grant], vec![]));
        store.update(&key("a"), SessionUpdate::Reset).await.unwrap();
        assert_eq!(seen_by("a").await, []);
    }

    async fn running_turns_are_listed_however_many_have_ended_since(store) {
        let _running = Turn::begin(store, "a", "long").await;
        for prompt in ["one", "two", "three"] {
            turn(store, "b", prompt, "a").await;
        }
        let runs = async |session: Option<&str>, since| -> Vec<_> {
            let query = TurnQuery::Recent { session: session.map(key), since, limit: 2 };
            store.turns(query).await.unwrap().into_iter().map(|info| info.turn.run).collect()
        };
        assert_eq!(runs(None, Timestamp::UNIX_EPOCH).await, ["long", "two", "three"]);
        assert_eq!(runs(Some("b"), Timestamp::UNIX_EPOCH).await, ["two", "three"]);
        assert_eq!(runs(None, Timestamp::MAX).await, ["long"]);
        let unfinished = async |session| store.turns(TurnQuery::Unfinished(key(session))).await.unwrap().len();
        assert_eq!([unfinished("a").await, unfinished("b").await], [1, 0]);
    }

    async fn an_idempotency_key_changes_only_from_what_was_expected_and_expires(store) {
        let request = |run: &str, second| {
            let expires = Timestamp::from_second(second).unwrap();
            let (run, held_until) = (run.to_owned(), Some(expires));
            Some(KeyedRequest { request: [7; 32], run, after: 2, held_until, expires })
        };
        let swap = async |key, expected: &Option<_>, new: &Option<_>| {
            let (expected, new) = (expected.clone(), new.clone());
            store.swap_key(KeySwap { key: [key; 32], expected, new }).await.unwrap()
        };
        let (first, second, expired) = (request("a", 1 << 35), request("b", 1 << 35), request("c", 1));
        let (one, other) = tokio::join!(swap(1, &None, &first), swap(1, &None, &first));
        assert_eq!(Vec::from_iter(one.into_iter().chain(other)), first.as_slice());
        assert_eq!(swap(1, &second, &None).await, first);
        assert_eq!(swap(2, &None, &expired).await, None);
        assert_eq!(swap(1, &first, &second).await, first);
        assert_eq!(swap(1, &second, &None).await, second);
        assert_eq!([swap(1, &None, &None).await, swap(2, &None, &None).await], [None, None]);
    }

    async fn a_command_reaches_its_receiver_once_and_brings_the_reply_back(store) {
        let refusal = Err(TurnError { code: "cannot_steer".into(), message: "no".into(), retry_after_ms: None });
        let sending = store.send("run", Command::Steer("left".into()), Duration::from_secs(60));
        let receiving = async {
            let mut changes = store.subscribe(Topic::Commands);
            let sent = loop {
                changes.next().await;
                if let Some(sent) = store.receive().await.unwrap().pop() {
                    break sent;
                }
            };
            assert_eq!((sent.run.as_str(), &sent.command), ("run", &Command::Steer("left".into())));
            store.reply(sent.id, refusal.clone()).await.unwrap();
            assert_eq!(store.receive().await.unwrap(), []);
        };
        assert_eq!(tokio::join!(sending, receiving).0.unwrap(), Some(refusal));
        assert_eq!(store.send("nobody", Command::Cancel, Duration::ZERO).await.unwrap(), None);
        assert_eq!(store.receive().await.unwrap(), []);
    }

    async fn a_search_finds_plain_text_in_any_script_newest_first(store) {
        turn(store, "a", "Die STRASSE, ÜBER\0dem Fluss", "我们明天去北京开会").await;
        let found = async |text: &str, limit| -> Vec<_> {
            store.search(text, None, limit).await.unwrap().into_iter().map(|hit| hit.snippet).collect()
        };
        assert_eq!(found("fluss über", 9).await, ["Die STRASSE, ÜBER dem Fluss"]);
        assert_eq!(found("北京", 9).await, ["我们明天去北京开会"]);
        let code = r#"say "NEAR(a*" OR text:-x"#;
        turn(store, "b", code, &format!("{} Fluss {}", "é".repeat(99), "y".repeat(999))).await;
        for text in [r#""NEAR(a*"#, "OR", "text:-x", "\"", "*"] {
            assert_eq!(found(text, 9).await, [code], "{text}");
        }
        for text in ["", " \0", "fluss OR 北京", "fl%s"] {
            assert_eq!(found(text, 9).await, [""; 0], "{text}");
        }
        let long = format!("…{} Fluss {}…", "é".repeat(39), "y".repeat(114));
        assert_eq!(found("luss", 9).await.len(), 2);
        assert_eq!(found("fluss", 1).await, [long]);
    }
}
