//! Fuzzes the reading of command lines. The tests compare it with bash.

use super::command_line::CommandLine;

crate::types::fuzzing::fuzz!("commands", text: read);

fn read(line: &str) {
    for command in CommandLine::parse(line).commands {
        drop((command.text(), command.prefix(), command.readings()));
    }
}
