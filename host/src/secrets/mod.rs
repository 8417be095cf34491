//! Finds credentials and masks them.
//!
//! [`Credentials`] collects the values, using the rules of `classify`. [`Secrets`] masks them in a
//! whole text, and [`Scrubber`] masks them in a stream.

mod classify;
mod credentials;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod position;
mod stream;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::{fmt, mem};

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input, MatchKind};
use parking_lot::RwLock;
use serde_json::Value;
use tackroom_plugin_api::{KeyDigest, Media, ToolResult};

pub(crate) use self::classify::{header_holds_secret, holds_secret, is_system_variable};
use self::classify::{is_ordinary, is_placeholder};
pub use self::credentials::Credentials;
use self::position::is_credential_position;
pub use self::stream::Scrubber;

/// The text that replaces a secret. The `redact` plugin uses the same text.
pub(super) const MASK: &str = "[REDACTED]";

/// Masks a set of credentials. Clones share the set.
#[derive(Clone, Default)]
pub struct Secrets {
    known: Arc<RwLock<Arc<Known>>>,
    variables: Arc<[String]>,
}

#[derive(Default)]
struct Known {
    /// Longest first.
    credentials: Vec<Pattern>,
    searcher: OnceLock<AhoCorasick>,
}

#[derive(Clone, PartialEq)]
struct Pattern {
    text: String,
    /// Whether the text is masked everywhere, or only in the position of a credential.
    everywhere: bool,
}

impl Known {
    /// This set with more credentials. Each is also added as JSON would escape it.
    fn with<'a>(&self, more: impl IntoIterator<Item = (&'a str, bool)>) -> Arc<Self> {
        let mut credentials = self.credentials.clone();
        for (value, everywhere) in more {
            let quoted = Value::from(value).to_string();
            let spellings = [value, &quoted[1..quoted.len() - 1]];
            credentials.extend(spellings.map(|text| Pattern { text: text.into(), everywhere }));
        }
        credentials.sort_by(|a, b| (b.text.len(), &b.text).cmp(&(a.text.len(), &a.text)));
        credentials.dedup();
        Arc::new(Self { credentials, searcher: OnceLock::new() })
    }

    /// The ranges of the credentials that start at `from` or later, in order. They may overlap.
    fn find<'a>(&'a self, text: &'a str, mut from: usize) -> impl Iterator<Item = Range<usize>> {
        std::iter::from_fn(move || {
            while text.len() - from >= self.credentials.last()?.text.len() {
                let longest = self.searcher().find(Input::new(text).range(from..))?;
                let start = longest.start();
                from = start + 1;
                // The longest match may be an ordinary word here, but start with a shorter key.
                let found = self.credentials[longest.pattern().as_usize()..].iter().find(|it| {
                    text[start..].starts_with(&it.text)
                        && (it.everywhere
                            || is_credential_position(text, start, start + it.text.len()))
                });
                if let Some(found) = found {
                    return Some(start..start + found.text.len());
                }
            }
            None
        })
    }

    fn searcher(&self) -> &AhoCorasick {
        self.searcher.get_or_init(|| {
            let mut builder = AhoCorasick::builder();
            // A DFA takes far longer to build, and each start of the command would pay for that.
            builder.kind(Some(AhoCorasickKind::ContiguousNFA)).match_kind(MatchKind::LeftmostFirst);
            let texts = self.credentials.iter().map(|credential| &credential.text);
            builder.build(texts).expect("a configuration is too small to overflow the automaton")
        })
    }
}

/// Appends `text[done..]` to `clean`, with one mask for each group of overlapping ranges. It stops
/// at the end of the last range, and returns that offset.
fn mask_ranges(
    text: &str,
    mut done: usize,
    ranges: impl Iterator<Item = Range<usize>>,
    clean: &mut String,
) -> usize {
    for range in ranges {
        if range.start >= done {
            clean.extend([&text[done..range.start], MASK]);
        }
        done = done.max(range.end);
    }
    done
}

impl Secrets {
    /// Remembers each value, without surrounding white space. A value that is short or is an
    /// ordinary word is masked only in the position of a credential, such as after `password=`.
    pub fn new(values: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let secrets = Self::default();
        secrets.add(values);
        secrets
    }

    /// Adds values under the rules of [`new`](Self::new).
    pub fn add(&self, values: impl IntoIterator<Item = impl AsRef<str>>) {
        let values: Vec<_> = values.into_iter().collect();
        let values =
            values.iter().map(|value| value.as_ref().trim()).filter(|value| !is_placeholder(value));
        let mut known = self.known.write();
        *known = known.with(values.map(|value| (value, !is_ordinary(value))));
    }

