//! `tackroom plugins install`, `remove`, `enable` and `disable`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use super::check::{RunOptions, Scope};
use super::output::{self, Output};
use super::progress::download_meter;
use super::terminal::flat;
use crate::access::{AuditAction, AuditEvent, actor};
use crate::admin::{
    Installation, Installed, Package, PackageSpec, PluginSnapshot, PluginSwitch, PublicKey,
};
use crate::check::{Checked, Report, Verdict};
use crate::{Error, ErrorCode, Host};

#[derive(clap::Args)]
pub(super) struct Options {
    /// SOURCE/ID[@RANGE], an archive's path or URL, or a plugin's library or folder
    plugin: PathBuf,
    /// The public key that has signed the archive, or a file that holds it
    #[arg(long, value_name = "KEY|FILE")]
    key: Option<String>,
    /// The SHA-256 that the archive must have
    #[arg(long, value_name = "HASH")]
    sha256: Option<String>,
    #[command(flatten)]
    checks: Checks,
}

// How a plugin is checked before it is installed.
#[derive(clap::Args)]
pub(super) struct Checks {
    /// Also check turns, tools and hooks, which may cost money; --model and --prompt imply it
    #[arg(long)]
    run_turns: bool,
    #[command(flatten)]
    run_options: RunOptions,
}

/// A plugin that the checks have been run on.
pub(super) struct Examined {
    package: Option<Package>,
    report: Report,
    snapshot: Option<PluginSnapshot>,
}

impl Checks {
    fn allows_effects(&self) -> bool {
        self.run_turns || self.run_options.asks_for_turns()
    }

    /// Checks a package, or else the library or the folder at `path`.
    async fn examine(
        &self,
        host: &Host,
        path: &Path,
        package: Option<Package>,
    ) -> Result<Examined, Error> {
        host.check_may_install(package.as_ref())?;
        let scope = Scope { allows_effects: self.allows_effects(), ..Scope::default() };
        let Checked { mut findings, snapshot } = self.run_options.run(path, &scope).await?;
        // The folder in which a package was unpacked is gone by the time that anybody reads this.
        for (finding, package) in findings.iter_mut().zip(package.iter().cycle()) {
            (finding.file, finding.rerun) = (package.locked.from.clone(), String::new());
        }
        Ok(Examined { package, report: Report::new(findings, scope.is_strict), snapshot })
    }

    pub(super) async fn examine_path(&self, host: &Host, path: &Path) -> Result<Examined, Error> {
        self.examine(host, path, None).await
    }

    pub(super) async fn examine_package(
        &self,
        host: &Host,
        package: Package,
    ) -> Result<Examined, Error> {
        let path = package.path().to_owned();
        self.examine(host, &path, Some(package)).await
    }
}

impl Examined {
    /// The checked files, or an error that lists the checks which failed.
    pub(super) fn passed(&self) -> Result<&PluginSnapshot, Error> {
        let snapshot = self.snapshot.as_ref().filter(|_| self.report.error.is_none());
        snapshot.ok_or_else(|| {
            Error::new(ErrorCode::CheckFailed, self.report.text(&[Verdict::Fail]).trim_end())
        })
    }

    pub(super) async fn install(&self, host: &Host) -> Result<Installation, Error> {
        put_in_place(host, self.passed()?, self.package.as_ref()).await
    }
}

/// Installs the files, and adds that to the audit record.
pub(super) async fn put_in_place(
    host: &Host,
    snapshot: &PluginSnapshot,
    package: Option<&Package>,
) -> Result<Installation, Error> {
    let installation = match package {
        Some(package) => host.install_package(package, snapshot),
        None => host.install_plugin(snapshot),
    }?;
    if !installation.unchanged {
        let from = package.map(|it| format!(", from {}", it.locked.from)).unwrap_or_default();
        let details =
            format!("{}, sha256 {}{from}", describe(&installation.plugin), installation.sha256);
        host.record(vec![
            changed(AuditAction::PluginInstalled, &installation.plugin.id).details(details),
        ])
        .await;
    }
    Ok(installation)
}

