//! Recording tool calls, so that each has an id of its own and exactly one result.

use std::collections::{HashMap, HashSet};

use tackroom_plugin_api::{ApprovalRequest, Media, Message, Role, ToolCall, ToolResult};

use super::Recorder;
use crate::turn::journal::Sink;
use crate::types::{Entry, MessageEntry, Origin};

/// The result of a call that began to run and never ended.
pub(super) const UNFINISHED: &str =
    "The turn ended before this call finished; it may or may not have taken effect.";
/// The result of a call that still waited, for its approval or for earlier calls.
pub(crate) const NOT_RUN: &str = "Not run: the turn ended before this call could start.";

/// Who made a call, and who runs it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::turn) enum Caller {
    /// The model called a host tool.
    Model,
    /// A script called a host tool. Models see neither the call nor its result, because the purpose
    /// of a script is to keep those out of the context.
    Script,
    /// The model called one of the harness's own tools.
    NativeTool,
}

#[derive(Default)]
pub(super) struct OpenCalls {
    open: Vec<OpenCall>,
    used_ids: HashSet<String>,
    /// For each native call that was shown to the guards and has not ended, by the harness's id,
    /// whether they have allowed it.
    checked: HashMap<String, bool>,
}

struct OpenCall {
    caller: Caller,
    id: String,
    /// The id that the harness gave the call.
    given_id: String,
    name: String,
    may_have_run: bool,
    /// Whether the files of its result are delivered to the user.
    delivers: bool,
}

impl OpenCall {
    fn is_native_with(&self, given_id: &str) -> bool {
        self.caller == Caller::NativeTool && self.given_id == given_id
    }
}

impl Caller {
    fn entry(self, message: Message) -> Entry {
        let entry = MessageEntry::new(self.origin(), message);
        Entry::Message(MessageEntry { hidden: self == Self::Script, ..entry })
    }

    fn origin(self) -> Origin {
        if self == Self::NativeTool { Origin::NativeTool } else { Origin::Attempt }
    }
}

impl<S: Sink> Recorder<S> {
    /// Records a call under an id that no other call of the attempt has, and gives that id.
    pub(in crate::turn) fn start_call(&mut self, call: &ToolCall, caller: Caller) -> String {
        let mut id = call.id.clone();
        while id.is_empty() || !self.calls.used_ids.insert(id.clone()) {
            id = format!("call_{:016x}", uuid::Uuid::new_v4().as_u64_pair().1);
        }
        let mut masked = ToolCall { id: id.clone(), ..call.clone() };
        self.secrets.scrub_json(&mut masked.args);
        if caller == Caller::Script {
            let message = Message { tool_calls: vec![masked], ..Message::new(Role::Assistant, "") };
            self.sink.append(caller.entry(message));
        } else {
            self.store_draft(Some(masked), caller.origin());
        }
        let is_native = caller == Caller::NativeTool;
        (self.recorded.has_output, self.recorded.side_effects) = (true, true);
        self.recorded.ran_native_tool |= is_native;
        let (given_id, name) = (call.id.clone(), call.name.clone());
        self.calls.open.push(OpenCall {
            caller,
            id: id.clone(),
            given_id,
            name,
            may_have_run: is_native && self.calls.checked.get(&call.id) != Some(&false),
            delivers: !call.name.eq_ignore_ascii_case("read"),
        });
        id
    }

    /// Records calls that the harness will not run. They come before their results, as parallel
    /// calls do.
    pub(in crate::turn) fn calls_not_run(&mut self, calls: &[ToolCall], reason: &str) {
        let result = ToolResult::error(self.secrets.scrub(reason));
        let ids: Vec<_> = calls.iter().map(|call| self.start_call(call, Caller::Model)).collect();
        ids.iter().for_each(|id| drop(self.end_call(id, Some(&result))));
    }

    /// Records that a script is about to run. Its calls deliver their own files, so the images of
    /// its result are only for the model.
    pub(in crate::turn) fn start_script(&mut self, id: &str) {
        self.mark_running(id);
        self.calls.open.iter_mut().filter(|call| call.id == id).for_each(|it| it.delivers = false);
    }

    /// Records that a host tool is about to run. It gives false if the call has ended already.
    pub(in crate::turn) fn mark_running(&mut self, id: &str) -> bool {
        let Some(call) = self.calls.open.iter_mut().find(|call| call.id == id) else {
            return false;
        };
        call.may_have_run = true;
        self.sink.append(Entry::ToolStarted { id: id.to_owned() });
        true
    }

    /// Notes whether the native call that `approval` is about is being held back.
    ///
    /// An approval does not name its call. So this acts only if one open call has its tool's name.
    pub(in crate::turn) fn hold_native_call(&mut self, approval: &ApprovalRequest, is_held: bool) {
        let is_meant =
            |call: &&mut OpenCall| call.caller == Caller::NativeTool && call.name == approval.tool;
        let mut meant: Vec<_> = self.calls.open.iter_mut().filter(is_meant).collect();
        let is_certain = meant.len() == 1;
        meant.iter_mut().for_each(|call| call.may_have_run = !(is_held && is_certain));
    }

    /// Notes whether the guards have allowed a native call, which may not have been announced yet.
    pub(in crate::turn) fn note_check(&mut self, given_id: &str, is_allowed: bool) {
        self.calls.checked.insert(given_id.to_owned(), is_allowed);
        for call in self.calls.open.iter_mut().filter(|call| call.is_native_with(given_id)) {
            call.may_have_run = is_allowed;
        }
    }

    /// Whether the guards allowed a native call that has now ended.
    pub(in crate::turn) fn take_check(&mut self, given_id: &str) -> bool {
        self.calls.checked.remove(given_id) == Some(true)
    }

    /// The id under which an open native call was recorded, and its tool's name.
    pub(in crate::turn) fn native_call(&self, given_id: &str) -> Option<(String, String)> {
        let call = self.calls.open.iter().find(|call| call.is_native_with(given_id))?;
        Some((call.id.clone(), call.name.clone()))
    }

    /// Records the result of an open call, which is `None` if the call was given up. It gives the
    /// files that are to be delivered to the user.
    pub(in crate::turn) fn end_call(
        &mut self,
        id: &str,
        result: Option<&ToolResult>,
    ) -> Vec<Media> {
        let Some(index) = self.calls.open.iter().position(|call| call.id == id) else {
            return Vec::new();
        };
        let OpenCall { caller, id, name, may_have_run, delivers, .. } =
            self.calls.open.remove(index);
        let given_up = ToolResult::error(if may_have_run { UNFINISHED } else { NOT_RUN });
        let ToolResult { text, is_error, media, .. } = result.unwrap_or(&given_up);
        // An image that the model reads is only for the model. One that it sends is only for the user.
        let for_user = if *is_error || !delivers { &[] } else { media.as_slice() };
        let is_for_model = |file: &&Media| file.is_image() && name != "message";
        self.sink.append(caller.entry(Message {
            images: media.iter().filter(is_for_model).cloned().collect(),
            tool_call_id: Some(id),
            tool_name: Some(name),
            is_error: *is_error,
            ..Message::new(Role::Tool, text)
        }));
        self.recorded.has_files |= !for_user.is_empty();
        for_user.to_vec()
    }

    pub(super) fn end_open_calls(&mut self) {
        // A script's calls end before the call of the script itself.
        self.calls.open.sort_by_key(|call| call.caller != Caller::Script);
        while let Some(call) = self.calls.open.first() {
            self.end_call(&call.id.clone(), None);
        }
    }
}
