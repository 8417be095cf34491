//! Tries repairs until the model accepts a request that it has refused.

mod candidates;

use std::collections::HashSet;
use std::hash::{BuildHasher as _, RandomState};

use tackroom_plugin_api::{self as sdk, Event, Failure};

use self::candidates::{Candidate, Candidates, Topic};
use super::api::Answer;
use super::context::{Context, Shrunk};
use super::fault::Refusal;
use super::model::{Model, NoAnswer};
use super::repair::{Repair, note, to_data};
use super::summary::NoSummary;

/// The most changed requests for one refusal, apart from those that shorten the conversation.
const MAX_TRIES: usize = 16;
/// By how much the conversation is shortened in each further try.
const LENGTH_DIVISORS: [u64; 4] = [2, 4, 16, 64];
/// Shortening a conversation of fewer tokens is not tried, unless the provider asks for it.
const MIN_SHORTENED_TOKENS: u64 = 256;
/// No model refuses a request of fewer tokens for its length without saying so.
const MIN_WINDOW_TOKENS: u64 = 2048;

/// Gets one round's reply. If that takes a repair, `context` keeps it and the host is told.
pub(super) async fn ask<'a>(
    model: &Model<'_>,
    context: &mut Context<'a>,
) -> Result<Answer, Failure> {
    let (failure, refusal) = match model.ask(&context.request(), true).await {
        Ok(answer) => return Ok(answer),
        Err(NoAnswer { failure, refusal: None }) => return Err(failure),
        Err(NoAnswer { failure, refusal: Some(refusal) }) => (failure, refusal),
    };
    let base = Trial { context: context.clone(), repairs: Vec::new(), shrunk: Shrunk::default() };
    let mut search =
        Search { model, base, failure, refusal, sent: HashSet::new(), hasher: RandomState::new() };
    let (trial, answer) = search.run().await?;
    trial.report(model);
    *context = trial.context;
    Ok(answer)
}

/// A context with repairs that have not worked yet.
#[derive(Clone)]
struct Trial<'a> {
    context: Context<'a>,
    repairs: Vec<Repair>,
    shrunk: Shrunk,
}

impl Trial<'_> {
    /// Applies those of the repairs that change the request.
    fn with(&self, repairs: Vec<Repair>) -> Result<Self, Failure> {
        let mut trial = self.clone();
        let mut body = trial.body()?;
        for repair in repairs {
            let mut changed = trial.clone();
            changed.context.apply(&repair);
            let new_body = changed.body()?;
            if new_body != body {
                changed.repairs.push(repair);
                (trial, body) = (changed, new_body);
            }
        }
        Ok(trial)
    }

    fn body(&self) -> Result<Vec<u8>, Failure> {
        Ok(self.context.api.encode(&self.context.request())?)
    }

    fn report(&self, model: &Model<'_>) {
        if self.repairs.is_empty() {
            return;
        }
        let Shrunk { summary, through, has_replaced_rounds, .. } = self.shrunk.clone();
        if has_replaced_rounds {
            model.turn.emit(Event::Compaction { summary: None, through: 0 });
        }
        let (note, data) =
            (note(model.attempt, &self.repairs), to_data(model.attempt, &self.repairs));
        model.turn.emit(Event::Repair(sdk::Repair { note, data, summary, through }));
    }
}

struct Search<'m, 'a> {
    model: &'m Model<'m>,
    /// What the candidates are applied to, and why it was refused.
    base: Trial<'a>,
    failure: Failure,
    refusal: Refusal,
    /// The hash of each body that has been refused.
    sent: HashSet<u64>,
    hasher: RandomState,
}

enum Tried {
    Accepted(Answer),
    Refused(Failure, Refusal),
}

