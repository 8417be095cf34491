use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use reqwest::header::HeaderMap;
use serde_json::{Value, json};
use tackroom_plugin_api::bridge::{Reply, Service, TurnHost};
use tackroom_plugin_api::{Event, FailureKind, ModelApi, ToolCall, ToolResult};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpListener;

use super::api::{Api, Draft};
use super::fault::{Fault, retry_after};
use super::loops::LoopGuard;
use super::summary::cut_middle;
use super::*;

#[test]
fn retry_after_is_read_as_milliseconds_seconds_or_a_date() {
    let now = "2026-01-01T00:00:00Z".parse().unwrap();
    for (name, value, millis) in [
        ("retry-after-ms", "250", Some(250)),
        ("retry-after", "1.5", Some(1500)),
        ("retry-after", "Thu, 01 Jan 2026 00:00:07 GMT", Some(7000)),
        ("retry-after", "Wed, 31 Dec 2025 00:00:00 GMT", Some(0)),
        ("retry-after", "-1", None),
        ("retry-after", "NaN", None),
        ("retry-after", "soon", None),
    ] {
        let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
        assert_eq!(retry_after(&headers, now), millis.map(Duration::from_millis), "{value}");
    }
}

#[test]
fn errors_are_typed_by_code_and_status() {
    use FailureKind::*;
    for (status, error, kind) in [
        (429, json!({"code": "insufficient_quota"}), Billing),
        (429, json!({"type": "api_error"}), RateLimit),
        (402, json!({"type": "api_error"}), Billing),
        (400, json!({"message": "Your credit balance is too low"}), Billing),
        (400, json!({"code": 400, "type": "exceed_context_size_error"}), ContextOverflow),
        (400, json!({"message": "prompt is too long: 9 > 8"}), ContextOverflow),
        (400, json!({"code": "invalid_api_key"}), Auth),
        (400, json!({"message": "You have reached your specified API usage limits."}), Billing),
        (400, json!({"message": "API key not valid. Please pass a valid API key."}), Auth),
        (400, json!("Incorrect API key provided"), Auth),
        (
            400,
            json!({"message": "The input token count (9000) exceeds the maximum"}),
            ContextOverflow,
        ),
        (413, json!({"code": "rate_limit_exceeded"}), RateLimit),
        (429, json!({"message": "Too many tokens, please wait"}), RateLimit),
        (
            400,
            json!({"metadata": {"raw": r#"{"error": {"code": "context_length_exceeded"}}"#}}),
            ContextOverflow,
        ),
        (
            422,
            json!({"detail": [{"msg": "Bad", "loc": [], "input": "my credit balance"}]}),
            ModelError,
        ),
        (404, json!("no such model"), ModelError),
        (404, json!({"type": "api_error"}), ModelError),
        (529, Value::Null, Overloaded),
    ] {
        let body = json!({"error": error}).to_string();
        assert_eq!(Fault::refused(status, &HeaderMap::new(), &body).kind, kind, "{body}");
    }
}

#[test]
fn only_an_error_about_the_request_starts_a_search_for_repairs() {
    let blames = |fault: Fault| fault.refusal.map(|refusal| refusal.blames_request);
    for (error, expected) in [
        (json!({"code": 400, "message": "No."}), Some(true)),
        (json!({"type": "invalid_request_error", "message": "No."}), Some(true)),
        (json!({"message": "The upstream went away."}), Some(false)),
        (json!({"code": 403, "message": "The context length is not for you."}), None),
        (json!({"code": "cyber_policy", "message": "No."}), None),
    ] {
        assert_eq!(blames(Fault::streamed(&json!({"error": error}))), expected, "{error}");
    }
    let page = "<html><img class=image>Internal error</html>";
    assert_eq!(blames(Fault::refused(500, &HeaderMap::new(), page)), None);
}

#[test]
fn a_wait_is_read_from_the_body_and_from_a_stream() {
    let message = |text: &str| json!({"message": text});
    for (error, millis) in [
        (message("Please try again in 11.054s. Visit the dashboard."), Some(11_054)),
        (message("Please try again in 1m2.5s"), Some(62_500)),
        (message("Try again in 250ms."), Some(250)),
        (message("Please retry after 6 seconds. To raise the limit, ask."), Some(6000)),
        (json!({"message": "Slow down", "details": [{}, {"retryDelay": "7s"}]}), Some(7000)),
        (message("Try again in a while"), None),
        (message("Try again in -3s"), None),
    ] {
        let (body, wait) = (json!({"error": error}), millis.map(Duration::from_millis));
        assert_eq!(
            Fault::refused(429, &HeaderMap::new(), &body.to_string()).retry_after,
            wait,
            "{body}"
        );
        assert_eq!(Fault::streamed(&body).retry_after, wait, "{body}");
    }
}

#[test]
fn only_rounds_that_get_nowhere_count_as_a_loop() {
    let rounds = |round: fn(usize) -> (usize, ToolResult)| {
        let mut guard = LoopGuard::default();
        (1..).find(|&n| {
            let (argument, result) = round(n);
            guard.check(&[ToolCall::new("exec", json!(argument))], &[result]).is_err()
        })
    };
    assert_eq!(rounds(|_| (0, ToolResult::error("no"))), Some(5));
    assert_eq!(rounds(|n| (n % 2, ToolResult::error("no"))), Some(9));
    assert_eq!(rounds(|n| (n, ToolResult::error("no"))), Some(25));
    assert_eq!(rounds(|_| (0, ToolResult::text("same"))), Some(26));
    let edit_and_test = |n| match n % 2 {
        0 => (0, ToolResult::error("tests fail")),
        _ => (n, ToolResult::text("edited")),
    };
    assert_eq!(rounds(edit_and_test), Some(500));
}

/// A host with an empty session, which records the events.
#[derive(Default)]
struct EventLog(Mutex<Vec<Event>>);

impl TurnHost for EventLog {
    fn emit(&self, event: Event) {
        self.0.lock().push(event);
    }

    fn emit_text(&self, text: &str) {
        self.emit(Event::Text { text: text.to_owned() });
    }

    fn request(&self, _: Service, _: &str) -> BoxFuture<'static, Reply> {
        Box::pin(ready(Reply::json(&json!({}))))
    }
}

#[tokio::test]
async fn each_steering_text_is_reported_when_it_joins_the_context() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut attempt =
        Attempt { context_window: 8000, deadline_ms: u32::MAX.into(), ..Attempt::default() };
    attempt.deadline_ms += jiff::Timestamp::now().as_millisecond() as u64;
    attempt.endpoint.base_url = Some(format!("http://{}", listener.local_addr().unwrap()));
    attempt.endpoint.api = Some(ModelApi::OpenAiCompletions);
    let (builtin, log) =
        (Builtin::new("builtin", |_, _| None, |_, _, _| Vec::new()), Arc::new(EventLog::default()));
    let turn = Turn::new(Arc::clone(&log) as _, Default::default());

    let server = async {
        // The connections stay open, because closing one with unread data would reset it.
        let mut connections = Vec::new();
        for (reply, steering) in [("Hello", &["in French", "briefly"][..]), ("Salut", &[])] {
            let (mut connection, _) = listener.accept().await.unwrap();
            connection.read_u8().await.unwrap();
            for text in steering {
                builtin.steer(&attempt.run, text).await.unwrap();
            }
            let event = json!({"choices": [{"delta": {"content": reply}}]});
            let response = format!("HTTP/1.1 200 OK\r\n\r\ndata: {event}\n\ndata: [DONE]\n\n");
            connection.write_all(response.as_bytes()).await.unwrap();
            connections.push(connection);
        }
        Ok(connections)
    };
    let (outcome, _) = tokio::try_join!(builtin.run_attempt(&attempt, &turn), server).unwrap();

    assert_eq!(outcome, Outcome::Completed);
    let [hello, salut] = ["Hello", "Salut"].map(|text| Event::Text { text: text.to_owned() });
    log.0.lock().retain(|event| !matches!(event, Event::ProviderState { .. }));
    assert_eq!(
        *log.0.lock(),
        [hello, Event::MessageEnd, Event::SteeringConsumed, Event::SteeringConsumed, salut]
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn cut_text_fits_and_keeps_both_ends(text in "\\PC{0,400}", limit in 80..600_usize) {
        let cut = cut_middle(&text, limit);
        prop_assert!(cut.len() <= limit);
        prop_assert_eq!(cut.contains("truncated"), text.len() > limit);
        prop_assert_eq!(cut.chars().next(), text.chars().next());
        prop_assert_eq!(cut.chars().last(), text.chars().last());
    }

    #[test]
    fn chat_calls_stay_apart_however_a_server_labels_their_fragments(
        calls in prop::collection::vec(("read|write", "[a-c{}]{0,9}"), 1..4),
        (indices, ids, repeats) in (0..3, 0..3, any::<bool>()),
        step in 1..20_usize,
    ) {
        let calls: Vec<_> =
            calls.into_iter().map(|(name, path)| (name, json!({"path": path}).to_string())).collect();
        let (mut draft, mut decoder) = (Draft::new(None, 1000), Api::Chat.decoder());
        for (n, (name, arguments)) in calls.iter().enumerate() {
            let index = [None, Some(0), Some(n)][indices as usize];
            let id = ["", "same", &n.to_string()][ids as usize].to_owned();
            for (at, piece) in arguments.as_bytes().chunks(step).enumerate() {
                let (id, name) = if at == 0 || repeats { (&*id, &**name) } else { ("", "") };
                let function = json!({"name": name, "arguments": str::from_utf8(piece).unwrap()});
                let delta = json!({"tool_calls": [{"index": index, "id": id, "function": function}]});
                let event = json!({"choices": [{"delta": delta}]});
                draft.read(&mut *decoder, &event.to_string()).unwrap();
            }
        }
        decoder.finish(&mut draft.answer);
        let read: Vec<_> = draft.answer.calls.into_iter().map(|c| (c.name, c.arguments)).collect();
        prop_assert_eq!(read, calls);
    }
}
