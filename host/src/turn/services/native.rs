//! The calls of a harness's own tools: their guards, their approval and their results.

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use tackroom_plugin_api::bridge::Reply;
use tackroom_plugin_api::{ApprovalRequest, EquivalentCall, NativeCall, ToolResult};

use super::Services;

#[derive(Deserialize)]
pub(super) struct NativeApproval {
    #[serde(flatten)]
    request: ApprovalRequest,
    #[serde(default)]
    equivalents: Vec<EquivalentCall>,
}

impl Services {
    pub(super) fn check_tool_call(self: Arc<Self>, call: NativeCall) -> BoxFuture<'static, Reply> {
        let id = call.call.id.clone();
        self.record(|recorder| {
            recorder.recorded.side_effects = true;
            recorder.note_check(&id, false);
        });
        let services = Arc::clone(&self);
        self.while_running(async move {
            let check = services.inputs.gateway.check_native(call).await;
            services.record(|recorder| recorder.note_check(&id, check.allowed));
            Reply::json(&check)
        })
    }

    pub(super) fn request_approval(
        self: Arc<Self>,
        NativeApproval { request, equivalents }: NativeApproval,
    ) -> BoxFuture<'static, Reply> {
        self.record(|recorder| {
            recorder.recorded.side_effects = true;
            recorder.hold_native_call(&request, true);
        });
        let services = Arc::clone(&self);
        self.while_running(async move {
            let approval = services.inputs.gateway.approve_native(&request, equivalents).await;
            services.record(|recorder| recorder.hold_native_call(&request, !approval.approved));
            Reply::json(&approval)
        })
    }

    pub(super) fn end_native_call(&self, given_id: &str, mut result: ToolResult) {
        if matches!(self.inputs.secrets.scrub(&result.text), Cow::Owned(_)) {
            tracing::warn!(target: "tools", "the model has seen a key in the result of a native tool. Replace the key; with `redact` enabled, only the host's tools run");
        }
        self.inputs.gateway.admit_native(&mut result);
        let ended = self.record(|it| Some((it.take_check(given_id), it.native_call(given_id)?)));
        let Some((was_allowed, (id, name))) = ended.flatten() else { return };
        self.end_call(&id, Some(&result));
        // A runtime may refuse a call by itself, before it would ask. That call ends as an error.
        if self.inputs.is_guarded && !was_allowed && !result.is_error {
            self.fail(format_args!(
                "it ran its own tool {name:?}, which the guards had not allowed"
            ));
        }
    }
}
