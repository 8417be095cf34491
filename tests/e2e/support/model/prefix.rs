//! The part of a request that a prompt cache or a signature covers.

use serde_json::{Value, json};

use super::{Request, list};

impl Request {
    /// Whether this request has exactly the system prompt and tools of `earlier`, and begins with
    /// exactly its messages. Cache marks do not count.
    pub fn begins_with(&self, earlier: &Self) -> bool {
        self.departure_from(earlier).is_none()
    }

    /// The first place at which this request does not begin with `earlier`, in words.
    pub fn departure_from(&self, earlier: &Self) -> Option<String> {
        // Comparing text makes the order of keys count, as it does for a prompt cache.
        let differ = |name: String, old: &Value, new: &Value| {
            let [old, new] = [old, new].map(|value| without_marks(value).to_string());
            (old != new).then(|| format!("{name} was {old}\nand is now {new}"))
        };
        let settings = ["system", "instructions", "tools"].into_iter();
        let mut settings = settings.map(|it| differ(it.into(), &earlier.body[it], &self.body[it]));
        settings.find_map(|found| found).or_else(|| {
            let (old, new) = (earlier.messages(), self.messages());
            old.iter().enumerate().find_map(|(at, message)| {
                let mut now = new.get(at).cloned().unwrap_or_default();
                // Messages merges the user's messages, so the last one may have gained blocks.
                if let (Some(before), Some(blocks)) = (
                    message["content"].as_array().filter(|_| at + 1 == old.len()),
                    now.get_mut("content").and_then(Value::as_array_mut),
                ) && self.api == super::Api::Messages
                {
                    blocks.truncate(before.len());
                }
                differ(format!("message {at}"), message, &now)
            })
        })
    }
}

/// A message, a block, a tool or a list of them, without cache marks. Content that is a string
/// becomes one text block, since only a block can carry a mark.
pub(super) fn without_marks(value: &Value) -> Value {
    match value {
        Value::Array(values) => values.iter().map(without_marks).collect(),
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(name, _)| *name != "cache_control");
            kept.map(|(name, value)| match name.as_str() {
                "content" if !value.is_null() => (name.clone(), Value::from(blocks(value))),
                _ => (name.clone(), value.clone()),
            })
            .collect()
        }
        other => other.clone(),
    }
}

/// The blocks of some content, without cache marks.
pub(super) fn blocks(content: &Value) -> Vec<Value> {
    match content {
        Value::String(text) => vec![json!({"type": "text", "text": text})],
        _ => list(content).iter().map(without_marks).collect(),
    }
}
