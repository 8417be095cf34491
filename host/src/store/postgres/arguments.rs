//! What the functions in `1_functions.sql` take.

use jiff::Timestamp;
use postgres_types::ToSql;
use tackroom_plugin_api::Message;
use tackroom_plugin_api::tokens::estimate_tokens;
use tokio_postgres::Row;

use super::rows::{Columns as _, signed, to_json, without_nul};
use crate::store::encoding::{Encoded, encode};
use crate::store::{self, Result, accounting};
use crate::types::{self, Entry, MessageEntry, NumberedEntry, Origin, SessionKey, ThreadState};

/// A lease, and the machine that writes under it.
#[derive(Debug, Clone, PartialEq, ToSql)]
#[postgres(name = "holder")]
pub(super) struct Holder {
    pub key: String,
    pub epoch: i64,
    pub host: i64,
    pub machine: String,
}

#[derive(Debug, ToSql)]
#[postgres(name = "new_turn")]
pub(super) struct NewTurn {
    owner: Option<String>,
    pub run: String,
    token: String,
    agent: String,
    pub model: String,
    harness: String,
    workspace: String,
    expires: Option<Timestamp>,
    id_may_be_taken: bool,
}

impl NewTurn {
    pub(super) fn new(key: &SessionKey, turn: &store::NewTurn) -> Self {
        let [run, token, agent, model, harness, workspace] =
            [&turn.run, &turn.token, &turn.agent, &turn.model, &turn.harness, &turn.workspace]
                .map(|text| without_nul(text));
        let store::NewTurn { expires, id_may_be_taken, .. } = *turn;
        let owner = key.owner().map(str::to_owned);
        Self { owner, run, token, agent, model, harness, workspace, expires, id_may_be_taken }
    }
}

/// The columns of `entries` that depend on the entry alone, and what it changes in other tables.
#[derive(Debug, ToSql)]
#[postgres(name = "new_entry")]
pub(super) struct NewEntry {
    pub event: i64,
    pub first_text_event: i64,
    pub kind: String,
    pub data: String,
    pub text: Vec<u8>,
    pub image_types: Vec<String>,
    pub image_data: Vec<Vec<u8>>,
    pub tokens: i64,
    pub only_for: Option<String>,
    pub through: Option<i64>,
    effect: String,
    harness: Option<String>,
    value: Option<String>,
}

impl NewEntry {
    pub(super) fn new(
        NumberedEntry { event, first_text_event, mut entry }: NumberedEntry,
    ) -> Result<Self> {
        let (effect, harness, value) = effect(&entry)?;
        let harness = harness.map(without_nul);
        let (tokens, only_for, through) = match &mut entry {
            Entry::Message(entry) => (least_tokens(&mut entry.message), None, None),
            Entry::Compacted { through, only_for, .. } => {
                (0, only_for.as_deref().map(without_nul), Some(signed(*through)))
            }
            Entry::Repaired { model, .. } => (0, Some(without_nul(model)), None),
            _ => (0, None, None),
        };
        let Encoded { kind, text, images, data } =
            encode(entry).map_err(|error| Row::invalid("data", error))?;
        Ok(Self {
            event: signed(event),
            first_text_event: signed(first_text_event),
            kind: kind.to_owned(),
            data,
            text: text.into_bytes(),
            image_types: images.iter().map(|image| without_nul(&image.mime)).collect(),
            image_data: images.iter().map(|image| image.data.to_vec()).collect(),
            tokens,
            only_for,
            through,
            effect: effect.to_owned(),
            harness,
            value,
        })
    }
}

/// What the message costs a model that does not get its provider state.
fn least_tokens(message: &mut Message) -> i64 {
    let state = message.provider_state.take();
    let tokens = estimate_tokens(message);
    message.provider_state = state;
    signed(tokens)
}

