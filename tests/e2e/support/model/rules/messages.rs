//! The rules of Anthropic Messages.

use std::collections::HashSet;

use serde_json::Value;

use super::super::prefix::blocks;
use super::super::signatures::Signatures;
use super::super::{Request, list, text};
use super::{Checked, Claude, History, Rule, is_identifier, require, unknown_field};

const FIELDS: &str = "cache_control container diagnostics inference_geo max_tokens messages \
                      metadata model output_config service_tier speed stop_sequences stream system \
                      temperature thinking tool_choice tools top_k top_p";
const BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";

pub(super) fn check(request: &Request, signatures: &Signatures) -> Checked {
    settings(request)?;
    Claude::of(request.model()).map_or(Ok(()), |claude| claude.check(request))?;
    tools(list(&request.body["tools"]))?;
    content(request)?;
    pairing(request.messages())?;
    History::read(request, signatures).map(drop)
}

fn settings(request: &Request) -> Checked {
    let (body, betas) = (&request.body, request.header("anthropic-beta"));
    let versioned = !request.header("anthropic-version").is_empty();
    require!(versioned, Setting, "anthropic-version: header is required");
    // Betas add fields, and not all of them are public.
    let has_other_betas = betas.split(',').any(|beta| !["", BINDING_BETA].contains(&beta.trim()));
    if let Some(field) = unknown_field(body, FIELDS).filter(|_| !has_other_betas) {
        require!(false, UnknownField, "{field}: Extra inputs are not permitted");
    }
    let limit = body["max_tokens"].as_u64();
    require!(limit.is_some(), Setting, "max_tokens: Field required");
    let temperature = body["temperature"].as_f64().unwrap_or(1.0);
    require!((0.0..=1.0).contains(&temperature), Setting, "temperature: range: 0..1");

    let (thinking, kind) = (&body["thinking"], text(&body["thinking"]["type"]));
    let binding = if betas.contains(BINDING_BETA) { "block_binding" } else { "" };
    let known = match kind {
        "enabled" => format!("type display budget_tokens {binding}"),
        "adaptive" => format!("type display {binding}"),
        _ => "type".to_owned(),
    };
    if let Some(field) = unknown_field(thinking, &known) {
        require!(false, UnknownField, "thinking.{kind}.{field}: Extra inputs are not permitted");
    }
    if kind == "enabled" {
        let budget = thinking["budget_tokens"].as_u64();
        require!(
            budget >= Some(1024),
            Setting,
            "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"
        );
        require!(
            budget < limit || betas.contains("interleaved-thinking"),
            Setting,
            "`max_tokens` must be greater than `thinking.budget_tokens`."
        );
    }
    if matches!(kind, "enabled" | "adaptive") {
        require!(
            temperature == 1.0,
            Setting,
            "`temperature` may only be set to 1 when thinking is enabled."
        );
        require!(
            body["top_p"].as_f64().is_none_or(|top_p| top_p >= 0.95),
            Setting,
            "`top_p` must be greater than or equal to 0.95 or unset when thinking is enabled."
        );
    }
    Ok(())
}

fn tools(tools: &[Value]) -> Checked {
    let mut names = HashSet::new();
    for (t, tool) in tools.iter().enumerate() {
        require!(names.insert(&tool["name"]), Name, "tools: Tool names must be unique.");
        if !matches!(text(&tool["type"]), "" | "custom") {
            continue;
        }
        let (at, schema) = (format!("tools.{t}.custom"), &tool["input_schema"]);
        require!(
            is_identifier(&tool["name"], 128),
            Name,
            "{at}.name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'"
        );
        require!(
            schema["type"] == "object",
            Schema,
            "{at}.input_schema.type: Input should be 'object'"
        );
        require!(
            jsonschema::draft202012::meta::is_valid(schema),
            Schema,
            "{at}.input_schema: JSON schema is invalid. It must match JSON Schema draft 2020-12."
        );
        require!(
            ["oneOf", "allOf", "anyOf"].iter().all(|keyword| schema.get(keyword).is_none()),
            Schema,
            "{at}.input_schema: input_schema does not support oneOf, allOf, or anyOf at the top level"
        );
    }
    Ok(())
}

