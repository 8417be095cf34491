//! `tackroom plugins`.

use std::process::ExitCode;

use super::output::Output;
use super::terminal::table;
use super::{check, install, packages};
use crate::admin::{PluginDetails, PluginStatus};
use crate::{Error, ErrorCode, Host};

// `display_order` interleaves the commands of the two enums in `--help`.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(super) enum Command {
    #[command(flatten)]
    WithHost(HostCommand),
    /// Start a plugin project, with a test and a CI recipe
    #[command(display_order = 2)]
    New(super::new::Options),
    /// Write the Rust SDK and the C header into a folder
    #[command(display_order = 3)]
    Sdk {
        /// A new or empty folder
        dir: std::path::PathBuf,
    },
    /// Try plugins against the rules of the ABI and the harness contract
    #[command(display_order = 5)]
    Check(check::Options),
    /// Make a key pair for signing packages
    #[command(display_order = 15, after_help = super::pack::ABOUT_PASSWORD)]
    Keygen {
        /// Where the secret key goes. The public key goes beside it, with `.pub` added
        file: std::path::PathBuf,
    },
    /// Make a signed package, and add it to the index of a folder
    #[command(display_order = 16, after_help = super::pack::ABOUT_PASSWORD)]
    Pack(super::pack::Options),
}

// The commands that need a host. Clap would show a doc comment here as the help of `plugins`.
#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(super) enum HostCommand {
    /// List every plugin with its state
    #[command(display_order = 1)]
    List,
    /// Show one plugin's manifest, hash and registrations
    #[command(display_order = 4)]
    Inspect {
        /// The plugin's id
        id: String,
    },
    /// Fetch and check a plugin, and put it in the plugin folder, in place of any with its id
    #[command(display_order = 6)]
    Install(install::Options),
    /// Delete a plugin from the plugin folder
    #[command(display_order = 7)]
    Remove {
        /// The plugin's id
        id: String,
    },
    /// Turn a plugin and its middleware on in the configuration
    #[command(display_order = 8)]
    Enable {
        /// The plugin's id
        id: String,
    },
    /// Turn a plugin off in the configuration
    #[command(display_order = 9)]
    Disable {
        /// The plugin's id
        id: String,
    },
    /// Find plugins in the configured sources
    #[command(display_order = 10)]
    Search {
        /// Words that a plugin's id, name or description must have [default: list all]
        words: Vec<String>,
    },
    /// List the installed plugins whose sources have a newer version
    #[command(display_order = 11)]
    Outdated,
    /// Install the newest version in each plugin's range
    #[command(display_order = 12)]
    Update {
        /// The plugins' ids [default: all that came from a source]
        ids: Vec<String>,
        #[command(flatten)]
        checks: install::Checks,
    },
    /// Go back to the package that was installed before the current one
    #[command(display_order = 13)]
    Rollback {
        /// The plugin's id
        id: String,
    },
    /// Make the plugin folder hold exactly what plugins.lock lists
    #[command(display_order = 14)]
    Sync(install::Checks),
}

pub(super) async fn plugins(
    host: &Host,
    command: HostCommand,
    output: &Output,
) -> Result<ExitCode, Error> {
    match command {
        HostCommand::List => output.result(&host.plugins().await, |all| list(all)),
        HostCommand::Inspect { id } => {
            let details = host.plugin(&id).await.ok_or_else(|| {
                let message =
                    format!("there is no plugin {id:?}; `tackroom plugins list` shows them all");
                Error::new(ErrorCode::PluginNotFound, message)
            })?;
            output.result(&details, inspect)
        }
        HostCommand::Install(options) => install::install(host, &options, output).await,
        HostCommand::Search { words } => packages::search(host, &words, output).await,
        HostCommand::Outdated => packages::outdated(host, output).await,
        HostCommand::Update { ids, checks } => packages::update(host, &ids, &checks, output).await,
        HostCommand::Rollback { id } => packages::rollback(host, &id, output).await,
        HostCommand::Sync(checks) => packages::sync(host, &checks, output).await,
        HostCommand::Remove { id } => install::remove(host, &id, output).await,
        HostCommand::Enable { id } => install::enable(host, &id, true, output).await,
        HostCommand::Disable { id } => install::enable(host, &id, false, output).await,
    }
}

fn version(status: &PluginStatus) -> String {
    status.version.as_ref().map_or("-".to_owned(), ToString::to_string)
}

fn file(status: &PluginStatus) -> String {
    status.file.as_ref().map_or("(bundled)".to_owned(), |file| file.display().to_string())
}

/// Removes line breaks, so that a plugin's text cannot imitate a line of the host's, such as the
/// hash.
fn flat(text: &str) -> String {
    text.replace('\n', " ")
}

fn list(all: &[PluginStatus]) -> String {
    let rows = all
        .iter()
        .map(|status| [status.id.clone(), version(status), status.state.to_string(), file(status)]);
    let reasons: String = all
        .iter()
        .filter(|status| status.reason.is_some())
        .map(|status| format!("\n{}", flat(&status.to_string())))
        .collect();
    let table = table(["ID", "VERSION", "STATE", "FILE"], rows);
    if reasons.is_empty() { table } else { table + &reasons + "\n" }
}

fn inspect(details: &PluginDetails) -> String {
    let PluginDetails { status, manifest, registrations, .. } = details;
    let of_manifest = |field: fn(&_) -> String| manifest.as_ref().map(field).unwrap_or_default();
    let acp = manifest.as_ref().and_then(|manifest| manifest.acp.as_ref());
    let of_acp = |field: fn(&_) -> String| acp.map(field).unwrap_or_default();
    let count = |count: usize| if count == 0 { String::new() } else { count.to_string() };
    let runtimes = of_manifest(|manifest| manifest.contracts.middleware.join(", "));
    let has_only_hooks =
        registrations.middleware == 0 && manifest.as_ref().is_some_and(|it| it.declares_hooks());
    let lines = [
        ("id", status.id.clone()),
        ("name", of_manifest(|manifest| manifest.name.clone())),
        ("description", of_manifest(|manifest| manifest.description.clone())),
        ("version", version(status)),
        ("abi", of_manifest(|manifest| manifest.abi.clone())),
        ("command", of_acp(|acp| format!("{} {}", acp.command, acp.args.join(" ")))),
        ("native tools", of_acp(|acp| acp.native_tools.clone())),
        ("state", status.state.to_string()),
        ("reason", status.reason.clone().unwrap_or_default()),
        ("file", file(status)),
        ("runs", details.isolation.unwrap_or_default().to_owned()),
        ("sha256", details.sha256.clone().unwrap_or_default()),
        ("harnesses", registrations.harnesses.join(", ")),
        ("providers", registrations.providers.join(", ")),
        ("tools", registrations.tools.join(", ")),
        ("requires", of_manifest(|manifest| manifest.requires.join(", "))),
        ("middleware for", if has_only_hooks { String::new() } else { runtimes }),
        ("guards", count(registrations.guards)),
        ("prompt hooks", count(registrations.prompt_hooks)),
        ("agent_end hooks", count(registrations.hooks)),
        (
            "config schema",
            of_manifest(|manifest| {
                manifest.config_schema.as_ref().map(ToString::to_string).unwrap_or_default()
            }),
        ),
    ];
    let shown = lines.iter().filter(|(_, value)| !value.is_empty());
    shown.map(|(label, value)| format!("{label:<17}{}\n", flat(value))).collect()
}
