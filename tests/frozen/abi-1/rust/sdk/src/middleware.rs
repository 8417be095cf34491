use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Failure, Media, ToolResult};

#[async_trait]
pub trait ToolResultMiddleware: Send + Sync + 'static {
    fn tools(&self) -> Vec<String> {
        Vec::new()
    }

    async fn transform(&self, event: &ToolResultEvent<'_>) -> Result<Verdict, Failure>;
}

#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    Unchanged,
    Text(String),
    Result(ToolResult),
}

#[derive(Debug, Clone, Default)]
pub struct ToolResultEvent<'a> {
    pub tool: &'a str,
    pub runtime: &'a str,
    pub session: &'a str,
    pub run: &'a str,
    pub call_id: &'a str,
    pub args_json: &'a str,
    pub text: &'a str,
    pub result_json: &'a str,
    pub media: Vec<(&'a str, &'a [u8])>,
}

impl ToolResultEvent<'_> {
    pub fn details(&self) -> Result<Value, Failure> {
        Ok(ResultFields::parse(self.result_json)?.details)
    }

    pub fn to_result(&self) -> Result<ToolResult, Failure> {
        let ResultFields { is_error, details } = ResultFields::parse(self.result_json)?;
        let media = self.media.iter().map(|&(mime, data)| Media::new(mime, data)).collect();
        Ok(ToolResult { text: self.text.to_owned(), is_error, details, media })
    }
}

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
