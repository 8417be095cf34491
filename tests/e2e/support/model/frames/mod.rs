//! A reply as the events of each protocol.

mod chat;
mod messages;
mod responses;

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use super::reply::{Ending, Part, Reply, frame};
use super::signatures::Signatures;
use super::{Api, Gate, Request, Vendor, gemini};

/// Stands among the events where the stream waits for the reply's next gate.
const PAUSE: Value = Value::Null;

pub(super) enum Frame {
    Data(String),
    Pause { gate: Gate, keep_alive: String },
}

/// The frames to write. A reply that does not complete stops at its last delta.
pub(super) fn of(
    reply: &Reply,
    request: &Request,
    vendor: Vendor,
    signatures: &mut Signatures,
) -> Vec<Frame> {
    let is_raw = |part: &Part| matches!(part, Part::Item(_) | Part::Block(_));
    signatures.raw_sent |= reply.frames.is_some() || reply.parts.iter().any(is_raw);
    if let Some(frames) = &reply.frames {
        return frames.iter().cloned().map(Frame::Data).collect();
    }
    let (mut events, ending) = match request.api {
        _ if gemini::model_in(&request.path).is_some() => gemini::events(reply),
        Api::Chat => chat::events(reply, request, vendor, signatures),
        Api::Responses => responses::events(reply, request, signatures),
        Api::Messages => messages::events(reply, request, signatures),
    };
    if reply.ending == Ending::Complete {
        events.extend(ending);
    } else {
        let closes = |kind: &str| kind.ends_with(".done") || kind.ends_with("_stop");
        while events.pop_if(|event| event["type"].as_str().is_some_and(closes)).is_some() {}
    }
    if request.api == Api::Responses {
        let numbered = events.iter_mut().filter(|event| **event != PAUSE).zip(0..);
        numbered.for_each(|(event, n)| event["sequence_number"] = json!(n));
    }
    let keep_alive = || match (request.api, vendor) {
        (Api::Messages, _) => frame(&json!({"type": "ping"})),
        (_, Vendor::OpenRouter) => ": OPENROUTER PROCESSING\n\n".to_owned(),
        _ => ": keep-alive\n\n".to_owned(),
    };
    let mut gates = reply.parts.iter().filter_map(|part| match part {
        Part::Thinking { gate, .. } => gate.clone(),
        _ => None,
    });
    let frames =
        events.iter().map(|event| match (*event == PAUSE).then(|| gates.next()).flatten() {
            Some(gate) => Frame::Pause { gate, keep_alive: keep_alive() },
            None => Frame::Data(frame(event)),
        });
    let greeting = (vendor == Vendor::OpenRouter).then(|| Frame::Data(keep_alive()));
    greeting.into_iter().chain(frames).collect()
}

pub(super) fn new_id(prefix: &str) -> String {
    format!("{prefix}{:024}", next_number())
}

fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn has_calls(reply: &Reply) -> bool {
    reply.parts.iter().any(|part| matches!(part, Part::Call(_)))
}

fn with(mut object: Value, fields: Value) -> Value {
    for (name, value) in fields.as_object().into_iter().flatten() {
        object[name] = value.clone();
    }
    object
}