impl<'a> Search<'_, 'a> {
    async fn run(&mut self) -> Result<(Trial<'a>, Answer), Failure> {
        self.is_new(&self.base.clone())?;
        'refusal: loop {
            let candidates = Candidates::new(&self.base.context);
            let list = candidates.list(&self.refusal);
            let is_recognised = !candidates.topics(&self.refusal).is_empty();
            // A refusal can be an accident, and then any repair would seem to work.
            if !is_recognised
                && !list.is_empty()
                && let Tried::Accepted(answer) = self.send(&self.base).await?
            {
                return Ok((self.base.clone(), answer));
            }
            for Candidate { topic, repairs } in list {
                let trial = self.base.with(repairs)?;
                if self.sent.len() > MAX_TRIES || !self.is_new(&trial)? {
                    continue;
                }
                match self.send(&trial).await? {
                    Tried::Accepted(answer) => return Ok((trial, answer)),
                    // The provider no longer complains of this, so the request has a second fault.
                    Tried::Refused(failure, refusal) if self.is_mended(topic, &refusal) => {
                        (self.base, self.failure, self.refusal) = (trial, failure, refusal);
                        continue 'refusal;
                    }
                    Tried::Refused(..) => {}
                }
            }
            return match self.shorten().await? {
                Some(accepted) => Ok(accepted),
                None => self.drop_messages().await,
            };
        }
    }

    /// Whether a new refusal no longer has the topic that a repair was tried for.
    fn is_mended(&self, topic: Option<Topic>, refusal: &Refusal) -> bool {
        let topics = Candidates::new(&self.base.context).topics(refusal);
        let still_overflows = self.refusal.is_overflow && refusal.is_overflow;
        topic.is_some_and(|topic| !topics.contains(&topic)) && !still_overflows
    }

    /// Tries shorter and shorter conversations.
    async fn shorten(&mut self) -> Result<Option<(Trial<'a>, Answer)>, Failure> {
        let Refusal { is_overflow, blames_request, .. } = self.refusal;
        let size = self.base.context.size();
        let mut rooms = Vec::from(LENGTH_DIVISORS.map(|divisor| size / divisor));
        rooms.retain(|&room| room >= MIN_SHORTENED_TOKENS / 2 && (is_overflow || blames_request));
        if rooms.is_empty() && is_overflow {
            rooms.push(size / 2);
        }
        let mut steps = Vec::from_iter(rooms.iter().map(|&room| (room, Vec::new())));
        if let Some(&smallest) = rooms.last().filter(|_| !is_overflow) {
            // The length may not be the request's only fault.
            steps.push((smallest, Candidates::new(&self.base.context).everything()));
        }
        for (room, others) in steps {
            let mut trial = self.base.with(others)?;
            trial.shrunk = trial.context.shrink(self.model, room, true).await;
            let through = trial.shrunk.through;
            let cause = match trial.shrunk.summary_failure.take() {
                Some(NoSummary::Failed(failure)) => return Err(failure),
                // If the rest is accepted at this size, the provider refuses what these messages say.
                Some(NoSummary::Refused(_)) if through > 0 && !is_overflow => {
                    Repair::DropHistory { through }
                }
                _ if is_overflow
                    || self.base.context.request().input_tokens >= MIN_WINDOW_TOKENS =>
                {
                    trial.context.length_repair(room, is_overflow)
                }
                _ => Repair::Shortened,
            };
            if !self.is_new(&trial)? {
                continue;
            }
            trial.context.apply(&cause);
            trial.repairs.extend(trial.shrunk.cuts.drain(..).chain([cause]));
            if let Tried::Accepted(answer) = self.send(&trial).await? {
                return Ok(Some((trial, answer)));
            }
        }
        Ok(None)
    }

    /// The last resort: tries the request without whole messages.
    async fn drop_messages(&mut self) -> Result<(Trial<'a>, Answer), Failure> {
        if self.refusal.blames_request && !self.refusal.is_overflow {
            for repairs in Candidates::new(&self.base.context).last_resorts() {
                let trial = self.base.with(repairs)?;
                if self.is_new(&trial)?
                    && let Tried::Accepted(answer) = self.send(&trial).await?
                {
                    return Ok((trial, answer));
                }
            }
        }
        Err(self.failure.clone())
    }

    fn is_new(&mut self, trial: &Trial<'_>) -> Result<bool, Failure> {
        Ok(self.sent.insert(self.hasher.hash_one(trial.body()?)))
    }

    /// Fails if the search must end, as for a rate limit or a content policy.
    async fn send(&self, trial: &Trial<'_>) -> Result<Tried, Failure> {
        self.model.report_progress("the request was refused; trying to repair it".to_owned());
        match self.model.ask(&trial.context.request(), true).await {
            Ok(answer) => Ok(Tried::Accepted(answer)),
            Err(NoAnswer { failure, refusal: Some(refusal) }) => {
                Ok(Tried::Refused(failure, refusal))
            }
            Err(NoAnswer { failure, refusal: None }) => Err(failure),
        }
    }
}
