//! The conformance checker. It tries a plugin against the rules of `tackroom.h`, each check in a
//! process of its own: this program, started with [`ARGUMENT`].

mod checks;
mod child;
mod leftovers;
mod mock_turn;
mod process;
mod report;
mod scripted_model;
mod spelling;
mod subject;
mod target;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt as _;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub(crate) use checks::{ALL, Check};
pub(crate) use child::serve;
pub(crate) use report::{Finding, Report, SkipKind, Verdict};

use crate::config::{Config, Loaded, process_env};
use crate::host::admin::PluginSnapshot;
use crate::models::ModelRef;
use crate::plugins::Candidate;
use crate::secrets::Secrets;
use crate::types::{Error, ErrorCode};

/// The first argument of a check's process. The second is the check's id.
pub(crate) const ARGUMENT: &str = "__check";

/// How many checks run at once. More would slow down the checks that have time limits.
const MAX_CONCURRENT_CHECKS: usize = 4;

const ONLY_FOR_LIBRARIES: &str = "it is an ACP plugin, and this check is only for a library";
const NOT_REQUESTED: &str = "it would run a turn, a tool or a hook; add --run-turns";

/// What the checks are given. They see no other setting or variable of the operator's.
pub(crate) struct Settings {
    /// A configuration that was named for the checks, for its providers and plugin entries.
    pub config: Option<PathBuf>,
    /// Replaces the `config` in the plugin's entry.
    pub plugin_config: Option<Value>,
    pub model: Option<String>,
    pub prompt: Option<String>,
    pub variables: Vec<(OsString, OsString)>,
    /// The checks to report; all if it is empty.
    pub only: Vec<String>,
    pub deadline: Duration,
    /// Whether to run turns, tools and hooks, which may cost money or change something.
    pub allows_effects: bool,
    /// Whether every harness must be able to take a turn.
    pub is_strict: bool,
}

/// What a check's process reads from its standard input, which keeps keys off its command line.
#[derive(Clone, Serialize, Deserialize)]
struct Job {
    path: PathBuf,
    /// Whether it is an ACP plugin.
    is_acp: bool,
    /// The private copy of the library or of the manifest's file, or why there is none.
    copy: Result<PathBuf, String>,
    config: Option<Value>,
    providers: Value,
    model: Option<String>,
    prompt: Option<String>,
    /// How long one attempt may take.
    patience: Duration,
    is_strict: bool,
    /// The checks that have passed.
    passed: Vec<String>,
    /// A folder for this check alone.
    scratch: PathBuf,
}

/// A plugin that has been checked.
pub(crate) struct Checked {
    pub findings: Vec<Finding>,
    /// The copy of the files that was checked.
    pub snapshot: Option<PluginSnapshot>,
}

