use std::process::{Command as Process, Stdio};

use proptest::prelude::*;

use super::command_line::CommandLine;
use crate::tools::tests::seeded;

/// Pieces of shell syntax, which are joined at random.
const PIECES: &[&str] = &[
    "\"$\\\n(q)\"",
    "{X}",
    "p",
    "q",
    "r",
    "p ",
    "q ",
    "r ",
    " ",
    " ",
    " ",
    "\t",
    "\n",
    ";",
    "; ",
    " && ",
    " || ",
    " | ",
    "|&",
    " & ",
    "(",
    ")",
    "{ ",
    "; }",
    "$(",
    "$(q)",
    "`",
    "`r`",
    "<(",
    "'",
    "'a b'",
    "\"",
    "\"a\"",
    "\\",
    "\\\n",
    "#",
    "$",
    "$X",
    "${X}",
    "${X:-",
    "}",
    "X=",
    "X=1 ",
    ">",
    "> f",
    ">&",
    " 2>&1",
    ">/dev/null",
    "</dev/null",
    "<<",
    "<<<",
    "! ",
    "if ",
    "; then ",
    "; fi",
    "$((",
    "[",
    "]",
    "=",
    "*",
    "~",
    "-",
    "1",
    "$'",
];

/// The commands that bash tries to run for a line, and whether it has left a file behind.
fn run_in_bash(line: &str) -> (Vec<String>, bool) {
    let (folder, log) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let script = r#"PATH=/nowhere; command_not_found_handle() { printf '%s\0' "$*" >>"$LOG"; }; eval "$1"; wait"#;
    let mut bash = Process::new("/bin/bash");
    bash.args(["-c", script, "bash", line]).env_clear().env("LOG", log.path());
    bash.current_dir(&folder).stdin(Stdio::null()).output().unwrap();
    let ran =
        std::fs::read_to_string(log).unwrap().split_terminator('\0').map(str::to_owned).collect();
    (ran, folder.path().read_dir().unwrap().next().is_some())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn bash_does_nothing_with_a_plain_line_but_run_the_commands_that_were_found(
        pieces in proptest::collection::vec(proptest::sample::select(PIECES), 1..12),
    ) {
        let line = format!("p {}", pieces.concat());
        let parsed = CommandLine::parse(&line);
        if parsed.is_plain() {
            let (ran, left_a_file) = run_in_bash(&line);
            let found = Vec::from_iter(parsed.commands.iter().flat_map(|it| it.readings().into_iter().skip(1)));
            let found = Vec::from_iter(found.into_iter().map(|it| (it.text, it.certain)));
            let was_found = |ran: &String| {
                found.iter().any(|(text, certain)| certain.as_ref().map_or(ran == text, |it| ran.starts_with(it)))
            };
            prop_assert!(!left_a_file && ran.iter().all(was_found), "{line:?} ran {ran:?}, not {found:?}");
        }
    }
}

#[test]
fn a_very_long_or_deep_line_is_read_quickly_or_not_at_all() {
    assert!(CommandLine::parse(&"a;".repeat(100_000)).is_unclear);
    assert!(CommandLine::parse(&"a|".repeat(30_000)).is_unclear);
    assert!(CommandLine::parse(&("eval ".repeat(100) + "a")).is_unclear);
    let nested = "a $(".repeat(2000) + "a" + &")".repeat(2000);
    assert!(CommandLine::parse(&nested).is_unclear);
}

#[test]
fn an_interpreters_kind_of_command_names_the_code_that_it_runs() {
    for (line, kind) in [
        ("python3.12 test.py -v", Some("python3.12 test.py")),
        ("python -m pytest -q", Some("python -m pytest")),
        ("python3 -c pass", None),
        ("node", None),
        ("ls -m", Some("ls")),
    ] {
        assert_eq!(CommandLine::parse(line).commands[0].prefix().as_deref(), kind, "{line}");
    }
}
