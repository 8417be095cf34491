//! A turn as its caller gets it: in parts, each of which ends with calls of the caller's tools or
//! with the result.

use tackroom_plugin_api::{ToolCall, Usage};

use super::records::{SessionInfo, TurnUpdate};
use super::{RequestDigests, TurnEvent, TurnResult};

/// One part of a turn, as far as its updates have come.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct TurnPart {
    /// The request whose calls ended the part before it, or 0 for the first part.
    pub after: u64,
    pub text: String,
    pub usage: Option<Usage>,
    pub end: Option<PartEnd>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum PartEnd {
    Calls { request: u64, calls: Vec<ToolCall> },
    Result(Box<TurnResult>),
}

/// A stored turn with what is needed to go on from it.
#[derive(Debug, Clone)]
pub(crate) struct StoredParts {
    pub session: SessionInfo,
    /// The name of the token that started the turn.
    pub token: String,
    pub model: String,
    pub kept_instructions: Option<String>,
    pub digests: Option<RequestDigests>,
    pub parts: Vec<TurnPart>,
    /// The last request that got its answer, or 0.
    pub last_answered: u64,
    /// Whether the session has had no turn and no reset since.
    pub is_latest: bool,
}

impl TurnPart {
    pub(crate) fn after(request: u64) -> Self {
        Self { after: request, ..Self::default() }
    }

    /// The request and the calls that the part ends with.
    pub(crate) fn calls(&self) -> Option<(u64, &[ToolCall])> {
        match &self.end {
            Some(PartEnd::Calls { request, calls }) => Some((*request, calls)),
            _ => None,
        }
    }

    /// Takes the next update, and gives the event as it holds for this part alone. After a gap the
    /// part's updates start again, so a gap withdraws its text.
    pub(crate) fn apply(&mut self, update: TurnUpdate) -> Option<TurnEvent> {
        let mut event = match update {
            TurnUpdate::Event(event) => event,
            TurnUpdate::Gap { .. } => {
                self.usage = None;
                TurnEvent::Supersede { withdrawn: self.text.clone() }
            }
            TurnUpdate::Result(result) => {
                self.end = Some(PartEnd::Result(result));
                return None;
            }
        };
        match &mut event {
            TurnEvent::Text { text } => {
                // The break that joins this text to an earlier part belongs to neither.
                if self.after > 0 && self.text.is_empty() {
                    *text = text.trim_start_matches('\n').to_owned();
                }
                self.text.push_str(text);
            }
            TurnEvent::Supersede { withdrawn } => {
                let kept = self.text.strip_suffix(withdrawn.as_str()).map_or(0, str::len);
                *withdrawn = self.text.split_off(kept);
            }
            TurnEvent::Usage(more) => {
                self.usage =
                    Some(self.usage.unwrap_or_default().combine(*more, u64::saturating_add));
            }
            TurnEvent::ClientCalls { request, calls } => {
                self.end = Some(PartEnd::Calls { request: *request, calls: std::mem::take(calls) });
                return None;
            }
            _ => {}
        }
        Some(event)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::types::seeded())]

        #[test]
        fn a_later_part_has_the_messages_that_stand_and_so_do_its_events(
            messages in prop::collection::vec(("[aé界]{1,4}", any::<bool>()), 0..6),
        ) {
            let (mut part, mut shown) = (TurnPart::after(1), String::new());
            for (text, stands) in &messages {
                let text = format!("\n\n{text}");
                let withdrawal = (!stands).then(|| TurnEvent::Supersede { withdrawn: text.clone() });
                for event in [TurnEvent::Text { text }].into_iter().chain(withdrawal) {
                    match part.apply(TurnUpdate::Event(event)) {
                        Some(TurnEvent::Text { text }) => shown += &text,
                        Some(TurnEvent::Supersede { withdrawn }) => {
                            shown = shown.strip_suffix(&withdrawn).unwrap().to_owned();
                        }
                        other => panic!("{other:?}"),
                    }
                }
            }
            let standing = messages.iter().filter(|(_, stands)| *stands).map(|(text, _)| &**text);
            prop_assert_eq!(&part.text, &Vec::from_iter(standing).join("\n\n"));
            prop_assert_eq!(part.text, shown);
        }
    }
}
