//! Plays random sequences of commands and faults against one session, and compares what happens
//! with a simple model of it.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use futures_util::StreamExt as _;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tackroom_plugin_api::{Failure, FailureKind, Outcome, Role, TurnStatus};

use super::puppet::*;
use crate::host::Host;
use crate::session::RunningTurn;
use crate::store::Store;
use crate::store::memory::MemoryStore;
use crate::store::postgres::tests::Site;
use crate::store::sqlite::SqliteStore;
use crate::system::home::Home;
use crate::types::records::{TurnState, TurnUpdate};
use crate::types::{Answer, Command, ErrorCode, TurnEvent, TurnResult};

#[derive(Debug, Clone, Copy)]
enum Step {
    /// Without a harness, the turn has the agent's chain of fallbacks.
    Start(Option<&'static str>),
    Say,
    Call,
    Approve(bool, Via),
    Steer(Via),
    ReadSteering,
    Complete,
    Fail(FailureKind),
    Cancel(Via),
    Reset(Via),
    Delete(Via),
    RefuseResets(bool),
    Reload,
    Crash,
}

/// Which host a command is given to.
#[derive(Debug, Clone, Copy)]
enum Via {
    SameHost,
    OtherHost,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let via = || prop_oneof![3 => Just(Via::SameHost), 1 => Just(Via::OtherHost)];
    let step = prop_oneof![
        8 => proptest::sample::select(&[None, None, Some(EAGER), Some(LAZY)][..]).prop_map(Step::Start),
        6 => Just(Step::Say),
        3 => Just(Step::Call),
        4 => (any::<bool>(), via()).prop_map(|(yes, via)| Step::Approve(yes, via)),
        3 => via().prop_map(Step::Steer),
        2 => Just(Step::ReadSteering),
        7 => Just(Step::Complete),
        5 => Just(Step::Fail(FailureKind::RateLimit)),
        1 => Just(Step::Fail(FailureKind::HarnessFailure)),
        2 => via().prop_map(Step::Cancel),
        1 => via().prop_map(Step::Reset),
        1 => via().prop_map(Step::Delete),
        1 => any::<bool>().prop_map(Step::RefuseResets),
        1 => Just(Step::Reload),
        1 => Just(Step::Crash),
    ];
    proptest::collection::vec(step, 0..80)
}

/// A turn that has been started, with what the model expects of it.
struct ModelTurn {
    handle: RunningTurn,
    events: Vec<TurnEvent>,
    prompt: String,
    said: Vec<String>,
    steering: Vec<String>,
    /// The words of its prompt, its replies, its steering and its approved calls.
    words: Vec<String>,
    status: Option<TurnStatus>,
    was_reset: bool,
}

struct Model {
    rig: Rig,
    words_made: usize,
    /// The words since the last reset that no later history may lack: those of the finished turns,
    /// and the prompts and steering of the interrupted ones.
    remembered: Vec<String>,
    /// The calls that were approved, which are all that may run.
    approved: Vec<String>,
}

/// The hosts between two crashes.
struct Life<'a> {
    model: &'a mut Model,
    host: Host,
    other: Host,
    /// The first of them runs, and the rest wait.
    turns: VecDeque<ModelTurn>,
    attempt: Option<Waiting>,
    /// The id of the open approval, with the word of its call.
    approval: Option<(u64, String)>,
}

