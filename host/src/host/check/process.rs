//! Runs one check in a process that ends, with all its descendants, at the deadline.

use std::io;
use std::process::Stdio;
use std::time::{Duration, Instant};

use tackroom_plugin_api::process::{ProcessTree, inherited_environment};
use tokio::io::{AsyncRead, AsyncReadExt as _, AsyncWriteExt as _};
use tokio::process::Command;

use super::child::Answer;
use super::{ARGUMENT, Check, Finding, Job, Settings, Verdict};
use crate::secrets::Secrets;
use crate::system::home::create_private_dir;

/// How much of the end of a process's output is kept.
const KEPT_BYTES: usize = 4 << 20;
/// How many lines of that output a failure shows.
const SHOWN_LINES: usize = 10;
const SHOWN_CHARS: usize = 600;
/// How long a pipe is read after the deadline. An escaped descendant could hold it open for ever.
const PIPE_GRACE: Duration = Duration::from_secs(10);

pub(super) async fn run(
    check: &Check,
    job: &Job,
    settings: &Settings,
    secrets: &Secrets,
) -> io::Result<Finding> {
    let (started, input) = (Instant::now(), serde_json::to_vec(job)?);
    let mut tree = ProcessTree::spawn(command(check, job, settings)?)?;
    let (stdin, stdout, stderr) = (tree.stdin.take(), tree.stdout.take(), tree.stderr.take());
    let work = async {
        if let Some(mut stdin) = stdin {
            // If the process is gone, its status says why.
            let _ = stdin.write_all(&input).await;
        }
        tree.wait().await
    };
    let ending = async {
        match tokio::time::timeout(settings.deadline, work).await {
            Ok(status) => status.map(Some),
            Err(_) => tree.kill().await.map(|_| None),
        }
    };
    let limit = settings.deadline + PIPE_GRACE;
    let (status, answer, output) = tokio::join!(ending, tail(stdout, limit), tail(stderr, limit));

    let answer = serde_json::from_str::<Answer>(&answer);
    let skip_kind = answer.as_ref().ok().and_then(|answer| answer.skip_kind);
    let (result, detail) = match (answer, status?) {
        (Ok(Answer { key: Some(key), .. }), _) if output.contains(&key) => {
            (Verdict::Fail, "it wrote the attempt's key to the log or to its output".to_owned())
        }
        (Ok(answer), _) => (answer.result, answer.detail),
        (Err(_), Some(status)) => (Verdict::Fail, format!("it ended the process ({status})")),
        (Err(_), None) => {
            let seconds = settings.deadline.as_secs();
            (Verdict::Fail, format!("it was stopped at the check's deadline of {seconds} s"))
        }
    };
    let short = |text: &str| text.chars().take(SHOWN_CHARS).collect::<String>();
    let output = secrets.scrub(&output);
    let mut lines: Vec<_> = output.lines().rev().take(SHOWN_LINES).map(short).collect();
    lines.reverse();
    Ok(Finding {
        skip_kind: skip_kind.filter(|_| result == Verdict::Skip),
        duration_ms: started.elapsed().as_millis() as u64,
        output: if result == Verdict::Fail { lines.join("\n") } else { String::new() },
        ..Finding::new(check, result, short(&secrets.scrub(&detail)))
    })
}

/// The command for a check. Its environment and folders hold none of the operator's keys, logins or
/// sessions.
fn command(check: &Check, job: &Job, settings: &Settings) -> io::Result<Command> {
    let [home, temporary, workspace] = ["home", "tmp", "workspace"].map(|it| job.scratch.join(it));
    [&home, &temporary, &workspace].into_iter().try_for_each(|it| create_private_dir(it))?;
    let mut inherited = inherited_environment(&["RUST_BACKTRACE"]);
    inherited.retain(|(name, _)| !name.as_encoded_bytes().starts_with(b"XDG_"));

    let mut command = Command::new(crate::system::own_program::path()?);
    #[cfg(unix)]
    command.arg0("tackroom");
    command.args([ARGUMENT, check.id]).current_dir(workspace).env_clear().envs(inherited);
    command.envs(["HOME", "USERPROFILE", "APPDATA", "LOCALAPPDATA"].map(|name| (name, &home)));
    command.envs(["TMPDIR", "TEMP", "TMP"].map(|name| (name, &temporary)));
    command.env("TACKROOM_HOME", home.join(".tackroom")).env("TACKROOM_LOG", "plugins=debug");
    command.envs(settings.variables.iter().cloned());
    command.envs(["NO_PROXY", "no_proxy"].map(|name| (name, with_loopback(name))));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Ok(command)
}

/// The hosts that bypass a proxy, with the scripted model's among them.
fn with_loopback(variable: &str) -> String {
    let spellings = [variable, "NO_PROXY", "no_proxy"];
    match spellings.into_iter().find_map(|name| std::env::var(name).ok()).as_deref() {
        None | Some("") => "127.0.0.1".to_owned(),
        Some("*") => "*".to_owned(),
        Some(hosts) => format!("{hosts},127.0.0.1"),
    }
}

async fn tail(pipe: Option<impl AsyncRead + Unpin>, limit: Duration) -> String {
    let mut kept = Vec::new();
    let read = async {
        let Some(mut pipe) = pipe else { return };
        while let Ok(1..) = pipe.read_buf(&mut kept).await {
            if kept.len() > 2 * KEPT_BYTES {
                kept.drain(..kept.len() - KEPT_BYTES);
            }
        }
    };
    drop(tokio::time::timeout(limit, read).await);
    String::from_utf8_lossy(&kept).into_owned()
}
