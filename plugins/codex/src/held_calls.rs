//! Notices when two different calls that need approval have the same id.
//!
//! The id comes from the model's provider. Codex keeps one request for approval under each id, so it
//! applies the answer for the earlier call to the later one.

use std::collections::HashMap;

use tackroom_plugin_api::ToolCall;

use crate::error::Error;
use crate::items;
use crate::messages::{Body, Item, ItemKind, Notification, Request};

/// The commands and patches that Codex has held back for approval and that have not ended, by id.
#[derive(Default)]
pub struct HeldCalls(HashMap<String, ToolCall>);

impl HeldCalls {
    pub fn follow(&mut self, message: &Body) -> Result<(), Error> {
        let call = match message {
            // Only the request has the real command, because the item's has anything like a key
            // masked.
            Body::Request(_, Request::CommandApproval(it)) => {
                let line = it.command.as_deref().unwrap_or_default();
                items::command(&it.item_id, line, it.cwd.as_deref())
            }
            Body::Notification(Notification::ItemStarted(Item {
                id,
                kind: ItemKind::FileChange { changes, .. },
            })) => items::patch(id, changes),
            Body::Notification(Notification::ItemCompleted(item)) => {
                self.0.remove(&item.id);
                return Ok(());
            }
            _ => return Ok(()),
        };
        // Codex may ask about the same command again, to run it outside its sandbox.
        match self.0.insert(call.id.clone(), call.clone()) {
            Some(earlier) if earlier != call => Err(Error::SharedCallId(call.id)),
            _ => Ok(()),
        }
    }
}
