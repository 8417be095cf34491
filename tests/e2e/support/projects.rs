//! Plugin projects, built as their authors would build them.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Room, Value, json};

/// A folder that outlives the test run, so that slow builds are paid for once.
pub fn cache(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// Runs a build to its end, however long that takes, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "{command:?}\n{stdout}\n{stderr}");
    stdout.into_owned()
}

/// Makes a project's copy of the SDK as old as the command that wrote it, so that Cargo takes
/// another project's build of it.
pub const AGE_SDK: &str =
    r#"find . -path './tackroom-sdk/*' -exec touch -r "$(command -v tackroom)" {} +"#;

impl Room {
    /// Runs `plugins new`, and returns the project's folder.
    pub fn new_project(&self, folder: &str, language: &str) -> PathBuf {
        self.tackroom(&["plugins", "new", folder, "--lang", language]).ok();
        let project = self.workspace.join(folder);
        succeed(self.builder(&project, "sh").args(["-c", AGE_SDK]));
        project
    }

    /// A program to run in `folder`, with the command under test on its path and no network.
    pub fn builder(&self, folder: &Path, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let tackroom = Path::new(env!("CARGO_BIN_EXE_tackroom")).parent().unwrap().to_owned();
        let inherited = std::env::var_os("PATH").unwrap();
        let path = [tackroom].into_iter().chain(std::env::split_paths(&inherited));
        let mut command = Command::new(program);
        command.current_dir(folder).env("PATH", std::env::join_paths(path).unwrap());
        command.env("TACKROOM_HOME", &self.home).env("CARGO_NET_OFFLINE", "true");
        command.env("CARGO_TARGET_DIR", cache("projects"));
        command
    }

    /// Asserts the reply of the installed plugin `id`, in the host's process and in a worker.
    #[track_caller]
    pub fn assert_replies(&self, id: &str, provider: &str, prompt: &str, reply: &str) {
        for isolation in ["in-process", "worker"] {
            self.entry(id, json!({ "isolation": isolation }));
            let result = self.prompt(provider, prompt).ok().json();
            assert_eq!([&result["harness"], &result["text"]], [id, reply], "{isolation}");
        }
    }

    /// Asserts that `plugins check` finds no fault, and got as far as running attempts.
    #[track_caller]
    pub fn assert_conforms(&self, library: &Path) {
        let report = succeed(self.command(&["plugins", "check", "--json"]).arg(library));
        let report: Value = serde_json::from_str(&report).unwrap();
        let checks = report["checks"].as_array().unwrap();
        assert!(
            checks.iter().filter(|check| check["result"] == "pass").count() >= 20,
            "{report:#}"
        );
    }
}
