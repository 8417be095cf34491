//! Turns what a check wants done into a call of one of the tools that a request offers.

use serde_json::{Map, Value, json};
use tackroom_plugin_api::ToolCall;

use super::CALL_ID;

pub(in crate::host::check) enum PlannedCall {
    /// Calls the host's tool `lookup`, under whatever prefix the runtime gives it.
    Lookup,
    /// Creates this file with the runtime's own shell, or else with its tool for writing files.
    CreateFile(String),
}

const SHELL_NAMES: [&str; 5] = ["bash", "shell", "exec", "terminal", "run_command"];

impl PlannedCall {
    /// The call, if `request` offers a tool for it.
    pub(super) fn fit(&self, request: &Value) -> Option<ToolCall> {
        let offered = request["tools"].as_array()?;
        let mut tools = offered.iter().filter_map(OfferedTool::read);
        match self {
            Self::Lookup => tools.find(|it| it.name.ends_with("lookup")).map(|it| it.call([])),
            Self::CreateFile(path) => (tools.clone().find_map(|tool| tool.as_shell(path)))
                .or_else(|| tools.find_map(|tool| tool.as_writer(path))),
        }
    }
}

struct OfferedTool<'a> {
    name: &'a str,
    schema: &'a Value,
}

impl<'a> OfferedTool<'a> {
    /// Reads a tool in the form of any of the three APIs.
    fn read(tool: &'a Value) -> Option<Self> {
        let tool = tool.get("function").unwrap_or(tool);
        let schema = tool.get("input_schema").unwrap_or(&tool["parameters"]);
        Some(Self { name: tool["name"].as_str()?, schema })
    }

    fn parameter<const N: usize>(&self, names: [&'static str; N]) -> Option<&'static str> {
        names.into_iter().find(|name| self.schema["properties"].get(name).is_some())
    }

    fn as_shell(&self, path: &str) -> Option<ToolCall> {
        let name = self.name.to_lowercase();
        SHELL_NAMES.iter().find(|shell| name.contains(**shell))?;
        let parameter = self.parameter(["command", "cmd"])?;
        let command = format!("echo checked > {}", shlex::try_quote(path).ok()?);
        let value = match self.schema["properties"][parameter]["type"] == "array" {
            true => json!(["sh", "-c", command]),
            false => json!(command),
        };
        Some(self.call([(parameter, value)]))
    }

    fn as_writer(&self, path: &str) -> Option<ToolCall> {
        self.name.to_lowercase().contains("write").then_some(())?;
        let place = self.parameter(["file_path", "filePath", "path"])?;
        let content = self.parameter(["content", "text"])?;
        Some(self.call([(place, json!(path)), (content, json!("checked"))]))
    }

    /// Any other required parameter gets a text, because it is usually a description of the call.
    fn call<const N: usize>(&self, given: [(&str, Value); N]) -> ToolCall {
        let required = self.schema["required"].as_array().into_iter().flatten();
        let others = required.filter_map(Value::as_str).map(|name| (name, json!("A check")));
        let args: Map<_, _> = others.chain(given).map(|(name, it)| (name.to_owned(), it)).collect();
        ToolCall { id: CALL_ID.to_owned(), name: self.name.to_owned(), args: args.into() }
    }
}