impl Life<'_> {
    fn word(&mut self) -> String {
        self.model.words_made += 1;
        format!("#{}", self.model.words_made)
    }

    fn via(&self, via: Via) -> &Host {
        match via {
            Via::SameHost => &self.host,
            Via::OtherHost => &self.other,
        }
    }

    async fn play(&mut self, step: Step) {
        match step {
            Step::Start(harness) => {
                let prompt = self.word();
                let mut request = request(&prompt);
                request.model = harness.map(|harness| format!("{harness}/alone"));
                let (handle, words) = (self.host.start(request), vec![prompt.clone()]);
                let (events, said, steering, status, was_reset) = Default::default();
                self.turns.push_back(ModelTurn {
                    handle,
                    steering,
                    events,
                    prompt,
                    said,
                    words,
                    status,
                    was_reset,
                });
            }
            Step::Reset(via) => {
                self.accept(self.via(via).reset_session(&key()).await);
                self.model.remembered.clear();
                self.turns.front_mut().into_iter().for_each(|running| running.was_reset = true);
            }
            // Another host cannot see the turns that wait here, so they would race its delete.
            Step::Delete(Via::OtherHost) if self.turns.len() > 1 => {}
            Step::Delete(via) => {
                self.accept(self.via(via).delete_session(&key()).await);
                for turn in self.turns.drain(..) {
                    assert_eq!(turn.handle.result().await.status, TurnStatus::Cancelled);
                }
                (self.attempt, self.approval) = (None, None);
                self.model.remembered.clear();
                assert_eq!(self.other.sessions().unwrap().session(&key()).await.unwrap(), None);
            }
            Step::RefuseResets(refuses) => self.model.rig.world.lock().refuses_resets = refuses,
            Step::Reload => assert_eq!(self.host.reload().await, [""; 0]),
            step => {
                if let Some(attempt) = self.attempt.take() {
                    self.attempt = self.play_in(attempt, step).await;
                    self.approval.take_if(|_| self.attempt.is_none());
                }
            }
        }
        self.settle().await;
    }

    /// A reset or delete may fail only if there is no session, or a harness keeps its thread.
    fn accept(&self, done: Result<(), crate::types::Error>) {
        match done.map_err(|error| error.code()) {
            Ok(()) | Err(ErrorCode::SessionNotFound) => {}
            Err(code) => assert!(
                code == ErrorCode::HarnessFailure && self.model.rig.world.lock().refuses_resets
            ),
        }
    }

    /// Gives the attempt back if it goes on.
    async fn play_in(&mut self, attempt: Waiting, step: Step) -> Option<Waiting> {
        let word = self.word();
        let command =
            async |host: &Host, command| host.turns().command(&attempt.run, command).await.unwrap();
        match step {
            Step::Say => {
                attempt.tell(Instruction::Say(word.clone())).await;
                self.turns[0].said.push(word.clone());
                self.turns[0].words.push(word);
            }
            Step::Call if self.approval.is_none() => {
                attempt.tell(Instruction::Call(word.clone())).await;
                let turn = &mut self.turns[0];
                while self.approval.is_none() {
                    turn.events.push(turn.handle.next_event().await.unwrap());
                    if let Some(TurnEvent::Approval { request, .. }) = turn.events.last() {
                        self.approval = Some((*request, word.clone()));
                    }
                }
            }
            Step::Approve(yes, via) if let Some((request, word)) = self.approval.take() => {
                self.model.approved.extend(yes.then(|| word.clone()));
                self.turns[0].words.extend(yes.then_some(word));
                let (answer, by) = (Answer::Decision(yes.into()), "test".to_owned());
                command(self.via(via), Command::Answer { request, answer, by }).await;
                attempt.tell(Instruction::AwaitCall).await;
            }
            Step::Steer(via) => {
                command(self.via(via), Command::Steer(word.clone())).await;
                self.turns[0].steering.push(word.clone());
                self.turns[0].words.push(word);
            }
            Step::ReadSteering => attempt.tell(Instruction::ReadSteering).await,
            Step::Complete => {
                let turn = &mut self.turns[0];
                turn.status =
                    Some(if turn.said.is_empty() { TurnStatus::Failed } else { TurnStatus::Ok });
                attempt.tell(Instruction::End(Ok(Outcome::Completed))).await;
                return None;
            }
            Step::Fail(kind) => {
                self.turns[0].status = Some(TurnStatus::Failed);
                attempt.tell(Instruction::End(Err(Failure::new(kind, "as told")))).await;
                return None;
            }
            Step::Cancel(via) => {
                self.turns[0].status = Some(TurnStatus::Cancelled);
                command(self.via(via), Command::Cancel).await;
                return None;
            }
            _ => {}
        }
        Some(attempt)
    }

    /// Waits until an attempt waits for instructions, or no turn is left.
    async fn settle(&mut self) {
        while let Some(turn) = self.turns.front_mut() {
            match &self.attempt {
                Some(attempt) if attempt.run == turn.handle.id() => return self.check_thread(),
                _ => {}
            }
            tokio::select! {
                attempt = self.model.rig.attempts.recv(), if self.attempt.is_none() => self.attempt = attempt,
                event = turn.handle.next_event() => match event {
                    Some(event) => turn.events.push(event),
                    None => self.check_ended_turn().await,
                },
            }
        }
    }

    fn check_thread(&self) {
        let (Some(Waiting { thread, expected, .. }), turn) = (&self.attempt, &self.turns[0]) else {
            return;
        };
        // The order can differ, because history puts each result straight after its call.
        let distinct: HashSet<_> = thread.iter().collect();
        assert_eq!(distinct, expected.iter().collect(), "the thread must hold each message");
        assert_eq!(distinct.len(), thread.len(), "{thread:?} must hold no message twice");
        assert!(thread.contains(&turn.prompt));
        assert!(turn.was_reset || self.model.remembered.iter().all(|word| thread.contains(word)));
    }

    async fn check_ended_turn(&mut self) {
        let ModelTurn { handle, events, said, words: mut expected, status, was_reset, .. } =
            self.turns.pop_front().unwrap();
        let result = handle.result().await;
        assert_eq!((Some(result.status), &result.text), (status, &said.join("\n\n")), "{result:?}");
        self.check_views_agree(&result, &events).await;

        let export = self.other.sessions().unwrap().export(&key()).await.unwrap();
        let stored = export.turns.iter().find(|turn| turn.run == result.run).unwrap();
        assert_eq!(
            (stored.status, &stored.error),
            (TurnState::Ended(result.status), &result.error)
        );
        assert_eq!(stored.attempts.as_ref(), Some(&result.attempts));
        let messages: Vec<_> = export.messages.iter().filter(|it| it.turn == stored.id).collect();
        let results = messages.iter().filter(|it| it.message.role == Role::Tool).count();
        assert_eq!((results, stored.approvals.len()), (result.tools.len(), result.tools.len()));
        let mut found: Vec<_> = messages.iter().flat_map(|it| words(&it.message.text)).collect();
        found.sort();
        expected.sort();
        assert_eq!(found, expected, "the transcript must hold each message exactly once");
        self.model.remembered.extend(expected.into_iter().filter(|_| !was_reset));
    }

    /// The other host has only the journal to go by.
    async fn check_views_agree(&self, result: &TurnResult, events: &[TurnEvent]) {
        let split = |events: &[TurnEvent]| {
            let (mut text, mut others) = (String::new(), Vec::new());
            events.iter().for_each(|event| match event {
                TurnEvent::Text { text: more } => text += more,
                other => others.push(other.clone()),
            });
            (text, others)
        };
        let turns = self.other.turns();
        let (summary, stored) = turns.get(&result.run).await.unwrap();
        assert_eq!(stored.as_ref(), Some(result));
        let mut updates: Vec<_> =
            turns.follow(&result.run, 0).await.unwrap().unwrap().collect().await;
        assert!(updates.is_sorted_by_key(|(id, _)| *id));
        assert_eq!(
            updates.pop(),
            Some((summary.last_event_id, TurnUpdate::Result(result.clone().into())))
        );
        let replayed = updates.into_iter().map(|(_, update)| match update {
            TurnUpdate::Event(event) => event,
            other => panic!("{other:?}"),
        });
        assert_eq!(split(&replayed.collect::<Vec<_>>()), split(events));
        assert_eq!(split(events).0, result.text);
    }
}

