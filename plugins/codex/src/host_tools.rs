//! Offers the host's tools under names that Codex accepts.

use std::collections::HashMap;

use serde_json::{Value, json};
use tackroom_plugin_api::agent::ToolNames;
use tackroom_plugin_api::{Attempt, ToolSpec};

/// The tools that a supported version of Codex may have itself. Recent versions drop a host tool
/// of such a name, and early ones send the name twice.
const NATIVE_NAMES: &str = "
    apply_patch exec_command write_stdin shell_command view_image update_plan js_repl js_repl_reset
    request_permissions request_user_input request_user_input_async send_message_to_user_async
    list_agent_models spawn_agent send_input resume_agent wait_agent close_agent
    list_mcp_resources list_mcp_resource_templates read_mcp_resource
    clock__curr_time clock__sleep goals__create_goal goals__get_goal goals__update_goal
    image_gen__imagegen web__run
";
/// Codex uses these names only for some models, so a host tool keeps its name and gets a second one.
/// The first two serve models that call tools from code, and the last those that search for tools.
const CONTESTED_NAMES: [&str; 3] = ["exec", "wait", "tool_search"];
const SECOND_NAME_PREFIX: &str = "host_";

pub fn names(attempt: &Attempt) -> ToolNames {
    let mut uses = HashMap::new();
    for tool in &attempt.tools {
        *uses.entry(identifier(&tool.name)).or_insert(0) += 1;
    }
    ToolNames::new(&attempt.tools, ToolNames::MAX_LEN, |name| {
        let in_code = identifier(name);
        name == "mcp"
            || name.starts_with("mcp__")
            || NATIVE_NAMES.split_whitespace().any(|native| native == in_code)
            || (in_code != name && uses[&in_code] > 1)
    })
}

/// The name that a tool has in JavaScript. Of two tools with the same one, Codex drops the second.
fn identifier(name: &str) -> String {
    let fits = |(at, c): (usize, char)| c.is_ascii_alphabetic() || (at > 0 && c.is_ascii_digit());
    name.char_indices().map(|it| if fits(it) { it.1 } else { '_' }).collect()
}

/// The `dynamicTools` of a thread, in order of name.
pub fn specs(attempt: &Attempt) -> Vec<Value> {
    // Codex does not say which of OpenAI's models call tools from code. By default, no other does.
    let may_use_code = ["gpt-", "codex"].iter().any(|part| attempt.model.contains(part));
    let (names, mut named) = (names(attempt), Vec::new());
    for tool in &attempt.tools {
        named.push((names.for_agent(&tool.name).to_owned(), tool));
        let second = format!("{SECOND_NAME_PREFIX}{}", tool.name);
        if may_use_code && by_second_name(attempt, &second).is_some() {
            named.push((second, tool));
        }
    }
    named.sort_by(|a, b| a.0.cmp(&b.0));
    let spec = |(name, tool): (String, &ToolSpec)| {
        json!({
            "type": "function",
            "name": name,
            "description": tool.description,
            "inputSchema": tool.input_schema,
        })
    };
    named.into_iter().map(spec).collect()
}

/// The host's name for the tool that Codex calls `name`.
pub fn host_name(attempt: &Attempt, name: &str) -> String {
    by_second_name(attempt, name).unwrap_or(names(attempt).for_host(name)).to_owned()
}

fn by_second_name<'a>(attempt: &Attempt, name: &'a str) -> Option<&'a str> {
    let own = name.strip_prefix(SECOND_NAME_PREFIX).filter(|own| CONTESTED_NAMES.contains(own))?;
    attempt.tools.iter().all(|tool| tool.name != name).then_some(own)
}
