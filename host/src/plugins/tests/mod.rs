//! The loader, on real libraries that `cc` builds.

mod admission;
mod copies;
mod discovery;
mod formats;
mod reading;
mod registrations;
mod watching;

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;

/// A home with an empty plugin folder.
struct Fixture {
    root: tempfile::TempDir,
    home: Home,
}

impl Fixture {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let home = Home::new(root.path()).unwrap();
        fs::create_dir(home.plugins()).unwrap();
        Self { root, home }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn compile(&self, name: &str, source: &str, flags: &[&str]) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-w", "-o"]).arg(&path).args(["-xc", "-", "-xnone"]);
        let mut cc = cc.args(flags).stdin(Stdio::piped()).spawn().unwrap();
        cc.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(cc.wait().unwrap().success());
        path
    }

    /// Builds `plugin.c` with these manifest fields and registrations.
    fn plugin(&self, name: &str, fields: Value, register: &str) -> PathBuf {
        self.linked_plugin(name, fields, register, &[])
    }

    fn linked_plugin(&self, name: &str, fields: Value, register: &str, flags: &[&str]) -> PathBuf {
        let mark = self.path(&format!("{}.mark", fields["id"].as_str().unwrap()));
        let source = format!(
            "#define MARK {mark:?}\n#define MANIFEST {:?}\n#define REGISTER {register}\n{}",
            manifest(fields),
            include_str!("plugin.c")
        );
        self.compile(name, &source, flags)
    }

    /// What the plugin's code has done so far.
    fn marks(&self, id: &str) -> String {
        fs::read_to_string(self.path(&format!("{id}.mark"))).unwrap_or_default()
    }

    fn open(&self, config: Value) -> Plugins {
        self.open_with(config, &[], Registry::default())
    }

    fn open_with(&self, config: Value, bundled: &[Bundled], own: Registry) -> Plugins {
        Plugins::open(&serde_json::from_value(config).unwrap(), &self.home, &[], bundled, own)
    }
}

fn manifest(fields: Value) -> String {
    let mut json = json!({"name": "Test", "version": "1.0.0", "description": "", "abi": "1.0"});
    json.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    json.to_string()
}

fn filter(id: &str, runtime: &str) -> Value {
    json!({"id": id, "contracts": {"agentToolResultMiddleware": [runtime]}})
}

/// The list, as `id code` for each row.
fn rows(plugins: &Plugins) -> Vec<String> {
    let row = |row: PluginStatus| {
        format!("{} {}", row.id, row.code.map(crate::types::ErrorCode::as_str).unwrap_or("loaded"))
    };
    plugins.list().into_iter().map(row).collect()
}

fn reason(plugins: &Plugins, id: &str) -> String {
    plugins.list().into_iter().filter(|row| row.id == id).find_map(|row| row.reason).unwrap()
}

fn harnesses(registry: &Registry) -> Vec<String> {
    registry.harnesses.iter().map(|entry| format!("{}/{}", entry.plugin, entry.info.id)).collect()
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