/// Checks the plugin at `path`. Dropping the future ends every process that it started.
pub(crate) async fn run(path: &Path, settings: &Settings) -> Result<Checked, Error> {
    settings.model.as_deref().map(str::parse::<ModelRef>).transpose()?;
    let loaded = match &settings.config {
        Some(file) => Config::load(file, true, &process_env)?,
        None => Loaded::default(),
    };
    let unusable = |cause| Error::path("a plugin", path, cause);
    let absolute = path.metadata().and_then(|_| std::path::absolute(path)).map_err(unusable)?;
    let scratch = tempfile::TempDir::with_prefix("tackroom-").map_err(cannot_run)?;
    let candidate = Candidate::read(&absolute);
    let plugin = candidate.manifest().ok().map(|manifest| manifest.id);
    let snapshot = candidate.snapshot(&scratch.path().join("copy"));
    if let Some(refusal) = snapshot.as_ref().err().filter(|it| it.is_disk_full()) {
        return Err(Error::new(
            ErrorCode::DiskFull,
            format_args!("cannot run the checks: {refusal}"),
        ));
    }
    let mut copy = snapshot.as_ref().map(|it| it.file.clone()).map_err(ToString::to_string);
    if let (true, Ok(file)) = (candidate.is_acp(), &copy) {
        // A program can write into its working directory, and what it writes must not be installed.
        let second = Candidate::read(file).snapshot(&scratch.path().join("running"));
        copy = second.map(|it| it.file).map_err(|refusal| refusal.to_string());
    }

    let config = &loaded.config;
    let entry = plugin.as_ref().and_then(|id| config.plugins.entries.get(id));
    let providers = config.models.providers.iter().map(|(id, it)| {
        let provider = json!({
            "baseUrl": it.base_url, "api": it.api, "apiKey": it.api_key, "headers": it.headers,
            "timeoutSeconds": it.timeout_seconds,
        });
        (id.clone(), provider)
    });
    let mut job = Job {
        path: absolute,
        is_acp: candidate.is_acp(),
        copy,
        config: settings.plugin_config.clone().or_else(|| entry?.config.clone()),
        providers: Value::Object(providers.collect()),
        model: settings.model.clone(),
        prompt: settings.prompt.clone(),
        patience: settings.deadline / 3,
        is_strict: settings.is_strict,
        passed: Vec::new(),
        scratch: PathBuf::new(),
    };
    let keys = loaded.secrets().values.iter().map(|key| key.expose());
    let passed_on = settings.variables.iter().filter_map(|(_, value)| value.to_str());
    let secrets = Secrets::new(keys.chain(passed_on));

    let (mut waiting, mut findings) = (needed(&settings.only), Vec::<Finding>::new());
    let applies = |id: &str| !candidate.is_acp() || checks::applies_to_acp(id);
    while !waiting.is_empty() {
        let found = |id: &&str| findings.iter().find(|finding| finding.id == *id);
        let is_due = |check: &mut &Check| check.before().all(|id| found(&id).is_some());
        let due: Vec<_> = waiting.extract_if(.., is_due).collect();
        let runs = due.into_iter().map(async |check| {
            if !applies(check.id) {
                return Ok(Finding::skipped(check, SkipKind::NotApplicable, ONLY_FOR_LIBRARIES));
            }
            let mut needs = check.needs.iter().filter_map(found).filter(|need| applies(need.id));
            match needs.find(|need| need.result != Verdict::Pass) {
                Some(need) => Ok(Finding::blocked(check, need)),
                None if check.has_effects && !settings.allows_effects => {
                    Ok(Finding::skipped(check, SkipKind::NotRequested, NOT_REQUESTED))
                }
                None => {
                    let job = Job { scratch: scratch.path().join(check.id), ..job.clone() };
                    process::run(check, &job, settings, &secrets).await.map_err(cannot_run)
                }
            }
        });
        let batch: Vec<_> = futures_util::stream::iter(runs)
            .buffer_unordered(MAX_CONCURRENT_CHECKS)
            .collect()
            .await;
        for finding in batch {
            let finding = finding?;
            job.passed.extend((finding.result == Verdict::Pass).then(|| finding.id.to_owned()));
            findings.push(Finding {
                file: path.display().to_string(),
                plugin: plugin.clone(),
                ..finding
            });
        }
    }
    let is_named = |id| settings.only.iter().any(|only| only == id);
    let chosen = |id| is_named(id) || settings.only.is_empty() && applies(id);
    // A failed prerequisite is shown only if a chosen check was skipped.
    let blocked = findings.iter().any(|it| chosen(it.id) && it.result == Verdict::Skip);
    findings.retain(|it| chosen(it.id) || blocked && it.result == Verdict::Fail);
    findings.sort_by_key(|finding| ALL.iter().position(|check| check.id == finding.id));
    let snapshot = snapshot.ok().map(|files| PluginSnapshot::new(files, scratch));
    Ok(Checked { findings, snapshot })
}

/// Masks, in `text`, the credentials that `plugin_config` holds.
pub(crate) fn mask_credentials(text: &str, plugin_config: &Value) -> String {
    let mut found = crate::secrets::Credentials::default();
    found.add_members(plugin_config);
    found.masker().scrub(text).into_owned()
}

/// The chosen checks and their prerequisites.
fn needed(only: &[String]) -> Vec<&'static Check> {
    let mut needed = Vec::<&Check>::new();
    for check in ALL.iter().rev() {
        let chosen = only.is_empty() || only.iter().any(|id| id == check.id);
        if chosen || needed.iter().any(|later| later.before().any(|id| id == check.id)) {
            needed.insert(0, check);
        }
    }
    needed
}

fn cannot_run(error: std::io::Error) -> Error {
    Error::new(ErrorCode::HostFailure, format_args!("cannot run the checks: {error}"))
}
