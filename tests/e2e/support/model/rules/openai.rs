//! The rules that OpenAI's two APIs share.

use serde_json::Value;

use super::super::{Request, Vendor, list, text};
use super::{Checked, Rule, is_identifier, unknown_field};

/// The version in a name such as `gpt-5.6-sol`.
pub(super) fn gpt_version(model: &str) -> Option<(u8, u8)> {
    let version = model.strip_prefix("gpt-")?.split('-').next()?;
    let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
    major.parse().ok().zip(minor.parse().ok())
}

/// What OpenAI and Azure refuse, though servers that imitate them mostly ignore it.
pub(super) fn settings(request: &Request, vendor: Vendor, fields: &str, effort: &Value) -> Checked {
    if !matches!(vendor, Vendor::OpenAi | Vendor::Azure) {
        return Ok(());
    }
    if let Some(field) = unknown_field(&request.body, fields) {
        let refusal = Rule::UnknownField.broken(format!("Unknown parameter: '{field}'."));
        return Err(refusal.param(field).code("unknown_parameter"));
    }
    let Some(version) = gpt_version(request.model()).filter(|it| *it >= (5, 0)) else {
        return Ok(());
    };
    // GPT-5.1 to 5.4 reason only when they are asked to.
    let reasons = effort.as_str().map_or(!((5, 1)..(5, 5)).contains(&version), |it| it != "none");
    let sampling = ["temperature", "top_p", "frequency_penalty", "presence_penalty"];
    let mut lacked =
        ["max_tokens", "stop"].into_iter().chain(sampling.into_iter().filter(|_| reasons));
    match lacked.find(|field| !request.body[field].is_null()) {
        Some(field) => {
            let message =
                format!("Unsupported parameter: '{field}' is not supported with this model.");
            Err(Rule::Setting.broken(message).param(field).code("unsupported_parameter"))
        }
        None => Ok(()),
    }
}

pub(super) fn tools(request: &Request, longest_name: usize) -> Checked {
    let tools = list(&request.body["tools"]).iter().enumerate();
    for (t, tool) in tools.filter(|(_, tool)| tool["type"] == "function") {
        let function = tool.get("function").unwrap_or(tool);
        name(&format!("tools[{t}].name"), &function["name"], longest_name)?;
        let schema = &function["parameters"];
        if !schema.is_null() && schema["type"] != "object" {
            let message = format!(
                "Invalid schema for function '{}': schema must be a JSON Schema of 'type: \"object\"'.",
                text(&function["name"])
            );
            return Err(Rule::Schema.broken(message).code("invalid_function_parameters"));
        }
    }
    Ok(())
}

pub(super) fn name(at: &str, name: &Value, longest: usize) -> Checked {
    length(Rule::Name, at, name, longest)?;
    if is_identifier(name, longest) {
        return Ok(());
    }
    let message = format!(
        "Invalid '{at}': string does not match pattern. Expected a string that matches the pattern \
         '^[a-zA-Z0-9_-]+$'."
    );
    Err(Rule::Name.broken(message).param(at).code("invalid_value"))
}

pub(super) fn length(rule: Rule, at: &str, value: &Value, most: usize) -> Checked {
    let (problem, code) = match text(value).len() {
        0 => ("empty string. Expected a string with minimum length 1".to_owned(), "empty_string"),
        length if length <= most => return Ok(()),
        _ => (
            format!("string too long. Expected a string with maximum length {most}"),
            "string_above_max_length",
        ),
    };
    Err(rule.broken(format!("Invalid '{at}': {problem}.")).param(at).code(code))
}
