//! Tries repairs until the model accepts a request.

use std::collections::HashSet;
use std::hash::{BuildHasher as _, RandomState};

use tackroom_plugin_api::{self as sdk, Event, Failure, FailureKind};

use super::candidates::{Candidate, Candidates, Topic};
use super::{Repair, note, to_data};
use crate::builtin::api::Answer;
use crate::builtin::context::{Context, Shrunk};
use crate::builtin::fault::Refusal;
use crate::builtin::model::{Model, NoAnswer};

/// The most changed requests for one refusal, apart from those that shorten the conversation.
const MAX_TRIES: usize = 16;
/// By how much the conversation is shortened in each further try.
const LENGTH_DIVISORS: [u64; 4] = [2, 4, 16, 64];
/// Shortening a conversation of fewer tokens is not tried, unless the provider asks for it.
const MIN_SHORTENED_TOKENS: u64 = 256;

/// Gets one round's reply. If that takes a repair, `context` keeps it and the host is told.
pub(in crate::builtin) async fn ask<'a>(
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
                && self.refusal.blames_request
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
                    Tried::Refused(failure, refusal) if is_mended(topic, &trial, &refusal) => {
                        (self.base, self.failure, self.refusal) = (trial, failure, refusal);
                        continue 'refusal;
                    }
                    Tried::Refused(..) => {}
                }
            }
            return self.shorten().await;
        }
    }

    /// The last resort: tries shorter and shorter conversations.
    async fn shorten(&mut self) -> Result<(Trial<'a>, Answer), Failure> {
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
            match trial.shrunk.summary_failure.take() {
                Some(failure) if !is_refusal(&failure) => return Err(failure),
                // A smaller request for a summary may still be accepted.
                Some(_) if Some(&room) != rooms.last() => continue,
                _ if !self.is_new(&trial)? => continue,
                _ => {}
            }
            let length = trial.context.length_repair(room, is_overflow);
            trial.context.apply(&length);
            trial.repairs.extend(trial.shrunk.cuts.drain(..).chain([length]));
            if let Tried::Accepted(answer) = self.send(&trial).await? {
                return Ok((trial, answer));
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

fn is_mended(topic: Option<Topic>, trial: &Trial<'_>, refusal: &Refusal) -> bool {
    topic.is_some_and(|topic| !Candidates::new(&trial.context).topics(refusal).contains(&topic))
}

fn is_refusal(failure: &Failure) -> bool {
    matches!(failure.kind, FailureKind::ModelError | FailureKind::ContextOverflow)
}
