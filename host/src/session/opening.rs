//! What goes into a session's journal before a turn's first attempt.

use std::collections::VecDeque;
use std::mem;

use jiff::Timestamp;
use tackroom_plugin_api::{Message, PromptContext, Role, ToolCall};

use super::workspace_watch::WorkspaceWatch;
use crate::store::{Lease, NewTurn, Reader, Store};
use crate::turn::setup::Route;
use crate::turn::{NOT_RUN, TurnContext};
use crate::types::records::SessionInfo;
use crate::types::registry::BUILTIN;
use crate::types::{Entry, Error, MessageEntry, NumberedEntry, Origin, Task};

/// How the note begins that tells the model of another workspace.
const WORKSPACE_NOTE: &str = "[The workspace has changed.";

/// Whether an entry is a note of the host's, which the model gets as a message of the user's.
pub(super) fn is_note(entry: &Entry) -> bool {
    matches!(entry, Entry::Message(MessageEntry { origin: Origin::Context, message, .. })
        if message.text.starts_with(WORKSPACE_NOTE))
}

/// A turn's row and its entries up to the prompt.
#[derive(Default)]
pub(super) struct Opening {
    pub turn: NewTurn,
    pub entries: Vec<Entry>,
}

impl Opening {
    /// The earlier messages that the caller has brought, without images.
    pub(super) fn callers_history(&self) -> Vec<Message> {
        let text_only = |entry: &Entry| match entry {
            Entry::Message(MessageEntry { origin: Origin::Context, message, .. }) => {
                Some(Message { images: Vec::new(), ..message.clone() })
            }
            _ => None,
        };
        self.entries.iter().filter(|entry| !is_note(entry)).filter_map(text_only).collect()
    }

    /// Adds the prompt hooks' context. If they did not let the turn through, no model will read
    /// anything that the caller has brought.
    pub(super) fn settle(&mut self, added: Option<&[PromptContext]>) {
        for entry in self.entries.iter_mut().filter(|entry| !is_note(entry)) {
            match (entry, added) {
                (Entry::Message(message), None) => message.hidden = true,
                (Entry::Message(prompt), Some(added)) if prompt.origin == Origin::Prompt => {
                    prompt.context = added.to_vec();
                }
                _ => {}
            }
        }
    }
}

/// Whether the session takes the history that the request brings. One that has had only refused
/// turns still counts as new.
pub(super) async fn takes_history(
    store: &dyn Store,
    turn: &TurnContext,
    route: &Route,
    stored: Option<&SessionInfo>,
) -> Result<bool, Error> {
    let Some(session) = stored.filter(|_| turn.request.history_only_if_new) else {
        return Ok(true);
    };
    Ok(turn.has_prompt_hooks(route)
        && session.generation == 0
        && store.first_messages(vec![session.key.clone()], 1).await? == [None])
}

