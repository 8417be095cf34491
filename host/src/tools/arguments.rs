//! Checks a call's arguments, and words what is wrong so that a model can try again.

use std::sync::OnceLock;

use jsonschema::Validator;
use serde_json::{Map, Value};
use tackroom_plugin_api::ToolSpec;

const MAX_PROBLEMS: usize = 8;

/// The arguments as an object. Runtimes pass on as a string what they could not parse, and give
/// nothing at all for a tool without parameters.
pub(super) fn object(args: Value) -> Result<Value, String> {
    let args = match args {
        Value::String(raw) if raw.trim().is_empty() => Value::Null,
        Value::String(raw) => serde_json::from_str(&raw)
            .map_err(|error| format!("they are not valid JSON ({error})"))?,
        args => args,
    };
    match args {
        Value::Null => Ok(Value::Object(Map::new())),
        Value::Object(_) => Ok(args),
        _ => Err("they must be a JSON object".to_owned()),
    }
}

/// What the model reads when its arguments have this problem.
pub(super) fn invalid(spec: &ToolSpec, problem: &str) -> String {
    let ToolSpec { name, input_schema, .. } = spec;
    format!(
        "Invalid arguments for `{name}`: {problem}. \
         Call it again with arguments that fit its schema: {input_schema}"
    )
}

/// A tool's schema, compiled at its first call.
#[derive(Default)]
pub(super) struct Schema(OnceLock<Result<Validator, String>>);

impl Schema {
    /// Checks `args`; the error is for the model.
    pub(super) fn check(&self, spec: &ToolSpec, args: &Value) -> Result<(), String> {
        if spec.input_schema.is_null() {
            return Ok(());
        }
        let compile = || Validator::new(&spec.input_schema).map_err(|error| error.to_string());
        let validator = self.0.get_or_init(compile).as_ref().map_err(|error| {
            format!("`{}` cannot be called, because its own schema is invalid: {error}", spec.name)
        })?;
        let problems: Vec<_> = (validator.iter_errors(args).take(MAX_PROBLEMS))
            .map(|error| match error.instance_path().as_str() {
                "" => error.masked_with("the object").to_string(),
                place => format!("at {place}, {}", error.masked_with("the value")),
            })
            .collect();
        if problems.is_empty() { Ok(()) } else { Err(invalid(spec, &problems.join("; "))) }
    }
}