/// What was installed and what that replaced.
pub(super) fn summary(installation: &Installation) -> Vec<String> {
    let plugin = describe(&installation.plugin);
    let first = match installation.unchanged {
        true => format!("Nothing was changed, because this is the installed {plugin}"),
        false => format!("Installed {plugin}"),
    };
    let replaced = installation.replaced.iter().map(|old| format!("Replaced {}", describe(old)));
    [first].into_iter().chain(replaced).collect()
}

pub(super) fn as_text(lines: &[String]) -> String {
    lines.iter().map(|line| flat(line) + "\n").collect()
}

fn public_key(given: &str) -> Result<PublicKey, Error> {
    let parsed =
        given.parse().or_else(|problem| std::fs::read_to_string(given).or(Err(problem))?.parse());
    // The value is not quoted, because it may be the secret key.
    parsed.map_err(|problem| {
        Error::usage(format_args!("--key is {problem}, nor a file that holds one"))
    })
}

fn describe(Installed { id, version, file, .. }: &Installed) -> String {
    let version = version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    format!("{id}{version} ({file})")
}

pub(super) fn changed(action: AuditAction, plugin: &str) -> AuditEvent {
    AuditEvent::new(actor::LOCAL, action, plugin)
}

pub(super) async fn install(
    host: &Host,
    options: &Options,
    output: &Output,
) -> Result<ExitCode, Error> {
    let Options { plugin, key, sha256, checks } = options;
    let packages = host.packages().with_progress(download_meter());
    let mut examined = match packages.parse(plugin)? {
        PackageSpec::Archive(place) => {
            let key = key.as_deref().map(public_key).transpose()?;
            checks
                .examine_package(
                    host,
                    packages.fetch_archive(&place, key, sha256.as_deref()).await?,
                )
                .await?
        }
        _ if key.is_some() || sha256.is_some() => {
            return Err(Error::usage(
                "--key and --sha256 are for an archive, whose name ends in .tar.gz",
            ));
        }
        PackageSpec::Listed { source, id, range } => {
            checks.examine_package(host, packages.fetch(&source, &id, range).await?).await?
        }
        PackageSpec::Path(path) => checks.examine_path(host, &path).await?,
    };
    if examined.passed().is_err() {
        let report = &mut examined.report;
        report.error.iter_mut().for_each(|error| error.message += "; nothing was installed");
        output.result(report, |report| report.text(&[Verdict::Fail]))?;
        report.error.iter().filter(|_| !output.json).for_each(output::report_error);
        return Ok(ExitCode::FAILURE);
    }
    let installation = examined.install(host).await?;

    let (mut lines, mut result) = (summary(&installation), json!(installation));
    if let Some(Package { locked, .. }) = &examined.package {
        result["package"] = json!(locked);
        lines.extend(locked.public_key.iter().map(|key| format!("Signed with the key {key}")));
    }
    lines.push(format!("Checks: {}", examined.report.summary()));
    if !checks.allows_effects() {
        lines.push("No turn, tool or hook was run. Add --run-turns to check those too.".to_owned());
    }
    lines.extend(installation.notes);
    result["checks"] = json!(examined.report)["checks"].take();
    output.result(&result, |_| as_text(&lines))
}

pub(super) async fn remove(host: &Host, id: &str, output: &Output) -> Result<ExitCode, Error> {
    let removal = host.remove_plugin(id)?;
    host.record(vec![changed(AuditAction::PluginRemoved, &removal.id)]).await;
    output.result(&removal, |removal| {
        removal.removed.iter().map(|old| format!("Removed {}\n", flat(describe(old)))).collect()
    })
}

pub(super) async fn enable(
    host: &Host,
    id: &str,
    on: bool,
    output: &Output,
) -> Result<ExitCode, Error> {
    let restriction = if on { host.try_enabling(id).await? } else { None };
    let switch @ PluginSwitch { id, config_file, .. } = &host.set_plugin_enabled(id, on)?;
    let (verb, action) = match on {
        true => ("Enabled", AuditAction::PluginEnabled),
        false => ("Disabled", AuditAction::PluginDisabled),
    };
    host.record(vec![changed(action, id)]).await;
    let (mut result, mut text) =
        (json!(switch), format!("{verb} {id} in {}\n", config_file.display()));
    if let Some(restriction) = restriction {
        text += &format!("Note: {restriction}.\n");
        result["restriction"] = json!(restriction);
    }
    output.result(&result, |_| text.clone())
}
