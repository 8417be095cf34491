//! Checks of each step from the file to a registered instance.

use std::time::Duration;

use tackroom_abi::HOST_TABLES;

use crate::host::check::subject::{
    CALL_LIMIT, HostAge, Step, cannot_run, fail, in_background, not_applicable,
};
use crate::host::check::{Job, spelling};
use crate::plugins::Refusal;
use crate::plugins::abi::{StartError, load_only};

/// Fails if the host would refuse the file for a reason that belongs to `check`, which is one of
/// the first five checks.
fn check_refusal(job: &Job, check: &str) -> Step {
    use Refusal::*;
    let candidate = job.candidate();
    let entry = if job.is_acp { Ok(()) } else { candidate.entry().map(drop) };
    let refusal = match (entry, candidate.manifest()) {
        // Another ABI may use another entry symbol, so report the version before the symbol.
        (_, Err(refusal @ AbiMismatch(_))) | (Err(refusal), _) | (_, Err(refusal)) => refusal,
        (_, Ok(manifest)) => match manifest.check_host() {
            Ok(()) => return Ok(()),
            Err(refusal) => refusal,
        },
    };
    let blamed = match refusal {
        AbiMismatch(_) | HostMismatch { .. } => "versions",
        MissingTable(_) => "requires",
        _ if job.is_acp => "manifest",
        NoManifest | SeveralManifests(_) | MissingEntry(_) => "symbols",
        BadManifest(_) => "manifest",
        _ => "library",
    };
    if blamed == check { fail(refusal) } else { Ok(()) }
}

pub fn library(job: &'static Job) -> Step {
    check_refusal(job, "library")
}

pub fn symbols(job: &'static Job) -> Step {
    check_refusal(job, "symbols")
}

pub fn manifest(job: &'static Job) -> Step {
    if let Some(misspelling) =
        job.candidate().manifest_json().and_then(|it| spelling::in_manifest(&it))
    {
        return fail(format_args!("its manifest has {misspelling}"));
    }
    check_refusal(job, "manifest")
}

pub fn versions(job: &'static Job) -> Step {
    check_refusal(job, "versions")
}

pub fn requires(job: &'static Job) -> Step {
    let Err(Refusal::MissingTable(name)) = job.manifest()?.check_host() else { return Ok(()) };
    let tables: Vec<_> = HOST_TABLES.iter().map(|table| table.to_string_lossy()).collect();
    fail(format_args!(
        "`requires` names {name:.80?}, which is no table of this host; its tables are {}",
        tables.join(", ")
    ))
}

pub fn files(job: &'static Job) -> Step {
    job.copy().map(drop)
}

pub fn config(job: &'static Job) -> Step {
    let manifest = job.manifest()?;
    // The host compiles a schema only when it has to.
    if let Some(Err(error)) = manifest.config_schema.as_ref().map(super::extensions::validator) {
        return fail(format_args!("its `configSchema` is invalid: {error}"));
    }
    match manifest.check_config(&job.config()) {
        Err(Refusal::BadConfig(problem)) if job.config.is_none() => {
            cannot_run(format_args!("it needs a configuration; give --plugin-config ({problem})"))
        }
        checked => Ok(checked?),
    }
}

pub fn load(job: &'static Job) -> Step {
    let (library, entry) = (job.copy()?, job.candidate().entry()?);
    Ok(in_background(move || load_only(library, &entry)).wait("loading it", CALL_LIMIT)??)
}

pub fn entry(job: &'static Job) -> Step {
    match job.try_start(HostAge::Current)? {
        Ok(_) | Err(StartError::Layout { .. } | StartError::Registration(_)) => Ok(()),
        Err(error) => fail(format_args!(
            "{error} (it gets no configuration or keys but from --plugin-config, --config and --env)"
        )),
    }
}

pub fn layout(job: &'static Job) -> Step {
    match job.try_start(HostAge::Current)? {
        Ok(subject) if subject.plugin.has_layouts() => Ok(()),
        Ok(_) => not_applicable("it offers no layouts, as only Rust plugins do"),
        Err(error @ StartError::Layout { .. }) => fail(error),
        Err(_) => cannot_run("the check `registration` failed"),
    }
}

pub fn registration(job: &'static Job) -> Step {
    match job.try_start(HostAge::Current)? {
        Err(StartError::Layout { .. }) => return cannot_run("the check `layout` failed"),
        started => started?.plugin.registry()?,
    };
    // Give any thread that the entry started the time to register too late.
    std::thread::sleep(Duration::from_millis(100));
    Ok(())
}

pub fn declarations(job: &'static Job) -> Step {
    Ok(job.manifest()?.check_registrations(&job.start()?.plugin.registry()?)?)
}

pub fn unknown_tables(job: &'static Job) -> Step {
    let plugin = job.enter(HostAge::Current)??.plugin;
    for name in [c"unknown/1", c"", c"harness", c"harness/1000", c"middleware/1000", c"tool/1000"] {
        match plugin.has_table(name) {
            Some(false) => {}
            Some(true) => return fail(format_args!("`get_table` gave a table for {name:?}")),
            None => return fail("its entry left `get_table` null"),
        }
    }
    Ok(())
}

pub fn unknown_fields(job: &'static Job) -> Step {
    job.try_start(HostAge::Newer)?
        .map(drop)
        .or_else(|error| fail(format_args!("with unknown fields in `info`, {error}")))
}
