//! Finds the commands that a command line would run.

use tree_sitter::{Node, Parser};

/// A longer line is not read, and so no rule allows it.
const MAX_LINE_BYTES: usize = 128 << 10;
const MAX_COMMANDS: usize = 200;
/// How deep `bash -c` and `eval` are followed.
const MAX_NESTING: usize = 4;

const SHELLS: [&str; 4] = ["bash", "sh", "zsh", "dash"];
/// The programs that run a command which is among their arguments.
const WRAPPERS: &str = "builtin busybox chroot command doas env exec find flock ionice nice nohup \
                        npx parallel setsid stdbuf strace sudo time timeout unshare watch xargs";
/// The programs whose first argument says what they do.
const WITH_SUBCOMMANDS: &str = "apt apt-get aws az brew bun bundle cargo composer deno docker dotnet gcloud \
                                gem gh git go gradle helm hg just kubectl make mvn npm pip pip3 \
                                pnpm podman poetry rustup svn systemctl tackroom terraform uv yarn";
/// The syntax that only arranges commands or spells their words. Any other can do something
/// without a command: it sets a variable or a function, or evaluates an expression.
const HARMLESS: &str = "program list pipeline subshell negated_command redirected_statement \
                        command command_name command_substitution process_substitution \
                        if_statement elif_clause else_clause while_statement do_group \
                        number raw_string string string_content concatenation \
                        simple_expansion variable_name special_variable_name file_descriptor";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

#[derive(Debug, Default)]
pub(in crate::tools) struct CommandLine {
    /// Every simple command, also those in substitutions and in the script of a `bash -c`.
    pub commands: Vec<Command>,
    /// Whether it does more than run those, for example by writing to a file.
    pub has_other_effects: bool,
    /// Whether it may run commands that are not among those.
    pub is_unclear: bool,
}

/// A program with its arguments.
#[derive(Debug, PartialEq)]
pub(in crate::tools) struct Command {
    /// The variables that are set before it, as they were written.
    assignments: Vec<String>,
    /// There is at least one.
    words: Vec<Word>,
}

#[derive(Debug, PartialEq)]
struct Word {
    /// The word without its quotes if it is literal, and else as it was written.
    text: String,
    is_literal: bool,
}

/// One way to read a command. A rule that restricts it must consider them all.
pub(super) struct Reading {
    pub text: String,
    /// The start of the text that is certain, if the shell has yet to work out the rest.
    pub certain: Option<String>,
}

impl CommandLine {
    pub(in crate::tools) fn parse(line: &str) -> Self {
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
        // The grammar takes some characters for white space that the shell does not.
        let is_odd = |c: char| {
            (c.is_control() || c.is_whitespace() || c == '\u{feff}') && !" \t\n".contains(c)
        };
        let mut parser = Parser::new();
        let is_readable = script.len() <= MAX_LINE_BYTES
            && nesting <= MAX_NESTING
            && parser.set_language(&tree_sitter_bash::LANGUAGE.into()).is_ok();
        let Some(tree) = is_readable.then(|| parser.parse(script, None)).flatten() else {
            self.is_unclear = true;
            return;
        };
        self.is_unclear |= tree.root_node().has_error() || script.contains(is_odd);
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
            "file_redirect" => self.has_other_effects |= !is_harmless_redirect(node, script),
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
        let Some(name) = command.words.first() else {
            self.has_other_effects = true;
            return;
        };
        // A name with a space in it would read as a program and its argument.
        self.is_unclear |= !name.is_literal || name.text.contains(' ') || name.text == "!";
        let (mut is_only_a_shell, mut scripts) = (false, Vec::new());
        for words in command.inner() {
            let is_literal = words.iter().all(|word| word.is_literal);
            let texts = Vec::from_iter(words.iter().map(|word| word.text.as_str()));
            let runs_script = |flag: &&str| {
                flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c')
            };
            let script = match (program(texts[0]), &texts[1..]) {
                ("eval", rest) => Some(rest.join(" ")),
                (name, rest) if SHELLS.contains(&name) => {
                    let after = rest
                        .iter()
                        .skip_while(|it| !runs_script(it))
                        .find(|it| !it.starts_with('-'));
                    // Without a script or a file, it runs what comes on its standard input.
                    self.is_unclear |= rest.iter().all(|it| it.starts_with('-'));
                    after.map(|script| (*script).to_owned())
                }
                _ => continue,
            };
            self.is_unclear |= !is_literal;
            scripts.extend(script.filter(|_| is_literal));
            is_only_a_shell |= words.len() == command.words.len()
                && command.assignments.is_empty()
                && is_literal
                && matches!(texts[..], [shell, "-c" | "-lc", script] if is_system_shell(shell) && !script.starts_with(['-', '+']));
        }
        self.commands.extend((!is_only_a_shell).then_some(command));
        self.is_unclear |= scripts.len() > 1;
        scripts.iter().take(1).for_each(|script| self.add_script(script, nesting + 1));
    }
}

