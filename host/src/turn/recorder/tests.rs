use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use tackroom_plugin_api::{ApprovalRequest, ToolResult};

use super::calls::UNFINISHED;
use super::*;

#[derive(Default)]
struct Seen {
    events: Mutex<Vec<TurnEvent>>,
    entries: Mutex<Vec<Entry>>,
}

impl Sink for &Seen {
    fn append(&self, entry: Entry) {
        self.entries.lock().push(entry);
    }
    fn stream(&self, event: TurnEvent) {
        self.events.lock().push(event);
    }
}

impl Seen {
    /// The reply as a client puts it together.
    fn reply(&self) -> String {
        let mut reply = String::new();
        for event in self.events.lock().iter() {
            match event {
                TurnEvent::Text { text } => reply.push_str(text),
                TurnEvent::Supersede { withdrawn } => {
                    reply = reply.strip_suffix(withdrawn.as_str()).unwrap().to_owned();
                }
                _ => {}
            }
        }
        reply
    }

    /// The reply as the entries have it.
    fn stored_reply(&self) -> String {
        let entries = self.entries.lock();
        entries.iter().filter_map(Entry::reply_text).map(|(text, it)| it.before(text)).collect()
    }

    /// The messages that models see.
    fn messages(&self) -> Vec<Message> {
        let visible = |entry: &Entry| match entry {
            Entry::Message(entry) if !entry.hidden => Some(entry.message.clone()),
            _ => None,
        };
        self.entries.lock().iter().filter_map(visible).collect()
    }

    fn texts(&self) -> Vec<String> {
        self.messages().into_iter().map(|message| message.text).collect()
    }
}

const KEY: &str = "sk-made-up-key";

fn recorder(seen: &Seen) -> Recorder<&Seen> {
    Recorder::new(seen, Secrets::new([KEY]), true)
}

#[test]
fn a_superseded_message_leaves_the_reply_and_the_transcript() {
    let seen = Seen::default();
    let mut recorder = recorder(&seen);
    recorder.text("One.");
    recorder.end_message();
    recorder.text("Twx");
    recorder.supersede();
    recorder.text("Two.");
    recorder.finish(true);
    assert_eq!([seen.reply(), seen.stored_reply()], ["One.\n\nTwo."; 2]);
    assert_eq!(seen.texts(), ["One.", "Two."]);
}

#[test]
fn a_failed_attempt_keeps_its_text_from_models_and_answers_its_open_calls() {
    let seen = Seen::default();
    let mut recorder = recorder(&seen);
    let running = recorder.start_call(&ToolCall::new("write", json!({})), Caller::Model);
    recorder.mark_running(&running);
    recorder.start_call(&ToolCall::new("write", json!({})), Caller::Model);
    recorder.text("Half an ans");
    recorder.finish(false);
    assert_eq!(seen.texts(), ["", "", UNFINISHED, NOT_RUN]);
    assert_eq!(seen.stored_reply(), "Half an an");
}

#[test]
fn a_native_call_did_not_run_only_if_it_is_the_one_that_an_open_approval_is_about() {
    let approval = ApprovalRequest { tool: "shell".into(), ..ApprovalRequest::default() };
    for (calls, approved, result) in
        [(1, false, NOT_RUN), (1, true, UNFINISHED), (2, false, UNFINISHED)]
    {
        let seen = Seen::default();
        let mut recorder = recorder(&seen);
        for _ in 0..calls {
            recorder.start_call(&ToolCall::new("shell", json!({})), Caller::NativeTool);
        }
        recorder.hold_native_call(&approval, true);
        recorder.hold_native_call(&approval, !approved);
        recorder.finish(false);
        assert_eq!(seen.texts()[calls..], vec![result; calls]);
    }
}

#[test]
fn steering_is_stored_where_the_model_got_it_and_is_otherwise_handed_on() {
    let seen = Seen::default();
    let mut recorder = recorder(&seen);
    recorder.text("Cleaning.");
    for (text, accepted) in [("keep the logs", true), ("refused", false), ("too late", true)] {
        recorder.offer_steering(text);
        recorder.settle_steering(accepted);
    }
    recorder.consume_steering();
    recorder.text("Kept.");
    assert_eq!(recorder.finish(true).unread_steering, ["too late"]);
    assert_eq!(seen.texts(), ["Cleaning.", "keep the logs", "Kept."]);
}

#[test]
fn calls_with_one_id_each_get_their_own_result() {
    let seen = Seen::default();
    let mut recorder = recorder(&seen);
    let call = ToolCall { id: "0".into(), ..ToolCall::new("shell", json!({})) };
    let ids = [
        recorder.start_call(&call, Caller::NativeTool),
        recorder.start_call(&call, Caller::NativeTool),
    ];
    assert_ne!(ids[0], ids[1]);
    for id in ids {
        assert_eq!(recorder.native_call("0").map(|(id, _)| id), Some(id.clone()));
        recorder.end_call(&id, Some(&ToolResult::text("done")));
    }
    assert_eq!(recorder.native_call("0"), None);
}

#[derive(Debug, Clone)]
enum Step {
    Text(&'static str),
    Reasoning(&'static str),
    Supersede,
    EndMessage,
    Call,
    Send(&'static str),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let pieces =
        &["a", "é ", "\n", "NO", "_REPLY", "<think>", "</think>", "sk-made", "-up-key"][..];
    let step = prop_oneof![
        6 => proptest::sample::select(pieces).prop_map(Step::Text),
        1 => proptest::sample::select(pieces).prop_map(Step::Reasoning),
        1 => Just(Step::Supersede),
        1 => Just(Step::EndMessage),
        1 => Just(Step::Call),
        1 => proptest::sample::select(pieces).prop_map(Step::Send),
    ];
    proptest::collection::vec(step, 0..24)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn the_stream_and_the_result_agree_and_no_message_is_empty_or_holds_a_key(
        steps in steps(),
        completed: bool,
    ) {
        let seen = Seen::default();
        let mut recorder = recorder(&seen);
        for step in steps {
            match step {
                Step::Text(piece) => recorder.text(piece),
                Step::Reasoning(piece) => recorder.reasoning(piece),
                Step::Send(text) => recorder.send_to_user(text),
                Step::Supersede => recorder.supersede(),
                Step::EndMessage => recorder.end_message(),
                Step::Call => drop(recorder.start_call(&ToolCall::new("t", json!([KEY])), Caller::Model)),
            }
        }
        let recorded = recorder.finish(completed);
        prop_assert_eq!(seen.reply(), seen.stored_reply());
        prop_assert_eq!(recorded.has_reply, !seen.reply().is_empty());
        let stored = seen.messages();
        prop_assert!(stored.iter().all(|m| !m.text.is_empty() || !m.tool_calls.is_empty()));
        let calls = stored.iter().flat_map(|m| &m.tool_calls).count();
        prop_assert_eq!(stored.iter().filter(|m| m.role == Role::Tool).count(), calls);
        let everything = format!("{:?}{:?}", seen.entries.lock(), seen.events.lock());
        prop_assert!(!everything.contains(KEY));
    }
}
