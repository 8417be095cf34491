//! Finds the commands that a command line would run.

use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use super::command::{Command, Script, Word, is_in, targets};

/// A longer line is not read, and so no rule allows it.
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_BARS: usize = 500;
/// The parser reports its progress after each hundred operations.
const MAX_PARSER_STEPS: usize = 2000;
const MAX_COMMANDS: usize = 200;
/// How deep `bash -c` and `eval` are followed.
const MAX_NESTING: usize = 4;

/// The syntax that only arranges commands or spells their words. Any other can do something
/// without a command: it sets a variable or a function, or evaluates an expression.
const HARMLESS: &str = "program list pipeline subshell negated_command redirected_statement \
                        command command_name command_substitution process_substitution \
                        if_statement elif_clause else_clause while_statement do_group \
                        number raw_string string string_content concatenation \
                        simple_expansion variable_name special_variable_name file_descriptor";

#[derive(Debug, Default)]
pub(super) struct CommandLine {
    /// Every simple command, also those in substitutions and in the script of a `bash -c`.
    pub commands: Vec<Command>,
    /// Whether it does more than run those, for example by writing to a file.
    pub has_other_effects: bool,
    /// Whether it may run commands that are not among those.
    pub is_unclear: bool,
}

impl CommandLine {
    pub(super) fn parse(line: &str) -> Self {
        // `cmd.exe` has other rules for quotes and variables.
        let mut parsed = Self { is_unclear: cfg!(windows), ..Self::default() };
        parsed.add_script(line, 0);
        parsed
    }

    /// Whether its commands are all that it does.
    pub(super) fn is_plain(&self) -> bool {
        !self.has_other_effects && !self.is_unclear && !self.commands.is_empty()
    }

    fn add_script(&mut self, script: &str, nesting: usize) {
        let Some(tree) = syntax_tree(script).filter(|_| nesting <= MAX_NESTING) else {
            self.is_unclear = true;
            return;
        };
        self.is_unclear |= tree.root_node().has_error() || has_disputed_text(script);
        let (mut pending, mut read_to) = (vec![(tree.root_node(), None)], 0);
        while let Some((node, parent)) = pending.pop() {
            if self.commands.len() >= MAX_COMMANDS {
                self.is_unclear = true;
                return;
            }
            self.add_node(node, parent, script, nesting);
            if node.child_count() == 0 || node.kind() == "heredoc_body" {
                self.is_unclear |= !is_blank(&script[read_to..node.start_byte().max(read_to)]);
                read_to = read_to.max(node.end_byte());
            }
            let children = Vec::from_iter(node.children(&mut node.walk()));
            pending.extend(children.into_iter().rev().map(|child| (child, Some(node))));
        }
        self.is_unclear |= !is_blank(&script[read_to..]);
    }

    fn add_node(&mut self, node: Node<'_>, parent: Option<Node<'_>>, script: &str, nesting: usize) {
        let (text, parent_kind) = (&script[node.byte_range()], parent.map_or("", |it| it.kind()));
        match node.kind() {
            _ if !node.is_named() => self.is_unclear |= matches!(text, "``" | "$`"),
            "command" => self.add_command(Command::of(node, parent, script), nesting),
            "file_redirect" => {
                self.has_other_effects |= !is_harmless_redirect(node, script);
                // The grammar may hang a redirection, with the words after it, on a whole pipeline.
                let body = parent.and_then(|it| it.child_by_field_name("body")).or(parent);
                self.is_unclear |=
                    targets(node).len() > 1 && body.is_none_or(|it| it.kind() != "command");
            }
            "heredoc_redirect" => {
                self.has_other_effects = true;
                self.is_unclear |= node.child_by_field_name("argument").is_some();
            }
            "variable_assignment" => {
                self.has_other_effects |= parent_kind != "command";
                self.is_unclear |=
                    !text.split(['=', '+', '[']).next().is_some_and(is_variable_name);
            }
            "compound_statement" => self.has_other_effects |= !text.starts_with('{'),
            "expansion" => {
                let name = text.trim_start_matches("${").trim_end_matches('}');
                self.has_other_effects |= !is_variable_name(name);
                // The grammar leaves backquotes in here unread.
                self.is_unclear |= text.contains('`');
            }
            // Within backquotes, a backslash changes what the inner commands are.
            "command_substitution" => {
                self.is_unclear |= text.starts_with('`') && text.contains('\\')
            }
            // The grammar sometimes runs a word on into the next line.
            "word" => self.is_unclear |= text.contains('\n'),
            "comment" => {
                let before = &script[..node.start_byte()];
                self.is_unclear |= !before.is_empty() && !before.ends_with([' ', '\t', '\n', ';'])
                    || parent_kind == "command_substitution";
            }
            "heredoc_body" => {
                self.is_unclear |= text.contains('`') && !is_quoted_heredoc(parent, script)
            }
            kind => self.has_other_effects |= !is_in(HARMLESS, kind),
        }
    }

