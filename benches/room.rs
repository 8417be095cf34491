//! A scratch home for a benchmark.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

pub struct Room {
    /// Under the target folder, since the system's temporary one may not be on a disk.
    scratch: tempfile::TempDir,
}

impl Room {
    /// A home with the libraries of these crates installed.
    pub fn new(plugins: &[&str], config: Value) -> Self {
        let room = Self { scratch: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap() };
        fs::create_dir_all(room.home().join("plugins")).unwrap();
        fs::create_dir(room.workspace()).unwrap();
        for plugin in plugins {
            let built = library(plugin);
            fs::copy(&built, room.home().join("plugins").join(built.file_name().unwrap())).unwrap();
        }
        fs::write(room.home().join("tackroom.json"), config.to_string()).unwrap();
        settle();
        room
    }

    /// Installs a crate's library many times, each under an id of its own as long as `id`.
    pub fn install_copies(&self, plugin: &str, id: &str, count: usize) {
        let mut bytes = fs::read(library(plugin)).unwrap();
        let field = format!(r#""id":"{id}""#);
        let at = bytes.windows(field.len()).position(|it| it == field.as_bytes()).unwrap();
        for number in 0..count {
            let id = format!("{number:0width$}", width = id.len());
            bytes[at..at + field.len()].copy_from_slice(format!(r#""id":"{id}""#).as_bytes());
            fs::write(self.home().join(format!("plugins/{id}{DLL_SUFFIX}")), &bytes).unwrap();
        }
        settle();
    }

    pub fn home(&self) -> PathBuf {
        self.scratch.path().join("home")
    }

    pub fn workspace(&self) -> PathBuf {
        self.scratch.path().join("workspace")
    }

    /// A host in this process.
    pub fn host(&self) -> tackroom::Host {
        tackroom::Host::builder().home(self.home()).build().unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tackroom"));
        command.args(arguments).current_dir(self.workspace()).stdin(Stdio::null());
        command.env_clear().env("TACKROOM_HOME", self.home());
        command
    }
}

fn library(plugin: &str) -> PathBuf {
    let file = format!("{DLL_PREFIX}tackroom_{plugin}{DLL_SUFFIX}");
    std::env::current_exe().unwrap().with_file_name(file)
}

/// The host trusts a file's times only once they are in the past.
pub fn settle() {
    std::thread::sleep(std::time::Duration::from_millis(200));
}
