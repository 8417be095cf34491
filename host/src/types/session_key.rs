//! The name of a session.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest as _, Sha256};

use super::{Error, ErrorCode, token};

const MAX_BYTES: usize = 256;
/// The session that the user `alice` calls `ops` is stored as `token:alice:ops`.
const OWNED: &str = "token:";

/// A session's name. It is only text, and never becomes part of a path or a query.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[schemars(description = "A session's name: 1 to 256 bytes without control characters.")]
pub struct SessionKey(Arc<str>);

impl SessionKey {
    /// Accepts 1 to 256 bytes without control characters, exactly as given. The part that names an
    /// [owner](Self::owner) does not count.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let problem = if text.is_empty() {
            "is empty"
        } else if split_owner(text).map_or(text, |(_, rest)| rest).len() > MAX_BYTES {
            "is too long"
        } else if text.contains(char::is_control) {
            "has a control character"
        } else {
            return Ok(Self(text.into()));
        };
        let rule = "a key is 1 to 256 bytes of text without control characters";
        Err(Error::new(
            ErrorCode::InvalidSession,
            format_args!("the session key {problem}; {rule}"),
        ))
    }

    /// A key that no session has had.
    pub fn generate() -> Self {
        Self(uuid::Uuid::now_v7().to_string().into())
    }

    /// The name of the user's token that the session belongs to: `alice` for `token:alice:ops`.
    pub fn owner(&self) -> Option<&str> {
        Some(split_owner(&self.0)?.0)
    }

    pub(crate) fn owned_by(&self, owner: &str) -> Result<Self, Error> {
        Self::parse(&format!("{OWNED}{owner}:{self}"))
    }

    pub(crate) fn without_owner(&self) -> Self {
        split_owner(&self.0).map_or_else(|| self.clone(), |(_, rest)| Self(rest.into()))
    }

    /// A name for the session's files and folders that is safe on every file system.
    pub(crate) fn file_name(&self) -> String {
        hex::encode(&Sha256::digest(self.as_str())[..16])
    }

    /// The key as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn split_owner(key: &str) -> Option<(&str, &str)> {
    let parts = key.strip_prefix(OWNED)?.split_once(':');
    parts.filter(|(owner, rest)| token::is_name(owner) && !rest.is_empty())
}

impl std::str::FromStr for SessionKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text)
    }
}

impl fmt::Display for SessionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::SessionKey;

    #[test]
    fn a_key_is_any_short_text_without_control_characters() {
        for good in ["a", "../../x", "c:\\y", "'; DROP TABLE sessions", " 会话 ", &"é".repeat(128)]
        {
            assert_eq!(SessionKey::parse(good).unwrap().as_str(), good);
        }
        for bad in ["", "a\n", "\0", "\u{1b}[2J", "\u{9b}", &"é".repeat(129)] {
            assert_eq!(SessionKey::parse(bad).unwrap_err().code(), "invalid_session");
        }
        assert_ne!(SessionKey::generate(), SessionKey::generate());
    }
}
