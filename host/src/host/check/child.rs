//! The process of one check.

use std::convert::Infallible;
use std::ffi::CStr;
use std::fmt::Display;
use std::io::{self, Write as _};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::subject::NotPassed;
use super::{ALL, Job, SkipKind, Verdict, leftovers, spelling};
use crate::plugins::abi::{JsonKind, Observer, Rule};
use crate::system::platform;

/// How long a check waits for a late callback before it reports.
const LATE_CALL_WAIT: Duration = Duration::from_millis(20);

/// A key that the plugin was given. It must not appear in this process's output.
pub(super) static KEY: OnceLock<String> = OnceLock::new();

static LOG: OnceLock<ViolationLog> = OnceLock::new();

/// The tables that a host of ABI 1.0 has.
const FIRST_TABLES: [&CStr; 5] = [c"registry/1", c"call/1", c"attempt/1", c"plan/1", c"log/1"];

/// The rules that the instances of this check have broken.
struct ViolationLog {
    runtime: Handle,
    /// The first violation of each rule, in the order in which they happened.
    violations: Mutex<Vec<(Rule, String)>>,
}

impl ViolationLog {
    fn first_of(&self, rules: &[Rule]) -> Option<String> {
        let violations = self.violations.lock();
        violations.iter().find(|(rule, _)| rules.contains(rule)).map(|(_, detail)| detail.clone())
    }
}

struct InstanceObserver {
    log: &'static ViolationLog,
    is_older_host: bool,
}

impl Observer for InstanceObserver {
    fn violation(&self, rule: Rule, detail: &dyn Display) {
        let mut violations = self.log.violations.lock();
        if violations.iter().all(|(known, _)| *known != rule) {
            violations.push((rule, detail.to_string()));
        }
    }

    fn inspect_json(&self, kind: JsonKind, json: &str) {
        let json = serde_json::from_str(json).unwrap_or_default();
        if let Some(misspelling) = spelling::in_json(kind, &json) {
            self.violation(Rule::WellFormed, &format_args!("{kind} has {misspelling}"));
        }
    }

    fn hides_table(&self, name: &CStr) -> bool {
        self.is_older_host && !FIRST_TABLES.contains(&name)
    }

    fn thread_pool(&self) -> Handle {
        self.log.runtime.clone()
    }
}

/// The observer of the check that this process runs.
pub(super) fn observer() -> Arc<dyn Observer> {
    Arc::new(InstanceObserver { log: log(), is_older_host: false })
}

/// An observer that also hides every table which came after ABI 1.0.
pub(super) fn older_host_observer() -> Arc<dyn Observer> {
    Arc::new(InstanceObserver { log: log(), is_older_host: true })
}

fn log() -> &'static ViolationLog {
    LOG.get().expect("`serve` makes the log before it runs the check")
}

/// What a check's process writes to its standard output.
#[derive(Serialize, Deserialize)]
pub(super) struct Answer {
    pub result: Verdict,
    pub skip_kind: Option<SkipKind>,
    pub detail: String,
    pub key: Option<String>,
}

/// Runs the check with this id on the job from standard input, and ends the process.
pub(crate) fn serve(id: &str) -> io::Result<Infallible> {
    let check = ALL.iter().find(|check| check.id == id).ok_or(io::ErrorKind::InvalidInput)?;
    let (input, mut output) = (platform::take_stdin()?, platform::take_stdout()?);
    let job: Job = serde_json::from_reader(io::BufReader::new(input))?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .on_thread_start(leftovers::mark_as_own_thread)
        .enable_all()
        .build()?;
    let _runtime = runtime.enter();
    let log = LOG
        .get_or_init(|| ViolationLog { runtime: Handle::current(), violations: Mutex::default() });

    let ended = (check.run)(Box::leak(Box::new(job)));
    if !check.needs.is_empty() {
        std::thread::sleep(LATE_CALL_WAIT);
    }
    // A broken rule is reported first, because it is the likely cause of any other failure.
    let (result, skip_kind, detail) = match (log.first_of(check.rules), ended) {
        (Some(detail), _) | (None, Err(NotPassed::Fail(detail))) => (Verdict::Fail, None, detail),
        (None, Err(NotPassed::Skip(kind, detail))) => (Verdict::Skip, Some(kind), detail),
        (None, Ok(())) => (Verdict::Pass, None, check.promise.to_owned()),
    };
    let answer = Answer { result, skip_kind, detail, key: KEY.get().cloned() };
    output.write_all(&serde_json::to_vec(&answer)?)?;
    #[allow(unsafe_code)]
    // SAFETY: null stands for every stream. What a C plugin printed is otherwise lost.
    unsafe {
        libc::fflush(std::ptr::null_mut());
    }
    platform::exit_now()
}
