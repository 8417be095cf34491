//! Fuzzes the reading of the OpenAI-compatible requests and ids.

use super::chat::request::Completion;
use super::ids::{Id, RESPONSE};
use super::responses::request::NewResponse;

crate::types::fuzzing::fuzz!("requests", text: read);

fn read(text: &str) {
    let _ = serde_json::from_str(text).map(|request: Completion| request.into_exchange(None));
    let _ = serde_json::from_str(text).map(|request: NewResponse| request.into_exchange(None));
    if let Some(id) = Id::parse(RESPONSE, text) {
        assert_eq!(id.with_prefix(RESPONSE), text);
        id.created();
    }
}
