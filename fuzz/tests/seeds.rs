//! Every target takes its seeds, among which are the inputs that once found a fault.

use std::process::Command;

#[test]
fn every_target_takes_its_seeds() {
    let mut replay = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/fuzz"));
    let ran = replay.arg("0").env("FUZZER", env!("CARGO_BIN_EXE_fuzz")).output().unwrap();
    let said = String::from_utf8_lossy(&ran.stdout);
    assert!(ran.status.success(), "{said}{}", String::from_utf8_lossy(&ran.stderr));
    let targets = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/seeds")).unwrap().count();
    assert_eq!(said.matches("DONE").count(), targets, "{said}");
}
