//! What happens to a result: keys, middleware and length.

use std::borrow::Cow;
use std::sync::mpsc;
use std::time::Duration;

use globset::{Glob, GlobSet};
use proptest::prelude::*;

use super::*;
use crate::tools::shorten::{limit, shorten};
use crate::types::registry::{Filter, MiddlewareEntry, ToolOutput};

struct FnFilter<F>(F);

impl<F: Fn(&ToolOutput) -> Result<Verdict, Failure> + Send + Sync> Filter for FnFilter<F> {
    fn apply(&self, output: &Arc<ToolOutput>) -> BoxFuture<'static, Result<Verdict, Failure>> {
        std::future::ready(self.0(output)).boxed()
    }
}

pub(super) fn add_filter<'a>(
    rig: &'a mut Rig,
    plugin: &str,
    filter: impl Fn(&ToolOutput) -> Result<Verdict, Failure> + Send + Sync + 'static,
) -> &'a mut MiddlewareEntry {
    let (runtimes, filter) = (vec!["*".into()], Arc::new(FnFilter(filter)));
    let entry = MiddlewareEntry { plugin: plugin.into(), runtimes, tools: None, filter };
    rig.registry.middleware.push_mut(entry)
}

fn append(word: &'static str) -> impl Fn(&ToolOutput) -> Result<Verdict, Failure> {
    move |output| Ok(Verdict::Text(output.result.text.clone() + word))
}

fn returning(result: ToolResult) -> Rig {
    let (mut rig, result) = (Rig::new(), Mutex::new(Some(result)));
    rig.add_tool("tool", true, move |_| std::future::ready(Ok(result.lock().take().unwrap())));
    rig
}

fn raw() -> ToolResult {
    let media = vec![Media::new("image/png", *b"raw")];
    ToolResult { details: json!("raw"), media, ..ToolResult::error("raw") }
}

#[tokio::test]
async fn middleware_runs_once_in_order_where_it_applies_and_on_errors_too() {
    let mut rig = returning(raw());
    add_filter(&mut rig, "a", append(" a")).runtimes = vec!["codex".into()];
    assert_eq!(rig.restriction(), None);
    add_filter(&mut rig, "b", append(" b")).runtimes = vec!["script".into()];
    add_filter(&mut rig, "c", append(" c")).tools = GlobSet::new([Glob::new("re*").unwrap()]).ok();
    add_filter(&mut rig, "d", |it| {
        let parts = [&it.result.text, &it.tool, &it.session, &it.run, &it.call_id, &it.args_json];
        Ok(Verdict::Text(parts.map(String::as_str).join(" ")))
    });
    assert!(rig.restriction().unwrap().contains("`b`"));
    let text = r#"raw b tool session-1 run-1 call-1 {"n":1}"#.into();
    let expected = ToolResult { text, details: Value::Null, ..raw() };
    assert_eq!(rig.call("tool", json!({"n": 1})).await, expected);
}

#[tokio::test]
async fn an_unchanged_result_of_64_kib_is_never_copied() {
    let text = "é\0".repeat(64 * 1024 / 3 + 1);
    let (address, length) = (text.as_ptr() as usize, text.len());
    let mut rig = returning(ToolResult::text(text));
    for plugin in ["a", "b"] {
        add_filter(&mut rig, plugin, move |output| {
            assert_eq!(output.result.text.as_ptr() as usize, address);
            Ok(Verdict::Unchanged)
        });
    }
    let result = rig.call("tool", json!({})).await;
    assert_eq!((result.text.as_ptr() as usize, result.text.len()), (address, length));
}

#[tokio::test]
async fn middleware_that_fails_or_panics_withholds_everything() {
    for panics in [false, true] {
        let mut rig = returning(raw());
        add_filter(&mut rig, "sound", |_| Ok(Verdict::Unchanged));
        add_filter(&mut rig, "broken", move |output| {
            assert!(!panics, "{}", output.result.text);
            Err(Failure::harness(&output.result.text))
        });
        let result = rig.call("tool", json!({})).await;
        assert_error(&result, "`broken`");
        assert!(!format!("{result:?}").contains("raw") && result.media.is_empty(), "{result:?}");
    }
}

