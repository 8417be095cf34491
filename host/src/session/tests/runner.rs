//! The queue, the rule for native threads, and the edges of a turn.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tackroom_plugin_api::{CANCEL_GRACE, Failure, FailureKind, Outcome, TurnStatus};

use super::puppet::*;
use crate::host::Host;
use crate::session::{QueueLimits, RunningTurn};
use crate::store::memory::MemoryStore;
use crate::store::{SessionUpdate, Store};
use crate::turn::NOT_RUN;
use crate::types::{Answer, Command, SessionKey, TurnEvent, TurnRequest};

fn rig() -> (Rig, MemoryStore, Host) {
    let (rig, store) = (Rig::new(), MemoryStore::default());
    let host = rig.host(Arc::new(store.clone())).build().unwrap();
    (rig, store, host)
}

fn rate_limit() -> Instruction {
    Instruction::End(Err(Failure::new(FailureKind::RateLimit, "as told")))
}

async fn next_attempt(rig: &mut Rig) -> Waiting {
    rig.attempts.recv().await.unwrap()
}

async fn answer(attempt: Waiting, word: &str) {
    attempt.tell(Instruction::Say(word.into())).await;
    attempt.tell(Instruction::End(Ok(Outcome::Completed))).await;
}

/// Runs a whole turn, and says whether its harness was offered a binding.
async fn resumes(rig: &mut Rig, host: &Host, request: TurnRequest) -> bool {
    let (turn, attempt) = (host.start(request), next_attempt(rig).await);
    let was_resumed = attempt.was_resumed;
    answer(attempt, "done").await;
    assert_eq!(turn.result().await.status, TurnStatus::Ok);
    was_resumed
}

async fn open_approval(turn: &mut RunningTurn, attempt: &Waiting) -> u64 {
    attempt.tell(Instruction::Call("#effect".into())).await;
    loop {
        if let TurnEvent::Approval { request, .. } = turn.next_event().await.unwrap() {
            return request;
        }
    }
}

async fn transcript(host: &Host) -> Vec<String> {
    let shown = host.sessions().unwrap().show(&key()).await.unwrap();
    shown.messages.into_iter().map(|stored| stored.message.text).collect()
}

#[tokio::test]
async fn a_thread_is_resumed_after_a_success_a_model_failure_or_a_late_cancel_and_not_otherwise() {
    let broken = Instruction::End(Err(Failure::harness("as told")));
    let said = Instruction::Say("#some".into());
    for (before_cancel, is_resumed) in
        [(Some(rate_limit()), true), (Some(said), true), (Some(broken), false), (None, false)]
    {
        let (mut rig, _, host) = rig();
        let eager = || request("#again").model("eager/alone");
        assert!(!resumes(&mut rig, &host, eager()).await);
        let (turn, attempt) = (host.start(eager()), next_attempt(&mut rig).await);
        assert!(attempt.was_resumed);
        let ends_by_itself = matches!(before_cancel, Some(Instruction::End(_)));
        if let Some(instruction) = before_cancel {
            attempt.tell(instruction).await;
        }
        if !ends_by_itself {
            turn.control().cancel();
        }
        turn.result().await;
        assert_eq!(resumes(&mut rig, &host, eager()).await, is_resumed);
        assert_eq!(rig.world.lock().threads.len(), 1, "a thread that is given up is removed");
    }
}

#[tokio::test]
async fn a_fallback_gets_the_steering_and_a_harness_that_comes_again_gets_the_prompt_once() {
    let (mut rig, _, host) = rig();
    let (turn, first) = (host.start(request("#clean-up")), next_attempt(&mut rig).await);
    turn.control().steer("#keep-the-logs").await.unwrap();
    first.tell(rate_limit()).await;
    let second = next_attempt(&mut rig).await;
    second.tell(rate_limit()).await;
    let third = next_attempt(&mut rig).await;
    assert_eq!([first.harness, second.harness, third.harness], [EAGER, LAZY, EAGER]);
    assert_eq!([&second.thread, &third.thread], [&["#clean-up", "#keep-the-logs"]; 2]);
    answer(third, "#done").await;
    turn.result().await;
    assert_eq!(transcript(&host).await, ["#clean-up", "#keep-the-logs", "#done"]);
}

