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
            let file = format!("{DLL_PREFIX}tackroom_{plugin}{DLL_SUFFIX}");
            let built = std::env::current_exe().unwrap().with_file_name(&file);
            fs::copy(built, room.home().join("plugins").join(file)).unwrap();
        }
        fs::write(room.home().join("tackroom.json"), config.to_string()).unwrap();
        // The host trusts a file's times only once they are in the past.
        std::thread::sleep(std::time::Duration::from_millis(200));
        room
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
