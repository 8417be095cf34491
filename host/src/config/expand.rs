//! `${NAME}` in strings.

use serde_json::Value;

use super::place::{KeyPath, Step};
use super::problem::Report;
use super::{Env, Secrets};

/// Replaces variables throughout `value`. An unset one is a problem, except in a provider's key or
/// headers: that value becomes empty, and the provider and the variable are returned.
pub(super) fn expand(
    value: &mut Value,
    env: Env<'_>,
    secrets: &mut Secrets,
    report: &mut Report,
) -> Vec<(String, String)> {
    let mut deferred = Vec::new();
    each_string(value, &mut KeyPath::default(), &mut |text, path| {
        let provider = credential_of(path);
        let mut unset = Vec::new();
        *text = substitute(text, |name| {
            let mut value = env(name);
            if is_key_of_server(path) {
                secrets.add_variable(name, env);
            } else if provider.is_some() {
                secrets.add_variable(name, env);
                // CI systems set a secret that they do not have to the empty string.
                value = value.filter(|value| !value.trim().is_empty());
            }
            value.unwrap_or_else(|| {
                unset.push(name.to_owned());
                String::new()
            })
        });
        let Some(first) = unset.first() else { return };
        if let Some(provider) = provider {
            text.clear();
            deferred.extend(unset.into_iter().map(|name| (provider.to_owned(), name)));
        } else {
            let message = format!("the environment does not set {}", unset.join(", "));
            report.add(
                path,
                message,
                format!("Set it, or write `$${{{first}}}` for the text itself"),
            );
        }
    });
    deferred
}

/// The provider whose key or header is at `path`.
fn credential_of(path: &KeyPath) -> Option<&str> {
    use Step::Key;
    let [Key(section), Key(list), Key(provider), Key(field), ..] = &path.0[..] else { return None };
    (section == "models" && list == "providers" && (field == "apiKey" || field == "headers"))
        .then_some(provider)
}

/// Whether an MCP server's header or key is at `path`.
fn is_key_of_server(path: &KeyPath) -> bool {
    use Step::Key;
    let [Key(section), _, _, Key(field), Key(name)] = &path.0[..] else { return false };
    section == "mcp" && (field == "headers" || (field == "env" && super::mcp::names_a_key(name)))
}

fn each_string(
    value: &mut Value,
    path: &mut KeyPath,
    visit: &mut dyn FnMut(&mut String, &KeyPath),
) {
    match value {
        Value::String(text) if text.contains("${") => visit(text, path),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                path.enter(index, |path| each_string(item, path, visit));
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                path.enter(key, |path| each_string(member, path, visit));
            }
        }
        _ => {}
    }
}

/// One pass, so a variable's value is never expanded. Anything but a name in the braces is text.
fn substitute(mut rest: &str, mut lookup: impl FnMut(&str) -> String) -> String {
    let mut result = String::with_capacity(rest.len());
    while let Some((before, after)) = rest.split_once("${") {
        let tail = after.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let name = &after[..after.len() - tail.len()];
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit());
        rest = match (tail.strip_prefix('}').filter(|_| is_name), before.strip_suffix('$')) {
            (Some(tail), None) => {
                result.extend([before, &lookup(name)]);
                tail
            }
            (Some(_), Some(unescaped)) => {
                result.extend([unescaped, "${"]);
                after
            }
            (None, _) => {
                result.extend([before, "${"]);
                after
            }
        };
    }
    result + rest
}
