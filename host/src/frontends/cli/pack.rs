//! `tackroom plugins keygen` and `pack`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::install::as_text;
use super::output::Output;
use crate::Error;
use crate::admin::{self, KeyPair, Packed, SigningKey};

pub(super) const ABOUT_PASSWORD: &str =
    "If the variable TACKROOM_KEY_PASSWORD is set, it is the password of the secret key.";

#[derive(clap::Args)]
pub(super) struct Options {
    /// The plugin's library or folder, once for each platform
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The secret key that `plugins keygen` or `minisign -G` wrote
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The folder that is to be published. It may hold an index already
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

/// CI systems set a secret that they do not have to the empty string.
fn password() -> Option<String> {
    std::env::var("TACKROOM_KEY_PASSWORD").ok().filter(|password| !password.is_empty())
}

pub(super) fn keygen(file: &Path, output: &Output) -> Result<ExitCode, Error> {
    output.result(&KeyPair::generate(file, password())?, |pair| {
        as_text(&[
            format!(
                "Wrote the secret key to {}. Keep it out of your repository.",
                pair.secret_key_file.display()
            ),
            format!(
                "Wrote the public key to {}. Give it to operators:",
                pair.public_key_file.display()
            ),
            pair.public_key.to_string(),
        ])
    })
}

pub(super) fn pack(
    Options { paths, key, out }: &Options,
    output: &Output,
) -> Result<ExitCode, Error> {
    output.result(&admin::pack(paths, &SigningKey::read(key, password)?, out)?, describe)
}

fn describe(Packed { listed, path, public_key, left_out, limits, .. }: &Packed) -> String {
    let (id, version) = (&listed.release.id, &listed.release.version);
    let platforms = Vec::from_iter(listed.release.platforms.keys().map(String::as_str)).join(", ");
    let mut lines = vec![
        format!(
            "Packed {id} {version} for {platforms} as {}, and added it to the index.",
            path.display()
        ),
        format!("SHA-256: {}", listed.sha256),
        format!("Public key: {public_key}"),
    ];
    lines.extend(
        left_out
            .iter()
            .map(|file| format!("Left out {}, which is not to be published", file.display())),
    );
    lines.extend(limits.iter().map(|limit| format!("Limit on {limit}")));
    as_text(&lines)
}
