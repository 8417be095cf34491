use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tackroom_plugin_api::testing::TestHost;
use tackroom_plugin_api::*;
use tempfile::{TempDir, tempdir};

const MODEL: &str = "daemon/any";
/// This takes hours, so a test that does not interrupt it cannot pass.
const ENDLESS: &str = "count 999999";

fn start(plugin_dir: &Path, data: &TempDir, config: Value) -> TestHost {
    let (plugin_dir, data_dir) = (Some(plugin_dir.to_owned()), data.path().to_owned());
    let info = PluginInfo { config, data_dir, plugin_dir, ..PluginInfo::default() };
    TestHost::with_info(super::register, info).unwrap()
}

fn host(data: &TempDir) -> TestHost {
    start(Path::new(env!("CARGO_MANIFEST_DIR")), data, json!({}))
}

async fn say(host: &TestHost, prompt: &str) -> String {
    host.run(MODEL, prompt).await.unwrap().text
}

fn threads(data: &TempDir) -> Vec<PathBuf> {
    let files = std::fs::read_dir(data.path().join("threads")).unwrap();
    files.map(|file| file.unwrap().path()).collect()
}

#[tokio::test]
async fn a_thread_is_resumed_catches_up_once_and_is_rebuilt_if_it_is_lost() {
    let data = tempdir().unwrap();
    let host = host(&data);
    assert_eq!(say(&host, "milk").await, "Noted: milk");
    let thread = host.binding().unwrap().data;
    let host = host.history([Message::new(Role::User, "eggs")]);
    assert_eq!(say(&host, "recall").await, "You said: milk; eggs");
    assert_eq!(host.binding().unwrap().data, thread);

    std::fs::remove_file(&threads(&data)[0]).unwrap();
    assert_eq!(say(&host, "recall").await, "You said: milk; eggs; recall");
    assert_ne!(host.binding().unwrap().data, thread);
}

#[tokio::test]
async fn a_reset_removes_the_thread_and_succeeds_if_it_is_gone() {
    let data = tempdir().unwrap();
    let host = host(&data);
    say(&host, "milk").await;
    host.reset().await.unwrap();
    assert!(threads(&data).is_empty());
    assert_eq!(say(&host, "recall").await, "You said:");
    std::fs::remove_file(&threads(&data)[0]).unwrap();
    host.reset().await.unwrap();
}

#[tokio::test]
async fn steering_is_reported_where_the_daemon_takes_it() {
    let data = tempdir().unwrap();
    let host = host(&data);
    let attempt = host.attempt(MODEL, ENDLESS);
    let running = host.run_attempt(&attempt, CancellationToken::new());
    let (run, steered) = tokio::join!(biased; running, host.steer(&attempt.run, "milk"));
    assert_eq!((run.outcome, steered), (Ok(Outcome::Completed), Ok(())));
    assert!(run.text.starts_with('1') && run.text.ends_with("\n\nNoted: milk"), "{}", run.text);
    assert_eq!(run.steering, ["milk"]);
    assert!(host.steer(&attempt.run, "too late").await.is_err());
    assert_eq!(say(&host, "recall").await, format!("You said: {ENDLESS}; milk"));
}

#[tokio::test]
async fn a_cancel_stops_the_daemon_and_the_next_turn_knows_the_prompt_once() {
    let data = tempdir().unwrap();
    let host = host(&data);
    let (attempt, cancel) = (host.attempt(MODEL, ENDLESS), CancellationToken::new());
    let user = async {
        // The harness accepts steering once the daemon has the turn.
        host.steer(&attempt.run, ENDLESS).await.unwrap();
        cancel.cancel();
    };
    let (run, ()) = tokio::join!(biased; host.run_attempt(&attempt, cancel.clone()), user);
    assert_eq!(run.outcome, Err(Failure::cancelled()));
    let prompts = [vec![ENDLESS.to_owned()], run.steering].concat();
    assert_eq!(say(&host, "recall").await, format!("You said: {}", prompts.join("; ")));
}

#[tokio::test]
async fn a_thread_whose_cancel_was_never_confirmed_is_replaced() {
    let data = tempdir().unwrap();
    let host = host(&data);
    say(&host, "milk").await;
    let (old, mut attempt) = (threads(&data), host.attempt(MODEL, "recall"));
    attempt.binding.as_mut().unwrap().data["unconfirmed"] = true.into();
    assert_eq!(host.run_attempt(&attempt, CancellationToken::new()).await.text, "You said: milk");
    assert!(!old[0].exists() && threads(&data).len() == 1);
}

#[tokio::test]
async fn a_compaction_covers_unseen_messages_and_leaves_only_its_summary() {
    let data = tempdir().unwrap();
    let host = host(&data);
    say(&host, "milk").await;
    let host = host.history([Message::new(Role::User, "eggs")]);
    let events = host.compact(MODEL, "").await.unwrap().events;
    assert_eq!(events, [Event::Compaction { summary: Some("milk; eggs".into()), through: 3 }]);
    assert!(!std::fs::read_to_string(&threads(&data)[0]).unwrap().contains("Noted"));
    assert_eq!(say(&host, "recall").await, "You said: milk; eggs");
}

#[tokio::test]
async fn a_diagnosis_has_the_version_or_else_a_problem_and_its_remedy() {
    let (data, broken) = (tempdir().unwrap(), tempdir().unwrap());
    let healthy = Diagnosis { version: Some("1.0.0".into()), ..Diagnosis::default() };
    assert_eq!(host(&data).diagnose("daemon").await, Ok(healthy));

    std::fs::write(broken.path().join("scribe.py"), "raise SystemExit('out of ink')").unwrap();
    for (folder, command, problem, remedy) in [
        (data.path(), "python3", "`scribe.py` is not in", "install that folder"),
        (broken.path(), "no-such-python", "`no-such-python` was not found", "install Python"),
        (broken.path(), "python3", "out of ink", "install Python"),
    ] {
        let host = start(folder, &data, json!({ "command": command }));
        let diagnosis = host.diagnose("daemon").await.unwrap();
        assert!(diagnosis.problem.as_ref().unwrap().contains(problem), "{diagnosis:?}");
        assert!(diagnosis.remedy.unwrap().contains(remedy));
        assert!(host.run(MODEL, "milk").await.unwrap_err().message.contains(problem));
    }
}
