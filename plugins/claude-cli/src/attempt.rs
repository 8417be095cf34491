//! The steps of an attempt: open the native session, bring it up to date, and run the turn.

use serde_json::json;
use tackroom_plugin_api::agent::{Pool, Pooled as _, Program, SteeringInbox, unseen_messages};
use tackroom_plugin_api::{Attempt, Event, Failure, Outcome, Turn, tracing};

use crate::exchange::{Exchange, Handshake};
use crate::launch::Launch;
use crate::process::Process;
use crate::session::NativeSession;
use crate::{program, seed};

pub enum Task {
    Answer(SteeringInbox),
    Compact,
}

pub async fn run(
    program: &Program,
    pool: &Pool<Process>,
    task: Task,
    attempt: &Attempt,
    turn: &Turn,
) -> Result<Outcome, Failure> {
    if matches!(task, Task::Compact) && attempt.history_cursor == 0 {
        turn.emit(Event::Progress { text: "There is nothing to compact.".to_owned() });
        return Ok(Outcome::Completed);
    }
    let mut exchange = open(program, pool, attempt, turn).await?;
    // From now on a reset can find the native session, even after a crash.
    let is_resumed = exchange.process.session.last_run.take().is_some();
    turn.save_binding(&json!(exchange.process.session)).await?;

    let unseen = unseen_messages(attempt, turn, is_resumed).await?;
    let seeded = exchange.seed(seed::inputs(&unseen, &attempt.tools)).await;
    seeded.map_err(|failure| exchange.process.explain(failure))?;
    let outcome = match task {
        Task::Answer(steering) => exchange.answer(steering).await,
        Task::Compact => exchange.compact().await,
    };
    let outcome = outcome.map_err(|failure| exchange.process.explain(failure));

    if let Some(mut process) = exchange.finish().await {
        process.session.last_run = Some(attempt.run.clone());
        // A side completion has no next turn, and must not push another process out of the pool.
        if attempt.is_side_completion {
            process.close().await;
        } else if turn.save_binding(&json!(process.session)).await.is_ok() {
            pool.keep(process).await;
        }
    }
    outcome
}

/// Uses the warm process if nothing has changed. Otherwise a new process resumes the native
/// session or, if it cannot, starts a new one.
async fn open<'a>(
    program: &Program,
    pool: &Pool<Process>,
    attempt: &'a Attempt,
    turn: &'a Turn,
) -> Result<Exchange<'a>, Failure> {
    let exchange = |process| Exchange::new(process, attempt, turn, program.idle_limit());
    let mut launch = Launch::new(program, attempt)?;
    let bound = attempt.binding.as_ref().and_then(|it| NativeSession::from_binding(&it.data));
    if let Some(warm) = pool.take(|warm| warm.launch.session_key == attempt.session) {
        // The bindings differ if another host has run a turn of the session meanwhile.
        if bound.as_ref() == Some(&warm.session) && warm.launch == launch {
            return Ok(exchange(warm));
        }
        warm.close().await;
    }

    let fresh = NativeSession::new(attempt, &program::folder(program));
    if let Some(bound) = bound {
        if bound.can_stand_in_for(&fresh) {
            let mut resuming = exchange(Process::start(launch, bound.as_used_by(attempt))?);
            match resuming.handshake().await? {
                Handshake::Ready => return Ok(resuming),
                Handshake::Exited(why) => tracing::info!("seeding a new native session: {why}"),
            }
            launch = resuming.process.launch;
        }
        if let Err(failure) = bound.delete().await {
            tracing::warn!("{failure}");
        }
    }
    let mut starting = exchange(Process::start(launch, fresh)?);
    match starting.handshake().await? {
        Handshake::Ready => Ok(starting),
        Handshake::Exited(why) => Err(why),
    }
}
