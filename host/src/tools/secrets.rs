//! Keeps the keys that the host knows out of any text.

use std::borrow::Cow;
use std::sync::Arc;
use std::{fmt, mem};

use parking_lot::RwLock;
use serde_json::Value;
use tackroom_plugin_api::{Media, ToolResult};

const MASK: &str = "[REDACTED]";

/// Shorter values are placeholders such as `none` or `ollama`, which ordinary text contains too.
const MIN_CHARS: usize = 8;

/// The configured keys. Clones share them.
#[derive(Clone, Default)]
pub struct Secrets {
    values: Arc<RwLock<Vec<String>>>,
    variables: Arc<[String]>,
}

impl Secrets {
    /// Remembers each value of at least eight characters, without surrounding white space.
    pub fn new(values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let values = values.into_iter().map(|value| value.as_ref().trim().to_owned());
        let values = values.filter(|value| value.chars().count() >= MIN_CHARS).collect();
        Self { values: Arc::new(RwLock::new(values)), variables: Arc::default() }
    }

    /// Adds what the user gave as a secret, however short, and its spelling inside a JSON string.
    pub fn add_answer(&self, answer: &str) {
        let (answer, mut values) = (answer.trim(), self.values.write());
        let quoted = Value::from(answer).to_string();
        for spelling in [answer, &quoted[1..quoted.len() - 1]] {
            if !spelling.is_empty() && !values.iter().any(|known| known == spelling) {
                values.push(spelling.to_owned());
            }
        }
    }

    /// Also remembers the environment variables that the keys come from.
    pub fn with_variables(self, names: impl IntoIterator<Item = String>) -> Self {
        Self { variables: names.into_iter().collect(), ..self }
    }

    /// Whether an environment variable is a key's own, or holds one.
    pub(super) fn is_in_variable(&self, name: &str, value: &str) -> bool {
        self.variables.iter().any(|known| known.eq_ignore_ascii_case(name))
            || self.values.read().iter().any(|key| value.contains(key.as_str()))
    }

    /// Where each key starts and ends in the text, in order of start. Keys may overlap.
    fn find(&self, text: &str) -> Vec<(usize, usize)> {
        let mut found: Vec<_> = (self.values.read().iter())
            .filter(|key| text.contains(key.as_str()))
            .flat_map(|key| text.match_indices(key.as_str()))
            .map(|(start, key)| (start, start + key.len()))
            .collect();
        found.sort_unstable();
        found
    }

    /// The text with `[REDACTED]` in place of each key; borrowed if it holds none.
    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let found = self.find(text);
        if found.is_empty() {
            return Cow::Borrowed(text);
        }
        let (mut clean, mut done) = (String::with_capacity(text.len()), 0);
        for (start, end) in found {
            if start >= done {
                clean.extend([&text[done..start], MASK]);
            }
            done = done.max(end);
        }
        Cow::Owned(clean + &text[done..])
    }

    /// Scrubs a text where it is.
    pub fn scrub_in_place(&self, text: &mut String) {
        if let Cow::Owned(clean) = self.scrub(text) {
            *text = clean;
        }
    }

    /// Scrubs every string of a JSON value, the names of members too.
    pub fn scrub_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.scrub_in_place(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub_json(item)),
            Value::Object(members) => {
                members.values_mut().for_each(|member| self.scrub_json(member));
                if members.keys().any(|name| matches!(self.scrub(name), Cow::Owned(_))) {
                    *members = (mem::take(members).into_iter())
                        .map(|(name, member)| (self.scrub(&name).into_owned(), member))
                        .collect();
                }
            }
            _ => {}
        }
    }

    /// Scrubs a result's text, its details and those of its files that are text.
    pub fn scrub_result(&self, result: &mut ToolResult) {
        self.scrub_in_place(&mut result.text);
        self.scrub_json(&mut result.details);
        for file in &mut result.media {
            let Some(text) = Media::text_of(&file.mime, &file.data) else { continue };
            if let Cow::Owned(clean) = self.scrub(&text) {
                file.data = clean.into_bytes().into();
            }
        }
    }
}

/// Scrubs text that comes in pieces, by holding back an end that could be the start of a key.
#[derive(Default)]
pub struct Scrubber {
    held: String,
}

impl Scrubber {
    /// Takes the next piece, and releases what can no longer be part of a key.
    pub fn push(&mut self, secrets: &Secrets, piece: &str) -> String {
        self.held.push_str(piece);
        let mut text = mem::take(&mut self.held);
        let opening = |key: &String| {
            let mut starts = (text.len() + 1).saturating_sub(key.len())..text.len();
            starts.find(|&start| text.get(start..).is_some_and(|end| key.starts_with(end)))
        };
        let cut = secrets.values.read().iter().filter_map(opening).min();
        // A whole key waits too while it overlaps what may become another.
        let before = |cut, &(start, end): &_| if (start..end).contains(&cut) { start } else { cut };
        let cut = cut.map(|cut| secrets.find(&text).iter().rfold(cut, before));
        self.held = text.split_off(cut.unwrap_or(text.len()));
        secrets.scrub_in_place(&mut text);
        text
    }

    /// Releases the rest.
    pub fn finish(mut self, secrets: &Secrets) -> String {
        secrets.scrub_in_place(&mut self.held);
        self.held
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secrets({} values)", self.values.read().len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_overlap_are_hidden_wherever_the_stream_is_split() {
        let secrets = Secrets::new(["sk-first", "sk-first-and-more", "more-of-it"]);
        for (text, clean) in [
            ("a sk-first-and-more b", "a [REDACTED] b"),
            ("sk-first-and-more-of-it", "[REDACTED]"),
            ("sk-first-an", "[REDACTED]-an"),
        ] {
            for at in 0..text.len() {
                let mut scrubber = Scrubber::default();
                let released = [&text[..at], &text[at..]].map(|it| scrubber.push(&secrets, it));
                assert_eq!(released.concat() + &scrubber.finish(&secrets), clean, "split at {at}");
            }
        }
    }
}
