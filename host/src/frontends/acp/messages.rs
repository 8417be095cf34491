//! Cuts a turn's text, reasoning and files into the messages that an editor shows.

use std::mem;

use agent_client_protocol_schema::v1::{self as acp, ContentBlock, ContentChunk, SessionUpdate};
use reqwest::Url;
use tackroom_plugin_api::Media;

use crate::MediaFile;
use crate::frontends::irrevocable::Irrevocable;

/// The protocol cannot take text back, so this follows text that no longer belongs to the reply.
const WITHDRAWN: &str = "\n\n[That message was withdrawn.]\n\n";
/// A larger image is delivered as a link.
const MAX_INLINE_IMAGE_BYTES: u64 = 8 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Author {
    User,
    Agent,
    /// The agent, in its reasoning.
    Thinker,
}

#[derive(Default)]
pub(super) struct Messages {
    /// The author and the id of the message that the next chunk may continue.
    current: Option<(Author, String)>,
    sent: Irrevocable,
    /// Reply text that was not sent, because so far it repeats text that was withdrawn.
    repeated: String,
}

impl Messages {
    pub(super) fn chunk(
        &mut self,
        author: Author,
        content: impl Into<ContentBlock>,
    ) -> SessionUpdate {
        self.current.take_if(|(current, _)| *current != author);
        let (_, id) =
            self.current.get_or_insert_with(|| (author, uuid::Uuid::new_v4().to_string()));
        let chunk = ContentChunk::new(content.into()).message_id(acp::MessageId::new(id.as_str()));
        match author {
            Author::User => SessionUpdate::UserMessageChunk(chunk),
            Author::Agent => SessionUpdate::AgentMessageChunk(chunk),
            Author::Thinker => SessionUpdate::AgentThoughtChunk(chunk),
        }
    }

    /// More of the reply. A retry that repeats the withdrawn text goes on without a seam.
    pub(super) fn reply(&mut self, text: &str) -> Vec<SessionUpdate> {
        let new = self.sent.push(text);
        if self.sent.is_true() {
            self.repeated.clear();
            return Vec::from_iter((!new.is_empty()).then(|| self.chunk(Author::Agent, new)));
        }
        self.repeated += text;
        if self.sent.has_diverged() { self.correct() } else { Vec::new() }
    }

    /// Notes that the reply so far ends with this text, which no longer belongs to it.
    pub(super) fn withdraw(&mut self, withdrawn: &str) {
        self.repeated.truncate(self.repeated.len().saturating_sub(withdrawn.len()));
        self.sent.withdraw(withdrawn);
    }

    /// Ends the current message, because something else follows it.
    pub(super) fn end(&mut self) -> Vec<SessionUpdate> {
        let corrections = if self.sent.is_true() { Vec::new() } else { self.correct() };
        self.current = None;
        corrections
    }

    /// Marks what the editor shows as withdrawn, and starts a new message with what replaces it.
    fn correct(&mut self) -> Vec<SessionUpdate> {
        let mut updates = vec![self.chunk(Author::Agent, WITHDRAWN)];
        let Self { repeated, .. } = mem::take(self);
        updates.extend((!repeated.is_empty()).then(|| self.chunk(Author::Agent, repeated)));
        updates
    }
}

pub(super) fn image(image: &Media) -> ContentBlock {
    ContentBlock::Image(acp::ImageContent::new(image.to_base64(), &image.mime))
}

/// A file that a tool delivered: an image that the editor can show, or else a link.
pub(super) async fn delivered(MediaFile { path, mime }: &MediaFile) -> ContentBlock {
    let uri = Url::from_file_path(path).map_or_else(|()| path.display().to_string(), String::from);
    let size = tokio::fs::metadata(path).await.ok().map(|file| file.len());
    if Media::COMMON_IMAGE_TYPES.contains(&mime.as_str())
        && size.is_some_and(|size| size <= MAX_INLINE_IMAGE_BYTES)
        && let Ok(content) = tokio::fs::read(path).await
    {
        let data = Media::new(mime, content).to_base64();
        return ContentBlock::Image(acp::ImageContent::new(data, mime).uri(uri));
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let link = acp::ResourceLink::new(name, uri).mime_type(mime.clone());
    ContentBlock::ResourceLink(link.size(size.and_then(|size| i64::try_from(size).ok())))
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn text_of(update: SessionUpdate) -> String {
        let SessionUpdate::AgentMessageChunk(chunk) = update else { panic!("{update:?}") };
        let ContentBlock::Text(content) = chunk.content else { panic!("{chunk:?}") };
        content.text
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn what_follows_the_last_notice_is_the_draft_that_was_not_withdrawn(
            drafts in vec(vec("[aé]{1,2}", 0..4), 1..5),
        ) {
            let (mut messages, mut updates) = (Messages::default(), Vec::new());
            for (index, pieces) in drafts.iter().enumerate() {
                drafts[..index].last().inspect(|earlier| messages.withdraw(&earlier.concat()));
                updates.extend(pieces.iter().flat_map(|piece| messages.reply(piece)));
            }
            updates.extend(messages.end());
            let shown: String = updates.into_iter().map(text_of).collect();
            let reply = drafts.last().unwrap().concat();
            prop_assert_eq!(shown.rsplit(WITHDRAWN).next(), Some(reply.as_str()));
        }
    }
}
