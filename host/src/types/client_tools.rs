//! Tools that a turn's caller runs itself.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tackroom_plugin_api::ToolSpec;

use super::Error;
use super::json_schema::count_references;
use super::tool_name::{MAX_NAME_LEN, is_name_char};

/// The most tools that a caller may bring.
const MAX_TOOLS: usize = 512;
/// The most references in one tool's schema. A long chain of them is very slow to compile.
const MAX_REFERENCES: usize = 500;
/// The most calls that a turn hands to its caller at once.
pub(crate) const MAX_CLIENT_CALLS: usize = 256;

/// The caller's own tools. Their calls come as [`TurnEvent::ClientCalls`](super::TurnEvent), and
/// the turn waits for [`Answer::Results`](super::Answer).
///
/// Such a tool replaces any other tool of its name. It needs no approval and is not subject to
/// `tools.allow` and `tools.deny`, because nothing runs in the host. Guards and middleware apply.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ClientTools {
    /// The tools.
    pub specs: Vec<ToolSpec>,
    /// Whether calls that the model makes together are handed over together.
    pub parallel: bool,
    /// How long the turn waits for results. It then fails with `calls_unanswered`.
    pub timeout: Duration,
}

/// Digests of what a turn was started with. They tell whether the request that brings results has
/// changed something, which a running turn cannot take up.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestDigests {
    pub settings: String,
    pub tools: String,
    pub conversation: String,
}

impl ClientTools {
    /// Tools whose calls may come together.
    pub fn new(specs: Vec<ToolSpec>, timeout: Duration) -> Self {
        Self { specs, parallel: true, timeout }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.specs.iter().any(|spec| spec.name == name)
    }

    /// Refuses too many tools, names that no model takes or that come twice, and too many references.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.specs.len() > MAX_TOOLS {
            let count = self.specs.len();
            return Err(Error::usage(format_args!("{count} tools pass the limit of {MAX_TOOLS}")));
        }
        let mut seen = HashSet::new();
        for ToolSpec { name, input_schema, .. } in &self.specs {
            if !(1..=MAX_NAME_LEN).contains(&name.len()) || !name.chars().all(is_name_char) {
                return Err(Error::usage(format_args!(
                    "{name:?} cannot be a tool's name; use 1 to {MAX_NAME_LEN} ASCII letters, \
                     digits, `_` and `-`"
                )));
            } else if !seen.insert(name) {
                return Err(Error::usage(format_args!("two tools have the name {name:?}")));
            } else if count_references(input_schema) > MAX_REFERENCES {
                return Err(Error::usage(format_args!(
                    "the schema of the tool {name:?} has more than {MAX_REFERENCES} references"
                )));
            }
        }
        Ok(())
    }
}
