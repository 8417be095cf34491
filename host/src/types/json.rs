//! JSON as text: made safe to show, and measured before it is parsed.

use std::borrow::Cow;
use std::fmt::Write as _;
use std::io;

use serde::Serialize;
pub(crate) use tackroom_plugin_api::bridge::json_depth as depth;

/// Whether a terminal or a viewer would act on a character in place of showing it. These are the
/// controls, the bidirectional controls, and Unicode's line and paragraph separators.
pub(crate) fn is_control(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A value as one line of JSON in which every control is escaped.
pub(crate) fn to_string(value: &impl Serialize) -> serde_json::Result<String> {
    let json = serde_json::to_string(value)?;
    Ok(match escape_controls(&json) {
        Cow::Owned(escaped) => escaped,
        Cow::Borrowed(_) => json,
    })
}

/// Escapes the controls that JSON allows unescaped. They can only stand in strings, so the value
/// stays the same.
pub(crate) fn escape_controls(json: &str) -> Cow<'_, str> {
    if json.is_ascii() && !json.contains('\x7f') {
        return Cow::Borrowed(json);
    }
    let (mut escaped, mut copied) = (String::new(), 0);
    for (at, c) in json.char_indices().filter(|&(_, c)| c > ' ' && is_control(c)) {
        let _ = write!(escaped, "{}\\u{:04x}", &json[copied..at], c as u32);
        copied = at + c.len_utf8();
    }
    if copied == 0 { Cow::Borrowed(json) } else { Cow::Owned(escaped + &json[copied..]) }
}

/// Refuses JSON from a client that would take too much stack or memory to parse, and says why.
pub(crate) fn check_limits(json: &[u8]) -> Result<(), String> {
    const MAX_DEPTH: usize = 64;
    /// A parsed value takes some forty times the two bytes that it can be written in.
    const MAX_VALUES: usize = 250_000;

    match measure(json) {
        (depth, _) if depth > MAX_DEPTH => {
            Err(format!("its nesting is deeper than {MAX_DEPTH} levels"))
        }
        (_, values) if values > MAX_VALUES => Err(format!("it has more than {MAX_VALUES} values")),
        _ => Ok(()),
    }
}

/// How deep JSON text nests, and about how many values it has, without building any.
pub(crate) fn measure(json: &[u8]) -> (usize, usize) {
    let (mut depth, mut deepest, mut values, mut quoted) = (0_usize, 0, 1, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (quoted, byte) {
            (_, b'"') => quoted = !quoted,
            (true, b'\\') => drop(bytes.next()),
            (false, b'[' | b'{') => {
                (depth, values) = (depth + 1, values + 1);
                deepest = deepest.max(depth);
            }
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            (false, b',') => values += 1,
            _ => {}
        }
    }
    (deepest, values)
}

/// How many bytes a value takes as JSON.
pub(crate) fn size(value: &impl Serialize) -> usize {
    struct Counter(usize);

    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let mut counter = Counter(0);
    // A value that cannot be written is counted up to the part that fails.
    let _ = serde_json::to_writer(&mut counter, value);
    counter.0
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn escaping_keeps_the_value_and_leaves_no_control(
            text in r#"[\x00-\xa0\u{61c}\u{200e}\u{2028}-\u{202e}\u{2066}é😀\\"]{0,24}"#,
        ) {
            let value = json!({ &text: [&text] });
            let json = super::to_string(&value).unwrap();
            prop_assert!(!json.contains(super::is_control), "{json:?}");
            prop_assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), value);
        }
    }
}