    /// A copy that does not share the answers that are added later.
    pub fn fork(&self) -> Self {
        Self { known: Arc::new(RwLock::new(self.known())), variables: Arc::clone(&self.variables) }
    }

    /// Adds what the user gave as a secret. It is masked everywhere, however short or ordinary.
    pub fn add_answer(&self, answer: &str) {
        if !answer.trim().is_empty() {
            let mut known = self.known.write();
            *known = known.with([(answer.trim(), true)]);
        }
    }

    /// Also remembers the environment variables that the keys come from.
    pub fn with_variables(self, names: impl IntoIterator<Item = String>) -> Self {
        Self { variables: names.into_iter().collect(), ..self }
    }

    /// Whether an environment variable is the source of a credential, or contains one.
    pub(crate) fn is_in_variable(&self, name: &str, value: &str) -> bool {
        self.variables.iter().any(|known| known.eq_ignore_ascii_case(name))
            || self.known().find(&format!("{name}={value}"), name.len() + 1).next().is_some()
    }

    /// Digests of the credentials that are masked everywhere. A harness may be given these.
    pub fn digests(&self) -> Vec<KeyDigest> {
        let known = self.known();
        let keys = known.credentials.iter().filter(|credential| credential.everywhere);
        keys.map(|key| KeyDigest::of(&key.text)).collect()
    }

    fn known(&self) -> Arc<Known> {
        Arc::clone(&self.known.read())
    }

    /// The text with `[REDACTED]` in place of each credential. It is borrowed if it holds none.
    pub fn scrub<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let mut clean = String::new();
        match mask_ranges(text, 0, self.known().find(text, 0), &mut clean) {
            0 => Cow::Borrowed(text),
            done => Cow::Owned(clean + &text[done..]),
        }
    }

    /// Scrubs a text in place.
    pub fn scrub_in_place(&self, text: &mut String) {
        if let Cow::Owned(clean) = self.scrub(text) {
            *text = clean;
        }
    }

    /// Scrubs every string of a JSON value, the names of members too.
    pub fn scrub_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.scrub_in_place(text),
            Value::Array(items) => {
                for at in 1..items.len() {
                    if let [Value::String(option), item] = &mut items[at - 1..=at]
                        && option.starts_with('-')
                    {
                        self.scrub_named(option, item);
                    }
                }
                items.iter_mut().for_each(|item| self.scrub_json(item));
            }
            Value::Object(members) => {
                for (name, member) in members.iter_mut() {
                    self.scrub_named(name, member);
                    self.scrub_json(member);
                }
                if members.keys().any(|name| matches!(self.scrub(name), Cow::Owned(_))) {
                    *members = (mem::take(members).into_iter())
                        .map(|(name, member)| (self.scrub(&name).into_owned(), member))
                        .collect();
                }
            }
            _ => {}
        }
    }

    /// Masks an ordinary word that is a credential here because of its JSON key or its option.
    fn scrub_named(&self, name: &str, value: &mut Value) {
        if let Value::String(text) = value
            && self.known.read().credentials.iter().any(|known| known.text == *text)
            && is_credential_position(&format!("{name}:"), name.len() + 1, name.len() + 1)
        {
            *text = MASK.to_owned();
        }
    }

    /// Scrubs a result's text, its details and those of its files that are text.
    pub fn scrub_result(&self, result: &mut ToolResult) {
        self.scrub_in_place(&mut result.text);
        self.scrub_json(&mut result.details);
        for file in &mut result.media {
            let clean = match Media::text_of(&file.mime, &file.data) {
                Some(Cow::Borrowed(text)) => match self.scrub(text) {
                    Cow::Owned(clean) => clean.into_bytes(),
                    Cow::Borrowed(_) => continue,
                },
                Some(Cow::Owned(_)) => self.scrub_bytes(&file.data),
                None => continue,
            };
            file.data = clean.into();
        }
    }

    /// Scrubs a text that is not UTF-8, and keeps every other byte. A credential may be spelled
    /// in Latin-1 there, or in UTF-8 among stray bytes.
    fn scrub_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let latin_1: String = bytes.iter().copied().map(char::from).collect();
        let bytes: Vec<_> = self.scrub(&latin_1).chars().flat_map(u8::try_from).collect();
        let mut clean = Vec::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            let text = chunk.valid();
            let text = if text.is_ascii() { Cow::Borrowed(text) } else { self.scrub(text) };
            clean.extend_from_slice(text.as_bytes());
            clean.extend_from_slice(chunk.invalid());
        }
        clean
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secrets({} values)", self.known().credentials.len())
    }
}
