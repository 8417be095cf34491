//! A request's `tools` and `tool_choice`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tackroom_plugin_api::ToolSpec;

use super::fields::unsupported;
use crate::frontends::http::error::ApiError;

/// A tool that the client runs. Chat completions have its fields under `function`.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
pub(super) struct Tool {
    #[schemars(extend("const" = "function"))]
    r#type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<Function>,
    #[serde(flatten)]
    own: Function,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
struct Function {
    /// 1 to 64 ASCII letters, digits, `_` and `-`.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    /// A JSON Schema. A call that does not fit it goes back to the model, whatever `strict` says.
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    strict: Option<bool>,
}

/// Whether the model may or must call one of the client's tools.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(untagged, expecting = "expected none, auto, required, or an object that names a function")]
pub(super) enum ToolChoice {
    Mode(Mode),
    Named(Box<Tool>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum Mode {
    /// The model gets no tools at all, not even the agent's.
    None,
    Auto,
    Required,
}

/// What a request says of tools.
#[derive(Clone, Deserialize, Serialize, JsonSchema)]
pub(super) struct ToolFields {
    /// The client's own tools, which the model gets beside the agent's.
    tools: Option<Vec<Tool>>,
    tool_choice: Option<ToolChoice>,
    /// Whether a response may have more than one call.
    parallel_tool_calls: Option<bool>,
}

/// The same, as a response repeats it.
#[derive(Clone, Serialize, JsonSchema)]
pub(super) struct RepeatedToolFields {
    tools: Vec<Tool>,
    tool_choice: ToolChoice,
    parallel_tool_calls: bool,
}

impl Default for RepeatedToolFields {
    fn default() -> Self {
        Self {
            tools: Vec::new(),
            tool_choice: ToolChoice::Mode(Mode::Auto),
            parallel_tool_calls: true,
        }
    }
}

/// The client's tools that the model is offered.
pub(super) struct Offer {
    pub specs: Vec<ToolSpec>,
    pub mode: Mode,
    pub parallel: bool,
}

impl Tool {
    fn into_spec(self, param: &str) -> Result<ToolSpec, ApiError> {
        if self.r#type != "function" {
            let why =
                format_args!("it is {:?}, and a client can bring only functions", self.r#type);
            return Err(unsupported(&format!("{param}.type"), why));
        }
        let Function { name, description, parameters, .. } = self.function.unwrap_or(self.own);
        let name = name.ok_or_else(|| ApiError::invalid(param, "must name a function"))?;
        let parameters = parameters.filter(|schema| !schema.is_empty()).map(Value::Object);
        let schema = parameters.unwrap_or_else(|| json!({ "type": "object", "properties": {} }));
        Ok(ToolSpec::new(name, description.unwrap_or_default(), schema))
    }
}

impl ToolFields {
    pub(super) fn repeated(&self) -> RepeatedToolFields {
        let Self { tools, tool_choice, parallel_tool_calls } = self.clone();
        RepeatedToolFields {
            tools: tools.unwrap_or_default(),
            tool_choice: tool_choice.unwrap_or(ToolChoice::Mode(Mode::Auto)),
            parallel_tool_calls: parallel_tool_calls != Some(false),
        }
    }

    pub(super) fn into_offer(self) -> Result<Offer, ApiError> {
        let tools = self.tools.unwrap_or_default().into_iter().enumerate();
        let specs = tools.map(|(index, tool)| tool.into_spec(&format!("tools[{index}]")));
        let mut specs = specs.collect::<Result<Vec<_>, _>>()?;
        let mode = match self.tool_choice {
            None => Mode::Auto,
            Some(ToolChoice::Mode(mode)) => mode,
            Some(ToolChoice::Named(tool)) => {
                let name = tool.into_spec("tool_choice")?.name;
                specs.retain(|spec| spec.name == name);
                Mode::Required
            }
        };
        match mode {
            Mode::None => specs.clear(),
            Mode::Required if specs.is_empty() => {
                return Err(ApiError::invalid("tool_choice", "asks for a tool that `tools` lacks"));
            }
            _ => {}
        }
        Ok(Offer { specs, mode, parallel: self.parallel_tool_calls != Some(false) })
    }
}

impl Offer {
    /// What the model is told if it must call a tool. No harness can force its model to.
    pub(super) fn demand(&self) -> Option<String> {
        (self.mode == Mode::Required).then(|| {
            let names = Vec::from_iter(self.specs.iter().map(|spec| spec.name.as_str())).join(", ");
            format!("Before you answer in text, you must call one of these tools: {names}.")
        })
    }
}
