//! The tables that are made from the code. `UPDATE_DOCS=1` writes them anew.

use std::fmt::Write as _;

use tackroom::{ErrorCode, TimeLimits};

use super::*;

#[track_caller]
fn assert_current(page: &str, name: &str, made: &str) {
    let (file, text) = read_all(&format!("docs/reference/{page}")).remove(0);
    let start = format!("<!-- generated: {name} -->\n");
    let (before, rest) = text.split_once(&start).unwrap();
    let current =
        format!("{before}{start}{}\n{}", made.trim(), &rest[rest.find("<!-- end -->").unwrap()..]);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&file, &current).unwrap();
    }
    let advice = "run `UPDATE_DOCS=1 cargo test --workspace --test e2e manual::generated`";
    assert!(fs::read_to_string(file).unwrap() == current, "{page} is stale: {advice}");
}

fn cell(text: impl ToString) -> String {
    Vec::from_iter(text.to_string().split_whitespace()).join(" ").replace('|', "\\|")
}

fn describe(command: &clap::Command, name: &str, page: &mut String) {
    let is_root = name == "tackroom";
    if is_root || !command.has_subcommands() {
        let about = if is_root {
            "Every command takes these options".into()
        } else {
            cell(command.get_about().unwrap())
        };
        let _ = write!(page, "\n## `{name}`\n\n{about}.\n");
        let shown = |it: &&clap::Arg| {
            !it.is_hide_set() && it.is_global_set() == is_root && it.get_id() != "help"
        };
        let rows = String::from_iter(command.get_arguments().filter(shown).map(|argument| {
            let listed = |label, values: Vec<String>| {
                let is_shown =
                    !values.is_empty() && argument.get_action().takes_values() && values != [""];
                is_shown.then(|| format!(" [{label}: {}]", values.join(", ")))
            };
            let choices =
                argument.get_possible_values().into_iter().map(|it| it.get_name().to_owned());
            let defaults = argument.get_default_values().iter().map(|it| it.display().to_string());
            let more = [listed("one of", choices.collect()), listed("default", defaults.collect())];
            let help = argument.get_help().map(cell).unwrap_or_default();
            format!(
                "| `{}` | {help}{} |\n",
                cell(argument),
                String::from_iter(more.into_iter().flatten())
            )
        }));
        page.extend(
            (!rows.is_empty()).then(|| format!("\n| Argument | Meaning |\n|---|---|\n{rows}")),
        );
    }
    let mut subcommands = Vec::from_iter(
        command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help"),
    );
    subcommands.sort_by_key(|it| it.get_display_order());
    subcommands.into_iter().for_each(|it| describe(it, &format!("{name} {}", it.get_name()), page));
}

#[test]
fn the_commands_are_those_of_the_program() {
    let (mut command, mut page) = (tackroom::cli::definition(), String::new());
    command.build();
    describe(&command, "tackroom", &mut page);
    assert_current("commands.md", "commands", &page);
}

#[test]
fn each_error_code_has_its_statuses_and_a_page_that_explains_it() {
    let mut pages = read_all("docs/reference/*.md");
    pages
        .retain(|(page, _)| !["error-codes.md", "commands.md"].iter().any(|it| page.ends_with(it)));
    // These pages mostly list codes that others explain.
    let passing_on =
        ["api.md", "abi.md", "acp.md", "doctor.md", "editors.md", "claude-cli.md", "codex.md"];
    let passes_on = |page: &PathBuf| passing_on.iter().position(|it| page.ends_with(it));
    let mut codes = ErrorCode::ALL.to_vec();
    codes.sort_by_key(|code| code.as_str());
    let mut table =
        "| Code | Exit status | HTTP status | Explained in |\n|---|---|---|---|\n".to_owned();
    for code in codes {
        let quoted = format!("`{code}`");
        let begins_a_row =
            |text: &str| found(r"(?m)^\|([^|]*)\|", text).iter().any(|it| it.contains(&quoted));
        let naming = pages.iter().filter(|(_, text)| text.contains(&quoted));
        let (page, text) = naming
            .min_by_key(|(page, text)| (passes_on(page), !begins_a_row(text)))
            .expect(&quoted);
        let (title, file) = (found("^# (.*)", text)[0], page.file_name().unwrap().display());
        let _ = writeln!(
            table,
            "| {quoted} | {} | {} | [{title}]({file}) |",
            code.exit_status(),
            code.http_status()
        );
    }
    assert_current("error-codes.md", "error codes", &table);
}

#[test]
fn the_time_limits_are_the_hosts() {
    let (source, values) = (
        read_all("host/src/types/time_limits.rs").remove(0).1,
        format!("{:?}", TimeLimits::default()),
    );
    let mut table = "| Name | Seconds | Meaning |\n|---|---|---|\n".to_owned();
    for limit in Regex::new(r"/// (.*)\.\n +(\w+) = ").unwrap().captures_iter(&source) {
        let [meaning, name] = limit.extract().1;
        let _ = writeln!(
            table,
            "| `{name}` | {} | {meaning} |",
            found(&format!(r" {name}: (\d+)s"), &values)[0]
        );
    }
    assert_current("limits.md", "time limits", &table);
}
