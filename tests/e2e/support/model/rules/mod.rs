//! What the vendors refuse. The rules come from their documentation and SDKs, and the wordings from
//! those or from public reports. None comes from the code under test.

mod chat;
mod claude;
mod images;
mod messages;
mod openai;
mod responses;
mod thinking;

pub(super) use claude::Claude;
use serde_json::Value;
pub(super) use thinking::History;

use super::signatures::Signatures;
use super::{Api, Request, Vendor, text};

/// A kind of rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    /// The key, its header or the path is wrong.
    Key,
    UnknownField,
    /// A setting is missing, is out of range, or is one that the model lacks.
    Setting,
    /// A call lacks its result, or a result lacks its call.
    Pairing,
    /// An id has the wrong form, is repeated, or names an item that was not stored.
    Id,
    /// A tool's name has the wrong form or is repeated.
    Name,
    Schema,
    /// A call's arguments are not JSON.
    Arguments,
    /// Content is empty or of the wrong type.
    Content,
    Roles,
    CacheMarks,
    Image,
    /// Reasoning is missing, or is not in its place.
    Reasoning,
    /// Signed or encrypted reasoning was changed, or comes from another key.
    Signature,
    /// Something before a signed thinking block was changed.
    Binding,
    Window,
    /// A rule that the test added.
    Custom,
}

/// An error, in no vendor's shape.
#[derive(Debug, Clone)]
pub struct Refusal {
    pub rule: Rule,
    pub status: u16,
    pub message: String,
    pub param: Option<String>,
    pub code: Option<&'static str>,
}

type Checked = Result<(), Refusal>;

impl Rule {
    pub(super) fn broken(self, message: impl Into<String>) -> Refusal {
        Refusal { rule: self, status: 400, message: message.into(), param: None, code: None }
    }
}

impl Refusal {
    pub(super) fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    fn param(self, param: impl Into<String>) -> Self {
        Self { param: Some(param.into()), ..self }
    }

    fn code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }
}

/// Refuses with this rule and message unless the condition holds.
macro_rules! require {
    ($holds:expr, $rule:ident, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(Rule::$rule.broken(format!($($message)+)));
        }
    };
}
use require;

type Breaks = Box<dyn Fn(&Request) -> bool + Send>;

/// The rules that a test has chosen.
#[derive(Default)]
pub(super) struct Rules {
    pub unchecked: bool,
    pub vendor: Vendor,
    pub key: Option<String>,
    pub text_only: bool,
    pub window: Option<(usize, String)>,
    pub custom: Vec<(String, Breaks)>,
}

impl Rules {
    pub fn check(&self, request: &Request, signatures: &Signatures) -> Checked {
        if self.unchecked {
            return Ok(());
        }
        self.check_key(request)?;
        match request.api {
            Api::Chat => chat::check(request, self.vendor, signatures)?,
            Api::Responses => responses::check(request, self.vendor, signatures)?,
            Api::Messages => messages::check(request, signatures)?,
        }
        images::check(request, self.vendor, self.text_only)?;
        if let Some((tokens, wording)) = &self.window {
            require!(request.tokens() <= *tokens, Window, "{wording}");
        }
        for (wording, breaks) in &self.custom {
            require!(!breaks(request), Custom, "{wording}");
        }
        Ok(())
    }

    fn check_key(&self, request: &Request) -> Checked {
        let azure = self.vendor == Vendor::Azure;
        if azure && !request.path.starts_with("/openai/v1/") {
            return Err(Rule::Key.broken("Resource not found").status(404));
        }
        let key = match request.header(if azure { "api-key" } else { "x-api-key" }) {
            key if azure || (request.api == Api::Messages && !key.is_empty()) => key,
            _ => request.header("authorization").strip_prefix("Bearer ").unwrap_or_default(),
        };
        let valid = self.key.as_ref().map_or(!azure || !key.is_empty(), |valid| valid == key);
        if valid { Ok(()) } else { Err(self.vendor.wrong_key()) }
    }
}

impl Request {
    /// The size of the prompt: a token for every four bytes of its JSON, and 1,000 for each image.
    pub fn tokens(&self) -> usize {
        let fields = ["system", "instructions", "tools", "messages", "input"];
        let written = fields.iter().filter_map(|it| self.body.get(it)).map(Value::to_string);
        let images = images::all(self);
        let encoded: usize = images.iter().map(|image| image.base64.len()).sum();
        (written.map(|json| json.len()).sum::<usize>() - encoded) / 4 + images.len() * 1000
    }
}

/// Whether a name or an id is made of letters, digits, `_` and `-`, and has 1 to `most` of them.
fn is_identifier(value: &Value, most: usize) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    (1..=most).contains(&text(value).len()) && text(value).bytes().all(allowed)
}

/// The first field of `object` that is not among the words of `known`.
fn unknown_field<'a>(object: &'a Value, known: &str) -> Option<&'a str> {
    let mut names = object.as_object()?.keys().map(String::as_str);
    names.find(|name| !known.split_whitespace().any(|it| it == *name))
}
