//! Middleware, which sees each tool result before anyone else does.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Failure, Media, ToolResult};

/// Inspects or replaces tool results, for the runtimes that the plugin's manifest lists.
#[async_trait]
pub trait ToolResultMiddleware: Send + Sync + 'static {
    /// Globs for the names of the tools to see. Empty means every tool.
    fn tools(&self) -> Vec<String> {
        Vec::new()
    }

    /// Decides on one result. If this fails, panics or hangs, the model gets an error result and
    /// never the raw output.
    async fn transform(&self, event: &ToolResultEvent<'_>) -> Result<Verdict, Failure>;
}

/// What middleware decided.
#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// The result goes on as it is, with no copy.
    Unchanged,
    /// The text is replaced. Media and the error flag stay; the details, which may repeat the
    /// old text, are dropped.
    Text(String),
    /// The whole result is replaced.
    Result(ToolResult),
}

/// A tool result on its way to the model, borrowed from the host.
#[derive(Debug, Clone, Default)]
pub struct ToolResultEvent<'a> {
    /// The tool's name.
    pub tool: &'a str,
    /// The id of the harness that runs the turn.
    pub runtime: &'a str,
    /// The session's key.
    pub session: &'a str,
    /// The turn's id.
    pub run: &'a str,
    /// The call's id within the session.
    pub call_id: &'a str,
    /// The arguments that the tool ran with, as JSON.
    pub args_json: &'a str,
    /// The result's text, whole.
    pub text: &'a str,
    /// `{"isError", "details"}` as JSON, or empty for a success without details.
    pub result_json: &'a str,
    /// The type and content of each of the result's files.
    pub media: Vec<(&'a str, &'a [u8])>,
}

impl ToolResultEvent<'_> {
    /// The result's structured details; null if it has none.
    pub fn details(&self) -> Result<Value, Failure> {
        Ok(ResultFields::parse(self.result_json)?.details)
    }

    /// A copy of the result, to change and return as [`Verdict::Result`].
    pub fn to_result(&self) -> Result<ToolResult, Failure> {
        let ResultFields { is_error, details } = ResultFields::parse(self.result_json)?;
        let media = self.media.iter().map(|&(mime, data)| Media::new(mime, data)).collect();
        Ok(ToolResult { text: self.text.to_owned(), is_error, details, media })
    }
}

/// The part of a tool result that crosses the ABI as JSON.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ResultFields {
    pub(crate) is_error: bool,
    pub(crate) details: Value,
}

impl ResultFields {
    pub(crate) fn parse(json: &str) -> serde_json::Result<Self> {
        if json.is_empty() { Ok(Self::default()) } else { serde_json::from_str(json) }
    }
}
