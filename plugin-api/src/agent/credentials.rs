//! Finds the credentials in an agent program's environment. The host knows only its own.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;

/// The key for an endpoint that has none. Without a key, a program may send its own login.
pub const NO_KEY: &str = "none";

/// A shorter value is a switch, such as `1`, and no credential.
const MIN_CREDENTIAL_LEN: usize = 8;

/// The values in `env` that hold a credential.
pub fn credentials(env: &BTreeMap<OsString, OsString>) -> impl Iterator<Item = Cow<'_, str>> {
    const WORDS: [&str; 10] = [
        "PASSPHRASE",
        "HEADER",
        "KEY",
        "APIKEY",
        "TOKEN",
        "SECRET",
        "PASSWORD",
        "CREDENTIALS",
        "AUTH",
        "HEADERS",
    ];
    env.iter().filter_map(|(name, value)| {
        let (name, value) = (name.to_string_lossy().to_uppercase(), value.to_string_lossy());
        let is_address = name.ends_with("_PROXY") || value.contains("://");
        let is_named = name.split('_').any(|word| WORDS.contains(&word));
        ((is_named && value != NO_KEY) || (is_address && value.contains('@'))).then_some(value)
    })
}

/// Masks the credentials of `env` in a message, in which an endpoint may have quoted them.
pub fn mask_credentials(env: &BTreeMap<OsString, OsString>, message: &mut String) {
    for credential in credentials(env) {
        // Headers come one to a line, each with its name and perhaps a scheme.
        let values = credential.lines().filter_map(|line| line.split([' ', ':']).next_back());
        let all = [&*credential].into_iter().chain(values);
        for value in all.filter(|it| it.len() >= MIN_CREDENTIAL_LEN) {
            *message = message.replace(value, "[REDACTED]");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_tokens_and_addresses_with_a_login_are_secrets_and_settings_are_not() {
        for (name, value, secret) in [
            ("ANTHROPIC_API_KEY", "sk-x", true),
            ("ANTHROPIC_API_KEY", NO_KEY, false),
            ("CLAUDE_CODE_OAUTH_TOKEN", "x", true),
            ("aws_secret_access_key", "x", true),
            ("https_proxy", "me:pw@proxy:1", true),
            ("ANTHROPIC_BASE_URL", "https://me:pw@gateway", true),
            ("https_proxy", "http://proxy:1", false),
            ("GIT_AUTHOR_EMAIL", "me@example.org", false),
            ("CLAUDE_CODE_MAX_CONTEXT_TOKENS", "1", false),
        ] {
            let env = [(name.into(), value.into())].into();
            assert_eq!(credentials(&env).next().is_some(), secret, "{name}");
        }
    }
}
