use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt as _;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::process::{ChildStdout, Command};

use super::ProcessTree;
use super::environment::is_listed;

fn start(script: &str) -> (ProcessTree, ChildStdout) {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut tree = ProcessTree::spawn(command).unwrap();
    let stdout = tree.stdout.take().unwrap();
    (tree, stdout)
}

/// The output ends only when every process that inherited it has.
async fn rest(mut stdout: ChildStdout) -> String {
    let mut text = String::new();
    let read = tokio::time::timeout(Duration::from_secs(60), stdout.read_to_string(&mut text));
    read.await.expect("a process is left").unwrap();
    text
}

#[tokio::test]
async fn the_childs_pipes_status_and_signal_come_through() {
    let (mut tree, stdout) = start("cat; exit 7");
    tree.stdin.take().unwrap().write_all(b"said").await.unwrap();
    assert_eq!(rest(stdout).await, "said");
    assert_eq!(tree.wait().await.unwrap().code(), Some(7));
    assert_eq!(tree.kill().await.unwrap().code(), Some(7));
    assert!(tree.has_ended());
    assert_eq!(start("kill -USR1 $$").0.wait().await.unwrap().signal(), Some(libc::SIGUSR1));
}

#[tokio::test]
async fn a_missing_program_is_an_error_of_the_spawn() {
    let error = ProcessTree::spawn(Command::new("/no/such/program")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn descendants_end_with_the_child_though_nobody_waits() {
    let (_tree, stdout) = start("sleep 300 & echo done");
    assert_eq!(rest(stdout).await, "done\n");
}

#[tokio::test]
async fn a_child_that_ignores_the_request_to_end_is_killed() {
    let (tree, mut stdout) = start("trap '' TERM; sleep 300 & echo; wait");
    stdout.read_u8().await.unwrap();
    assert!(!tree.has_ended());
    assert_eq!(tree.kill().await.unwrap().signal(), Some(libc::SIGKILL));
    assert_eq!(rest(stdout).await, "");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_daemon_ends_when_the_handle_is_dropped() {
    let (tree, mut stdout) =
        start(r#"(setsid sh -c 'trap "" TERM; sleep 300 & echo; wait' &); sleep 300"#);
    stdout.read_u8().await.unwrap();
    drop(tree);
    assert_eq!(rest(stdout).await, "");
}

#[tokio::test]
async fn a_tree_outlives_the_thread_that_started_it() {
    let runtime = tokio::runtime::Handle::current();
    let thread = std::thread::spawn(move || {
        let _entered = runtime.enter();
        start("cat")
    });
    let (mut tree, stdout) = thread.join().unwrap();
    tree.stdin.take().unwrap().write_all(b"alive").await.unwrap();
    assert_eq!(rest(stdout).await, "alive");
}

#[test]
fn only_listed_variables_are_inherited() {
    for name in ["PATH", "Path", "LC_ALL", "https_proxy", "ACME_HOME", "EXTRA"] {
        assert!(is_listed(name, &["ACME_*", "EXTRA"]), "{name}");
    }
    for name in ["OPENAI_API_KEY", "PATH_TOKEN", "CARGO_REGISTRY_TOKEN", "BASH_ENV", "Léé", ""] {
        assert!(!is_listed(name, &[]), "{name}");
    }
}
