//! The `tackroom` command.

// This makes Cargo link the command again, and compile nothing else, when the layout changes.
const _: &str = include_str!("../layout.ld");

fn main() -> std::process::ExitCode {
    tackroom::cli::main()
}
