//! Which settings each Claude model takes.

use serde_json::Value;

use super::super::{Request, text};
use super::{Checked, Rule, require};

#[derive(Clone, Copy)]
pub(in super::super) struct Claude<'a> {
    family: &'a str,
    version: (u8, u8),
}

impl<'a> Claude<'a> {
    /// Reads a name such as `claude-opus-5-5` or `anthropic/claude-haiku-4.5`.
    pub fn of(model: &'a str) -> Option<Self> {
        let words = model.split_once("claude-")?.1.split(['-', '.', '@', '[']);
        let mut numbers = words.clone().filter_map(|word| word.parse().ok());
        Some(Self {
            family: words.clone().find(|word| word.parse::<u64>().is_err()).unwrap_or_default(),
            version: (numbers.next()?, numbers.next().unwrap_or(0)),
        })
    }

    /// Whether a signature holds only while everything before its block is unchanged.
    pub fn binds_thinking(self) -> bool {
        self.version >= if self.family == "fable" { (5, 1) } else { (5, 5) }
    }

    /// Whether every reply starts with a signed block. A real model skips it now and then.
    pub fn always_signs(self, thinking: &Value) -> bool {
        self.binds_thinking() && matches!(text(&thinking["type"]), "" | "adaptive")
    }

    pub fn hides_thinking(self, thinking: &Value) -> bool {
        thinking["display"].as_str().map_or(self.version >= (4, 7), |it| it == "omitted")
    }

    fn takes_thinking(self, kind: &str) -> bool {
        let always_on = match self.family {
            "fable" | "mythos" => true,
            family => family != "haiku" && self.version >= (5, 5),
        };
        match kind {
            "enabled" => self.version < (4, 7),
            "adaptive" => self.version >= (4, 6),
            "disabled" => !always_on,
            "between_tools" => self.family == "sonnet" && self.version >= (5, 5),
            _ => kind.is_empty(),
        }
    }

    pub(super) fn check(self, request: &Request) -> Checked {
        let (body, version) = (&request.body, self.version);
        let kind = text(&body["thinking"]["type"]);
        require!(
            self.takes_thinking(kind) || kind != "adaptive",
            Setting,
            "adaptive thinking is not supported on this model"
        );
        require!(
            self.takes_thinking(kind),
            Setting,
            "\"thinking.type.{kind}\" is not supported for this model. Use \
             \"thinking.type.adaptive\" and \"output_config.effort\" to control thinking behavior."
        );
        if let Some(effort) = body["output_config"]["effort"].as_str() {
            let levels: &[_] = match (self.family, version) {
                _ if version >= (4, 7) => &["high", "low", "max", "medium", "xhigh"],
                (_, (4, 6)) => &["high", "low", "max", "medium"],
                ("opus", (4, 5)) => &["high", "low", "medium"],
                _ => &[],
            };
            require!(
                !levels.is_empty(),
                Setting,
                "This model does not support the effort parameter."
            );
            require!(
                levels.contains(&effort),
                Setting,
                "This model does not support effort level '{effort}'. Supported levels: {}.",
                levels.join(", ")
            );
        }
        for field in ["temperature", "top_p", "top_k"] {
            let default = body[field].is_null() || body[field].as_f64() == Some(1.0);
            require!(
                default || version < (4, 7),
                Setting,
                "`{field}` is deprecated for this model."
            );
        }
        require!(
            version < (4, 1) || body["temperature"].is_null() || body["top_p"].is_null(),
            Setting,
            "`temperature` and `top_p` cannot both be specified for this model. Please use only one."
        );
        require!(
            version < (4, 6)
                || request.messages().last().is_none_or(|it| it["role"] != "assistant"),
            Roles,
            "This model does not support assistant message prefill. The conversation must end with \
             a user message."
        );
        Ok(())
    }
}
