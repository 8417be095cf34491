//! The example, as its reader would run it.

use std::process::Command;

#[test]
fn the_example_counts_the_words_of_a_file_that_the_host_reads() {
    let scratch = tempfile::tempdir().unwrap();
    std::fs::write(scratch.path().join("notes"), "one two three").unwrap();
    let run = |path| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tackroom-embed"));
        command.arg(path).current_dir(&scratch).env_clear();
        command.env("TACKROOM_HOME", scratch.path().join("home")).output().unwrap()
    };
    assert_eq!(String::from_utf8_lossy(&run("notes").stdout), "notes has 3 words.\n");
    assert_eq!(run("absent").status.code(), Some(1));
}
