//! Runs a new project's GitHub workflow as a Linux runner would for a tag.
//!
//! Its commands run as they stand. GitHub's own parts are stood in for: the actions copy files, and
//! `gh` keeps the release in a folder that a web server publishes.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt as _, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::projects::succeed;
use super::web::Web;
use super::{Room, Value, json};

const GH: &str = r#"#!/bin/sh
set -eu
: "${GH_TOKEN:?}"
verb="$1 $2 $3" && shift 3
case $verb in
  'release view packages') ls "$RELEASE" ;;
  'release create packages') mkdir "$RELEASE" ;;
  'release download packages') mkdir "$4" && cp "$RELEASE"/$2 "$4" ;;
  'release upload packages') for file; do [ "$file" = --clobber ] || cp "$file" "$RELEASE"; done ;;
  *) exit 2 ;;
esac
"#;

pub struct Workflow<'a> {
    room: &'a Room,
    project: PathBuf,
    /// Where the jobs run, and where GitHub's stand-ins keep their files.
    github: PathBuf,
    /// What each `${{ … }}` stands for. Any other is empty, as on GitHub.
    context: HashMap<&'static str, String>,
    /// What the runner has in its environment.
    pub env: HashMap<String, String>,
    /// The entry of `plugins.sources` for what it publishes.
    pub source: Value,
}

impl<'a> Workflow<'a> {
    pub fn of(room: &'a Room, project: &Path) -> Self {
        let github = room.workspace.join("github");
        let name = format!("tackroom-1-{}-unknown-linux-gnu", std::env::consts::ARCH);
        fs::create_dir_all(github.join(&name).join("bin")).unwrap();
        symlink(&room.program, github.join(&name).join("bin/tackroom")).unwrap();
        let archive = "tar -czf $0.tar.gz $0 && sha256sum $0.tar.gz >$0.tar.gz.sha256";
        succeed(Command::new("sh").args(["-c", archive, &name]).current_dir(&github));
        fs::write(github.join("gh"), GH).unwrap();
        fs::set_permissions(github.join("gh"), fs::Permissions::from_mode(0o755)).unwrap();

        let key = room.tackroom(&["plugins", "keygen", "key", "--json"]).ok().json();
        let context = HashMap::from([
            ("vars.TACKROOM_RELEASE", Web::serving(github.clone()).url("tackroom-1")),
            ("secrets.TACKROOM_KEY", room.read("key").unwrap()),
            ("github.token", "made-up".to_owned()),
        ]);
        let url = Web::serving(github.join("release")).url("");
        let source = json!({ "url": url, "publicKey": key["publicKey"] });
        let env = [("PATH".to_owned(), std::env::var("PATH").unwrap())].into();
        Self { room, project: project.to_owned(), github, context, env, source }
    }

    /// Runs every job for the tag, and gives the log. An error is the log up to a step that failed.
    pub fn push(&self, tag: &str) -> Result<String, String> {
        let text = fs::read_to_string(self.project.join(".github/workflows/ci.yml")).unwrap();
        let workflow: Value = serde_norway::from_str(&text).unwrap();
        let (run, mut log) = (tempfile::tempdir_in(&self.github).unwrap(), String::new());
        let artifact = run.path().join("plugin.tar");
        for job in ["build", "publish"] {
            let [folder, temp] = ["", "-temp"].map(|end| run.path().join(format!("{job}{end}")));
            fs::create_dir(&temp).unwrap();
            for step in workflow["jobs"][job]["steps"].as_array().unwrap() {
                let action = step["uses"].as_str().and_then(|it| it.split('@').next());
                match (action, step["with"]["path"].as_str()) {
                    _ if step["if"] == "runner.os == 'Windows'" => {}
                    (Some("actions/setup-node" | "actions/setup-python"), _) => {}
                    (Some("actions/checkout"), _) => {
                        succeed(Command::new("cp").arg("-a").args([&self.project, &folder]));
                    }
                    (Some("actions/upload-artifact"), Some(path)) => {
                        match path.strip_prefix("${{ runner.temp }}/") {
                            Some(name) => fs::rename(temp.join(name), &artifact).unwrap(),
                            None => assert!(folder.join(path).exists(), "{path}"),
                        }
                    }
                    (Some("actions/download-artifact"), Some(path)) => {
                        let into = folder.join(path).join("plugin-Linux");
                        fs::create_dir_all(&into).unwrap();
                        fs::rename(&artifact, into.join("plugin.tar")).unwrap();
                    }
                    (None, _) => {
                        let mut bash = self.shell(&folder, &temp, [&workflow, step]);
                        let script = step["run"].as_str().unwrap();
                        let output = bash.arg(script).env("GITHUB_REF_NAME", tag).output().unwrap();
                        log += &String::from_utf8_lossy(&[output.stdout, output.stderr].concat());
                        if !output.status.success() {
                            return Err(log);
                        }
                    }
                    _ => panic!("no stand-in for {step}"),
                }
            }
        }
        Ok(log)
    }

    fn shell(&self, folder: &Path, temp: &Path, scopes: [&Value; 2]) -> Command {
        let added = fs::read_to_string(temp.join("path")).unwrap_or_default().replace('\n', ":");
        let path = format!("{added}{}:{}", self.github.display(), self.env["PATH"]);
        let arch = if cfg!(target_arch = "aarch64") { "ARM64" } else { "X64" };
        let mut bash = self.room.builder(folder, "bash");
        bash.args(["-eo", "pipefail", "-c"]).envs(&self.env).env("PATH", path);
        bash.envs([("RUNNER_OS", "Linux"), ("RUNNER_ARCH", arch), ("no_proxy", "127.0.0.1")]);
        bash.env("RUNNER_TEMP", temp).env("GITHUB_PATH", temp.join("path"));
        bash.env("RELEASE", self.github.join("release"));
        for (name, value) in scopes.iter().filter_map(|it| it["env"].as_object()).flatten() {
            let expression = value.as_str().unwrap().trim_matches(['$', '{', '}', ' ']);
            bash.env(name, self.context.get(expression).map_or("", String::as_str));
        }
        bash
    }

    /// Installs the newest published version of the plugin in the room's home.
    pub fn install(&self, id: &str) -> Value {
        self.room.configure(json!({ "plugins": { "sources": { "acme": self.source } } }));
        self.room.tackroom(&["plugins", "install", &format!("acme/{id}"), "--json"]).ok().json()
    }
}
