//! Reads and checks the configuration.
//!
//! A file goes through four steps: `syntax` parses it, `expand` replaces environment variables,
//! `shape` checks keys and types, and `rules` checks the values. All steps report into one list, so
//! the operator sees every mistake at once.

mod address;
mod advice;
mod agent;
mod credentials;
mod database_url;
pub mod edit;
mod escapes;
mod expand;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod location;
mod outline;
mod package_source;
mod problem;
mod providers;
mod rules;
mod schema;
mod shape;
mod store_section;
mod syntax;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

pub use agent::{Agent, SandboxSettings, UnknownAgent};
pub use database_url::DatabaseUrl;
pub(crate) use database_url::Trust;
use location::Source;
pub(crate) use location::key_path;
pub use location::{KeyPath, Location, Step};
pub use package_source::{PackageSource, PackageUrl, PublicKey};
use problem::Report;
pub use problem::{ConfigError, Problem};
pub(crate) use providers::{OLLAMA, READY, ReadyProvider, key_variable, quirks, split_reference};
pub use schema::*;
pub(crate) use syntax::parse_json5;

use crate::secrets::Credentials;

/// The largest configuration file, in bytes.
pub const MAX_SIZE: usize = 4 << 20;

/// Looks up an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The [`Env`] of this process.
pub fn process_env(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// Normalises a provider or plugin id: trimmed and in lower case.
pub fn fold_id(id: &str) -> String {
    id.trim().to_lowercase()
}

/// A configuration, together with its source file and its credentials.
#[derive(Debug, Clone, Default)]
pub struct Loaded {
    /// The settings.
    pub config: Config,
    /// Settings that were accepted and have no effect.
    pub warnings: Vec<Problem>,
    /// Strings that do not mean what they seem to.
    pub lost_backslashes: Vec<Problem>,
    /// Whether the file is missing, or holds nothing but comments.
    pub is_blank: bool,
    credentials: Credentials,
    source: Source,
}

impl Loaded {
    /// The file, whether or not it exists.
    pub fn file(&self) -> &Path {
        self.source.file()
    }

    /// Every warning about the file.
    pub fn all_warnings(&self) -> impl Iterator<Item = &Problem> {
        self.warnings.iter().chain(&self.lost_backslashes)
    }

    /// Where a key is written. For a key that is not in the file, where its closest parent is.
    pub fn place(&self, key: &KeyPath) -> Location {
        self.source.place(key)
    }

    /// A diagnostic about a key, in the same form as the configuration's errors.
    pub fn problem(
        &self,
        key: &KeyPath,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Problem {
        Problem::at(&self.source, key, message.into(), remedy.into())
    }

    /// The credentials of providers, MCP servers and plugins, and the built-in providers' keys.
    pub fn secrets(&self) -> &Credentials {
        &self.credentials
    }

    /// Whether a key is written in the text, as opposed to being read from a variable.
    pub fn spells_out_a_key(&self) -> bool {
        matches!(self.credentials.masker().scrub(self.source.text()), Cow::Owned(_))
    }
}

impl Config {
    /// Reads a file. Unless it is `required`, a missing file is an empty configuration.
    pub fn load(path: &Path, required: bool, env: Env<'_>) -> Result<Loaded, ConfigError> {
        ConfigPart::Whole.load(path, required, env)
    }

    /// Reads JSON5 text. `path` names it in messages, and relative paths start at its folder.
    pub fn parse(text: &str, path: &Path, env: Env<'_>) -> Result<Loaded, ConfigError> {
        ConfigPart::Whole.parse(text, path, env)
    }
}

/// How much of a configuration is read.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) enum ConfigPart {
    #[default]
    Whole,
    /// Only what says where the sessions are. Everything else keeps its default.
    Store,
}

impl ConfigPart {
    pub(crate) fn load(
        self,
        path: &Path,
        required: bool,
        env: Env<'_>,
    ) -> Result<Loaded, ConfigError> {
        let mut bytes = Vec::new();
        let limit = MAX_SIZE as u64 + 1;
        match File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)) {
            Ok(_) => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound && !required => {}
            Err(error) => {
                let message = format!("cannot be read: {error}");
                let unread = ConfigError::file(path, message, "Check its path and permissions");
                return Err(ConfigError {
                    transient: crate::system::transient::is_transient(&error),
                    ..unread
                });
            }
        }
        check_size(bytes.len(), path)?;
        let text = str::from_utf8(&bytes).map_err(|_| {
            let message = "is not UTF-8 text; it may have been saved as UTF-16 or in a code page";
            ConfigError::file(path, message, "Save it as UTF-8")
        })?;
        self.parse(text, path, env)
    }

    pub(crate) fn parse(
        self,
        text: &str,
        path: &Path,
        env: Env<'_>,
    ) -> Result<Loaded, ConfigError> {
        check_size(text.len(), path)?;
        let source = Source::new(path, text.strip_prefix('\u{feff}').unwrap_or(text));
        let mut report = Report::new(&source);

        let (mut config, mut expanded) = (Config::default(), expand::Expanded::default());
        let parsed = match self {
            Self::Whole => syntax::parse(&source, &mut report)?,
            Self::Store => store_section::parse(&source, &mut report)?,
        };
        let is_blank = parsed.is_none();
        if let Some(mut value) = parsed {
            expanded = expand::expand(&mut value, env, &mut report);
            config = shape::deserialize(value, &mut report);
            for (provider, variable) in expanded.missing.drain(..) {
                if let Some(provider) = config.models.providers.get_mut(&provider) {
                    provider.unset_variables.push(variable);
                }
            }
            rules::apply(&mut config, path, env, &mut report);
        }
        report.finish()?;

        let credentials = credentials::collect(&config, &expanded.read, env);
        let warnings = rules::ignored_pins(&config, &source, env);
        let lost_backslashes = escapes::lost_backslashes(&source);
        Ok(Loaded { config, warnings, lost_backslashes, is_blank, credentials, source })
    }
}

fn check_size(size: usize, path: &Path) -> Result<(), ConfigError> {
    if size <= MAX_SIZE {
        return Ok(());
    }
    let message = format!("is larger than {} MiB", MAX_SIZE >> 20);
    Err(ConfigError::file(path, message, "Check that it is the configuration file"))
}
