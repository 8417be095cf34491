//! Composes a prompt. ACP has no other way to give a session its history or, mostly, instructions.

use serde_json::json;
use sha2::{Digest as _, Sha256};
use tackroom_plugin_api::agent::{McpServer, is_common_image};
use tackroom_plugin_api::{Attempt, Event, Media, Message, Role};

use crate::acp::{ContentBlock, ImageContent};
use crate::agent::Agent;
use crate::attempt::Context;
use crate::process::Process;

/// The characters with which agents' commands begin, as in `/init`.
const COMMAND_MARKS: [char; 5] = ['/', '$', '!', '#', '@'];
const USER_LEAD: &str = "The user's new message:\n";
const HISTORY_LEAD: &str = "These earlier messages of this conversation are new to you. Each is \
                            one line of JSON. They are context only, so do not act on them again.\n";

/// The host's instructions. An agent in a private folder is also told where the workspace is.
pub fn instructions(agent: &Agent, attempt: &Attempt) -> String {
    if !agent.has_profile() {
        return attempt.instructions.clone();
    }
    format!(
        "The user's workspace is {}. Any other working directory that you are told about is an \
         empty placeholder, so never use or mention it. Reach the workspace only through the \
         tools of the MCP server `{}`, where a relative path starts from the workspace. Your \
         built-in file and shell tools are off.\n\n{}",
        json!(attempt.workspace.to_string_lossy()),
        McpServer::NAME,
        attempt.instructions
    )
}

/// The user's text and images, after what the session lacks: the instructions and `unseen`.
pub fn compose(context: &Context, process: &mut Process, unseen: &[Message]) -> Vec<ContentBlock> {
    let Context { agent, attempt, turn, .. } = *context;
    let takes_images = process.capabilities.prompt_capabilities.image;
    let image = |file: &Media| match takes_images && is_common_image(file) {
        true => ContentBlock::Image(ImageContent::new(file.to_base64(), &file.mime)),
        false => format!("[An image of type {} is left out.]\n", file.mime).into(),
    };
    let mut blocks = Vec::new();
    if process.system_prompt.is_none() && !agent.profile.takes_instructions {
        let given = &mut process.session.instructions;
        blocks.extend(new_instructions(&instructions(agent, attempt), given).map(Into::into));
    }
    let mut history = String::new();
    for (index, message) in unseen.iter().enumerate() {
        history += if index == 0 { HISTORY_LEAD } else { "" };
        history += &line(message);
        if !message.images.is_empty() || index + 1 == unseen.len() {
            blocks.push(std::mem::take(&mut history).into());
            blocks.extend(message.images.iter().map(image));
        }
    }

    let has_preamble = !blocks.is_empty();
    blocks.extend(attempt.images.iter().map(image));
    if !takes_images && !attempt.images.is_empty() {
        let text = format!("{} takes no images, so they are left out.", agent.label);
        turn.emit(Event::Progress { text });
    }
    let text = &attempt.prompt;
    if text.trim_start().starts_with(COMMAND_MARKS) {
        blocks.push(format!("{USER_LEAD}{text}").into());
    } else if !text.trim().is_empty() {
        blocks.extend(has_preamble.then(|| USER_LEAD.into()));
        blocks.push(text.as_str().into());
    }
    blocks
}

/// The text that tells a session its instructions, unless they are those that it was `given`.
fn new_instructions(instructions: &str, given: &mut Option<String>) -> Option<String> {
    let hash = || Sha256::digest(instructions).iter().map(|it| format!("{it:02x}")).collect();
    let wanted = (!instructions.is_empty()).then(hash);
    if std::mem::replace(given, wanted) == *given {
        return None;
    }
    Some(match instructions {
        "" => "The instructions that you were given earlier no longer apply.\n".to_owned(),
        text => format!(
            "Follow these instructions from now on, in place of any earlier ones:\n{text}\n"
        ),
    })
}

/// As JSON, no text of a message can pass for the start of another message.
fn line(message: &Message) -> String {
    let mut line = json!({ "role": message.role, "text": message.text });
    if message.role == Role::Tool {
        (line["tool"], line["failed"]) = (json!(message.tool_name), message.is_error.into());
    }
    if !message.tool_calls.is_empty() {
        let calls = message.tool_calls.iter().map(|it| json!({ "tool": it.name, "args": it.args }));
        line["calls"] = calls.collect();
    }
    format!("{line}\n")
}
