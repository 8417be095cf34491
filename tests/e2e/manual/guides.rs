//! Runs each guide as a reader would, in one shell.
//!
//! In a `console` block, `$ ` begins a command, and the lines after it must be among its output. `…`
//! stands for any text. A block after `<!-- file: PATH -->` is saved as that file. The guides'
//! provider is pointed at a scripted model, and their server at a free port.

use std::net::TcpListener;

use super::*;
use crate::support::model::{ModelServer, Reply};
use crate::support::projects::AGE_SDK;

const END: &str = "@end ";

struct Step {
    command: String,
    output: Vec<String>,
}

fn steps(page: &str, model: &ModelServer) -> Vec<Step> {
    let save = |path: &str, text: &str| {
        let mut text = text.to_owned();
        if path.ends_with("tackroom.json") {
            let mut config: Value = json5::from_str(&text).unwrap();
            config["models"]["providers"]["anthropic"] =
                json!({ "baseUrl": model.url(), "apiKey": "${ANTHROPIC_API_KEY}" });
            config["agents"]["defaults"]["model"] = json!("anthropic/claude-sonnet-5-6");
            text = format!("{config}\n");
        }
        Step {
            command: format!("mkdir -p $(dirname {path}) && cat >{path} <<'EOF'\n{text}EOF"),
            output: Vec::new(),
        }
    };
    let mut steps = vec![save("~/.tackroom/tackroom.json", "{}")];
    for block in Regex::new(r"(?s)(?:<!-- file: (\S+) -->\n)?```(\w+)\n(.*?)```")
        .unwrap()
        .captures_iter(page)
    {
        match (block.get(1), &block[2]) {
            (Some(path), _) => steps.push(save(path.as_str(), &block[3])),
            (None, "console") => {
                for line in block[3].replace("\\\n", "").lines() {
                    match line.strip_prefix("$ ") {
                        Some(command) => {
                            steps.push(Step { command: command.to_owned(), output: Vec::new() })
                        }
                        None => steps.last_mut().unwrap().output.push(line.to_owned()),
                    }
                }
            }
            _ => {}
        }
    }
    steps
}

fn follow(guide: &str, replies: impl IntoIterator<Item = Reply>) {
    let (room, model) = (Room::new(), ModelServer::start(replies));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let page = read_all(&format!("docs/guides/{guide}.md")).remove(0).1;
    let steps = steps(&page.replace("127.0.0.1:8737", &address), &model);
    assert!(steps.iter().any(|step| !step.output.is_empty()));
    // Projects share one folder of builds, so that the SDK's dependencies are compiled once.
    let mut script = format!(
        r#"exec 2>&1
        share() {{ mkdir -p "$CARGO_TARGET_DIR" && ln -sfn "$CARGO_TARGET_DIR" target && {AGE_SDK}; }}
        cargo() {{ share && command cargo "$@"; }}
        status() {{ return "$1"; }}
        "#
    );
    for Step { command, .. } in &steps {
        script += &match command.as_str() {
            "tackroom serve" => format!(
                "{command} --listen {address} >said 2>log & trap 'kill $!; wait' EXIT
                until grep listening said; do kill -0 $! && sleep 0.1 || break; done"
            ),
            _ => command.clone(),
        };
        script += &format!("\nlast=$?; echo \"\n{END}$last\"; status $last\n");
    }
    let mut bash = room.builder(&room.workspace, "bash");
    let kept = bash.get_envs().map(|(name, value)| (name.to_owned(), value.unwrap().to_owned()));
    let kept = Vec::from_iter(kept.filter(|(name, _)| name != "TACKROOM_HOME"));
    let of_rust = [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")].map(|(name, usual)| {
        (name, std::env::var_os(name).map_or(std::env::home_dir().unwrap().join(usual), Into::into))
    });
    bash.env_clear()
        .envs(kept)
        .envs(of_rust)
        .env("HOME", &room.home)
        .env("TACKROOM_TIME_LIMITS", LONG_LIMITS);
    bash.env("OLLAMA_HOST", local::no_server())
        .args(["-c", &script])
        .stdin(std::process::Stdio::null());
    let said = String::from_utf8(bash.output().unwrap().stdout).unwrap();

    let mut rest = said.as_str();
    for (at, Step { command, output }) in steps.iter().enumerate() {
        let (printed, after) = rest.split_once(END).expect(command);
        let may_fail = steps.get(at + 1).is_some_and(|next| next.command == "echo $?");
        assert!(after.starts_with("0\n") || may_fail, "`{command}` failed:\n{printed}");
        for line in output {
            let pattern = format!("(?m)^{}$", regex::escape(line).replace('…', ".*"));
            assert!(
                Regex::new(&pattern).unwrap().is_match(printed),
                "`{command}` did not print {line:?}:\n{printed}"
            );
        }
        rest = after.split_once('\n').unwrap().1;
    }
}

#[test]
fn an_agent_fixes_a_bug_in_a_repository() {
    let fix = json!({ "path": "cart.py", "oldText": "prices[1:]", "newText": "prices" });
    follow(
        "your-repository",
        [
            Reply::call("grep", json!({ "pattern": "def total" })),
            Reply::text("In cart.py."),
            Reply::call("edit", fix).and_call("exec", json!({ "command": "python3 test_cart.py" })),
            Reply::text("It passes."),
        ],
    );
}

#[test]
fn an_author_ships_a_harness() {
    follow("ship-a-harness", []);
}

#[test]
fn an_operator_runs_a_server() {
    follow("operate-a-server", [Reply::text("Hello.")]);
}

#[test]
fn a_job_checks_plugins() {
    follow("check-plugins-in-ci", []);
}
