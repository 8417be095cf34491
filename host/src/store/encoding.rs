//! An entry as the columns of a database's row.

use std::mem;

use tackroom_plugin_api::Media;

use crate::types::{Entry, MessageEntry};

/// The parts of an entry that a database keeps apart.
pub(super) struct Encoded {
    /// What queries select by: `message` for one that models see, `hidden` for another message,
    /// `summary`, `repair`, `grant`, or `other`.
    pub kind: &'static str,
    /// A message's text, which is what a search looks at.
    pub text: String,
    pub images: Vec<Media>,
    /// The rest of the entry, as JSON.
    pub data: String,
}

pub(super) fn encode(mut entry: Entry) -> serde_json::Result<Encoded> {
    let (mut text, mut images) = Default::default();
    let kind = match &mut entry {
        Entry::Message(MessageEntry { message, hidden, .. }) => {
            (text, images) = (mem::take(&mut message.text), mem::take(&mut message.images));
            if *hidden { "hidden" } else { "message" }
        }
        Entry::Compacted { summary: Some(_), .. } => "summary",
        Entry::Repaired { .. } => "repair",
        Entry::Granted(_) => "grant",
        Entry::Delivered(file) => {
            // Only the name is kept, so that a home can be moved.
            file.path = file.path.file_name().unwrap_or_default().into();
            "other"
        }
        _ => "other",
    };
    Ok(Encoded { kind, text, images, data: serde_json::to_string(&entry)? })
}

/// Gives `None` for an entry that cannot be read, because an error would make its whole session
/// unusable. The path of a delivered file is only its name.
pub(super) fn decode(id: u64, data: &str, text: String, images: Vec<Media>) -> Option<Entry> {
    let mut entry = serde_json::from_str(data)
        .inspect_err(
            |error| tracing::warn!(id, %error, "a stored entry cannot be read and is left out"),
        )
        .ok()?;
    if let Entry::Message(MessageEntry { message, .. }) = &mut entry {
        (message.id, message.text, message.images) = (id, text, images);
    }
    Some(entry)
}
