//! Running a test in namespaces of its own.

use std::process::Command;

/// Set for a test that has been started again.
const INSIDE: &str = "FAULTS_INSIDE_NAMESPACE";

pub fn is_inside() -> bool {
    std::env::var_os(INSIDE).is_some()
}

/// Runs the calling test again under `unshare` with these options, and fails unless it passes.
pub fn run_again(options: &[&str]) {
    let mut again = Command::new("unshare");
    again.args(options).arg(std::env::current_exe().unwrap()).env(INSIDE, "1");
    again.args(["--exact", "--nocapture", "--include-ignored"]);
    let ran = again.arg(std::thread::current().name().unwrap()).output().unwrap();
    let said = String::from_utf8_lossy(&ran.stdout);
    assert!(said.contains(" 1 passed"), "{said}{}", String::from_utf8_lossy(&ran.stderr));
    said.lines().filter(|line| line.contains("Findings")).for_each(|line| println!("{line}"));
}
