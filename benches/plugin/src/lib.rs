//! Middleware that does as little as it can, so that a benchmark measures the way to it.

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

define_plugin_entry! {
    register: |api| {
        api.register_agent_tool_result_middleware(Filter);
        Ok(())
    },
    id: "bench",
    name: "Benchmark middleware",
    description: "Puts the results of the tool `transformed` in capitals.",
    middleware: &["*"],
}
