use std::cell::RefCell;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;

#[derive(Default)]
struct Seen {
    events: RefCell<Vec<TurnEvent>>,
    stored: RefCell<Vec<Message>>,
    partial: RefCell<Vec<Message>>,
}

impl Sink for &Seen {
    fn send(&self, event: TurnEvent) {
        self.events.borrow_mut().push(event);
    }
    fn store(&self, message: Message) {
        self.stored.borrow_mut().push(message);
    }
    fn store_partial(&self, message: Message) {
        self.partial.borrow_mut().push(message);
    }
}

impl Seen {
    /// The reply as a client puts it together.
    fn reply(&self) -> String {
        let mut reply = String::new();
        for event in self.events.borrow().iter() {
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

    fn texts(&self) -> Vec<String> {
        self.stored.borrow().iter().map(|message| message.text.clone()).collect()
    }
}

const KEY: &str = "sk-made-up-key";

fn mirror(seen: &Seen) -> Mirror<&Seen> {
    Mirror::new(seen, Secrets::new([KEY]))
}

#[test]
fn a_superseded_message_leaves_the_reply_and_the_transcript() {
    let seen = Seen::default();
    let mut mirror = mirror(&seen);
    mirror.text("One.");
    mirror.end_message();
    mirror.text("Twx");
    mirror.supersede();
    mirror.text("Two.");
    assert_eq!(mirror.finish(true).reply, "One.\n\nTwo.");
    assert_eq!(seen.reply(), "One.\n\nTwo.");
    assert_eq!(seen.texts(), ["One.", "Two."]);
}

#[test]
fn a_failed_attempt_keeps_its_text_from_models_and_answers_its_open_calls() {
    let seen = Seen::default();
    let mut mirror = mirror(&seen);
    mirror.start_call(&ToolCall::new("write", json!({})), false);
    mirror.text("Half an ans");
    assert_eq!(mirror.finish(false).reply, "Half an an");
    assert_eq!(seen.texts(), ["", UNFINISHED]);
    assert_eq!(seen.partial.borrow()[0].text, "Half an an");
}

#[test]
fn calls_with_one_id_each_get_their_own_result() {
    let seen = Seen::default();
    let mut mirror = mirror(&seen);
    let call = ToolCall { id: "0".into(), ..ToolCall::new("shell", json!({})) };
    let ids = [mirror.start_call(&call, true), mirror.start_call(&call, true)];
    assert_ne!(ids[0], ids[1]);
    for id in ids {
        assert_eq!(mirror.native_call("0"), Some(id.clone()));
        mirror.end_call(&id, Some(&ToolResult::text("done")));
    }
    assert_eq!(mirror.native_call("0"), None);
}

#[derive(Debug, Clone)]
enum Step {
    Text(&'static str),
    Reasoning(&'static str),
    Supersede,
    EndMessage,
    Call,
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
        let mut mirror = mirror(&seen);
        for step in steps {
            match step {
                Step::Text(piece) => mirror.text(piece),
                Step::Reasoning(piece) => mirror.reasoning(piece),
                Step::Supersede => mirror.supersede(),
                Step::EndMessage => mirror.end_message(),
                Step::Call => drop(mirror.start_call(&ToolCall::new("t", json!([KEY])), false)),
            }
        }
        let record = mirror.finish(completed);
        prop_assert_eq!(&seen.reply(), &record.reply);
        let stored = seen.stored.borrow();
        prop_assert!(stored.iter().all(|m| !m.text.is_empty() || !m.tool_calls.is_empty()));
        prop_assert_eq!(stored.iter().filter(|m| m.role == Role::Tool).count(), record.tools.len());
        let everything = format!("{stored:?}{:?}", seen.events.borrow());
        prop_assert!(!everything.contains(KEY));
    }
}
