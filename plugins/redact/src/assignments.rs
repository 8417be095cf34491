//! Values that are known to be secret by the name they are given.
//!
//! Source code gives the same names to types, variables and calls, and a model cannot edit code
//! that it sees masked. So each value is judged by how it is written.

use std::ops::Range;

use crate::tokens::{Pattern, is_literal, looks_generated};

const HINTS: [&str; 5] = ["pass", "pwd", "secret", "token", "key"];

static ASSIGNMENT: Pattern = Pattern::new(concat!(
    r"((?i:pass(?:word|wd|phrase)|_pass|_pwd|secret|token|secret_key_base",
    r"|(?:api|access|account|auth|encryption|master|private|secret|signing)[_-]?key))",
    r#"(?:\\?["']\]?)?([ \t]*(?::=|=>|[:=])[ \t]*)"#,
    r#"(?:"((?:[^"\\\n]|\\.)*)"|'([^'\n]*)'|\\"(.*?)\\"|((?:[^\s"'`\\]|\\[^\snr"])+["'`]?))"#,
));

/// Types and constants, which stand where a value would.
const NOT_VALUES: [&str; 14] = [
    "string",
    "bytes",
    "boolean",
    "number",
    "object",
    "unknown",
    "undefined",
    "null",
    "none",
    "true",
    "false",
    "required",
    "optional",
    "await",
];

/// Adds the place of each assigned secret in `text`; `lower` is the same text in lower case.
pub(crate) fn find(text: &str, lower: &str, found: &mut Vec<Range<usize>>) {
    if !HINTS.iter().any(|hint| lower.contains(hint)) {
        return;
    }
    for groups in ASSIGNMENT.regex().captures_iter(text.as_bytes()) {
        let group = |index| groups.get(index).map(|group| group.range());
        let (Some(name), Some(operator)) = (group(1), group(2)) else { continue };
        let before = text[..name.start].trim_end_matches(|c| is_word(c) || c == '-');
        let assigned = Assigned { name: &text[name], operator: &text[operator] };
        if let Some(value) = (3..=5).find_map(group) {
            found.extend(assigned.is_quoted_secret(&text[value.clone()]).then_some(value));
        } else if let Some(value) = group(6).filter(|_| !before.ends_with(['?', '&'])) {
            let secret = assigned.bare_secret(&text[value.clone()], &text[value.end..]);
            found.extend(secret.map(|secret| value.start..value.start + secret.len()));
        }
    }
}

/// Whether an object's member of this name and value is a secret.
pub(crate) fn is_secret_member(name: &str, value: &str) -> bool {
    let (text, mut found) = (format!("{name}:{value:?}"), Vec::new());
    find(&text, &text.to_ascii_lowercase(), &mut found);
    found.iter().any(|secret| secret.start == name.len() + 2)
}

struct Assigned<'a> {
    /// The end of the name, which says what kind of secret it is.
    name: &'a str,
    /// With the spaces around it.
    operator: &'a str,
}

impl Assigned<'_> {
    /// Parsers have tokens too, so only those that look generated count.
    fn is_token(&self) -> bool {
        self.name.eq_ignore_ascii_case("token")
    }

    fn could_be(&self, value: &str) -> bool {
        value.len() >= 4
            && is_literal(value.as_bytes())
            && !NOT_VALUES.iter().any(|word| word.eq_ignore_ascii_case(value))
    }

    fn is_quoted_secret(&self, value: &str) -> bool {
        if self.is_token() {
            return self.could_be(value) && value.len() >= 8 && looks_generated(value.as_bytes());
        }
        // A label or the name of a variable, as in "Enter your password" or "DB_PASSWORD".
        let names_it = |word: &str| word.eq_ignore_ascii_case(self.name);
        let is_label = !looks_generated(value.as_bytes()) && value.split([' ', ':']).any(names_it);
        let is_variable =
            value.contains('_') && value.chars().all(|c| matches!(c, 'A'..='Z' | '_'));
        self.could_be(value) && !is_label && !is_variable
    }

    /// The start of an unquoted `word` that is a secret, given the text `after` it.
    fn bare_secret<'a>(&self, word: &'a str, after: &str) -> Option<&'a str> {
        let value = word.trim_end_matches([',', ';', ':', ')', '}', '"', '\'', '`']);
        let rest = value.trim_start_matches(|c| is_word(c) || c == '.');
        let head = &value[..value.len() - rest.len()];
        let has_digit = |text: &str| text.contains(|c: char| c.is_ascii_digit());
        let is_variable = self.operator == "=" && !self.name.contains(char::is_lowercase);
        let last_word = self.name.rsplit(['_', '-']).next().unwrap_or_default().to_lowercase();
        // As in `key: node.ed25519_key,`, where the digits belong to a name.
        let is_namesake = rest.is_empty()
            && word.ends_with([',', ';', ')'])
            && value.to_lowercase().ends_with(&last_word);
        let is_code = is_namesake
            || ["(", "[", "<", "{", "!(", "![", "::", "->", "?.", ","]
                .iter()
                .any(|sign| rest.starts_with(sign))
            || value.starts_with(['&', '*', '=', ':', '!', '@'])
            || head.contains('.') && head.split('.').all(|part| !has_digit(part) || part.len() < 7);
        let is_secret = if is_variable {
            // As in an environment file, where nearly anything can be a value.
            !is_code || has_digit(head) || head.is_empty() && has_digit(value)
        } else if is_code || rest.is_empty() && value.contains('_') && !has_digit(value) {
            false
        } else if has_digit(value) {
            let repeats_name =
                value.trim_end_matches(char::is_numeric).eq_ignore_ascii_case(self.name);
            let is_type = rest.is_empty()
                && value.starts_with(char::is_uppercase)
                && word.ends_with([',', ';', ')'])
                && self.operator.starts_with(':');
            value.len() >= 6 && !is_type && !(repeats_name && self.is_token())
        } else {
            // Without a digit, only a value that is alone on a line of a configuration file.
            let ends_line = word == value && (after.is_empty() || after.starts_with(['\r', '\n']));
            let is_name = rest.is_empty() && value.contains(char::is_uppercase) && value.len() < 24;
            ends_line
                && value.len() >= 6
                && !(is_name || self.is_token() && value.len() < 16)
                && !value.eq_ignore_ascii_case(self.name)
                && !(self.operator.starts_with(' ') && rest.is_empty())
        };
        (is_secret && self.could_be(value) && !word.starts_with("${")).then_some(value)
    }
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
