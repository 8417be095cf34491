//! Checks a call's arguments, and describes what is wrong so that a model can try again.

mod coerce;
mod explain;
mod patterns;
mod walk;

use std::sync::OnceLock;

use jsonschema::Validator;
use serde_json::{Map, Value};
use tackroom_plugin_api::ToolSpec;

pub(super) use self::coerce::coerce;
use crate::types::{MAX_JSON_DEPTH, json, json_schema};

/// The arguments as an object. A runtime passes arguments that it could not parse as a string, and
/// passes nothing for a tool without parameters.
pub(super) fn object(args: Value) -> Result<Value, String> {
    let args = match args {
        Value::String(raw) if raw.trim().is_empty() => Value::Null,
        Value::String(raw) => serde_json::from_str(&raw)
            .map_err(|error| format!("they are not valid JSON ({error})"))?,
        args => args,
    };
    match args {
        Value::Null => Ok(Value::Object(Map::new())),
        _ if json::depth(&args) > MAX_JSON_DEPTH => {
            Err(format!("they nest deeper than {MAX_JSON_DEPTH} levels"))
        }
        Value::Object(_) => Ok(args),
        _ => Err("they must be a JSON object".to_owned()),
    }
}

/// The error that the model gets when its arguments have this problem.
pub(super) fn invalid(spec: &ToolSpec, problem: &str) -> String {
    let ToolSpec { name, input_schema, .. } = spec;
    format!(
        "Invalid arguments for `{name}`: {problem}. \
         Call it again with arguments that fit its schema: {input_schema}"
    )
}

/// Checks that a schema is valid JSON Schema, without compiling it. Its patterns may be in any
/// dialect.
pub(super) fn check_schema(schema: &Value) -> Result<(), String> {
    let check = |schema: &Value| {
        jsonschema::meta::validate(schema).map_err(|error| {
            format!("its schema is invalid at {:?}: {error}", error.instance_path().as_str())
        })
    };
    let check = |schema: &Value| {
        check(schema).or_else(|error| check(&patterns::without_unsupported(schema).ok_or(error)?))
    };
    check(schema).or_else(|error| check(&upgraded(schema).ok_or(error)?))
}

/// How to read a schema that is invalid as it stands. It may have the forms of an older draft, and
/// not say so in `$schema`.
fn upgraded(schema: &Value) -> Option<Value> {
    let mut schema = schema.clone();
    json_schema::upgrade(&mut schema).ok().map(|()| schema)
}

/// A tool's schema, compiled at its first call.
#[derive(Default)]
pub(super) struct Schema(OnceLock<Result<Compiled, String>>);

struct Compiled {
    validator: Validator,
    /// The looser schema that was compiled, if the tool's own schema did not compile.
    loosened: Option<Value>,
}

impl Compiled {
    fn new(schema: &Value) -> Result<Self, String> {
        Self::as_written(schema).or_else(|error| {
            let upgraded = upgraded(schema).ok_or(error)?;
            let Self { validator, loosened } = Self::as_written(&upgraded)?;
            Ok(Self { validator, loosened: loosened.or(Some(upgraded)) })
        })
    }

    fn as_written(schema: &Value) -> Result<Self, String> {
        let error = match Validator::new(schema) {
            Ok(validator) => return Ok(Self { validator, loosened: None }),
            Err(error) => error.to_string(),
        };
        let loosened = patterns::without_unsupported(schema).ok_or(error)?;
        // A `$ref` may point into a part that was removed. All checking is then left to the tool.
        let compile = |schema: Value| {
            let validator = Validator::new(&schema).map_err(|error| error.to_string())?;
            Ok(Self { validator, loosened: Some(schema) })
        };
        compile(loosened).or_else(|_: String| compile(true.into()))
    }
}

impl Schema {
    /// Checks `args`; the error is for the model.
    pub(super) fn check(&self, spec: &ToolSpec, args: &Value) -> Result<(), String> {
        if spec.input_schema.is_null() {
            return Ok(());
        }
        let compiled = self.0.get_or_init(|| Compiled::new(&spec.input_schema));
        let Compiled { validator, loosened } = compiled.as_ref().map_err(|error| {
            format!("`{}` cannot be called, because its own schema is invalid: {error}", spec.name)
        })?;
        if validator.is_valid(args) {
            return Ok(());
        }
        let schema = loosened.as_ref().unwrap_or(&spec.input_schema);
        let problems = explain::problems(schema, validator, args);
        if problems.is_empty() { Ok(()) } else { Err(invalid(spec, &problems.join("; "))) }
    }
}
