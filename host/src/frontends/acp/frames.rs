//! Reads the editor's JSON-RPC messages, one from each line.

use std::io::{self, BufRead, BufReader, Read};

use agent_client_protocol_schema::v1::{self as acp, RequestId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tackroom_plugin_api::process::MAX_LINE;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::error::{invalid_params, protocol_error};
use super::text::one_line;
use crate::ErrorCode;
use crate::types::json;

/// How much of a line that is too long is searched for its id.
const HEAD_BYTES: usize = 1024;
/// How much a refusal quotes of a parser's error, which may repeat the input.
const MAX_PROBLEM_CHARS: usize = 400;
/// How many messages may wait to be handled.
const READ_AHEAD: usize = 4;

/// A message from the editor.
pub(super) enum Incoming {
    Request {
        id: RequestId,
        method: String,
        params: Payload,
    },
    Notification {
        method: String,
        params: Payload,
    },
    /// The answer to a request of ours. It has no result if it reports an error.
    Response {
        id: RequestId,
        result: Option<Payload>,
    },
    /// A line that is no message, with the error that answers it.
    Malformed {
        id: RequestId,
        error: acp::Error,
    },
}

/// The `params` or the `result` of a message, not parsed yet.
pub(super) struct Payload(Option<Box<RawValue>>);

impl Payload {
    /// An absent payload reads as an empty object.
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, acp::Error> {
        let text = self.0.as_deref().map_or("{}", RawValue::get);
        if !text.starts_with('{') {
            return Err(invalid_params("`params` must be an object"));
        }
        json::check_limits(text.as_bytes())
            .map_err(|why| invalid_params(format_args!("`params` is too large: {why}")))?;
        let mut deserializer = serde_json::Deserializer::from_str(text);
        serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
            let problem = one_line(&error.to_string(), MAX_PROBLEM_CHARS);
            invalid_params(format_args!("`params` is invalid: {problem}"))
        })
    }
}

/// Starts a thread that reads `input`. The token is cancelled when the input has ended.
pub(super) fn start_reading(
    input: impl Read + Send + 'static,
) -> io::Result<(mpsc::Receiver<Incoming>, CancellationToken)> {
    let ((sender, incoming), ended) = (mpsc::channel(READ_AHEAD), CancellationToken::new());
    let on_end = ended.clone().drop_guard();
    std::thread::Builder::new().name("acp-input".into()).spawn(move || {
        let _on_end = on_end;
        let deliver = |message| sender.blocking_send(message).is_ok();
        if let Err(error) = read_all(BufReader::with_capacity(1 << 16, input), deliver) {
            tracing::warn!(target: "acp", "cannot read the editor's messages: {error}");
        }
    })?;
    Ok((incoming, ended))
}

/// Reads to the end of the input, or until `deliver` gives false.
pub(super) fn read_all(
    mut input: impl BufRead,
    mut deliver: impl FnMut(Incoming) -> bool,
) -> io::Result<()> {
    loop {
        let mut line = Vec::new();
        if input.by_ref().take(MAX_LINE as u64 + 1).read_until(b'\n', &mut line)? == 0 {
            return Ok(());
        }
        let is_too_long = line.len() > MAX_LINE && !line.ends_with(b"\n");
        let message = match line.trim_ascii() {
            _ if is_too_long => too_long(&line),
            [] => continue,
            text => parse(text),
        };
        drop(line);
        if !deliver(message) {
            return Ok(());
        }
        if is_too_long {
            input.skip_until(b'\n')?;
        }
    }
}

/// The members of a message. Each may have any type here, so that a refusal can carry the id.
#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    jsonrpc: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    method: Option<&'a RawValue>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_null")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

fn even_null<'de, D: Deserializer<'de>>(member: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(member).map(Some)
}

