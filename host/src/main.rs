//! The `tackroom` command.

fn main() -> std::process::ExitCode {
    tackroom::cli::main()
}
