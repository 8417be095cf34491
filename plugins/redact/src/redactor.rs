//! Masks the secrets in each part of a result.

use std::borrow::Cow;
use std::mem;

use regex::{Regex, RegexBuilder};
use serde_json::Value;
use tackroom_plugin_api::{
    Failure, Media, ToolResultEvent, ToolResultMiddleware, Verdict, async_trait,
};

use crate::{assignments, detect};

const MASK: &str = "[REDACTED]";

/// The built-in patterns and the operator's.
pub(crate) struct Redactor {
    patterns: Vec<Regex>,
}

impl Redactor {
    pub(crate) fn new(patterns: &[String]) -> Result<Self, Failure> {
        let compile = |(index, pattern): (usize, &String)| {
            // A result has many lines, so `^` and `$` match at each line.
            RegexBuilder::new(pattern).multi_line(true).crlf(true).build().map_err(|error| {
                Failure::harness(format_args!(
                    "config.patterns[{index}], `{pattern}`, is not a regular expression: {error}"
                ))
            })
        };
        Ok(Self { patterns: patterns.iter().enumerate().map(compile).collect::<Result<_, _>>()? })
    }

    /// The masked text; `None` if it holds no secret.
    pub(crate) fn mask(&self, text: &str) -> Option<String> {
        let masked = self.mask_bytes(text, text.as_bytes())?;
        Some(String::from_utf8(masked).expect("a secret starts and ends between characters"))
    }

    /// The masked content of a text file. Bytes that are not UTF-8 stay as they are.
    pub(crate) fn mask_file(&self, mime: &str, data: &[u8]) -> Option<Vec<u8>> {
        if let Cow::Borrowed(text) = Media::text_of(mime, data)? {
            return self.mask_bytes(text, data);
        }
        // One ASCII substitute character for each such byte keeps the offsets the same.
        let mut text = String::with_capacity(data.len());
        for chunk in data.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| '\u{1a}'));
        }
        self.mask_bytes(&text, data)
    }

    /// `bytes` with a mask wherever `text` has a secret. All patterns see the original, so that the
    /// mask of one cannot hide a part of its secret from another.
    fn mask_bytes(&self, text: &str, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut found = detect::secrets(text);
        found.extend(self.patterns.iter().flat_map(|it| it.find_iter(text)).map(|it| it.range()));
        found.retain(|secret| !secret.is_empty());
        if found.is_empty() {
            return None;
        }
        found.sort_unstable_by_key(|secret| secret.start);
        let (mut masked, mut done) = (Vec::with_capacity(bytes.len()), 0);
        for secret in found {
            if secret.start >= done {
                masked.extend_from_slice(&bytes[done..secret.start]);
                masked.extend_from_slice(MASK.as_bytes());
            }
            done = done.max(secret.end);
        }
        masked.extend_from_slice(&bytes[done..]);
        Some(masked)
    }

    /// Masks every string of a value, the names of members too, and says whether it changed.
    pub(crate) fn mask_json(&self, value: &mut Value) -> bool {
        let mut changed = false;
        match value {
            Value::String(text) => return self.mask(text).map(|masked| *text = masked).is_some(),
            Value::Array(items) => items.iter_mut().for_each(|it| changed |= self.mask_json(it)),
            Value::Object(members) => {
                for (name, mut member) in mem::take(members) {
                    if member.as_str().is_some_and(|it| assignments::is_secret_member(&name, it)) {
                        (member, changed) = (MASK.into(), true);
                    }
                    let masked_name = self.mask(&name);
                    changed |= self.mask_json(&mut member) | masked_name.is_some();
                    members.insert(masked_name.unwrap_or(name), member);
                }
            }
            _ => {}
        }
        changed
    }
}

#[async_trait]
impl ToolResultMiddleware for Redactor {
    async fn transform(&self, event: &ToolResultEvent<'_>) -> Result<Verdict, Failure> {
        let mut details = event.details()?;
        let text = self.mask(event.text);
        let mask_file = |&(mime, data): &(&str, &[u8])| self.mask_file(mime, data);
        let files: Vec<_> = event.media.iter().map(mask_file).collect();
        if !self.mask_json(&mut details) && text.is_none() && files.iter().all(Option::is_none) {
            return Ok(Verdict::Unchanged);
        }
        let mut result = ToolResultEvent { text: "", ..event.clone() }.to_result()?;
        result.text = text.unwrap_or_else(|| event.text.to_owned());
        result.details = details;
        for (file, masked) in result.media.iter_mut().zip(files) {
            if let Some(masked) = masked {
                file.data = masked.into();
            }
        }
        Ok(Verdict::Result(result))
    }
}