fn content(request: &Request) -> Checked {
    let (body, messages) = (&request.body, request.messages());
    require!(!messages.is_empty(), Content, "messages: at least one message is required");
    let mut marked: Vec<&Value> = vec![body];
    marked.extend(list(&body["tools"]).iter().chain(list(&body["system"])));
    list(&body["system"]).iter().try_for_each(|block| check_block("system", block))?;
    for (m, message) in messages.iter().enumerate() {
        let (role, content) = (text(&message["role"]), &message["content"]);
        require!(
            matches!(role, "user" | "assistant") || (role == "system" && m > 0),
            Roles,
            "messages: Unexpected role \"{role}\". Allowed roles are \"user\" or \"assistant\"."
        );
        let is_empty = list(content).is_empty() || content == "";
        require!(
            !is_empty || role == "system" || (role == "assistant" && m + 1 == messages.len()),
            Content,
            "messages.{m}: all messages must have non-empty content except for the optional final \
             assistant message"
        );
        for block in blocks(content).iter().filter(|_| !is_empty) {
            check_block("messages", block)?;
        }
        for block in list(content) {
            let inner = block["content"].as_array().into_iter().flatten();
            inner.clone().try_for_each(|block| check_block("messages", block))?;
            require!(
                !text(&block["type"]).ends_with("thinking") || block["cache_control"].is_null(),
                CacheMarks,
                "messages.{m}.content.thinking.cache_control: Extra inputs are not permitted"
            );
            marked.extend(inner.chain([block]));
        }
    }
    let marks = marked.iter().filter(|it| it["cache_control"].is_object()).count();
    require!(
        marks <= 4,
        CacheMarks,
        "A maximum of 4 blocks with cache_control may be provided. Found {marks}."
    );
    Ok(())
}

fn check_block(at: &str, block: &Value) -> Checked {
    match text(&block["type"]) {
        "text" => {
            let text = text(&block["text"]);
            require!(!text.is_empty(), Content, "{at}: text content blocks must be non-empty");
            let blank = text.trim().is_empty();
            require!(!blank, Content, "{at}: text content blocks must contain non-whitespace text");
        }
        "tool_use" => {
            let pattern = "String should match pattern '^[a-zA-Z0-9_-]+$'";
            require!(is_identifier(&block["id"], usize::MAX), Id, "{at}.tool_use.id: {pattern}");
            require!(
                (1..=200).contains(&text(&block["name"]).len()),
                Name,
                "{at}.tool_use.name: String should have 1 to 200 characters"
            );
            let is_object = block["input"].is_object();
            require!(
                is_object,
                Arguments,
                "{at}.tool_use.input: Input should be a valid dictionary"
            );
        }
        "tool_result" if block["is_error"] == true => {
            require!(
                !list(&block["content"]).is_empty() && block["content"] != "",
                Content,
                "{at}.tool_result: content cannot be empty if `is_error` is true"
            );
        }
        _ => {}
    }
    Ok(())
}

/// The results of a message's calls must be the first blocks of the next message. Messages of one
/// role that follow each other count as one.
fn pairing(messages: &[Value]) -> Checked {
    let (mut seen, mut open, mut role) = (HashSet::new(), Vec::new(), "");
    let unanswered = |m: usize, open: &[&str]| {
        require!(
            open.is_empty(),
            Pairing,
            "messages.{m}: `tool_use` ids were found without `tool_result` blocks immediately after: \
             {}. Each `tool_use` block must have a corresponding `tool_result` block in the next \
             message.",
            open.join(", ")
        );
        Ok(())
    };
    for (m, message) in messages.iter().enumerate() {
        if std::mem::replace(&mut role, text(&message["role"])) != "assistant" && role != "user" {
            unanswered(m, &open)?;
        }
        for (b, block) in list(&message["content"]).iter().enumerate() {
            let at = format!("messages.{m}.content.{b}");
            match text(&block["type"]) {
                "tool_use" => {
                    require!(seen.insert(&block["id"]), Id, "{at}: `tool_use` ids must be unique");
                    open.push(text(&block["id"]));
                }
                "tool_result" => {
                    let id = text(&block["tool_use_id"]);
                    require!(
                        role == "user" && open.contains(&id),
                        Pairing,
                        "{at}: unexpected `tool_use_id` found in `tool_result` blocks: {id}. Each \
                         `tool_result` block must have a corresponding `tool_use` block in the \
                         previous message."
                    );
                    open.retain(|it| *it != id);
                }
                _ if role == "user" => unanswered(m, &open)?,
                _ => {}
            }
        }
    }
    unanswered(messages.len(), &open)
}
