//! `tackroom plugins search`, `outdated`, `update`, `rollback` and `sync`.

use std::process::ExitCode;

use serde_json::json;

use super::install::{Checks, as_text, changed, put_in_place, summary};
use super::output::Output;
use super::progress::download_meter;
use super::terminal::{self, flat, table};
use crate::access::AuditAction;
use crate::admin::{Installation, Outdated, PluginSnapshot, SourceFailure, SyncStep};
use crate::{Error, ErrorCode, Host};

/// Warns of each source that cannot be used. If that `is_fatal`, the first of them is an error.
fn report(failures: Vec<SourceFailure>, is_fatal: bool) -> Result<(), Error> {
    let mut failures = failures.into_iter().map(|(source, error)| {
        error.reworded(format_args!("the source {source:?} cannot be used: {error}"))
    });
    let fatal = is_fatal.then(|| failures.next()).flatten();
    failures.for_each(|error| terminal::report("warning", error));
    fatal.map_or(Ok(()), Err)
}

pub(super) async fn search(
    host: &Host,
    words: &[String],
    output: &Output,
) -> Result<ExitCode, Error> {
    let (found, failures) = host.packages().search(words).await?;
    report(failures, found.is_empty())?;
    output.result(&found, |found| {
        if found.is_empty() {
            return "No plugin matches.\n".to_owned();
        }
        let rows = found.iter().map(|it| {
            let installed = it.installed.as_ref().map_or("-".to_owned(), ToString::to_string);
            [
                format!("{}/{}", it.source, it.id),
                it.version.to_string(),
                installed,
                flat(&it.description),
            ]
        });
        let problems = Vec::from_iter(found.iter().filter_map(|it| it.problem.clone()));
        table(["PLUGIN", "VERSION", "INSTALLED", "DESCRIPTION"], rows) + &as_text(&problems)
    })
}

pub(super) async fn outdated(host: &Host, output: &Output) -> Result<ExitCode, Error> {
    let (outdated, failures) = host.packages().outdated(&[]).await?;
    // A list that lacks a source must not pass for the whole.
    report(failures, true)?;
    output.result(&outdated, |outdated| {
        if outdated.is_empty() {
            return "Every plugin from a source is up to date.\n".to_owned();
        }
        let rows = outdated.iter().map(|it| {
            let [installed, wanted, latest] =
                [&it.installed, &it.wanted, &it.latest].map(ToString::to_string);
            [it.id.clone(), installed, wanted, latest, it.source.clone()]
        });
        table(["ID", "INSTALLED", "WANTED", "LATEST", "SOURCE"], rows)
    })
}

fn describe(installations: &[Installation]) -> Vec<String> {
    installations.iter().flat_map(|it| summary(it).into_iter().chain(it.notes.clone())).collect()
}

/// One plugin's failure does not hold the others back.
pub(super) async fn update(
    host: &Host,
    ids: &[String],
    checks: &Checks,
    output: &Output,
) -> Result<ExitCode, Error> {
    let packages = host.packages().with_progress(download_meter());
    let (outdated, failures) = packages.outdated(ids).await?;
    let (mut updated, mut held_back, mut errors) = (Vec::new(), Vec::new(), Vec::new());
    for plugin @ Outdated { id, source, installed, latest, wanted, .. } in &outdated {
        let updating = async {
            let Some(package) = packages.fetch_update(plugin).await? else { return Ok(None) };
            checks.examine_package(host, package).await?.install(host).await.map(Some)
        };
        match updating.await {
            Ok(installation) => updated.extend(installation),
            Err(error) if error.code() == ErrorCode::Cancelled => return Err(error),
            Err(error) => {
                errors.push(error.reworded(format_args!("{id} stays at {installed}: {error}")))
            }
        }
        held_back.extend((latest > wanted).then(|| {
            format!("{id} {latest} is outside the plugin's range; `tackroom plugins install {source}/{id}` takes it")
        }));
    }
    errors.extend(report(failures, true).err());
    let mut lines = [describe(&updated), held_back].concat();
    if let Some(error) = errors.pop() {
        lines.iter().for_each(|line| terminal::note(flat(line)));
        errors.iter().for_each(|error| terminal::report("error", error));
        return Err(error);
    }
    lines.extend(lines.is_empty().then(|| "Every plugin from a source is up to date.".to_owned()));
    output.result(&json!({ "updated": updated }), |_| as_text(&lines))
}

/// The package has been checked and has run here, so it is only verified again.
pub(super) async fn rollback(host: &Host, id: &str, output: &Output) -> Result<ExitCode, Error> {
    let package = host.packages().with_progress(download_meter()).fetch_earlier(id).await?;
    let installation =
        put_in_place(host, &PluginSnapshot::take(package.path())?, Some(&package)).await?;
    let mut lines = describe(std::slice::from_ref(&installation));
    let range = package
        .locked
        .range
        .as_ref()
        .map_or("any newer version".to_owned(), |it| format!("the newest of {it}"));
    lines
        .extend(package.locked.source.is_some().then(|| format!("The next update takes {range}.")));
    output.result(&installation, |_| as_text(&lines))
}

/// Everything is fetched and checked before anything is changed.
pub(super) async fn sync(host: &Host, checks: &Checks, output: &Output) -> Result<ExitCode, Error> {
    let (packages, mut due, mut unchanged) =
        (host.packages().with_progress(download_meter()), Vec::new(), Vec::new());
    for step in packages.plan_sync().await? {
        match step {
            SyncStep::Keep(id) => unchanged.push(id),
            SyncStep::Install(package) => due.push(checks.examine_package(host, *package).await?),
            SyncStep::Copy { path, sha256 } => {
                // The checks run the plugin's code, so its hash comes first, and again afterwards.
                let is_locked = |snapshot: &PluginSnapshot| {
                    let why = format_args!(
                        "{} is no longer the plugin that plugins.lock pins as {sha256}",
                        path.display()
                    );
                    (snapshot.sha256() == sha256)
                        .then_some(())
                        .ok_or_else(|| Error::new(ErrorCode::HashMismatch, why))
                };
                is_locked(&PluginSnapshot::take(&path)?)?;
                let examined = checks.examine_path(host, &path).await?;
                is_locked(examined.passed()?)?;
                due.push(examined);
            }
        }
    }
    due.iter().try_for_each(|examined| host.check_plugin_fits(examined.passed()?))?;
    let mut installed = Vec::new();
    for examined in due {
        installed.push(examined.install(host).await?);
    }
    let removed = packages.set_aside_unlisted()?;
    host.record(removed.iter().map(|it| changed(AuditAction::PluginRemoved, &it.id)).collect())
        .await;

    let mut lines = describe(&installed);
    lines.extend(removed.iter().map(|it| {
        format!("Moved {} to {}, because plugins.lock does not list it", it.id, it.file)
    }));
    lines.push("The plugin folder holds what plugins.lock lists.".to_owned());
    output.result(
        &json!({ "installed": installed, "removed": removed, "unchanged": unchanged }),
        |_| as_text(&lines),
    )
}
