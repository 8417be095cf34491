//! The runtime plan: the host's own policies, the same for the built-in runtime and every plugin.
//!
//! The host applies all of them by itself. A harness asks only when it has tools, history or
//! decisions of its own that should follow the same rules.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bridge::Service;
use crate::{Failure, FailureKind, ToolSpec, Turn};

/// The host's policies for one attempt's model, from [`Turn::runtime_plan`].
pub struct RuntimePlan<'a>(pub(crate) &'a Turn);

impl RuntimePlan<'_> {
    /// Fits tool names and schemas to the provider. [`Attempt::tools`](crate::Attempt::tools)
    /// has been through this already.
    pub async fn normalize_tools(&self, tools: &[ToolSpec]) -> Result<NormalizedTools, Failure> {
        self.0.value(Service::NormalizeTools, &json!({ "tools": tools })).await
    }

    /// Writes to the host's log why tools were left out.
    pub async fn log_tool_diagnostics(
        &self,
        diagnostics: &[ToolDiagnostic],
    ) -> Result<(), Failure> {
        let argument = json!({ "diagnostics": diagnostics });
        self.0.request(Service::LogToolDiagnostics, &argument).await.ok().map(drop)
    }

    /// How history is cleaned for this model. [`Turn::read_history`] applies it.
    pub async fn transcript_policy(&self) -> Result<TranscriptPolicy, Failure> {
        self.0.value(Service::ResolveTranscriptPolicy, &json!({})).await
    }

    /// Whether a reply says that there is nothing to deliver.
    pub async fn is_silent_payload(&self, text: &str, has_media: bool) -> Result<bool, Failure> {
        let argument = json!({ "text": text, "hasMedia": has_media });
        Ok(self.0.value::<Silence>(Service::IsSilentPayload, &argument).await?.silent)
    }

    /// How the host would judge an attempt that ended like this, given the side effects that it
    /// has recorded so far.
    pub async fn classify_run_result(
        &self,
        end: &TerminalState,
    ) -> Result<Classification, Failure> {
        self.0.value(Service::ClassifyRunResult, &json!(end)).await
    }

    /// The resolved provider, model and harness, for a harness's own logs and metrics.
    pub async fn observability(&self) -> Result<Observability, Failure> {
        self.0.value(Service::Observability, &json!({})).await
    }
}

#[derive(Deserialize)]
struct Silence {
    silent: bool,
}

/// Tools as a provider accepts them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NormalizedTools {
    /// The tools that fit, in their order.
    pub tools: Vec<ToolSpec>,
    /// The original name of each tool that got another, by the new one.
    pub renamed: std::collections::BTreeMap<String, String>,
    /// The tools that were left out.
    pub diagnostics: Vec<ToolDiagnostic>,
}

/// Why a tool was left out.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolDiagnostic {
    /// The tool's original name.
    pub tool: String,
    /// What is wrong with it.
    pub reason: String,
}

/// How history is cleaned for a model.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TranscriptPolicy {
    /// Whether each call gets exactly one result, straight after it, and a unique id.
    pub pair_tool_calls: bool,
    /// The longest call id. Ids hold only letters, digits, `_` and `-`.
    pub max_call_id_len: usize,
    /// Whether images are kept. If not, a note stands in their place.
    pub keep_images: bool,
    /// The one `provider/model` whose provider state is kept.
    pub provider_state_of: String,
}

/// The resolved facts of an attempt.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Observability {
    /// `provider/model`.
    pub resolved_ref: String,
    /// The provider id.
    pub provider: String,
    /// The model id.
    pub model: String,
    /// The harness's id.
    pub harness: String,
}

/// What a runtime had produced when its turn ended.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TerminalState {
    /// Whether the runtime said that the turn was complete.
    pub turn_completed: bool,
    /// The error that it reported, if any.
    pub prompt_error: Option<String>,
    /// The kind of that error, where it is known.
    pub failure: Option<FailureKind>,
    /// Its reply messages.
    pub assistant_texts: Vec<String>,
    /// Its reasoning.
    pub reasoning_text: Option<String>,
    /// Text that it explicitly marked as a plan.
    pub plan_text: Option<String>,
}

/// The ways in which a completed turn can lack an answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TerminalOutcome {
    /// A plan, and no answer.
    PlanningOnly,
    /// Reasoning, and no answer.
    ReasoningOnly,
    /// Nothing at all.
    #[serde(other)]
    Empty,
}

impl TerminalOutcome {
    /// The outcome's code in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::PlanningOnly => "planning-only",
            Self::ReasoningOnly => "reasoning-only",
            Self::Empty => "empty",
        }
    }
}

/// The host's judgement of an attempt's end.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Classification {
    /// How it lacks an answer, if it does.
    pub class: Option<TerminalOutcome>,
    /// Whether another model may be tried.
    pub may_fall_back: bool,
}

/// Says how a completed turn lacks an answer. Errors, unfinished turns and turns with any reply
/// text, a silent one included, get no class.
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
