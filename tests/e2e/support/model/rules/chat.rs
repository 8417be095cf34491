//! The rules of Chat Completions, and of the vendors that imitate it.

use serde_json::Value;

use super::super::signatures::Signatures;
use super::super::{Request, Vendor, list, text};
use super::{Checked, Rule, openai, require, unknown_field};

const OPENAI_FIELDS: &str = "frequency_penalty logit_bias logprobs max_completion_tokens max_tokens \
                             messages metadata model n parallel_tool_calls prediction \
                             presence_penalty prompt_cache_key prompt_cache_options \
                             prompt_cache_retention reasoning_effort response_format \
                             safety_identifier seed service_tier stop store stream stream_options \
                             temperature tool_choice tools top_logprobs top_p user verbosity";
const MISTRAL_FIELDS: &str = "frequency_penalty max_tokens messages metadata model n \
                              parallel_tool_calls prediction presence_penalty prompt_cache_key \
                              prompt_mode random_seed reasoning_effort response_format safe_prompt \
                              service_tier stop stream temperature tool_choice tools top_k top_p";
const GROQ_FIELDS: &str = "frequency_penalty include_reasoning max_completion_tokens max_tokens \
                           messages model n parallel_tool_calls presence_penalty reasoning_effort \
                           reasoning_format response_format seed service_tier stop stream \
                           stream_options temperature tool_choice tools top_p user";
/// What Gemini takes in place of a signature, for a call that it did not make.
const GEMINI_PLACEHOLDERS: [&str; 2] =
    ["skip_thought_signature_validator", "context_engineering_is_the_way_to_go"];

pub(super) fn check(request: &Request, vendor: Vendor, signatures: &Signatures) -> Checked {
    let (body, messages) = (&request.body, request.messages());
    openai::settings(request, vendor, OPENAI_FIELDS, &body["reasoning_effort"])?;
    openai::tools(request, 64)?;
    require!(
        openai::gpt_version(request.model()).is_none_or(|version| version < (5, 6))
            || list(&body["tools"]).is_empty()
            || body["reasoning_effort"] == "none",
        Setting,
        "Function tools with reasoning_effort are not supported for {} in /v1/chat/completions. To \
         use function tools, use /v1/responses or set reasoning_effort to 'none'.",
        request.model()
    );
    match vendor {
        Vendor::DeepSeek => deepseek(request)?,
        Vendor::OpenRouter => openrouter(messages, signatures)?,
        Vendor::Mistral => mistral(request)?,
        Vendor::Gemini => gemini(request, signatures)?,
        Vendor::Groq => groq(request)?,
        Vendor::StrictTemplate => alternation(messages).map_err(|refusal| refusal.status(500))?,
        Vendor::Generic | Vendor::OpenAi | Vendor::Azure | Vendor::Xai => {}
    }
    messages
        .iter()
        .enumerate()
        .try_for_each(|(m, it)| check_message(&format!("messages[{m}]"), it))?;
    pairing(messages)
}

fn check_message(at: &str, message: &Value) -> Checked {
    let calls = list(&message["tool_calls"]);
    require!(
        !calls.is_empty() || !message["tool_calls"].is_array(),
        Content,
        "Invalid '{at}.tool_calls': empty array. Expected an array with minimum length 1."
    );
    require!(
        !calls.is_empty() || !message["content"].is_null(),
        Content,
        "Invalid value for '{at}.content': expected a string, got null."
    );
    require!(
        message["role"] == "user"
            || list(&message["content"]).iter().all(|it| it["type"] != "image_url"),
        Image,
        "Invalid '{at}'. Image URLs are only allowed for messages with role 'user'."
    );
    for (c, call) in calls.iter().enumerate() {
        let (at, function) = (format!("{at}.tool_calls[{c}]"), &call["function"]);
        openai::length(Rule::Id, &format!("{at}.id"), &call["id"], 40)?;
        let repeated = calls[..c].iter().any(|it| it["id"] == call["id"]);
        require!(!repeated, Id, "Duplicate value for 'tool_call_id' of {}, in {at}.", call["id"]);
        openai::name(&format!("{at}.function.name"), &function["name"], 64)?;
        require!(
            serde_json::from_str::<Value>(text(&function["arguments"])).is_ok(),
            Arguments,
            "Invalid '{at}.function.arguments': expected a string of valid JSON."
        );
    }
    Ok(())
}

fn pairing(messages: &[Value]) -> Checked {
    let mut open: Vec<&str> = Vec::new();
    for message in messages.iter().chain([&Value::Null]) {
        if message["role"] == "tool" {
            let id = text(&message["tool_call_id"]);
            require!(
                open.contains(&id),
                Pairing,
                "Invalid parameter: messages with role 'tool' must be a response to a preceding \
                 message with 'tool_calls'."
            );
            open.retain(|it| *it != id);
        } else {
            require!(
                open.is_empty(),
                Pairing,
                "An assistant message with 'tool_calls' must be followed by tool messages responding \
                 to each 'tool_call_id'. The following tool_call_ids did not have response \
                 messages: {}",
                open.join(", ")
            );
            open = list(&message["tool_calls"]).iter().map(|call| text(&call["id"])).collect();
        }
    }
    Ok(())
}