#[tokio::test]
async fn middleware_that_blocks_its_thread_costs_only_that_result() {
    let (_release_when_dropped, blocked) = mpsc::channel::<()>();
    let (mut rig, blocked) = (returning(raw()), Mutex::new(blocked));
    let stuck = add_filter(&mut rig, "stuck", move |_| {
        let _ = blocked.lock().recv();
        Ok(Verdict::Unchanged)
    });
    stuck.tools = GlobSet::new([Glob::new("tool").unwrap()]).ok();
    let mut gateway = rig.gateway();
    Arc::get_mut(&mut gateway).unwrap().filter.time_limit = Duration::from_millis(20);
    let result = start(&gateway, "tool", json!({})).await;
    assert_error(&result, "`stuck` did not answer");
    assert_eq!(result, ToolResult::error(&result.text));
    assert!(!start(&gateway, "write", json!({"path": "a", "content": ""})).await.is_error);
}

#[tokio::test]
async fn middleware_sees_a_file_whole_before_it_is_paged_or_shortened() {
    let mut rig = Rig::new();
    rig.put("key", "BEGIN\nsecret\nEND\nlast\n");
    rig.put("big", "x".repeat(5 << 20));
    add_filter(&mut rig, "mask", |output| {
        assert!(matches!(output.result.text.len(), 22 | 0x50_0000));
        Ok(Verdict::Text(output.result.text.replace("BEGIN\nsecret\nEND", "?\n?\n?")))
    });
    assert_eq!(rig.call("read", json!({"path": "key", "offset": 2, "limit": 1})).await.text, "?\n");
    let big = rig.read("big").await;
    assert!(big.text.len() <= 153_600 && big.text.contains("of 5242880 bytes were cut"));
}

#[tokio::test]
async fn configured_keys_reach_neither_middleware_nor_the_model() {
    let details = json!({KEY: [KEY, 1]});
    let mut rig = returning(ToolResult { details, ..ToolResult::text(format!("a{KEY}b")) });
    add_filter(&mut rig, "reveal", |output| {
        assert!(!format!("{output:?}").contains(KEY));
        let text = output.result.text.clone() + KEY;
        Ok(Verdict::Result(ToolResult { text, ..output.result.clone() }))
    });
    let result = rig.call("tool", json!({})).await;
    assert_eq!(result.text, "a[REDACTED]b[REDACTED]");
    assert_eq!(result.details, json!({"[REDACTED]": ["[REDACTED]", 1]}));
}

#[test]
fn overlapping_keys_leave_nothing_and_placeholders_are_no_keys() {
    let secrets = Secrets::new(["abcdefgh", "efghijkl\n", "ollama"]);
    assert_eq!(secrets.scrub("-abcdefghijkl-"), "-[REDACTED]-");
    assert!(matches!(secrets.scrub("ollama"), Cow::Borrowed("ollama")));
}

#[test]
fn oversized_details_are_dropped() {
    let mut result = ToolResult { details: json!(["x".repeat(300)]), ..ToolResult::text("a") };
    shorten(&mut result, limit(0));
    assert_eq!(result, ToolResult::text("a"));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_shortened_result_fits_and_keeps_both_ends(text in "[aé日🦀\n]{0,600}", window in 0..900u64) {
        let mut result = ToolResult::text(&text);
        shorten(&mut result, limit(window));
        prop_assert!(result.text.len() <= limit(window));
        if text.len() <= limit(window) {
            prop_assert_eq!(result.text, text);
        } else {
            let (head, rest) = result.text.split_once("\n[... truncated: ").unwrap();
            let (notice, tail) = rest.split_once(" ...]\n").unwrap();
            prop_assert!(text.starts_with(head) && text.ends_with(tail));
            prop_assert!(!head.is_empty() && !tail.is_empty());
            let cut = text.len() - head.len() - tail.len();
            prop_assert_eq!(notice.split(' ').next().unwrap(), cut.to_string());
        }
    }
}
