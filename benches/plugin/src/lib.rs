//! Middleware and guards that do as little as they can, so that a benchmark measures the way to
//! them.

use tackroom_plugin_api::*;

/// The work of a "transformed" call.
#[inline(never)]
pub fn transform(text: &str) -> String {
    text.to_ascii_uppercase()
}

struct Filter;

#[async_trait]
impl ToolResultMiddleware for Filter {
    async fn transform(&self, event: &ToolResultEvent<'_>) -> Result<Verdict, Failure> {
        Ok(match event.tool {
            "transformed" => Verdict::Text(transform(event.text)),
            _ => Verdict::Unchanged,
        })
    }
}

struct Guard;

#[async_trait]
impl ToolGuard for Guard {
    async fn before_tool_call(&self, _: &ToolCallEvent<'_>) -> Result<ToolDecision, Failure> {
        Ok(ToolDecision::Pass)
    }
}

define_plugin_entry! {
    register: |api| {
        api.register_agent_tool_result_middleware(Filter);
        let guards = api.config::<serde_json::Value>()?["guards"].as_u64().unwrap_or(0);
        (0..guards).for_each(|_| api.before_tool_call(Guard));
        Ok(())
    },
    id: "bench",
    name: "Benchmark middleware",
    description: "Puts the results of the tool `transformed` in capitals.",
    requires: &["hooks/1"],
}
