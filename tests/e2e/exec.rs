//! The tool `exec`: its result, its environment, its sandbox and the end of its processes.

#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::process::Signal;

use crate::support::*;

/// Leaves a child, a daemon and one that ignores `SIGTERM`, and lists them with its own keeper.
const FAMILY: &str = r#"
    sleep 300 & echo $! $$ $PPID > pids
    (setsid sh -c 'trap "" TERM; sleep 300 & echo $! $$ >> pids; touch ready; wait' &)
    until [ -e ready ]; do sleep 0.01; done
"#;

fn room() -> Room {
    let mut room = Room::scripted();
    room.set_env("PATH", "/usr/local/bin:/usr/bin:/bin");
    room
}

fn exec(command: &str) -> Value {
    json!([{ "tool": "exec", "args": { "command": command } }])
}

fn run(room: &Room, command: &str, options: &[&str]) -> String {
    room.play(exec(command), &[&["--yes"], options].concat()).text()
}

fn set_mode(room: &Room, mode: &str) {
    room.configure(json!({ "agents": { "defaults": { "sandbox": { "mode": mode } } } }));
}

#[track_caller]
fn assert_refused(room: &Room, command: &str, options: &[&str]) {
    let told = run(room, command, options);
    let is_refusal = told.contains("Permission denied") || told.contains("not permitted");
    assert!(is_refusal && !told.ends_with("[exit status 0]"), "{command}: {told}");
}

#[track_caller]
fn assert_family_ends(room: &Room) {
    let pids = room.read("pids").unwrap();
    assert_eq!(pids.split_whitespace().count(), 5, "{pids}");
    // A keeper whose host is gone is left to init, which in a container may never reap it.
    let is_gone = |pid: &str| {
        fs::read_to_string(format!("/proc/{pid}/stat"))
            .map_or(true, |stat| stat.contains("(process-keeper) Z"))
    };
    wait_until("every process has ended", || pids.split_whitespace().all(is_gone));
}

#[test]
fn the_result_is_both_streams_in_order_and_how_the_command_ended() {
    let room = room();
    let told = run(&room, "echo a; echo b >&2; cat; [[ -t 0 ]] || printf c; exit 3", &[]);
    assert_eq!(told, "a\nb\nc\n[exit status 3]");
    assert_eq!(run(&room, "pwd", &[]), format!("{}\n[exit status 0]", room.workspace.display()));
    assert_eq!(run(&room, "kill -9 0", &["--session", "s"]), "[ended by signal: 9 (SIGKILL)]");
    assert_eq!(room.session("s")["messages"][2]["isError"], true);
    assert_eq!(run(&room, "yes | head -1 > /dev/stderr", &[]), "y\n[exit status 0]");
}

#[test]
fn a_command_needs_a_yes() {
    let room = room();
    assert!(room.play(exec("touch ran"), &[]).text().contains("nobody to ask"));
    assert_eq!(room.read("ran"), None);
}

#[test]
fn a_flood_keeps_its_start_and_its_end() {
    let told = run(&room(), "echo first; yes middle | head -c 70000000; echo last", &[]);
    assert!(told.starts_with("first\nmiddle\n") && told.len() <= 153_600);
    assert!(told.ends_with("middle\nlast\n[70000011 bytes of output in all]\n[exit status 0]"));
}

#[test]
fn at_its_time_limit_a_command_is_ended_and_its_output_so_far_is_kept() {
    let room = room();
    let args = json!({ "command": format!("{FAMILY} echo begun; wait"), "timeoutSeconds": 5 });
    let told = room.play(json!([{ "tool": "exec", "args": args }]), &["--yes"]).text();
    assert!(told.starts_with("begun\n[timed out after 5s"), "{told}");
    assert_family_ends(&room);
}

#[test]
fn what_a_command_leaves_running_ends_with_it() {
    let room = room();
    assert_eq!(run(&room, FAMILY, &[]), "[exit status 0]");
    assert_family_ends(&room);
}

#[test]
fn no_process_outlives_a_cancel_or_a_killed_host() {
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let mut room = room();
        let temporary = room.scratch.path().join("temporary");
        fs::create_dir(&temporary).unwrap();
        room.set_env("TMPDIR", temporary.to_str().unwrap());
        let running = room.start(exec(&format!("{FAMILY} wait")), &["--yes"]);
        wait_until("the command runs", || room.read("ready").is_some());
        running.signal(signal);
        assert_eq!(running.wait().code, code);
        assert_family_ends(&room);
        assert!(code.is_none() || fs::read_dir(temporary).unwrap().next().is_none());
    }
}

#[test]
fn no_process_outlives_the_turns_deadline() {
    let room = room();
    room.play(exec(&format!("{FAMILY} wait")), &["--yes", "--timeout", "10"]).fails_with("timeout");
    assert_family_ends(&room);
}

