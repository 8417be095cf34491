//! The reasoning that the server has signed or encrypted, so that it can check what comes back.

use std::collections::HashMap;

use super::frames::new_id;
use super::{Reply, text};

/// What a signature stands for.
#[derive(Debug, Default)]
pub(super) struct Signed {
    pub model: String,
    /// The reasoning as it was shown.
    pub text: String,
    /// The id of the Messages response, or of the Responses item.
    pub id: String,
    /// Where a block of Messages stood.
    pub place: Place,
    /// The id of the item that followed in Responses.
    pub next: Option<String>,
}

/// What came before a thinking block.
#[derive(Debug, Clone, Default)]
pub(super) struct Place {
    /// A hash of the system prompt, the tools and all earlier blocks but thinking.
    pub prefix: u64,
    /// How many blocks of the same message came first, thinking aside.
    pub position: usize,
    /// The signature of the last thinking block.
    pub previous: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Signatures {
    valid: HashMap<String, Signed>,
    /// Whether the script has sent raw events or parts, which can hold signatures of their own.
    pub raw_sent: bool,
}

/// A signature that this server did not make, or no longer honours.
pub(super) struct Invalid;

impl Signatures {
    pub fn sign(&mut self, signed: Signed) -> String {
        let signature = new_id(Reply::SIGNATURE);
        self.valid.insert(signature.clone(), signed);
        signature
    }

    /// Gives `None` for a signature from a raw part of the script, about which nothing is known.
    pub fn verify(&self, signature: &serde_json::Value) -> Result<Option<&Signed>, Invalid> {
        let signature = text(signature);
        let raw =
            self.raw_sent && !signature.is_empty() && !signature.starts_with(Reply::SIGNATURE);
        self.valid.get(signature).map(Some).or(raw.then_some(None)).ok_or(Invalid)
    }

    pub fn all(&self) -> impl Iterator<Item = &Signed> {
        self.valid.values()
    }

    pub fn revoke_all(&mut self) {
        *self = Self::default();
    }
}
