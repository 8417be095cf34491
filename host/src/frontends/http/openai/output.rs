//! What a response says, in neither API's shape.

use schemars::JsonSchema;
use serde::Serialize;
use tackroom_plugin_api::{TurnStatus, Usage};

use super::ids::Id;
use crate::types::{PartEnd, TurnPart};
use crate::{AttemptRecord, Denial, MediaFile, TurnResult};

pub(super) struct Output {
    pub text: String,
    pub calls: Vec<Call>,
    /// What this part of the turn has used. Clients expect numbers, so what is unknown is zero.
    pub usage: Usage,
    /// It is `None` while the turn goes on.
    pub result: Option<TurnResult>,
}

/// A call of one of the client's tools.
pub(super) struct Call {
    pub id: Id,
    pub name: String,
    pub arguments: String,
}

impl Output {
    pub(super) fn new(response: Id, TurnPart { text, usage, end, .. }: TurnPart) -> Self {
        let (calls, result) = match end {
            Some(PartEnd::Calls { request, calls }) => {
                let numbered = calls.into_iter().zip(0..=u8::MAX).map(|(call, index)| Call {
                    id: Id { request, index, ..response },
                    name: call.name,
                    arguments: call.args.to_string(),
                });
                (numbered.collect(), None)
            }
            Some(PartEnd::Result(result)) => (Vec::new(), Some(*result)),
            None => (Vec::new(), None),
        };
        Self { text, calls, usage: usage.unwrap_or_default(), result }
    }

    /// Whether the model ran out of output tokens.
    pub(super) fn is_truncated(&self) -> bool {
        self.result.as_ref().is_some_and(|result| result.truncated)
    }

    pub(super) fn extras(&self) -> Option<Extras<'_>> {
        self.result.as_ref().map(Extras::from)
    }
}

/// The fields of a turn's result that OpenAI's shape has no place for. They cover the whole turn,
/// and come with its last response.
#[derive(Serialize, JsonSchema)]
pub(super) struct Extras<'a> {
    status: &'a TurnStatus,
    session: &'a Option<String>,
    model: &'a Option<String>,
    harness: &'a Option<String>,
    attempts: &'a [AttemptRecord],
    media: &'a [MediaFile],
    usage: &'a Option<Usage>,
    cost: Option<f64>,
    denied: &'a [Denial],
    repairs: &'a [String],
}

impl<'a> From<&'a TurnResult> for Extras<'a> {
    fn from(result: &'a TurnResult) -> Self {
        let TurnResult { status, session, model, harness, attempts, media, usage, denied, .. } =
            result;
        Self {
            status,
            session,
            model,
            harness,
            attempts,
            media,
            usage,
            cost: result.cost,
            denied,
            repairs: &result.repairs,
        }
    }
}
