//! `tackroom plugins check`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser};

use super::output::{self, Output};
use super::signals::Interrupts;
use super::terminal;
use crate::check::{self, Checked, Report, Settings, Verdict};
use crate::{Error, ErrorCode};

#[derive(clap::Args)]
#[command(
    after_help = "The checks run in a scratch home, without your keys or your tackroom.json. \
With --config FILE they take the providers and the plugin's `config` from that file."
)]
pub(super) struct Options {
    /// A plugin's library, or its folder
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Run only this check; may be repeated
    #[arg(long, value_name = "CHECK", value_parser = ids(), hide_possible_values = true)]
    only: Vec<String>,
    /// Also fail if a check is skipped because the plugin cannot start or take a turn
    #[arg(long)]
    strict: bool,
    /// Also write the results to this file, as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    run_options: RunOptions,
}

// The options that `plugins check` and `plugins install` share. Clap would show a doc comment here as
// their help.
#[derive(clap::Args)]
pub(super) struct RunOptions {
    /// The plugin's `config`: a JSON5 object, or a file that holds one
    #[arg(long, value_name = "JSON|FILE")]
    plugin_config: Option<String>,
    /// Try harnesses on this model [default: a scripted model on loopback]
    #[arg(long, value_name = "PROVIDER/MODEL")]
    model: Option<String>,
    /// The prompt of ordinary attempts and hooks, such as one that makes the harness call the tool `lookup`
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// Let the plugin see this environment variable; may be repeated
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,
    /// End each check after this long [default: 30, or 180 with --model]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    timeout: Option<u64>,
}

/// Which checks a command runs, and how it judges them.
#[derive(Default)]
pub(super) struct Scope<'a> {
    /// A configuration to take providers and the plugin's `config` from.
    pub config: Option<&'a Path>,
    pub only: &'a [String],
    pub allows_effects: bool,
    pub is_strict: bool,
}

fn ids() -> PossibleValuesParser {
    PossibleValuesParser::new(check::ALL.iter().map(|check| PossibleValue::new(check.id)))
}

impl RunOptions {
    /// Whether an option was given that only a turn can use.
    pub(super) fn asks_for_turns(&self) -> bool {
        self.model.is_some() || self.prompt.is_some()
    }

    fn settings(&self, scope: &Scope) -> Result<Settings, Error> {
        let variable = |name: &String| match std::env::var_os(name) {
            Some(value) => Ok((name.into(), value)),
            None => Err(Error::usage(format!(
                "--env takes the name of a variable that is set, and {:?} is none",
                name.split('=').next().unwrap_or_default()
            ))),
        };
        let seconds = self.timeout.unwrap_or(if self.model.is_some() { 180 } else { 30 });
        Ok(Settings {
            config: scope.config.map(Path::to_owned),
            plugin_config: self.plugin_config.as_deref().map(plugin_config).transpose()?,
            model: self.model.clone(),
            prompt: self.prompt.clone(),
            variables: self.env.iter().map(variable).collect::<Result<_, _>>()?,
            only: scope.only.to_vec(),
            allows_effects: scope.allows_effects,
            is_strict: scope.is_strict,
            deadline: Duration::from_secs(seconds),
        })
    }

    /// Checks one plugin, unless the user interrupts.
    pub(super) async fn run(&self, file: &Path, scope: &Scope<'_>) -> Result<Checked, Error> {
        let (settings, mut interrupts) = (self.settings(scope)?, Interrupts::listen(None)?);
        let mut checked = tokio::select! {
            checked = check::run(file, &settings) => checked?,
            _ = interrupts.next() => return Err(Error::new(ErrorCode::Cancelled, "the checks were cancelled")),
        };
        for finding in checked.findings.iter_mut().filter(|it| it.result == Verdict::Fail) {
            finding.rerun = self.rerun_command(&finding.file, scope.config, finding.id);
        }
        Ok(checked)
    }

    fn rerun_command(&self, file: &str, config: Option<&Path>, check: &str) -> String {
        let options = [
            ("--config", config.map(|path| path.display().to_string())),
            ("--plugin-config", self.plugin_config.as_deref().map(without_credentials)),
            ("--model", self.model.clone()),
            ("--prompt", self.prompt.clone()),
            ("--timeout", self.timeout.map(|seconds| seconds.to_string())),
        ];
        let variables = self.env.iter().map(|name| ("--env", Some(name.clone())));
        // No argument of a process can hold the NUL that quoting refuses.
        let quote = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
        let given = options.into_iter().chain(variables);
        let given = given.filter_map(|(name, value)| Some(format!(" {name}={}", quote(&value?))));
        let file = if file.starts_with('-') { quote(&format!("./{file}")) } else { quote(file) };
        format!("tackroom plugins check {file} --only {check}{}", given.collect::<String>())
    }
}

/// The value of `--plugin-config` with its credentials masked, because reports end up in CI logs.
fn without_credentials(given: &str) -> String {
    plugin_config(given).map_or(given.to_owned(), |config| check::mask_credentials(given, &config))
}

fn plugin_config(given: &str) -> Result<serde_json::Value, Error> {
    let unreadable = |cause| Error::path("the plugin's configuration", given, cause);
    let inline = given.trim_start().starts_with('{');
    let text = if inline {
        given.to_owned()
    } else {
        std::fs::read_to_string(given).map_err(unreadable)?
    };
    json5::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| Error::usage(format!("--plugin-config is not JSON5: {error}")))
}

pub(super) async fn check(
    options: &Options,
    config: Option<&Path>,
    output: &Output,
) -> Result<ExitCode, Error> {
    let (only, is_strict) = (&options.only, options.strict);
    let scope = Scope { config, only, allows_effects: true, is_strict };
    let mut findings = Vec::new();
    for file in &options.files {
        findings.extend(options.run_options.run(file, &scope).await?.findings);
    }
    let report = Report::new(findings, is_strict);
    if let Some(path) = &options.junit {
        let written = std::fs::create_dir_all(path.parent().unwrap_or(path))
            .and_then(|()| std::fs::write(path, report.junit()));
        written.map_err(|cause| Error::path("the JUnit report", path, cause))?;
    }
    output.result(&report, |report| report.text(&[Verdict::Pass, Verdict::Fail, Verdict::Skip]))?;
    report.strict_error().into_iter().filter(|_| !output.json).for_each(output::report_error);
    Ok(if report.error.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Runs this process as one check.
pub(super) fn serve() -> ExitCode {
    crate::system::platform::name_process();
    super::logging::start();
    let Err(error) = check::serve(&std::env::args().nth(2).unwrap_or_default());
    terminal::report("error", format_args!("a check is started by `plugins check` alone: {error}"));
    ExitCode::FAILURE
}