#[test]
fn a_hundred_commands_leave_process_and_descriptor_counts_flat() {
    let mut room = room();
    // A worker would be one more child.
    room.set_env("TACKROOM_ISOLATION", "in-process");
    set_mode(&room, "off");
    // The command's parent is its keeper, whose parent is the host.
    let count = r#"read -r _ _ _ host _ < /proc/$PPID/stat
        echo $(ls -l /proc/$host/fd | grep -c -e pipe: -e socket: -e pidfd) \
             $(cat /proc/[0-9]*/stat 2> /dev/null | grep -c ") . $host ")"#;
    let count = exec(&format!("sleep 1; {count}"))[0].clone();
    let busy = json!({ "tool": "exec", "args": { "command": "sleep 300 &" }, "quiet": true });
    let steps = [vec![count.clone()], vec![busy; 100], vec![count]].concat();
    let told = room.play(json!(steps), &["--yes"]).text();
    let counts: Vec<_> = told.split_terminator("\n[exit status 0]").map(str::trim).collect();
    assert!(counts.len() == 2 && counts[0] == counts[1] && counts[0].ends_with(" 1"), "{told}");
}

#[test]
fn no_key_is_in_a_commands_environment_in_any_mode() {
    let mut room = room();
    for (name, value) in [
        ("OPENAI_API_KEY", "made-up-key-0001"),
        ("CFLAGS", "-DKEY=made-up-key-0001"),
        ("GOPATH", "short"),
        ("DATABASE_PASSWORD", "unlisted"),
        ("https_proxy", "http://user:password@127.0.0.1:9"),
        ("LC_TIME", "C"),
    ] {
        room.set_env(name, value);
    }
    for mode in ["workspace-write", "off"] {
        let acme = json!({ "baseUrl": "http://127.0.0.1:9/v1", "apiKey": "${GOPATH}" });
        room.configure(json!({
            "models": { "providers": { "acme": acme } },
            "agents": { "defaults": { "sandbox": { "mode": mode } } },
        }));
        let names = "env | cut -d= -f1 | grep -v -e ^TMP -e ^TEMP -e ^_ | LC_ALL=C sort | xargs";
        assert_eq!(run(&room, names, &[]), "HOME LC_TIME PATH PWD SHLVL\n[exit status 0]");
    }
}

#[test]
fn each_mode_writes_what_it_says() {
    let room = room();
    let told = run(&room, "mkdir d && echo a > $TMPDIR/a && mv $TMPDIR/a d && echo $TMPDIR", &[]);
    assert_eq!(room.read("d/a").unwrap(), "a\n", "{told}");
    assert!(!Path::new(told.lines().next().unwrap()).exists());
    assert_refused(&room, "touch ../outside", &[]);

    set_mode(&room, "read-only");
    assert_eq!(run(&room, "cat d/a 2> /dev/null", &[]), "a\n[exit status 0]");
    for command in ["touch b", "echo b > d/a", "rm d/a", "mktemp"] {
        assert_refused(&room, command, &[]);
    }

    set_mode(&room, "off");
    assert_eq!(run(&room, "touch ../outside", &[]), "[exit status 0]");
}

#[test]
fn ordinary_tools_work_in_the_sandbox() {
    let room = room();
    room.write("a.c", "int main(void) { return 42; }");
    assert_eq!(run(&room, "ls / .. > /dev/null && cc a.c && ./a.out", &[]), "[exit status 42]");
}

#[test]
fn a_command_keeps_out_of_tackrooms_own_files_in_the_workspace() {
    let room = room();
    room.configure(json!({}));
    fs::create_dir(room.workspace.join("src")).unwrap();
    room.write("real.json", "{}");
    symlink("../real.json", room.workspace.join("src/link.json")).unwrap();
    fs::create_dir(room.workspace.join("free")).unwrap();
    let options = ["--workspace", "..", "--config", "src/link.json"];
    for command in [
        "cat home/tackroom.json",
        "cat home/sessions/sessions.db",
        "touch home/plugins/new.so",
        "mv home moved",
        "cat workspace/real.json",
        "echo > workspace/real.json",
        "rm workspace/src/link.json",
    ] {
        assert_refused(&room, command, &options);
    }
    assert_eq!(run(&room, "touch workspace/free/new", &options), "[exit status 0]");
    assert!(run(&room, "touch new", &options).contains("holds Tackroom's own files"));
    assert_refused(&room, "cat ../home/tackroom.json", &[]);
}

#[test]
fn a_workspace_may_be_a_folder_of_its_own_in_the_home() {
    let room = room();
    fs::create_dir(room.home.join("work")).unwrap();
    let options = ["--workspace", "../home/work"];
    assert_eq!(run(&room, "echo a > a; cat a", &options), "a\n[exit status 0]");
    assert_refused(&room, "cat ../sessions/sessions.db", &options);
}

#[test]
fn a_command_can_neither_read_nor_signal_the_host_or_its_keeper() {
    let room = room();
    for pid in ["$PPID", "$(cut -d' ' -f4 /proc/$PPID/stat)"] {
        assert_refused(&room, &format!("wc -c /proc/{pid}/environ"), &[]);
        assert_refused(&room, &format!("kill -0 {pid}"), &[]);
    }
}

#[test]
fn without_landlock_a_yes_in_advance_is_not_enough() {
    let mut room = room();
    let library = room.scratch.path().join("no_landlock.so");
    compile_c("tests/plugins/no_landlock.c", &library, &[]);
    room.set_env("LD_PRELOAD", library.to_str().unwrap());
    let told = run(&room, "touch ran", &[]);
    assert!(told.contains("Landlock") && told.contains("nobody to ask"), "{told}");
    assert_eq!(room.read("ran"), None);

    set_mode(&room, "off");
    assert_eq!(run(&room, "touch ran", &[]), "[exit status 0]");
}
