use std::process::{Command as Process, Stdio};

use proptest::prelude::*;

use super::command_line::CommandLine;
use crate::tools::tests::seeded;

/// Pieces of shell syntax, which are joined at random.
const PIECES: [&str; 62] = [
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

/// The programs that bash tries to run for a line, and whether it has left a file behind.
fn run_in_bash(line: &str) -> (Vec<String>, bool) {
    let (folder, log) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let script = r#"PATH=/nowhere; command_not_found_handle() { printf '%s\0' "$1" >>"$LOG"; }; eval "$1"; wait"#;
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
        pieces in proptest::collection::vec(proptest::sample::select(&PIECES[..]), 1..9),
    ) {
        let line = format!("p {}", pieces.concat());
        let parsed = CommandLine::parse(&line);
        if parsed.is_plain() {
            let (ran, left_a_file) = run_in_bash(&line);
            let found = Vec::from_iter(parsed.commands.iter().flat_map(|it| it.readings()).map(|it| it.text + " "));
            let was_found = |name: &String| found.iter().any(|it| it.starts_with(&format!("{name} ")));
            prop_assert!(!left_a_file && ran.iter().all(was_found), "{line:?} ran {ran:?}, not {found:?}");
        }
    }
}

#[test]
fn a_very_long_or_deep_line_is_read_quickly_or_not_at_all() {
    assert!(CommandLine::parse(&"a;".repeat(100_000)).is_unclear);
    assert!(CommandLine::parse(&("eval ".repeat(100) + "a")).is_unclear);
    let nested = "a $(".repeat(2000) + "a" + &")".repeat(2000);
    assert!(CommandLine::parse(&nested).is_unclear);
}
