//! The tool results among the messages that a caller brings. They pass middleware as they would have
//! if a turn had waited for them.

use std::collections::HashMap;
use std::mem;

use tackroom_plugin_api::{Role, ToolResult};

use super::context::TurnContext;
use super::setup::Route;
use crate::tools::ResultFilter;
use crate::types::Error;
use crate::types::registry::ToolOutput;

impl TurnContext {
    /// Makes each such result fit to be stored and shown to the model of `route`.
    pub(crate) async fn filter_history(&mut self, route: &Route) -> Result<(), Error> {
        let Self { request, setup, control, session, run, .. } = self;
        if request.history.iter().all(|message| message.role != Role::Tool) {
            return Ok(());
        }
        let (runtime, time_limit) = (&route.selection.harness, setup.limits.middleware);
        let filter = ResultFilter::new(&route.registry, runtime, route.secrets.clone(), time_limit);
        let mut calls = HashMap::new();
        for (place, message) in request.history.iter_mut().enumerate() {
            calls.extend(message.tool_calls.iter().map(|call| (call.id.clone(), call.clone())));
            if place < request.stored_messages || message.role != Role::Tool {
                continue;
            }
            let call_id = message.tool_call_id.clone().unwrap_or_default();
            let call = calls.get(&call_id);
            let name = call.map(|call| call.name.clone());
            message.tool_name = message.tool_name.take().or(name);
            let output = ToolOutput {
                tool: message.tool_name.clone().unwrap_or_default(),
                runtime: runtime.clone(),
                session: session.to_string(),
                run: run.clone(),
                call_id,
                args_json: call.map_or_else(|| "{}".to_owned(), |call| call.args.to_string()),
                result: ToolResult {
                    is_error: message.is_error,
                    media: mem::take(&mut message.images),
                    ..ToolResult::text(mem::take(&mut message.text))
                },
            };
            let filtered = filter.apply_for_model(output, route.model.context_window);
            ToolResult {
                text: message.text,
                is_error: message.is_error,
                media: message.images,
                ..
            } = control.unless_stopped(filtered).await?;
            message.images.retain(|file| file.is_image());
        }
        Ok(())
    }
}