#[tokio::test]
async fn a_deadline_that_passes_after_the_harness_has_finished_leaves_the_answer() {
    let ((mut rig, _, host), timeout) = (rig(), Duration::from_secs(600));
    let deadline = tokio::time::Instant::now() + timeout;
    let turn = host.start(TurnRequest { timeout: Some(timeout), ..request("#go") });
    let (attempt, control) = (next_attempt(&mut rig).await, turn.control());
    // The host waits for the harness's word on this steering, and the deadline passes meanwhile.
    tokio::spawn(async move { control.steer(NEVER_ANSWERED).await });
    tokio::time::pause();
    tokio::time::sleep_until(deadline - CANCEL_GRACE / 2).await;
    answer(attempt, "#done").await;
    let result = turn.result().await;
    assert!(tokio::time::Instant::now() >= deadline);
    assert_eq!((result.status, result.text.as_str()), (TurnStatus::Ok, "#done"));
}

#[tokio::test]
async fn steering_past_its_limit_is_refused() {
    let (mut rig, _, host) = rig();
    let (turn, _attempt) = (host.start(request("#go")), next_attempt(&mut rig).await);
    let large = "x".repeat(9 << 20);
    turn.control().steer(&large).await.unwrap();
    assert_eq!(turn.control().steer(&large).await.unwrap_err().code(), "invalid_request");
}

#[tokio::test]
async fn a_delete_reports_a_thread_that_stays_and_a_retry_or_a_sweep_removes_it() {
    for sweeps in [false, true] {
        let (mut rig, _, host) = rig();
        resumes(&mut rig, &host, request("#one")).await;
        rig.world.lock().refuses_resets = true;
        let error = host.delete_session(&key()).await.unwrap_err();
        assert!(
            error.code() == "harness_failure" && error.to_string().contains("the thread is locked")
        );
        rig.world.lock().refuses_resets = false;
        let sessions = host.sessions().unwrap();
        if sweeps { sessions.sweep().await } else { sessions.delete(&key()).await }.unwrap();
        assert_eq!(rig.world.lock().threads.len(), 0);
        assert_eq!(sessions.delete(&key()).await.unwrap_err().code(), "session_not_found");
    }
}

#[tokio::test]
async fn turns_that_wait_for_the_lease_do_not_bring_back_a_session_that_another_host_deletes() {
    let (mut rig, store, host) = rig();
    resumes(&mut rig, &host, request("#first")).await;
    let lease = store.acquire(&key(), Default::default()).await.unwrap();
    let waiting = ["#second", "#third"].map(|prompt| host.start(request(prompt)));
    // The runner shares this thread, and has found the lease taken by then.
    tokio::time::sleep(Duration::from_millis(1)).await;
    store.update(&key(), SessionUpdate::Delete { by: None }).await.unwrap();
    drop(lease);
    for turn in waiting {
        assert_eq!(turn.result().await.status, TurnStatus::Cancelled);
    }
    assert!(!resumes(&mut rig, &host, request("#new")).await);
    assert_eq!(transcript(&host).await, ["#new", "done"]);
}

#[tokio::test]
async fn a_turn_that_waits_for_a_slot_does_not_bring_back_a_session_that_another_host_deletes() {
    let (mut rig, store) = (Rig::new(), MemoryStore::default());
    let limits = QueueLimits { running: 1, ..QueueLimits::default() };
    let host = rig.host(Arc::new(store.clone())).queue_limits(limits).build().unwrap();
    resumes(&mut rig, &host, request("#first")).await;
    let (_other, attempt) = (host.start(TurnRequest::new("#other")), next_attempt(&mut rig).await);
    let waiting = host.start(request("#second"));
    // The runner shares this thread, and has found the slot taken by then.
    tokio::time::sleep(Duration::from_millis(1)).await;
    store.update(&key(), SessionUpdate::Delete { by: None }).await.unwrap();
    answer(attempt, "done").await;
    assert_eq!(waiting.result().await.status, TurnStatus::Cancelled);
}

#[tokio::test]
async fn a_turn_that_has_lost_its_lease_starts_no_tool_and_leaves_no_thread() {
    let (mut rig, store, host) = rig();
    let (mut turn, attempt) = (host.start(request("#go")), next_attempt(&mut rig).await);
    let request = open_approval(&mut turn, &attempt).await;
    store.update(&key(), SessionUpdate::Delete { by: None }).await.unwrap();
    let approval =
        Command::Answer { request, answer: Answer::Decision(true.into()), by: "test".into() };
    // The turn may have noticed the loss already, and withdrawn the request.
    drop(host.turns().command(turn.id(), approval).await);
    assert_eq!(turn.result().await.error.unwrap().code, "lease_lost");
    let world = rig.world.lock();
    assert_eq!((world.effects.len(), world.threads.len()), (0, 0));
}

