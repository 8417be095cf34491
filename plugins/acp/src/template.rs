//! Fills `${name}` in a profile's JSON.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use serde_json::{Map, Value};

/// The values of names. `env:NAME` is a variable of the environment.
pub struct Variables {
    named: Value,
    env: BTreeMap<OsString, OsString>,
}

impl Variables {
    pub fn new(named: Value, env: BTreeMap<OsString, OsString>) -> Self {
        Self { named, env }
    }

    /// Null stands for a name without a value.
    pub fn get(&self, name: &str) -> Value {
        match name.strip_prefix("env:") {
            Some(name) => self.env.get(OsStr::new(name)).and_then(|it| it.to_str()).into(),
            None => self.named[name].clone(),
        }
    }

    pub fn set(&mut self, name: &str, value: Value) {
        self.named[name] = value;
    }
}

/// A string that is only `${name}` becomes the value itself, of any type. An entry or an item that
/// needs a name without a value is left out. A value is never searched for further names.
pub fn fill(template: &Value, variables: &Variables) -> Value {
    match template {
        Value::String(text) => fill_text(text, variables).unwrap_or_default(),
        Value::Array(items) => {
            items.iter().map(|item| fill(item, variables)).filter(|it| !it.is_null()).collect()
        }
        Value::Object(entries) => {
            let filled = entries.iter().filter_map(|(key, value)| {
                let value = Some(fill(value, variables)).filter(|it| !it.is_null())?;
                Some((text_of(&fill_text(key, variables)?), value))
            });
            filled.collect::<Map<_, _>>().into()
        }
        other => other.clone(),
    }
}

fn fill_text(template: &str, variables: &Variables) -> Option<Value> {
    let (mut filled, mut rest) = (String::new(), template);
    while let Some((before, after)) = rest.split_once("${") {
        let (name, after) = after.split_once('}')?;
        let value = Some(variables.get(name)).filter(|it| !it.is_null())?;
        if name.len() + "${}".len() == template.len() {
            return Some(value);
        }
        filled = filled + before + &text_of(&value);
        rest = after;
    }
    Some((filled + rest).into())
}

/// A string as it is, and anything else as JSON.
pub fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Objects merge and lists are joined. Anything else is replaced.
pub fn merge(base: &mut Value, added: Value) {
    match (base, added) {
        (Value::Object(base), Value::Object(added)) => {
            for (key, value) in added {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(base), Value::Array(added)) => base.extend(added),
        (base, added) => *base = added,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn a_value_stays_text_whatever_it_holds(text in r#"(\$\{|\}|n|"|é){0,12}"#) {
            let variables = Variables::new(json!({ "text": text, "n": 7 }), BTreeMap::new());
            let template = json!({
                "a": "${text}", "b": "<${text}${n}>", "k${text}": ["${n}", "${unset}"], "c": "x${unset}",
            });
            let expected = json!({ "a": text, "b": format!("<{text}7>"), format!("k{text}"): [7] });
            prop_assert_eq!(fill(&template, &variables), expected);
        }
    }
}