fn deepseek(request: &Request) -> Checked {
    let body = &request.body;
    let thinks = body["thinking"]["type"] != "disabled" && body["reasoning_effort"] != "none";
    let mut replies = request.messages().iter().filter(|message| message["role"] == "assistant");
    require!(
        !thinks
            || list(&body["tools"]).is_empty()
            || replies.all(|it| it["reasoning_content"].is_string()),
        Reasoning,
        "The `reasoning_content` in the thinking mode must be passed back to the API."
    );
    Ok(())
}

fn openrouter(messages: &[Value], signatures: &Signatures) -> Checked {
    for (m, message) in messages.iter().enumerate() {
        for (d, detail) in list(&message["reasoning_details"]).iter().enumerate() {
            let signature = match text(&detail["type"]) {
                "reasoning.text" => &detail["signature"],
                "reasoning.encrypted" => &detail["data"],
                _ => continue,
            };
            let signed = signatures.verify(signature);
            require!(
                signed.is_ok_and(|signed| signed.is_none_or(|it| it.text == text(&detail["text"]))),
                Signature,
                "messages.{m}.content.{d}: Invalid `signature` in `thinking` block"
            );
        }
    }
    Ok(())
}

fn mistral(request: &Request) -> Checked {
    let extra = |path: String| {
        Err(Rule::UnknownField.broken("Extra inputs are not permitted").status(422).param(path))
    };
    if let Some(field) = unknown_field(&request.body, MISTRAL_FIELDS) {
        return extra(field.to_owned());
    }
    let mut previous = "system";
    for (m, message) in request.messages().iter().enumerate() {
        let role = text(&message["role"]);
        let known = match role {
            "assistant" => "role content tool_calls prefix",
            "tool" => "role content tool_call_id name",
            _ => "role content",
        };
        if let Some(field) = unknown_field(message, known) {
            return extra(format!("messages.{m}.{role}.{field}"));
        }
        require!(
            !matches!((previous, role), ("tool", "user" | "system") | ("assistant", "system")),
            Roles,
            "Unexpected role '{role}' after role '{previous}'"
        );
        previous = role;
        let calls = list(&message["tool_calls"]);
        let says_nothing = list(&message["content"]).is_empty() || message["content"] == "";
        require!(
            role != "assistant" || !calls.is_empty() || !says_nothing,
            Content,
            "Assistant message must have either content or tool_calls, but not none."
        );
        for id in calls.iter().map(|call| text(&call["id"])) {
            require!(
                id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
                Id,
                "Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."
            );
        }
    }
    require!(
        matches!(previous, "user" | "tool"),
        Roles,
        "Expected last role User or Tool (or Assistant with prefix True) for serving but got {previous}"
    );
    Ok(())
}

/// Since Gemini 3, the first call of each step since the user's last message needs a signature.
fn gemini(request: &Request, signatures: &Signatures) -> Checked {
    let turn_start = request.messages().iter().rposition(|message| message["role"] == "user");
    for (m, message) in request.messages().iter().enumerate() {
        for (c, call) in list(&message["tool_calls"]).iter().enumerate() {
            let signature = &call["extra_content"]["google"]["thought_signature"];
            let needed = c == 0 && Some(m) > turn_start && !request.model().contains("gemini-2");
            require!(
                !needed || !signature.is_null(),
                Reasoning,
                "Function call is missing a thought_signature in functionCall parts."
            );
            let unsigned = signature.is_null() || GEMINI_PLACEHOLDERS.contains(&text(signature));
            let valid = unsigned || signatures.verify(signature).is_ok();
            require!(valid, Signature, "Corrupted thought signature.");
        }
    }
    Ok(())
}

fn groq(request: &Request) -> Checked {
    let known = "role content name reasoning tool_calls tool_call_id";
    let in_messages = || request.messages().iter().find_map(|it| unknown_field(it, known));
    match unknown_field(&request.body, GROQ_FIELDS).or_else(in_messages) {
        Some(field) => Err(Rule::UnknownField.broken(format!("property '{field}' is unsupported"))),
        None => Ok(()),
    }
}

fn alternation(messages: &[Value]) -> Checked {
    let mut previous = "assistant";
    let leading = usize::from(messages.first().is_some_and(|first| first["role"] == "system"));
    for role in messages[leading..].iter().map(|message| text(&message["role"])) {
        require!(
            matches!(
                (previous, role),
                ("assistant", "user")
                    | ("user" | "tool", "assistant")
                    | ("assistant" | "tool", "tool")
            ),
            Roles,
            "Conversation roles must alternate user/assistant/user/assistant/..."
        );
        previous = role;
    }
    Ok(())
}