#[test]
fn a_call_whose_approval_was_open_at_a_cancel_or_a_crash_reads_as_not_run() {
    for crashes in [false, true] {
        let (mut rig, store) = (Rig::new(), MemoryStore::default());
        let runtime =
            || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let [first, second] = [(); 2].map(|()| rig.host(Arc::new(store.clone())).build().unwrap());
        let kept = runtime().block_on(async {
            let (mut turn, attempt) = (first.start(request("#go")), next_attempt(&mut rig).await);
            open_approval(&mut turn, &attempt).await;
            while second.turns().get(turn.id()).await.unwrap().0.requests.is_empty() {
                tokio::task::yield_now().await;
            }
            if !crashes {
                turn.control().cancel();
                while turn.next_event().await.is_some() {}
            }
            (turn, attempt)
        });
        runtime().block_on(async {
            resumes(&mut rig, &second, request("#next")).await;
            assert_eq!(transcript(&second).await, ["#go", "", NOT_RUN, "#next", "done"]);
        });
        drop(kept);
    }
}

#[tokio::test]
async fn a_turn_that_waits_when_the_host_stops_is_stored_as_failed() {
    let (mut rig, _, host) = rig();
    let turns = [host.start(request("#runs")), host.start(request("#waits"))];
    let (_attempt, drained) = (next_attempt(&mut rig).await, host.turns().drain());
    assert_eq!(host.run(request("#late")).await.error.unwrap().code, "shutting_down");
    host.turns().stop_all();
    drained.await;
    let shown = host.sessions().unwrap().show(&key()).await.unwrap();
    for (turn, stored) in turns.into_iter().zip(&shown.turns) {
        assert_eq!(turn.result().await.error, stored.error);
        assert_eq!(
            (stored.status.as_str(), &*stored.error.as_ref().unwrap().code),
            ("failed", "shutting_down")
        );
    }
    assert_eq!(transcript(&host).await, ["#runs", "#waits"]);
}

#[tokio::test]
async fn turns_that_wait_for_one_session_take_no_slot_and_a_full_queue_refuses() {
    let mut rig = Rig::new();
    let limits = QueueLimits { running: 2, queued: 3, queued_per_session: 2 };
    let host = rig.host(Arc::new(MemoryStore::default())).queue_limits(limits).build().unwrap();
    let start = |session: &str| {
        host.turns().start(request("#go").session(SessionKey::parse(session).unwrap()))
    };
    let busy: Vec<_> = (0..3).map(|_| start("busy").unwrap()).collect();
    assert_eq!(start("busy").err().unwrap().code(), "too_many_turns");
    let (second, third) = (start("second").unwrap(), start("third").unwrap());
    assert_eq!(start("fourth").err().unwrap().code(), "too_many_turns");

    let mut running = [next_attempt(&mut rig).await, next_attempt(&mut rig).await];
    running.sort_by_key(|attempt| attempt.run.clone());
    assert_eq!(running.each_ref().map(|it| it.run.as_str()), [busy[0].id(), second.id()]);
    assert_eq!((host.turns().load().running, host.turns().load().queued), (2, 3));
    second.control().cancel();
    assert_eq!(next_attempt(&mut rig).await.run, third.id());
    busy[1].control().cancel();
    busy[0].control().cancel();
    assert_eq!(next_attempt(&mut rig).await.run, busy[2].id());
}

#[tokio::test]
async fn a_session_that_is_in_use_or_was_renewed_does_not_expire() {
    let (mut rig, _, host) = rig();
    let sessions = host.sessions().unwrap();
    let brief = || TurnRequest { expires_after: Some(Duration::ZERO), ..request("#brief") };
    resumes(&mut rig, &host, brief()).await;
    assert_eq!(sessions.expired(Timestamp::now()).await.unwrap(), [key()]);
    let arriving = host.start(brief());
    sessions.sweep().await.unwrap();
    answer(next_attempt(&mut rig).await, "#done").await;
    assert_eq!(arriving.result().await.status, TurnStatus::Ok);
    assert_eq!(transcript(&host).await.len(), 4);

    sessions.sweep().await.unwrap();
    assert_eq!(
        (sessions.session(&key()).await.unwrap(), rig.world.lock().threads.len()),
        (None, 0)
    );
}
