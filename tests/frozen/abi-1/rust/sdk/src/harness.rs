use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Attempt, Failure, ModelQuery, Outcome, Turn};

#[async_trait]
pub trait AgentHarness: Send + Sync + 'static {
    fn info(&self) -> HarnessInfo;

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure>;

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure>;

    async fn reset(&self, _reset: &Reset) -> Result<(), Failure> {
        Ok(())
    }

    async fn compact(&self, _attempt: &Attempt, _turn: &Turn) -> Result<Outcome, Failure> {
        Err(Failure::harness("this harness cannot compact a session"))
    }

    async fn steer(&self, _run: &str, _text: &str) -> Result<(), Failure> {
        Err(Failure::harness("this harness cannot be steered"))
    }

    async fn diagnose(&self) -> Result<Diagnosis, Failure> {
        Ok(Diagnosis::default())
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HarnessInfo {
    pub id: String,
    pub label: String,
    pub native_tools: NativeTools,
    pub can_compact: bool,
    pub can_steer: bool,
}

impl HarnessInfo {
    pub fn new(id: impl Into<String>, label: impl Into<String>) -> Self {
        Self { id: id.into(), label: label.into(), ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NativeTools {
    #[default]
    None,
    Switchable,
    #[serde(other)]
    Always,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Support {
    Claim { priority: i64, note: String },
    Decline { reason: String },
}

impl Support {
    pub fn claim() -> Self {
        Self::with_priority(0)
    }

    pub fn with_priority(priority: i64) -> Self {
        Self::Claim { priority, note: String::new() }
    }

    pub fn decline(reason: impl Into<String>) -> Self {
        Self::Decline { reason: reason.into() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reset {
    pub session: String,
    pub binding: Value,
    pub delete: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Diagnosis {
    pub version: Option<String>,
    pub logged_in: Option<bool>,
    pub problem: Option<String>,
    pub remedy: Option<String>,
}
