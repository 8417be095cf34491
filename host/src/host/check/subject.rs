//! The plugin that is being checked, and calls into it that have a time limit.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde_json::{Value, json};
use tackroom_abi::{TACKROOM_CANCELLED, TACKROOM_FAILED, TACKROOM_OK};
use tackroom_plugin_api::bridge::Reply;
use tackroom_plugin_api::{CANCEL_GRACE, Failure, PluginInfo};

use super::mock_turn::MockTurn;
use super::{Job, SkipKind, child, spelling};
use crate::host::admin::bundled_plugin;
use crate::models::ResolvedModel;
use crate::plugins::abi::{Code, Function, ObservedInstance, OwnedArguments, Rule, StartError};
use crate::plugins::{ACP_DRIVER_ID, Candidate, Manifest, Refusal};

/// How long the host waits for a start, for middleware and for a diagnosis.
pub(super) const CALL_LIMIT: Duration = Duration::from_secs(10);

/// The host's grace period, plus one second in case the machine is busy with other checks.
pub(super) const CANCEL_LIMIT: Duration = CANCEL_GRACE.saturating_add(Duration::from_secs(1));

/// Why a check did not pass.
pub(super) enum NotPassed {
    Fail(String),
    Skip(SkipKind, String),
}

/// Which host an instance is started on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HostAge {
    /// One of ABI 1.0, with none of the later tables and fields.
    Older,
    Current,
    /// One that sends fields which this ABI does not know.
    Newer,
}

pub(super) type Step<T = ()> = Result<T, NotPassed>;

impl<E: std::error::Error> From<E> for NotPassed {
    fn from(error: E) -> Self {
        Self::Fail(error.to_string())
    }
}

pub(super) fn fail<T>(detail: impl Display) -> Step<T> {
    Err(NotPassed::Fail(detail.to_string()))
}

pub(super) fn not_applicable<T>(detail: impl Display) -> Step<T> {
    Err(NotPassed::Skip(SkipKind::NotApplicable, detail.to_string()))
}

pub(super) fn no_evidence<T>(detail: impl Display) -> Step<T> {
    Err(NotPassed::Skip(SkipKind::NoEvidence, detail.to_string()))
}

pub(super) fn cannot_run<T>(detail: impl Display) -> Step<T> {
    Err(NotPassed::Skip(SkipKind::CannotRun, detail.to_string()))
}

/// Runs `check` on each registration in `all`. It fails if any of them fails, and is skipped only
/// if all of them are skipped. `none` is the reason to give if `all` is empty.
pub(super) fn each<T>(
    all: impl IntoIterator<Item = T>,
    none: &str,
    mut check: impl FnMut(T) -> Step,
) -> Step {
    let (mut has_passed, mut skips) = (false, Vec::new());
    for one in all {
        match check(one) {
            Ok(()) => has_passed = true,
            Err(NotPassed::Skip(kind, why)) => skips.push((kind, why)),
            failed => return failed,
        }
    }
    // A registration that could not run is reported only if none other ran.
    match skips.into_iter().min_by_key(|(kind, _)| *kind == SkipKind::CannotRun) {
        _ if has_passed => Ok(()),
        Some((kind, why)) => Err(NotPassed::Skip(kind, why)),
        None => not_applicable(none),
    }
}

/// Runs a check that depends on timing. It fails only if it does so twice, because a busy machine
/// can delay any plugin once.
pub(super) fn confirmed(check: impl Fn() -> Step) -> Step {
    match check() {
        Err(NotPassed::Fail(_)) => check(),
        ended => ended,
    }
}

/// Starts work that may never return.
pub(super) fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Pending<T> {
    let (sender, receiver) = channel();
    std::thread::spawn(move || sender.send(work()));
    Pending(receiver)
}