impl Command {
    fn of(node: Node<'_>, parent: Option<Node<'_>>, script: &str) -> Self {
        let mut assignments = Vec::new();
        let mut parts = Vec::from_iter(node.children(&mut node.walk()));
        // The grammar puts the words that follow a redirection into that redirection.
        if let Some(statement) = parent.filter(|it| it.kind() == "redirected_statement") {
            parts.extend(
                statement
                    .named_children(&mut statement.walk())
                    .filter(|it| it.kind() == "file_redirect"),
            );
        }
        let mut words = Vec::new();
        for part in parts {
            match part.kind() {
                "variable_assignment" => assignments.push(script[part.byte_range()].to_owned()),
                "file_redirect" => words.extend(targets(part).into_iter().skip(1)),
                "herestring_redirect" | "comment" => {}
                _ => words.push(part),
            }
        }
        let words = words.chunk_by(|one, next| one.end_byte() == next.start_byte());
        Self { assignments, words: words.map(|nodes| Word::of(nodes, script)).collect() }
    }

    /// The command with one space between its words, and without their quotes.
    pub(super) fn text(&self) -> String {
        let words = self.words.iter().map(|word| &word.text);
        Vec::from_iter(self.assignments.iter().chain(words).map(String::as_str)).join(" ")
    }

    /// The words that name its kind, such as `ls` or `cargo test`. It is `None` if no first words
    /// say what the command does.
    pub(super) fn prefix(&self) -> Option<String> {
        let name = program(&self.words[0].text);
        if !self.assignments.is_empty()
            || is_in(WRAPPERS, name)
            || SHELLS.contains(&name)
            || name == "eval"
        {
            return None;
        }
        let words = self.words.get(..if is_in(WITH_SUBCOMMANDS, name) { 2 } else { 1 })?;
        let is_name = |word: &Word| {
            word.is_literal && !word.text.starts_with(['-', '+']) && !word.text.contains(' ')
        };
        words
            .iter()
            .all(is_name)
            .then(|| Vec::from_iter(words.iter().map(|it| it.text.as_str())).join(" "))
    }

    /// The command as it stands, and with a program's folder and any wrapper taken away.
    pub(super) fn readings(&self) -> impl Iterator<Item = Reading> {
        let read = |words: &[Word]| {
            let text = |count: usize| {
                let name = words.iter().take(count.min(1)).map(|word| program(&word.text));
                let arguments = words.iter().take(count).skip(1).map(|word| word.text.as_str());
                Vec::from_iter(name.chain(arguments)).join(" ")
            };
            let certain = words.iter().position(|word| !word.is_literal).map(text);
            Reading { text: text(words.len()), certain }
        };
        [Reading { text: self.text(), certain: None }].into_iter().chain(self.inner().map(read))
    }

    /// Its words, and for a wrapper each tail of them at which the wrapped command may begin.
    fn inner(&self) -> impl Iterator<Item = &[Word]> {
        const MAX_WRAPPER_WORDS: usize = 32;
        let is_wrapper = is_in(WRAPPERS, program(&self.words[0].text));
        let starts = if is_wrapper { self.words.len().min(MAX_WRAPPER_WORDS) } else { 1 };
        (0..starts).map(|start| &self.words[start..])
    }
}

impl Word {
    /// `nodes` follow each other without a gap. The grammar sometimes splits one word into several.
    fn of(nodes: &[Node<'_>], script: &str) -> Self {
        let written = &script[nodes[0].start_byte()..nodes[nodes.len() - 1].end_byte()];
        let (mut is_literal, mut parts) = (true, nodes.to_vec());
        while let Some(part) = parts.pop() {
            let text = &script[part.byte_range()];
            match part.kind() {
                "command_name" | "concatenation" | "string" => {
                    parts.extend(part.children(&mut part.walk()))
                }
                "word" => is_literal &= !text.contains(['*', '?', '[', '{', '$', '`', '~']),
                kind => {
                    is_literal &= matches!(kind, "\"" | "number" | "raw_string" | "string_content")
                }
            }
        }
        match shlex::split(written).filter(|_| is_literal && !written.contains("$\"")).as_deref() {
            Some([text]) => Self { text: text.clone(), is_literal: true },
            _ => Self { text: written.to_owned(), is_literal: false },
        }
    }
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

/// A program's name without its folder.
fn program(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_system_shell(path: &str) -> bool {
    SHELLS.contains(&path.trim_start_matches("/usr/bin/").trim_start_matches("/bin/"))
}

fn targets(redirect: Node<'_>) -> Vec<Node<'_>> {
    redirect.children_by_field_name("destination", &mut redirect.walk()).collect()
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
