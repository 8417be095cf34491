//! How signed thinking must go back on Messages.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::super::prefix::{blocks, without_marks};
use super::super::signatures::{Place, Signatures};
use super::super::{Request, text};
use super::{Claude, Refusal, Rule, require};

const MODIFIED: &str = "`thinking` or `redacted_thinking` blocks in the latest assistant message \
                        cannot be modified. These blocks must remain as they were in the original \
                        response.";

/// The conversation so far, as much of it as a signature covers.
#[derive(Default)]
pub(in super::super) struct History {
    prefix: DefaultHasher,
    position: usize,
    previous: Option<String>,
}

impl History {
    /// Reads a request, and checks each of its thinking blocks on the way.
    pub fn read(request: &Request, signatures: &Signatures) -> Result<Self, Refusal> {
        let body = &request.body;
        let binds = Claude::of(request.model()).is_some_and(Claude::binds_thinking);
        let drops = body["thinking"]["block_binding"]["prefix_mismatch_behavior"] == "drop_block";
        let mut history = Self::default();
        // Claude Code's billing line changes with each request, and is no part of the prompt.
        let mut system = blocks(&body["system"]);
        system.retain(|block| !text(&block["text"]).starts_with("x-anthropic-billing-header"));
        (system, without_marks(&body["tools"])).hash(&mut history.prefix);

        let latest = request.messages().iter().rposition(|it| it["role"] == "assistant");
        for (m, message) in request.messages().iter().enumerate() {
            let mut responses = Vec::new();
            for (b, block) in blocks(&message["content"]).iter().enumerate() {
                let (at, kind) = (format!("messages.{m}.content.{b}"), text(&block["type"]));
                let field = match kind {
                    "thinking" => "signature",
                    "redacted_thinking" => "data",
                    _ => {
                        history.add(text(&message["role"]), block);
                        continue;
                    }
                };
                let invalid = format!("{at}: Invalid `{field}` in `{kind}` block");
                let verified = signatures.verify(&block[field]);
                let Some(signed) = verified.map_err(|_| Rule::Signature.broken(&invalid))? else {
                    continue;
                };
                require!(signed.text == text(&block["thinking"]), Signature, "{invalid}");
                require!(
                    kind != "thinking" || block["thinking"].is_string(),
                    Signature,
                    "{at}.thinking.thinking: Field required"
                );
                require!(signed.place.position == history.position, Reasoning, "{at}: {MODIFIED}");
                responses.push(&signed.id);
                // The API silently drops the blocks of a model that this one cannot read.
                if signed.model != request.model() {
                    continue;
                }
                // Thinking may be removed from the start of a conversation, but not from its middle.
                let now = history.place();
                let in_order = now.previous.is_none() || now.previous == signed.place.previous;
                let bound = in_order && now.prefix == signed.place.prefix;
                require!(
                    bound || drops || !binds,
                    Binding,
                    "{invalid}. The block is bound to a different conversation. Remove the block, \
                     or set `thinking.block_binding.prefix_mismatch_behavior` to \"drop_block\"."
                );
                if bound {
                    history.add_thinking(text(&block[field]));
                }
            }
            let sent = signatures.all().filter(|signed| responses.contains(&&signed.id));
            let whole = Some(m) != latest || sent.count() == responses.len();
            require!(whole, Reasoning, "messages.{m}.content: {MODIFIED}");
        }
        Ok(history)
    }

    /// Adds a block that is not thinking.
    pub fn add(&mut self, role: &str, block: &Value) {
        match text(&block["type"]) {
            // A client must leave out blank text, since the API refuses it.
            "text" if text(&block["text"]).trim().is_empty() => return,
            "text" => (role, &block["text"]).hash(&mut self.prefix),
            "tool_use" => (&block["id"], &block["name"], &block["input"]).hash(&mut self.prefix),
            _ => (role, block).hash(&mut self.prefix),
        }
        self.position = if role == "assistant" { self.position + 1 } else { 0 };
    }

    pub fn add_thinking(&mut self, signature: &str) {
        self.previous = Some(signature.to_owned());
    }

    /// The place of a thinking block that comes next.
    pub fn place(&self) -> Place {
        Place {
            prefix: self.prefix.finish(),
            position: self.position,
            previous: self.previous.clone(),
        }
    }
}