/// This takes the history out of the turn's request.
pub(super) fn opening(
    turn: &mut TurnContext,
    route: &Route,
    stored: Option<&SessionInfo>,
    watch: Option<&WorkspaceWatch>,
) -> Opening {
    let mut context = mem::take(&mut turn.request.history);
    let workspace = turn.workspace.to_string_lossy().into_owned();
    let previous = stored.filter(|session| session.turns > 0).and_then(|it| it.workspace.clone());
    let has_moved = |previous: &String| {
        *previous != workspace && !watch.is_some_and(|watch| watch.is_as_good_as(previous))
    };
    let moved = previous.filter(has_moved).map(|from| {
        let note = format!(
            "{WORKSPACE_NOTE} Earlier turns worked in {from}, and from now on you work \
             in {workspace}. Files that were mentioned earlier may differ or be missing here.]"
        );
        context.push(Message::new(Role::User, note));
        Entry::WorkspaceChanged { from, to: workspace.clone() }
    });
    let masked = |origin, mut message: Message| {
        route.secrets.scrub_in_place(&mut message.text);
        message.tool_calls.iter_mut().for_each(|call| route.secrets.scrub_json(&mut call.args));
        MessageEntry::new(origin, message)
    };
    let (request, is_command) = (&turn.request, turn.task == Task::Compact);
    let text = match is_command {
        true => format!("/compact {}", request.prompt).trim_end().to_owned(),
        false => request.prompt.clone(),
    };
    let prompt = Message { images: request.images.clone(), ..Message::new(Role::User, text) };
    let prompt = MessageEntry { hidden: is_command, ..masked(Origin::Prompt, prompt) };
    // The built-in runtime keeps no thread, so it reads the history in every turn.
    let reads_history =
        route.selection.harness == BUILTIN && (stored.is_some() || !context.is_empty());
    let messages =
        context.into_iter().map(|message| masked(Origin::Context, message)).chain([prompt]);
    let kept = (request.kept_instructions.as_ref())
        .map(|text| Entry::InstructionsKept { text: route.secrets.scrub(text).into_owned() });
    let digests = request.digests.clone().map(Entry::RequestDigests);
    Opening {
        entries: messages.map(Entry::Message).chain(moved).chain(kept).chain(digests).collect(),
        turn: NewTurn {
            run: turn.run.clone(),
            token: request.actor().to_owned(),
            is_pre_approved: request.pre_approved,
            agent: turn.agent.id.clone(),
            model: route.model.reference.to_string(),
            harness: route.selection.harness.clone(),
            workspace,
            id_may_be_taken: request.id.is_some(),
            reads_history,
            expires: request
                .expires_after
                .and_then(|after| Timestamp::now().checked_add(after).ok()),
        },
    }
}

/// Completes the journal of a turn whose host died, as far as its entries allow.
///
/// A host tool call that certainly never ran gets a result that says so. Any other open call stays
/// without one, and history says that its outcome is unknown. Steering that no model got becomes a
/// message, so the next model gets it.
pub(super) async fn close_unfinished_turn(store: &dyn Store, lease: &Lease) -> Result<(), Error> {
    let Some(turn) = lease.unfinished_turn else { return Ok(()) };
    let (mut not_run, mut unread) = (Vec::<MessageEntry>::new(), VecDeque::new());
    let (mut author, mut event) = (MessageEntry::default(), 0);
    for stored in store.entries(turn, 0, Reader::Runner).await? {
        event = stored.numbered.event;
        match stored.numbered.entry {
            Entry::AttemptStarted { model, harness } => {
                (author.model, author.harness) = (model, harness)
            }
            Entry::SteeringAccepted { text } => unread.push_back(Message::new(Role::User, text)),
            Entry::Message(MessageEntry { origin: Origin::Steering, .. }) => {
                drop(unread.pop_front())
            }
            Entry::Message(MessageEntry {
                origin: origin @ Origin::Attempt,
                message,
                hidden,
                ..
            }) => {
                not_run.retain(|result| result.message.tool_call_id != message.tool_call_id);
                let result = |call| MessageEntry {
                    message: not_run_result(call),
                    origin,
                    hidden,
                    ..author.clone()
                };
                not_run.extend(message.tool_calls.into_iter().map(result));
            }
            Entry::ToolStarted { id } => {
                not_run.retain(|result| result.message.tool_call_id.as_ref() != Some(&id))
            }
            _ => {}
        }
    }
    let steering = unread.into_iter().map(|message| MessageEntry {
        message,
        origin: Origin::Steering,
        ..author.clone()
    });
    let numbered = not_run.into_iter().chain(steering).map(|entry| {
        // A result has an event, and steering has none.
        event += u64::from(entry.origin != Origin::Steering);
        NumberedEntry { event, first_text_event: 0, entry: Entry::Message(entry) }
    });
    let entries: Vec<_> = numbered.collect();
    if !entries.is_empty() {
        store.append(lease, turn, entries).await?;
    }
    Ok(())
}

fn not_run_result(call: ToolCall) -> Message {
    let (tool_call_id, tool_name) = (Some(call.id), Some(call.name));
    Message { tool_call_id, tool_name, is_error: true, ..Message::new(Role::Tool, NOT_RUN) }
}
