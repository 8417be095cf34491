use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bridge::Service;
use crate::{Failure, FailureKind, ToolSpec, Turn};

pub struct RuntimePlan<'a>(pub(crate) &'a Turn);

impl RuntimePlan<'_> {
    pub async fn normalize_tools(&self, tools: &[ToolSpec]) -> Result<NormalizedTools, Failure> {
        self.0.value(Service::NormalizeTools, &json!({ "tools": tools })).await
    }

    pub async fn log_tool_diagnostics(
        &self,
        diagnostics: &[ToolDiagnostic],
    ) -> Result<(), Failure> {
        let argument = json!({ "diagnostics": diagnostics });
        self.0.request(Service::LogToolDiagnostics, &argument).await.ok().map(drop)
    }

    pub async fn transcript_policy(&self) -> Result<TranscriptPolicy, Failure> {
        self.0.value(Service::ResolveTranscriptPolicy, &json!({})).await
    }

    pub async fn is_silent_payload(&self, text: &str, has_media: bool) -> Result<bool, Failure> {
        let argument = json!({ "text": text, "hasMedia": has_media });
        Ok(self.0.value::<Silence>(Service::IsSilentPayload, &argument).await?.silent)
    }

    pub async fn classify_run_result(
        &self,
        end: &TerminalState,
    ) -> Result<Classification, Failure> {
        self.0.value(Service::ClassifyRunResult, &json!(end)).await
    }

    pub async fn observability(&self) -> Result<Observability, Failure> {
        self.0.value(Service::Observability, &json!({})).await
    }
}

#[derive(Deserialize)]
struct Silence {
    silent: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NormalizedTools {
    pub tools: Vec<ToolSpec>,
    pub renamed: std::collections::BTreeMap<String, String>,
    pub diagnostics: Vec<ToolDiagnostic>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolDiagnostic {
    pub tool: String,
    pub reason: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TranscriptPolicy {
    pub pair_tool_calls: bool,
    pub max_call_id_len: usize,
    pub keep_images: bool,
    pub provider_state_of: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Observability {
    pub resolved_ref: String,
    pub provider: String,
    pub model: String,
    pub harness: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TerminalState {
    pub turn_completed: bool,
    pub prompt_error: Option<String>,
    pub failure: Option<FailureKind>,
    pub assistant_texts: Vec<String>,
    pub reasoning_text: Option<String>,
    pub plan_text: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TerminalOutcome {
    PlanningOnly,
    ReasoningOnly,
    #[serde(other)]
    Empty,
}

impl TerminalOutcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::PlanningOnly => "planning-only",
            Self::ReasoningOnly => "reasoning-only",
            Self::Empty => "empty",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Classification {
    pub class: Option<TerminalOutcome>,
    pub may_fall_back: bool,
}

pub fn classify_terminal_outcome(end: &TerminalState) -> Option<TerminalOutcome> {
    let said = |text: &String| !text.trim().is_empty();
    let failed = end.prompt_error.is_some() || end.failure.is_some();
    if !end.turn_completed || failed || end.assistant_texts.iter().any(said) {
        None
    } else if end.plan_text.as_ref().is_some_and(said) {
        Some(TerminalOutcome::PlanningOnly)
    } else if end.reasoning_text.as_ref().is_some_and(said) {
        Some(TerminalOutcome::ReasoningOnly)
    } else {
        Some(TerminalOutcome::Empty)
    }
}
