//! Silent replies, however they are cut into pieces.

use tackroom::api::TurnStatus;
use tackroom::{Host, TurnEvent, TurnRequest};

use crate::support::*;

#[tokio::test]
async fn a_reply_split_at_any_position_is_delivered_whole_or_not_at_all() {
    let room = Room::scripted();
    let host = Host::builder().home(&room.home).build().unwrap();
    let mut cases = cases("silent-replies");
    assert_eq!(cases.len(), 16);
    cases.extend([
        json!({ "text": "NOTE: hi", "silent": false }),
        json!({ "text": "Done.\nNO_REPLY", "silent": false, "reply": "Done." }),
    ]);
    for case in cases {
        let text = case["text"].as_str().unwrap();
        let (status, reply) = match case["silent"].as_bool().unwrap() {
            true => (TurnStatus::Silent, ""),
            false => (TurnStatus::Ok, case["reply"].as_str().unwrap_or(text)),
        };
        for (at, _) in text.char_indices() {
            let steps = json!([{ "text": text[..at] }, { "text": text[at..] }]);
            let mut turn = host.start(TurnRequest::new(steps.to_string()).model("script/any"));
            let mut streamed = String::new();
            while let Some(event) = turn.next_event().await {
                if let TurnEvent::Text { text } = event {
                    streamed += &text;
                }
            }
            let result = turn.result().await;
            assert_eq!(
                (result.status, &*result.text, &*streamed),
                (status, reply, reply),
                "{steps}"
            );
        }
    }
    host.shutdown().await;
}

#[test]
fn a_silent_turn_prints_nothing_and_succeeds() {
    let room = Room::scripted();
    let steps: Value = "NO_REPLY".chars().map(|c| json!({ "text": c, "sleepMs": 1 })).collect();
    let plain = room.start(steps.clone(), &[]).wait().ok();
    assert_eq!([plain.stdout, plain.stderr], ["", ""]);
    assert_eq!(room.play(steps, &[]).ok().json()["status"], "silent");
}

#[test]
fn an_empty_answer_is_a_failure_and_not_silence() {
    let room = Room::scripted();
    for steps in [json!([]), json!([{ "text": " \n" }])] {
        room.play(steps, &[]).exits(1).fails_with("empty");
    }
}
