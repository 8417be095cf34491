//! The shell that runs a command line, and what it is given.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::Stdio;

use tackroom_plugin_api::process::inherited_environment;
use tokio::process::{ChildStdout, Command};

use crate::tools::Secrets;

pub(super) fn command(line: &str, workspace: &Path, secrets: &Secrets) -> Command {
    let is_harmless = |(name, value): &(OsString, OsString)| {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let has_login = name.to_ascii_uppercase().ends_with("_PROXY") && value.contains('@');
        !has_login && !secrets.is_in_variable(&name, &value)
    };
    let mut command = shell(line);
    command.env_clear().envs(inherited_environment(&[]).into_iter().filter(is_harmless));
    command.current_dir(workspace).stdin(Stdio::null());
    command
}

/// Gives standard output and standard error one pipe, which keeps their order.
pub(super) fn merge_output(command: &mut Command) -> io::Result<ChildStdout> {
    #[cfg(unix)]
    use std::os::fd::OwnedFd as Owned;
    #[cfg(windows)]
    use std::os::windows::io::OwnedHandle as Owned;

    let (reader, writer) = io::pipe()?;
    command.stdout(writer.try_clone()?).stderr(writer);
    ChildStdout::from_std(Owned::from(reader).into())
}

/// Models write for bash, so that comes first.
#[cfg(unix)]
fn shell(line: &str) -> Command {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/bin".into()]);
    let bash =
        folders.map(|folder| folder.join("bash")).find(|it| it.is_absolute() && it.is_file());
    let mut command = Command::new(bash.unwrap_or_else(|| "/bin/sh".into()));
    command.args(["-c", "--", line]);
    command
}

#[cfg(windows)]
fn shell(line: &str) -> Command {
    let mut command = Command::new(std::env::var_os("COMSPEC").unwrap_or_else(|| "cmd".into()));
    // With `/s`, cmd takes off the outer quotes and reads the rest as it stands.
    command.args(["/d", "/s", "/c"]).raw_arg(format!("\"{line}\""));
    command
}