/// A member that should be a string, a number or null. A list or an object is not even parsed.
fn scalar<T: DeserializeOwned>(member: &RawValue) -> Option<T> {
    let text = Some(member.get()).filter(|text| !text.starts_with(['[', '{']))?;
    serde_json::from_str(text).ok()
}

fn parse(line: &[u8]) -> Incoming {
    let invalid = |id, problem: &str| Incoming::Malformed {
        id,
        error: protocol_error(acp::ErrorCode::InvalidRequest, ErrorCode::InvalidRequest, problem),
    };
    let text = match serde_json::from_slice::<&RawValue>(line) {
        Ok(value) => value.get(),
        Err(error) => {
            let problem = format!("each line must be one JSON value, but this has: {error}");
            let error = protocol_error(acp::ErrorCode::ParseError, ErrorCode::InvalidJson, problem);
            return Incoming::Malformed { id: RequestId::Null, error };
        }
    };
    let envelope = text.starts_with('{').then(|| serde_json::from_str(text).ok()).flatten();
    let Some(Envelope { jsonrpc, id, method, params, result, error }) = envelope else {
        let problem =
            "a message must be one object with each member once; batches are not supported";
        return invalid(RequestId::Null, problem);
    };
    let id = match id.map(scalar::<RequestId>) {
        Some(None) => return invalid(RequestId::Null, "`id` must be a string or a whole number"),
        id => id.flatten(),
    };
    let payload = |member: Option<&RawValue>| Payload(member.map(ToOwned::to_owned));
    let has_version = jsonrpc.and_then(scalar::<String>).as_deref() == Some("2.0");
    match (id, method.and_then(scalar::<String>)) {
        // A response is never answered, because two peers could then trade errors for ever.
        (Some(id), _) if method.is_none() && result.or(error).is_some() => {
            Incoming::Response { id, result: error.is_none().then(|| payload(result)) }
        }
        (id, _) if !has_version => {
            invalid(id.unwrap_or(RequestId::Null), r#"`jsonrpc` must be "2.0""#)
        }
        (id, None) => invalid(id.unwrap_or(RequestId::Null), "`method` must be a string"),
        (Some(id), Some(method)) => Incoming::Request { id, method, params: payload(params) },
        (None, Some(method)) => Incoming::Notification { method, params: payload(params) },
    }
}

/// The refusal has the request's id if that comes before `params`. The editor then stops waiting.
fn too_long(start: &[u8]) -> Incoming {
    let head = String::from_utf8_lossy(&start[..HEAD_BYTES.min(start.len())]);
    let without_params =
        head.split_once(r#""params""#).map(|it| format!(r#"{}"params":0}}"#, it.0));
    let id = match without_params.map(|text| parse(text.as_bytes())) {
        Some(Incoming::Request { id, .. } | Incoming::Malformed { id, .. }) => id,
        _ => RequestId::Null,
    };
    let problem = format!(
        "the message is longer than the limit of {} MiB; send fewer or smaller attachments",
        MAX_LINE >> 20
    );
    let error = protocol_error(acp::ErrorCode::InvalidRequest, ErrorCode::BodyTooLarge, problem);
    Incoming::Malformed { id, error }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const PIECE: &str = r#"[{}\[\],:" é]|"(jsonrpc|id|method|params|result|error)":|"2\.0"|null|1"#;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn any_line_is_one_message_and_leaves_the_next_intact(
            pieces in vec(PIECE, 0..16),
            noise in vec(11_u8.., 0..2),
        ) {
            let next = br#"{"jsonrpc":"2.0","id":7,"method":"next"}"#;
            let input = [b"{", pieces.concat().as_bytes(), &noise, b"}\r\n\n", next].concat();
            let mut read = Vec::new();
            read_all(&input[..], |message| {
                read.push(message);
                true
            })?;
            let [_, Incoming::Request { id, .. }] = &read[..] else { panic!("not two messages") };
            prop_assert_eq!(id, &RequestId::Number(7));
        }
    }
}
