//! Fuzzes the reading of a provider's replies and errors.

use futures_util::{FutureExt as _, StreamExt as _};
use http::{HeaderMap, header};

use super::api::{Api, Draft};
use super::fault::Fault;
use super::repair::named_setting;
use crate::types::fuzzing::fuzz;

fuzz!("decoders", text: reply);
fuzz!("decoders", text: refusal);
fuzz!("decoders", bytes: |body| {
    super::http::events(std::io::Cursor::new(body.to_vec())).count().now_or_never();
});
fuzz!("edits", text: |text| drop(super::summary::cut_middle(text, text.len() / 2)));

/// Each line is the data of an event.
fn reply(input: &str) {
    for api in [Api::Chat, Api::Responses, Api::Messages] {
        let (mut decoder, mut draft) = (api.decoder(), Draft::new(None, 0));
        if input.lines().all(|data| draft.read(&mut *decoder, data).is_ok()) {
            decoder.finish(&mut draft.answer);
        }
        // The limit on a reply's size depends on this count.
        assert!(draft.size() >= draft.answer.text.len() as u64);
    }
}

/// The first line is the body, and the last is the header `Retry-After`.
fn refusal(input: &str) {
    let wait = input.lines().last().and_then(|line| line.parse().ok());
    let headers = HeaderMap::from_iter(wait.map(|wait| (header::RETRY_AFTER, wait)));
    for status in [400, 429] {
        let fault = Fault::refused(status, &headers, input.lines().next().unwrap_or_default());
        fault.refusal.map(|it| named_setting(&it, &serde_json::json!({ "temperature": 1 })));
    }
}
