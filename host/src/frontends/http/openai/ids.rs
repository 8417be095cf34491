//! The ids of responses, items and calls. Each names its turn, so any host of a store can go on
//! from it.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use uuid::Uuid;

pub(super) const RESPONSE: &str = "resp_";
pub(super) const MESSAGE: &str = "msg_";
pub(super) const REASONING: &str = "rs_";
pub(super) const CALL_ITEM: &str = "fc_";
pub(super) const CALL: &str = "call_";

/// A call's id must stay within 40 characters, which is the most that OpenAI takes.
const BYTES: usize = 20;

/// A place in a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Id {
    pub run: Uuid,
    /// For a call, the turn's request that holds it. For a response, the request before it, or 0.
    /// A turn's journal is full before this needs more than three bytes.
    pub request: u64,
    /// For a call, its place in that request. For a response, 1 if it is stored.
    pub index: u8,
}

impl Id {
    /// Gives `None` for an id that this server did not make.
    pub(super) fn parse(prefix: &str, text: &str) -> Option<Self> {
        let mut bytes = [0; BYTES];
        let length = URL_SAFE_NO_PAD.decode_slice(text.strip_prefix(prefix)?, &mut bytes).ok()?;
        let [run @ .., high, middle, low, index] = bytes;
        (length == BYTES).then_some(Self {
            run: Uuid::from_bytes(run),
            request: u32::from_be_bytes([0, high, middle, low]).into(),
            index,
        })
    }

    pub(super) fn with_prefix(self, prefix: &str) -> String {
        let place = [&self.run.as_bytes()[..], &self.request.to_be_bytes()[5..], &[self.index]];
        format!("{prefix}{}", URL_SAFE_NO_PAD.encode(place.concat()))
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
            more in "[A-Za-z0-9_é-]{1,9}",
        ) {
            let id = Id { run: Uuid::from_u128(run), request, index };
            let text = id.with_prefix(CALL);
            prop_assert_eq!((text.len(), Id::parse(CALL, &text)), (32, Some(id)));
            for other in [&text[..31], &format!("{text}{more}"), &id.with_prefix(RESPONSE)] {
                prop_assert_eq!(Id::parse(CALL, other), None);
            }
        }
    }
}
