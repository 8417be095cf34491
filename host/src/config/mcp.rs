//! Which of an MCP server's settings are keys.

use std::path::Path;

use reqwest::Url;

use super::McpServer;

/// A name with one of these words holds a key.
const WORDS: [&str; 9] =
    ["KEY", "PAT", "PASS", "PASSWD", "PWD", "AUTH", "AUTHORIZATION", "CREDENTIALS", "COOKIE"];
/// So does one with a word that ends in one of these, as `PGPASSWORD` does.
const ENDINGS: [&str; 5] = ["TOKEN", "SECRET", "PASSWORD", "PASSPHRASE", "APIKEY"];
/// Unless its last word says that it only tells of one.
const ABOUT: [&str; 9] = ["MODE", "TYPE", "METHOD", "NAME", "FILE", "PATH", "DIR", "URL", "SOCK"];

/// Whether a variable or a parameter of this name holds a key.
pub(super) fn names_a_key(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    let is_key = |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|it| word.ends_with(it));
    name != "PWD"
        && !words.clone().next_back().is_some_and(|last| ABOUT.contains(&last))
        && words.any(is_key)
}

impl McpServer {
    /// The folder that its program runs in.
    pub fn folder(&self) -> &Path {
        self.cwd.as_deref().unwrap_or(Path::new("."))
    }

    /// The values that must never be shown.
    pub(super) fn keys(&self) -> Vec<String> {
        let named = self.env.iter().filter(|(name, _)| names_a_key(name)).map(|(_, value)| value);
        let mut keys = Vec::new();
        for value in self.headers.values().chain(named).map(|value| value.expose()) {
            // A server that refuses `Bearer x` quotes `x` alone.
            let bare = value.split_once(' ').map(|(_, credential)| credential);
            keys.extend([value].into_iter().chain(bare).map(str::to_owned));
        }
        let texts = self.url.iter().chain(&self.args).map(String::as_str);
        let texts = texts.chain(self.env.values().map(|value| value.expose()));
        for url in texts.flat_map(Url::parse) {
            keys.extend(url.password().map(str::to_owned));
            let parameters = url.query_pairs().filter(|(name, _)| names_a_key(name));
            keys.extend(parameters.map(|(_, value)| value.into_owned()));
        }
        keys
    }
}

#[cfg(test)]
mod tests {
    use super::names_a_key;

    #[test]
    fn a_name_tells_whether_its_value_is_a_key() {
        for name in ["GITHUB_PAT", "PGPASSWORD", "api-key", "apiKey", "TOKEN_2", "SECRET_KEY_BASE"]
        {
            assert!(names_a_key(name), "{name}");
        }
        for name in ["PATH", "PWD", "AUTH_MODE", "TOKEN_FILE", "MAX_TOKENS", "AUTHOR", "MONKEY"] {
            assert!(!names_a_key(name), "{name}");
        }
    }
}