    fn add_command(&mut self, command: Command, nesting: usize) {
        let Some(name) = command.name() else {
            self.has_other_effects = true;
            return;
        };
        // A name with a space in it would read as a program and its argument.
        self.is_unclear |= !name.is_literal || name.text.contains(' ') || name.text == "!";
        self.has_other_effects |= command.names_a_variable();
        let script = command.script();
        self.is_unclear |= script == Some(Script::Unknown);
        self.commands.extend((!command.is_only_a_shell()).then_some(command));
        if let Some(Script::Known(script)) = script {
            self.add_script(&script, nesting + 1);
        }
    }
}

/// It gives `None` for a script that would take long to parse. The parser needs quadratic time and
/// memory to recover from some errors, such as a long pipeline that ends in `|`.
fn syntax_tree(script: &str) -> Option<Tree> {
    if script.len() > MAX_LINE_BYTES || script.matches('|').count() > MAX_BARS {
        return None;
    }
    let (mut parser, mut steps) = (Parser::new(), 0..MAX_PARSER_STEPS);
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let mut go_on =
        |_: &ParseState| steps.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()));
    let mut read = |at, _| script.as_bytes().get(at..).unwrap_or_default();
    parser.parse_with_options(
        &mut read,
        None,
        Some(ParseOptions::new().progress_callback(&mut go_on)),
    )
}

/// Whether the script has characters that the grammar and the shell are known to read differently.
fn has_disputed_text(script: &str) -> bool {
    // The grammar takes these for white space.
    let is_odd =
        |c: char| (c.is_control() || c.is_whitespace() || c == '\u{feff}') && !" \t\n".contains(c);
    // The shell joins the two halves of a continued line, even within `$(`.
    let joins_text = |(at, _)| !script[..at].ends_with([' ', '\t']);
    // For the shell, `{NAME}>FILE` sets a variable.
    script.contains(is_odd)
        || script.match_indices("\\\n").any(joins_text)
        || script.contains("}>")
        || script.contains("}<")
}

/// Whether the shell, like the grammar, takes the text between two tokens for white space. The two
/// agree on a continued line only if it follows a space and no other line ends in the gap.
fn is_blank(gap: &str) -> bool {
    let joined = gap.replace("\\\n", "");
    let continues_plainly = gap.starts_with([' ', '\t']) && !joined.contains('\n');
    joined.trim().is_empty() && (joined.len() == gap.len() || continues_plainly)
}

/// The grammar also takes `1=a` for an assignment, which the shell would run.
fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether a redirection only reads a file, discards output, or joins two of the command's streams.
fn is_harmless_redirect(redirect: Node<'_>, script: &str) -> bool {
    let operator = redirect
        .children(&mut redirect.walk())
        .find(|it| !it.is_named())
        .map_or("", |it| it.kind());
    let [target] = targets(redirect)[..] else { return false };
    let Word { text, is_literal: true } = Word::of(&[target], script) else { return false };
    match operator {
        ">&" | "<&" => text.parse::<u8>().is_ok(),
        // For bash, a path under `/dev/tcp` is a connection.
        "<" => text == "/dev/null" || !text.starts_with("/dev/"),
        _ => text == "/dev/null",
    }
}

/// Whether the shell takes the body of this redirection as it stands.
fn is_quoted_heredoc(redirect: Option<Node<'_>>, script: &str) -> bool {
    let start =
        redirect.and_then(|it| it.children(&mut it.walk()).find(|it| it.kind() == "heredoc_start"));
    start.is_some_and(|start| script[start.byte_range()].contains(['\'', '"', '\\']))
}