fn play(steps: &[Step], open_store: impl Fn() -> Arc<dyn Store>, after_crash: impl Fn()) {
    let mut model =
        Model { rig: Rig::new(), words_made: 0, remembered: Vec::new(), approved: Vec::new() };
    let ending =
        [Step::Crash, Step::RefuseResets(false), Step::Start(None), Step::Delete(Via::SameHost)];
    let steps = [steps, &ending].concat();
    for steps in steps.split(|step| matches!(step, Step::Crash)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let [host, other] = [(); 2].map(|()| model.rig.host(open_store()).build().unwrap());
        let mut life = Life {
            model: &mut model,
            host,
            other,
            turns: VecDeque::new(),
            attempt: None,
            approval: None,
        };
        runtime.block_on(async {
            for step in steps {
                life.play(*step).await;
            }
        });
        if let Some(running) = life.turns.front().filter(|turn| !turn.was_reset) {
            life.model.remembered.extend(running.steering.iter().chain([&running.prompt]).cloned());
        }
        // Dropping the runtime ends every task where it stands, as a kill would.
        drop(runtime);
        after_crash();
    }
    let world = model.rig.world.lock();
    assert_eq!(world.effects, model.approved, "each approved call must run once, and no other");
    // The lazy harness never tells the host of a thread whose attempt fails.
    let left: Vec<_> = world.threads.keys().filter(|name| name.starts_with(EAGER)).collect();
    assert_eq!(left, [""; 0], "a delete must remove every thread that the host knows of");
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(12),
        failure_persistence: None,
        ..ProptestConfig::with_cases(cases)
    }
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn views_agree_and_nothing_runs_or_is_heard_twice(steps in steps()) {
        let store = MemoryStore::default();
        play(&steps, || Arc::new(store.clone()), || ());
    }
}

proptest! {
    #![proptest_config(config(25))]

    #[test]
    fn the_same_holds_in_sqlite(steps in steps()) {
        let home = tempfile::tempdir().unwrap();
        play(&steps, || Arc::new(SqliteStore::new(Home::new(home.path()).unwrap())), || ());
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_same_holds_in_postgres() {
    let site = Site::new();
    proptest!(config(15), |(steps in steps())| {
        play(&steps, || Arc::new(site.store("a")), || site.expire_leases());
    });
}
