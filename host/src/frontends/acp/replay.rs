//! Sends a stored session to the editor as the updates that it would have got.

use agent_client_protocol_schema::v1::{self as acp, SessionUpdate};
use serde::Deserialize;
use tackroom_plugin_api::{Message, Role};

use super::calls;
use super::editor::Editor;
use super::messages::{self, Author, Messages};
use super::session::Session;
use crate::Rewrite;
use crate::sessions::{Transcript, TurnState};
use crate::types::SILENT_REPLY;

const NO_RESULT: &str = "The turn was interrupted, so the outcome of this call is unknown.";

/// Replays each turn with its messages, and then its files.
pub(super) async fn replay(editor: &Editor, session: &Session, transcript: Transcript) {
    let mut stored = transcript.messages.into_iter().peekable();
    for turn in transcript.turns {
        let (run, rewrites) = (&turn.run, &turn.rewrites);
        let mut replay =
            TurnReplay { session, run, rewrites, messages: Messages::default(), open: Vec::new() };
        while let Some(next) = stored.next_if(|next| next.turn <= turn.id) {
            for update in replay.updates(next.message) {
                editor.update(&session.key, update).await;
            }
        }
        for call in replay.open.into_iter().filter(|_| turn.status != TurnState::Running) {
            editor.update(&session.key, calls::finish(call, NO_RESULT, true)).await;
        }
        for file in &turn.media {
            let update = replay.messages.chunk(Author::Agent, messages::delivered(file).await);
            editor.update(&session.key, update).await;
        }
    }
}

struct TurnReplay<'a> {
    session: &'a Session,
    run: &'a str,
    rewrites: &'a [Rewrite],
    messages: Messages,
    /// The calls whose results have not come.
    open: Vec<acp::ToolCall>,
}

impl TurnReplay<'_> {
    fn updates(&mut self, message: Message) -> Vec<SessionUpdate> {
        let mut updates = self.messages.end();
        let Message { role, text, images, tool_calls, tool_call_id, is_error, .. } = message;
        if role == Role::Tool {
            let id = calls::call_id(self.run, &tool_call_id.unwrap_or_default());
            if let Some(index) = self.open.iter().position(|call| call.tool_call_id == id) {
                let call = self.open.remove(index);
                let sent = sent_text(&call).filter(|_| !is_error);
                updates.push(calls::finish(call, &text, is_error));
                updates.extend(sent.map(|text| self.messages.chunk(Author::Agent, text)));
            }
            return updates;
        }
        let author = if role == Role::User { Author::User } else { Author::Agent };
        if !text.is_empty() && (author == Author::User || text != SILENT_REPLY) {
            updates.push(self.messages.chunk(author, text));
        }
        updates.extend(images.iter().map(|it| self.messages.chunk(author, messages::image(it))));
        for call in tool_calls {
            let id = calls::call_id(self.run, &call.id);
            let rewrite = self.rewrites.iter().find(|rewrite| rewrite.id == call.id);
            let args = rewrite.map_or(&call.args, |rewrite| &rewrite.args);
            let call = calls::describe(id, &call.name, args, &self.session.cwd);
            updates.push(SessionUpdate::ToolCall(call.clone()));
            self.open.push(call);
        }
        updates
    }
}

/// The text that a call of the tool `message` added to the reply. The transcript has it only there.
fn sent_text(call: &acp::ToolCall) -> Option<String> {
    #[derive(Deserialize)]
    struct Arguments {
        text: String,
    }

    let args = call.raw_input.as_ref().filter(|_| call.name.as_deref() == Some("message"))?;
    Some(Arguments::deserialize(args).ok()?.text).filter(|text| !text.is_empty())
}
