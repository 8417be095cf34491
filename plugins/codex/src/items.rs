//! Turns the items that report Codex's native tools into tool calls and results.

use serde::Deserialize as _;
use serde_json::json;
use tackroom_plugin_api::{Media, ToolCall, ToolResult};

use crate::messages::{Content, FileChange, Item, ItemKind};

/// The call that an item stands for, if the item is a native tool's.
pub fn call(item: &Item) -> Option<ToolCall> {
    let (name, args) = match &item.kind {
        ItemKind::CommandExecution { command: line, cwd, .. } => {
            return Some(command(&item.id, line, Some(cwd)));
        }
        ItemKind::FileChange { changes, .. } => return Some(patch(&item.id, changes)),
        ItemKind::McpToolCall { server, tool, arguments, .. } => {
            let args = if arguments.is_object() { arguments.clone() } else { json!({}) };
            return Some(ToolCall { id: item.id.clone(), name: format!("{server}__{tool}"), args });
        }
        ItemKind::WebSearch { query } => ("web_search", json!({ "query": query })),
        ItemKind::ImageView { path } => ("view_image", json!({ "path": path })),
        ItemKind::ImageGeneration { .. } => ("image_generation", json!({})),
        ItemKind::CollabAgentToolCall { tool, prompt, .. } => {
            ("sub_agent", json!({ "action": tool, "prompt": prompt }))
        }
        ItemKind::Sleep { duration_ms } => ("sleep", json!({ "durationMs": duration_ms })),
        _ => return None,
    };
    Some(ToolCall { id: item.id.clone(), name: name.to_owned(), args })
}

pub fn command(id: &str, line: &str, folder: Option<&str>) -> ToolCall {
    let args = json!({ "cmd": line, "workdir": folder });
    ToolCall { id: id.to_owned(), name: "exec_command".to_owned(), args }
}

pub fn patch(id: &str, changes: &[FileChange]) -> ToolCall {
    let args = json!({ "changes": changes });
    ToolCall { id: id.to_owned(), name: "apply_patch".to_owned(), args }
}

pub fn lists_mcp_resources(item: &ItemKind) -> bool {
    matches!(item, ItemKind::McpToolCall { tool, .. }
        if tool == "list_mcp_resources" || tool == "list_mcp_resource_templates")
}

/// The result in a completed item.
pub fn result(item: &ItemKind) -> ToolResult {
    let status = match item {
        ItemKind::CommandExecution { status, .. }
        | ItemKind::FileChange { status, .. }
        | ItemKind::McpToolCall { status, .. }
        | ItemKind::ImageGeneration { status, .. }
        | ItemKind::CollabAgentToolCall { status, .. } => status,
        _ => "completed",
    };
    let mut result = match item {
        _ if status == "declined" => ToolResult::error("The call was not approved."),
        ItemKind::CommandExecution { aggregated_output, exit_code, .. } => {
            let output = aggregated_output.as_deref().unwrap_or_default();
            match exit_code {
                None | Some(0) => ToolResult::text(output),
                Some(code) => ToolResult::error(format!("{output}\n[exit code {code}]")),
            }
        }
        ItemKind::FileChange { changes, .. } => {
            let paths: Vec<_> = changes.iter().map(|change| change.path.as_str()).collect();
            ToolResult::text(format!("{status}: {}", paths.join(", ")))
        }
        ItemKind::McpToolCall { result, error, .. } => {
            let parts = result.iter().flat_map(|result| &result.content);
            let parts: Vec<_> = parts.flat_map(Content::deserialize).collect();
            let texts = parts.iter().filter_map(|part| part.text.as_deref());
            let texts: Vec<_> = texts.chain(error.iter().map(|it| it.message.as_str())).collect();
            let file = |it: &Content| Media::from_base64(it.mime_type.as_ref()?, it.data.as_ref()?);
            let media = parts.iter().filter_map(file).collect();
            ToolResult { media, ..ToolResult::text(texts.join("\n")) }
        }
        ItemKind::WebSearch { query } => ToolResult::text(query),
        ItemKind::ImageGeneration { revised_prompt, result, .. } => {
            let images = result.iter().filter_map(|data| Media::from_base64("image/png", data));
            let media = images.filter(|image| !image.data.is_empty()).collect();
            ToolResult { media, ..ToolResult::text(revised_prompt.as_deref().unwrap_or_default()) }
        }
        _ => ToolResult::default(),
    };
    if result.text.is_empty() {
        status.clone_into(&mut result.text);
    }
    result.is_error |= status == "failed";
    result
}
