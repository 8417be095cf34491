//! The rules of OpenAI Responses.

use std::collections::HashSet;

use serde_json::Value;

use super::super::signatures::{Signatures, Signed};
use super::super::{Request, Vendor, list, text};
use super::{Checked, Rule, openai, require};

const FIELDS: &str = "background context_management conversation include input instructions \
                      max_output_tokens max_tool_calls metadata model parallel_tool_calls \
                      previous_response_id prompt prompt_cache_key prompt_cache_options \
                      prompt_cache_retention reasoning safety_identifier service_tier store stream \
                      stream_options temperature text tool_choice tools top_logprobs top_p \
                      truncation user";

pub(super) fn check(request: &Request, vendor: Vendor, signatures: &Signatures) -> Checked {
    let (body, items) = (&request.body, request.messages());
    openai::settings(request, vendor, FIELDS, &body["reasoning"]["effort"])?;
    openai::tools(request, 128)?;
    require!(
        body["max_output_tokens"].as_u64().is_none_or(|limit| limit >= 16),
        Setting,
        "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16."
    );
    let mut ids = HashSet::new();
    for (i, item) in items.iter().enumerate() {
        let id = &item["id"];
        require!(id.is_null() || ids.insert(id), Id, "Duplicate item found with id {}.", text(id));
        check_item(&format!("input[{i}]"), item, body["store"] != false)?;
    }
    pairing(items)?;
    reasoning(items, signatures)
}

fn check_item(at: &str, item: &Value, stored: bool) -> Checked {
    let (kind, id) = (item["type"].as_str().unwrap_or("message"), text(&item["id"]));
    if !item["id"].is_null() {
        openai::length(Rule::Id, &format!("{at}.id"), &item["id"], 64)?;
        let start = match kind {
            "message" => "msg",
            "function_call" => "fc",
            "reasoning" => "rs",
            _ => "",
        };
        require!(
            id.starts_with(start),
            Id,
            "Invalid '{at}.id': '{id}'. Expected an ID that begins with '{start}'."
        );
    }
    let is_reference =
        kind == "item_reference" || (kind == "reasoning" && item["encrypted_content"].is_null());
    if is_reference && !stored && !id.is_empty() {
        let message = format!(
            "Item with id '{id}' not found. Items are not persisted when `store` is set to false."
        );
        return Err(Rule::Id.broken(message).status(404).param("input"));
    }
    match kind {
        "function_call" => {
            openai::length(Rule::Id, &format!("{at}.call_id"), &item["call_id"], 64)?;
            openai::name(&format!("{at}.name"), &item["name"], 128)?;
            let is_text = item["arguments"].is_string();
            require!(is_text, Arguments, "Invalid type for '{at}.arguments': expected a string.");
        }
        "reasoning" => {
            let has_summary = item["summary"].is_array();
            require!(has_summary, Content, "Missing required parameter: '{at}.summary'.");
        }
        "message" => {
            for part in list(&item["content"]).iter().filter(|part| !part.is_string()) {
                let kind = text(&part["type"]);
                let fits = match item["role"] == "assistant" {
                    true => matches!(kind, "output_text" | "refusal"),
                    false => kind.starts_with("input_"),
                };
                require!(fits, Content, "Invalid value for '{at}.content': '{kind}'.");
            }
        }
        _ => {}
    }
    Ok(())
}

fn pairing(items: &[Value]) -> Checked {
    let mut open = Vec::new();
    for item in items {
        let id = text(&item["call_id"]);
        match text(&item["type"]) {
            "function_call" | "custom_tool_call" => open.push(id),
            "function_call_output" | "custom_tool_call_output" => {
                require!(
                    open.contains(&id),
                    Pairing,
                    "No tool call found for function call output with call_id {id}."
                );
                open.retain(|it| *it != id);
            }
            _ => {}
        }
    }
    require!(open.is_empty(), Pairing, "No tool output found for function call {}.", open[0]);
    Ok(())
}

/// The API links a reasoning item and the item after it by their ids, if those are sent.
fn reasoning(items: &[Value], signatures: &Signatures) -> Checked {
    for (i, item) in items.iter().enumerate() {
        let (kind, id) = (text(&item["type"]), text(&item["id"]));
        if let Some(before) = signatures.all().find(|signed| signed.next.as_deref() == Some(id)) {
            require!(
                items[..i].last().is_some_and(|it| it["id"] == before.id),
                Reasoning,
                "Item '{id}' of type '{kind}' was provided without its required 'reasoning' item: '{}'.",
                before.id
            );
        }
        if kind != "reasoning" || item["encrypted_content"].is_null() {
            continue;
        }
        let fits =
            |signed: &Option<&Signed>| signed.is_none_or(|signed| id.is_empty() || signed.id == id);
        let Some(signed) = signatures.verify(&item["encrypted_content"]).ok().filter(fits) else {
            let message = format!("The encrypted content for item {id} could not be verified.");
            return Err(Rule::Signature.broken(message).code("invalid_encrypted_content"));
        };
        let followed = items.get(i + 1).is_some_and(|next| {
            let expected = signed.and_then(|signed| signed.next.as_deref());
            let from_model = next["role"].as_str().map_or_else(
                || !text(&next["type"]).ends_with("_output"),
                |role| role == "assistant",
            );
            from_model && expected.zip(next["id"].as_str()).is_none_or(|(old, new)| old == new)
        });
        require!(
            followed || id.is_empty(),
            Reasoning,
            "Item '{id}' of type 'reasoning' was provided without its required following item."
        );
    }
    Ok(())
}