/// The branch of `add_entries` for the entry, with its harness and its value.
fn effect(entry: &Entry) -> Result<(&'static str, Option<&str>, Option<String>)> {
    Ok(match entry {
        Entry::Message(MessageEntry { origin: Origin::Prompt, .. }) => ("prompt", None, None),
        Entry::AttemptStarted { model, harness } => {
            ("attempt started", Some(harness), Some(without_nul(model)))
        }
        Entry::AttemptEnded(end) => match end.thread {
            ThreadState::Unchanged => ("thread unchanged", Some(&end.record.harness), None),
            ThreadState::Current => ("thread current", Some(&end.record.harness), None),
            ThreadState::Unknown => ("none", None, None),
        },
        Entry::BindingSaved { harness, data } if data.is_null() => {
            ("binding cleared", Some(harness), None)
        }
        Entry::BindingSaved { harness, data } => {
            ("binding saved", Some(harness), Some(data.to_string()))
        }
        Entry::ThreadRetired { harness } => ("thread retired", Some(harness), None),
        Entry::WorkspaceSeen { files } => {
            ("workspace seen", None, files.as_ref().map(to_json).transpose()?)
        }
        _ => ("none", None, None),
    })
}

#[derive(Debug, ToSql)]
#[postgres(name = "turn_end")]
pub(super) struct TurnEnd {
    status: String,
    last_event: i64,
    error: Option<String>,
    usage: Option<String>,
    attempts: String,
}

impl TurnEnd {
    pub(super) fn among(entries: &[NumberedEntry]) -> Result<Option<Self>> {
        let Some((end, event)) = entries.iter().find_map(|numbered| match &numbered.entry {
            Entry::Ended(end) => Some((end, numbered.event)),
            _ => None,
        }) else {
            return Ok(None);
        };
        Ok(Some(Self {
            status: end.status.as_str().to_owned(),
            last_event: signed(event),
            error: end.error.as_ref().map(to_json).transpose()?,
            usage: end.usage.as_ref().map(to_json).transpose()?,
            attempts: to_json(&end.attempts)?,
        }))
    }
}

#[derive(Debug, ToSql)]
#[postgres(name = "charge")]
pub(super) struct Charge {
    model: String,
    turns: i64,
    input: i64,
    cached_input: i64,
    cache_write: i64,
    output: i64,
    reasoning: i64,
    cost: f64,
    unpriced: i64,
}

pub(super) fn charges(charges: accounting::Charges) -> Vec<Charge> {
    let charge = |(model, totals): (String, types::usage::UsageTotals)| Charge {
        model: without_nul(&model),
        turns: signed(totals.turns),
        input: signed(totals.tokens.input_tokens),
        cached_input: signed(totals.tokens.cached_input_tokens),
        cache_write: signed(totals.tokens.cache_write_tokens),
        output: signed(totals.tokens.output_tokens),
        reasoning: signed(totals.tokens.reasoning_tokens),
        cost: totals.cost,
        unpriced: signed(totals.unpriced_tokens),
    };
    charges.into_iter().map(charge).collect()
}

#[derive(Debug, ToSql)]
#[postgres(name = "audit_event")]
pub(super) struct AuditEvent {
    actor: String,
    action: String,
    subject: String,
    details: Option<String>,
    session: Option<String>,
    run: Option<String>,
}

pub(super) fn audit_events(
    events: impl IntoIterator<Item = types::audit::AuditEvent>,
) -> Vec<AuditEvent> {
    let argument = |event: types::audit::AuditEvent| AuditEvent {
        actor: without_nul(&event.actor),
        action: event.action.to_string(),
        subject: without_nul(&event.subject),
        details: event.details.as_deref().map(without_nul),
        session: event.session,
        run: event.run,
    };
    events.into_iter().map(argument).collect()
}

#[derive(Debug, ToSql)]
#[postgres(name = "idempotency_keys")]
pub(super) struct KeyedRequest {
    key: Vec<u8>,
    request: Vec<u8>,
    run: String,
    after: i64,
    held_until: Option<Timestamp>,
    expires: Timestamp,
}

impl KeyedRequest {
    pub(super) fn new(key: [u8; 32], keyed: store::KeyedRequest) -> Self {
        let store::KeyedRequest { request, run, after, held_until, expires } = keyed;
        let (key, request, after) = (key.into(), request.into(), signed(after));
        Self { key, request, run, after, held_until, expires }
    }
}
