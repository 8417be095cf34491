//! The runtime plan as services of an attempt.

use std::sync::Arc;

use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, ready};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tackroom_plugin_api::bridge::Reply;
use tackroom_plugin_api::{TerminalState, ToolDiagnostic, ToolSpec};

use super::Services;
use crate::turn::prepare::log_left_out;
use crate::turn::reply::is_silent;

/// The arguments of the plan's services, each of which reads its own.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Arguments {
    tools: Vec<ToolSpec>,
    diagnostics: Vec<ToolDiagnostic>,
    text: String,
    has_media: bool,
}

type Answer = BoxFuture<'static, Reply>;

fn answer(value: &impl serde::Serialize) -> Answer {
    ready(Reply::json(value)).boxed()
}

impl Services {
    pub(super) fn normalize_tools(self: Arc<Self>, arguments: Arguments) -> Answer {
        async move { Reply::json(&self.inputs.plan.normalize_tools(arguments.tools)) }.boxed()
    }

    pub(super) fn log_tool_diagnostics(self: Arc<Self>, arguments: Arguments) -> Answer {
        for left_out in &arguments.diagnostics {
            let source = self.inputs.gateway.toolbox().source(&left_out.tool);
            log_left_out(left_out, source.or(Some(&self.inputs.harness.info.id)));
        }
        ready(Reply::default()).boxed()
    }

    pub(super) fn resolve_transcript_policy(self: Arc<Self>, _: IgnoredAny) -> Answer {
        answer(&self.inputs.plan.transcript_policy())
    }

    pub(super) fn is_silent_payload(self: Arc<Self>, arguments: Arguments) -> Answer {
        answer(&json!({ "silent": !arguments.has_media && is_silent(&arguments.text) }))
    }

    pub(super) fn classify_run_result(self: Arc<Self>, end: TerminalState) -> Answer {
        let side_effects = self.record(|recorder| recorder.recorded.side_effects).unwrap_or(true);
        answer(&self.inputs.plan.classify(&end, side_effects))
    }

    pub(super) fn observability(self: Arc<Self>, _: IgnoredAny) -> Answer {
        answer(&self.inputs.plan.observability())
    }
}