/// Whether `condition` comes true within `limit`.
pub(super) fn wait_until(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() > limit {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

pub(super) struct Pending<T = Reply>(pub Receiver<T>);

impl<T> Pending<T> {
    pub fn wait(self, what: &str, limit: Duration) -> Step<T> {
        let late = |_| NotPassed::Fail(format!("{what} did not end within {} s", limit.as_secs()));
        self.0.recv_timeout(limit).map_err(late)
    }
}

/// Returns the reply, or the failure that the plugin properly reported. Any other status fails the
/// check.
pub(super) fn check_status(what: &str, reply: Reply) -> Step<Result<Reply, Failure>> {
    match reply.status {
        TACKROOM_OK => Ok(Ok(reply)),
        // The SDK reports a caught panic with this prefix.
        TACKROOM_FAILED if reply.text.starts_with("panicked: ") => {
            fail(format_args!("{what} {}", reply.text))
        }
        TACKROOM_FAILED => match serde_json::from_str::<Failure>(&reply.json) {
            Err(error) if !reply.json.is_empty() => {
                fail(format_args!("{what} failed with malformed JSON: {error}"))
            }
            _ => Ok(reply.ok()),
        },
        TACKROOM_CANCELLED => fail(format_args!("{what} ended as cancelled, and was not")),
        other => fail(format_args!("{what} ended with the status {other}, which it cannot have")),
    }
}

/// Converts `value` to JSON. With `newer`, it adds unknown fields, as a newer host might.
pub(super) fn to_json(value: &impl Serialize, newer: bool) -> Value {
    match json!(value) {
        Value::Object(fields) if newer => {
            let unknown = json!({ "list": [1.5e3, null, true, "\"}"], "nested": {} });
            let first = [("fromNewerHost".to_owned(), unknown)].into_iter();
            Value::Object(first.chain(fields).chain([("alsoNew".to_owned(), json!(1))]).collect())
        }
        value => value,
    }
}

/// Text of two-, three- and four-byte characters. A fixed-size buffer is likely to split one of
/// them.
pub(super) fn non_ascii(shift: usize) -> String {
    "x".repeat(shift) + &"é漢🐴\u{301}ש".repeat(700)
}

/// A mebibyte of lines.
pub(super) fn large() -> String {
    ("0123456789abcdef".repeat(64)[1..].to_owned() + "\n").repeat(1024)
}

/// A number that identifies one call's text. It has no letters, so it survives a change of case.
pub(super) fn marker(index: usize) -> String {
    format!("73{index}91")
}

/// A number that no harness would send or say unless it had been told.
pub(super) fn code_word(index: usize) -> String {
    format!("582046{index}19368")
}

/// Fails if the text for one of `count` concurrent calls holds another's [`marker`].
pub(super) fn check_not_mixed(what: &str, text: &str, own: usize, count: usize) -> Step {
    if (0..count).any(|other| other != own && text.contains(&marker(other))) {
        return fail(format_args!("{what} holds text from another call that ran beside it"));
    }
    Ok(())
}

/// A started instance. It is never dropped, because that would shut it down.
#[derive(Clone, Copy)]
pub(super) struct Subject {
    pub job: &'static Job,
    pub plugin: &'static ObservedInstance,
}

impl Job {
    pub fn candidate(&self) -> Candidate {
        Candidate::read(self.copy.as_ref().unwrap_or(&self.path))
    }

    pub fn manifest(&self) -> Step<Manifest> {
        Ok(self.candidate().manifest()?)
    }

    pub fn copy(&self) -> Step<&Path> {
        self.copy.as_deref().or_else(fail)
    }

    pub fn config(&self) -> Value {
        self.config.clone().filter(|config| !config.is_null()).unwrap_or(json!({}))
    }

    pub fn workspace(&self) -> PathBuf {
        self.scratch.join("workspace")
    }

    /// Whether the user chose this model, with `--model` or `--config`. It may then be a real one.
    pub fn has_chosen(&self, model: &ResolvedModel) -> bool {
        self.model.is_some() || self.providers.get(&model.reference.provider).is_some()
    }

    pub fn has_passed(&self, id: &str) -> bool {
        self.passed.iter().any(|passed| passed == id)
    }

    /// Runs the entry on this thread.
    pub fn enter(&'static self, host: HostAge) -> Step<Result<Subject, StartError>> {
        let manifest = self.manifest()?;
        let is_older = host == HostAge::Older;
        let with_defaults = manifest.resolve_config(&self.config())?;
        let config = if is_older { self.config() } else { with_defaults };
        let entry;
        let (code, config) = if self.is_acp {
            let linked = bundled_plugin(ACP_DRIVER_ID).ok_or(Refusal::NoAcpDriver)?;
            let config = manifest.driver_config(self.copy()?, &config);
            (Code::Linked { id: ACP_DRIVER_ID, linked }, config)
        } else {
            entry = self.candidate().entry()?;
            (Code::Library { path: self.copy()?, entry: &entry }, config)
        };
        let info = PluginInfo {
            config,
            data_dir: self.scratch.join("data"),
            plugin_dir: self.copy()?.parent().map(Path::to_owned),
            host_version: env!("CARGO_PKG_VERSION").to_owned(),
            relay_program: crate::system::relay::program(None),
        };
        let mut info = to_json(&info, host == HostAge::Newer);
        if let (true, Some(fields)) = (is_older, info.as_object_mut()) {
            fields.shift_remove("pluginDir");
        }
        let observer = if is_older { child::older_host_observer() } else { child::observer() };
        let started = ObservedInstance::start(&manifest.id, code, &info, observer);
        Ok(started.map(|plugin| Subject { job: self, plugin: Box::leak(Box::new(plugin)) }))
    }

    pub fn try_start(&'static self, host: HostAge) -> Step<Result<Subject, StartError>> {
        in_background(move || self.enter(host)).wait("its entry", CALL_LIMIT)?
    }

    pub fn start(&'static self) -> Step<Subject> {
        Ok(self.try_start(HostAge::Current)??)
    }
}

impl Subject {
    pub fn call(self, function: Function, object: usize, texts: &[&str]) -> Pending {
        let texts = texts.iter().map(|&text| text.to_owned()).collect();
        self.call_with(function, object, OwnedArguments { texts, media: Vec::new() }, None).1
    }

    pub fn call_with(
        self,
        function: Function,
        object: usize,
        arguments: OwnedArguments,
        turn: Option<&Arc<MockTurn>>,
    ) -> (u64, Pending) {
        let (id, reply) = self.plugin.call(function, object, arguments, turn.map(MockTurn::peer));
        let (sender, receiver) = channel();
        tokio::spawn(async move {
            let reply = reply.await;
            if let Some(misspelling) = spelling::in_completion(function, &reply) {
                let detail = format!("a completion of `{}` has {misspelling}", function.names().1);
                child::observer().violation(Rule::WellFormed, &detail);
            }
            sender.send(reply)
        });
        (id, Pending(receiver))
    }

    pub fn shut_down(self) -> Step {
        if self.plugin.shut_down() { Ok(()) } else { fail("`shutdown` did not return within 3 s") }
    }
}
