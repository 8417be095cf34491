//! The built-in runtime keeps its requests within the model's context window.

use crate::builtin::Rig;
use crate::support::json;
use crate::support::model::{Api, ModelServer, Reply, Request};

const WINDOW: usize = 8000;

fn small(rig: Rig) -> Rig {
    rig.with("models", json!([{"id": "m", "contextWindow": WINDOW}]))
}

/// A model that gives `summary` when it is asked for one, and otherwise a short answer.
fn summarising(api: Api, summary: Reply) -> Rig {
    let respond = move |request: &Request| {
        if is_summary(request) { summary.clone() } else { Reply::text("Noted.") }
    };
    small(Rig::on(api, ModelServer::answering(respond)))
}

fn is_summary(request: &Request) -> bool {
    request.body.get("tools").is_none()
}

fn fill(rig: &Rig) {
    for n in 0..4 {
        assert_eq!(rig.say(&format!("topic-{n} {}", "word ".repeat(1400))).text(), "Noted.");
    }
}

#[track_caller]
fn assert_all_fit(rig: &Rig) {
    for request in rig.server.requests() {
        request.conversation();
        let bytes = request.body.to_string().len();
        assert!(bytes < WINDOW * 4, "{bytes} bytes on {:?}", rig.api);
    }
}

#[test]
fn huge_and_many_results_are_cut_to_fit_and_each_keeps_some_content() {
    for api in Api::ALL {
        let path = |n| json!({"path": format!("{n}.txt")});
        let calls = (0..10).fold(Reply::default(), |reply, n| reply.and_call("read", path(n)));
        let rig = small(Rig::new(api, [calls, Reply::text("read")]));
        for n in 0..10 {
            let lines = if n == 0 { 500_000 } else { 800 };
            rig.room.write(&format!("{n}.txt"), format!("file-{n}...\n").repeat(lines));
        }
        assert_eq!(rig.say("go").text(), "read");
        for sent in [rig.last().conversation(), rig.goes_on()] {
            let results: Vec<_> = sent.iter().filter(|line| line.starts_with("result")).collect();
            assert_eq!(results.len(), 10);
            for (n, result) in results.into_iter().enumerate() {
                assert!(result.contains(&format!("file-{n}")) && result.contains("truncated"));
            }
        }
        assert_all_fit(&rig);
    }
}

#[test]
fn older_turns_become_a_summary_that_later_turns_use() {
    for api in Api::ALL {
        let rig = summarising(api, Reply::text("<think>hm</think>THE GIST"));
        fill(&rig);
        let summaries = || rig.server.requests().into_iter().filter(is_summary).collect::<Vec<_>>();
        assert!(summaries()[0].mentions("topic-0") && summaries()[0].mentions("in at most "));
        let count = summaries().len();
        let sent = rig.goes_on();
        assert!(sent[0].ends_with("]\nTHE GIST"), "{}", sent[0]);
        assert!(rig.last().mentions("topic-3") && !rig.last().mentions("topic-0"));
        assert_eq!(summaries().len(), count, "the summary was stored");
        assert!(rig.room.transcript("s")[0].contains("topic-0"), "the transcript stays whole");
        assert_all_fit(&rig);
    }
}

#[test]
fn without_a_summary_the_oldest_turns_are_left_out() {
    let rig = summarising(Api::Chat, Reply::status(400));
    fill(&rig);
    assert!(rig.last().conversation()[0].contains("left out") && !rig.last().mentions("topic-0"));
    assert_all_fit(&rig);
}

#[test]
fn one_long_turn_has_its_earlier_rounds_summarised() {
    let rig = summarising(Api::Messages, Reply::text("THE GIST"));
    let write =
        |n| Reply::call("write", json!({"path": format!("{n}"), "content": "x".repeat(9000)}));
    rig.server.add((0..3).map(write));
    assert_eq!(rig.say("the task").text(), "Noted.");
    assert!(rig.last().mentions("THE GIST") && rig.last().mentions("the task"));
    assert_all_fit(&rig);
}

#[test]
fn an_overflow_gets_one_compaction_and_one_more_try() {
    for api in Api::ALL {
        let overflow = Reply::error(400, json!({"code": "context_length_exceeded"}));
        let gist = Reply::text("THE GIST");
        let script = [Reply::text("1"), overflow.clone(), gist.clone(), Reply::text("2")];
        let rig = Rig::new(api, script);
        rig.say(&"old ".repeat(500)).ok();
        assert_eq!(rig.say("new").text(), "2");
        assert!(rig.last().mentions("THE GIST") && !rig.last().mentions("old old"));

        rig.server.add([overflow.clone(), gist, overflow]);
        rig.say("more").fails_with("context_overflow");
        assert_eq!(rig.server.requests().len(), 7);
    }
}

#[tokio::test]
async fn compacting_on_request_follows_the_advice_and_covers_the_whole_history() {
    let rig = summarising(Api::Responses, Reply::text("THE GIST"));
    rig.say("first").ok();
    let (host, request) = rig.embedded("keep the dates");
    let result = host.compact(request).result().await;
    assert_eq!((result.error, &*result.text), (None, ""));
    assert!(rig.last().mentions("User: first") && rig.last().mentions("keep the dates"));
    assert_eq!(
        rig.goes_on(),
        ["user: [Summary of the conversation so far]\nTHE GIST", "user: next"]
    );
}
