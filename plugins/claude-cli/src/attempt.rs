//! The course of an attempt: find or make the native session, bring it up to date, run the turn.

use std::sync::Arc;

use serde_json::json;
use tackroom_plugin_api::tokio::sync::mpsc;
use tackroom_plugin_api::{Attempt, Event, Failure, HistoryQuery, Outcome, Turn, tracing};

use crate::exchange::{Exchange, Steering};
use crate::launch::Launch;
use crate::pool::Pool;
use crate::program::Program;
use crate::seed;
use crate::session::{Agent, Session};

pub enum Task {
    Answer(mpsc::UnboundedReceiver<Steering>),
    Compact,
}

pub async fn run(
    program: &Program,
    pool: &Arc<Pool>,
    task: Task,
    attempt: &Attempt,
    turn: &Turn,
) -> Result<Outcome, Failure> {
    if matches!(task, Task::Compact) && attempt.history_cursor == 0 {
        turn.emit(Event::Progress { text: "There is nothing to compact.".to_owned() });
        return Ok(Outcome::Completed);
    }
    let mut exchange = open(program, pool, attempt, turn).await?;
    let is_resumed = exchange.agent.session.last_run.take().is_some();
    turn.save_binding(&json!(exchange.agent.session)).await?;

    let seen = attempt.binding.as_ref().filter(|_| is_resumed).map_or(0, |binding| binding.cursor);
    if attempt.history_cursor > seen {
        // The other half is for Claude Code's own prompt, its tools and this turn.
        let max_tokens = Some(attempt.context_window / 2);
        let history = turn.read_history(&HistoryQuery { after: seen, max_tokens, raw: false });
        exchange.seed(seed::messages(&history.await?, &attempt.tools)).await?;
    }
    let outcome = match task {
        Task::Answer(steering) => exchange.answer(steering).await,
        Task::Compact => exchange.compact().await,
    };

    if let Some(mut agent) = exchange.settle().await {
        agent.session.last_run = Some(attempt.run.clone());
        let saved = turn.save_binding(&json!(agent.session)).await;
        if saved.is_ok() {
            pool.keep(&attempt.session, agent).await;
        }
    }
    outcome
}

/// The warm process if nothing has changed, else a new one that resumes the session, else a new
/// session.
async fn open<'a>(
    program: &Program,
    pool: &Pool,
    attempt: &'a Attempt,
    turn: &'a Turn,
) -> Result<Exchange<'a>, Failure> {
    let exchange = |agent| Exchange::new(agent, attempt, turn, program.idle_limit());
    let mut launch = Launch::new(program, attempt)?;
    let bound = attempt.binding.as_ref().and_then(|binding| Session::read(&binding.data));
    if let Some(agent) = pool.take(&attempt.session) {
        // The bindings differ if another host has run a turn of the session since.
        let is_current = bound.as_ref() == Some(&agent.session) && agent.launch == launch;
        if is_current && !agent.process.has_ended() {
            return Ok(exchange(agent));
        }
        agent.retire().await;
    }

    let fresh = Session::new(attempt, &program.folder());
    if let Some(bound) = bound {
        if bound.can_replace(&fresh) {
            let mut resuming = exchange(Agent::start(launch, bound.as_used_by(attempt))?);
            match resuming.handshake().await? {
                Ok(()) => return Ok(resuming),
                Err(refusal) => tracing::info!("the native session is made anew: {refusal}"),
            }
            launch = resuming.agent.launch;
        }
        if let Err(failure) = bound.delete().await {
            tracing::warn!("{failure}");
        }
    }
    let mut starting = exchange(Agent::start(launch, fresh)?);
    starting.handshake().await??;
    Ok(starting)
}
