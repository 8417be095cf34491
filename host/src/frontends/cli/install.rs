//! `tackroom plugins install`, `remove`, `enable` and `disable`.

use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::json;

use super::check::{RunOptions, Scope};
use super::output::{self, Output};
use super::terminal::flat;
use crate::access::{AuditAction, AuditEvent, actor};
use crate::admin::{Installed, PluginSwitch};
use crate::check::{Report, Verdict};
use crate::{Error, Host};

#[derive(clap::Args)]
pub(super) struct Options {
    /// A plugin's library, or its folder
    path: PathBuf,
    /// Also check turns, tools and hooks, which may cost money; --model and --prompt imply it
    #[arg(long)]
    run_turns: bool,
    #[command(flatten)]
    run_options: RunOptions,
}

fn describe(Installed { id, version, file, .. }: &Installed) -> String {
    let version = version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    format!("{id}{version} ({file})")
}

fn changed(action: AuditAction, plugin: &str) -> AuditEvent {
    AuditEvent::new(actor::LOCAL, action, plugin)
}

pub(super) async fn install(
    host: &Host,
    options: &Options,
    output: &Output,
) -> Result<ExitCode, Error> {
    let allows_effects = options.run_turns || options.run_options.asks_for_turns();
    let scope = Scope { allows_effects, ..Scope::default() };
    let mut checked = options.run_options.run(&options.path, &scope).await?;
    let mut report = Report::new(std::mem::take(&mut checked.findings), scope.is_strict);
    let Some(snapshot) = checked.snapshot.as_ref().filter(|_| report.error.is_none()) else {
        report.error.iter_mut().for_each(|error| error.message += "; nothing was installed");
        output.result(&report, |report| report.text(&[Verdict::Fail]))?;
        report.error.iter().filter(|_| !output.json).for_each(output::report_error);
        return Ok(ExitCode::FAILURE);
    };
    let installation = host.install_plugin(snapshot)?;

    let plugin = describe(&installation.plugin);
    if !installation.unchanged {
        let event = changed(AuditAction::PluginInstalled, &installation.plugin.id);
        host.record(vec![event.details(format!("{plugin}, sha256 {}", installation.sha256))]).await;
    }
    let mut lines = vec![match installation.unchanged {
        true => format!("Nothing was changed, because this is the installed {plugin}"),
        false => format!("Installed {plugin}"),
    }];
    lines.extend(installation.replaced.iter().map(|old| format!("Replaced {}", describe(old))));
    lines.push(format!("Checks: {}", report.summary()));
    if !allows_effects {
        lines.push("No turn, tool or hook was run. Add --run-turns to check those too.".to_owned());
    }
    lines.extend(installation.notes.iter().cloned());
    let mut result = json!(installation);
    result["checks"] = json!(report)["checks"].take();
    output.result(&result, |_| lines.iter().map(|line| flat(line) + "\n").collect())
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
