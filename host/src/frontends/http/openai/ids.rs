//! The ids of responses, items and calls. Each names its turn, so any host of a store can go on
//! from it.

use std::fmt::{Debug, Write as _};

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest as _, Sha256};
use uuid::Uuid;

pub(super) const RESPONSE: &str = "resp_";
pub(super) const MESSAGE: &str = "msg_";
pub(super) const REASONING: &str = "rs_";
pub(super) const CALL_ITEM: &str = "fc_";
pub(super) const CALL: &str = "call_";

/// With this many bytes a call's id has 40 characters, which is the most that OpenAI takes.
const BYTES: usize = 26;

/// A short digest. It tells whether a client has changed something, and protects nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Checksum([u8; 2]);

impl Checksum {
    pub(super) fn of(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut hasher = Sha256::new();
        for part in parts {
            hasher.update(part.as_ref().len().to_le_bytes());
            hasher.update(part);
        }
        let digest = hasher.finalize();
        Self([digest[0], digest[1]])
    }

    pub(super) fn of_value(value: &impl Debug) -> Self {
        let mut text = String::new();
        let _ = write!(text, "{value:?}");
        Self::of([text])
    }
}

/// What a turn was started with. A running turn cannot take up a change to any of these.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Checksums {
    pub settings: Checksum,
    pub tools: Checksum,
    pub conversation: Checksum,
}

/// A place in a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Id {
    pub run: Uuid,
    /// For a call, the turn's request that holds it. For a response, the request before it, or 0.
    /// A turn's journal is full before this needs more than three bytes.
    pub request: u64,
    /// For a call, its place in that request. For a response, 1 if it is stored.
    pub index: u8,
    pub checksums: Checksums,
}

impl Id {
    /// Gives `None` for an id that this server did not make.
    pub(super) fn parse(prefix: &str, text: &str) -> Option<Self> {
        let mut bytes = [0; BYTES];
        let length = URL_SAFE_NO_PAD.decode_slice(text.strip_prefix(prefix)?, &mut bytes).ok()?;
        let [run @ .., high, middle, low, index, s0, s1, t0, t1, c0, c1] = bytes;
        let [settings, tools, conversation] = [[s0, s1], [t0, t1], [c0, c1]].map(Checksum);
        (length == BYTES).then_some(Self {
            run: Uuid::from_bytes(run),
            request: u32::from_be_bytes([0, high, middle, low]).into(),
            index,
            checksums: Checksums { settings, tools, conversation },
        })
    }

    pub(super) fn with_prefix(self, prefix: &str) -> String {
        let Checksums { settings, tools, conversation } = self.checksums;
        let place = [&self.run.as_bytes()[..], &self.request.to_be_bytes()[5..], &[self.index]];
        let bytes = [place.concat(), [settings.0, tools.0, conversation.0].concat()].concat();
        format!("{prefix}{}", URL_SAFE_NO_PAD.encode(bytes))
    }

    /// The turn's id.
    pub(super) fn turn(self) -> String {
        self.run.to_string()
    }

    /// When the turn arrived, in seconds since 1970.
    pub(super) fn created(self) -> u64 {
        self.run.get_timestamp().map_or(0, |time| time.to_unix().0)
    }

    /// Whether both calls were handed over together.
    pub(super) fn is_beside(self, other: Self) -> bool {
        (self.run, self.request) == (other.run, other.request)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::types::seeded())]

        #[test]
        fn an_id_fits_openai_and_reads_back_only_whole(
            run: u128,
            request in 0..1_u64 << 24,
            index: u8,
            checksums: [[u8; 2]; 3],
            more in "[A-Za-z0-9_é-]{1,9}",
        ) {
            let [settings, tools, conversation] = checksums.map(Checksum);
            let checksums = Checksums { settings, tools, conversation };
            let id = Id { run: Uuid::from_u128(run), request, index, checksums };
            let text = id.with_prefix(CALL);
            prop_assert_eq!((text.len(), Id::parse(CALL, &text)), (40, Some(id)));
            for other in [&text[..39], &format!("{text}{more}"), &id.with_prefix(RESPONSE)] {
                prop_assert_eq!(Id::parse(CALL, other), None);
            }
        }
    }
}
