//! One simple command: its words, and the other commands that those words may stand for.

use tree_sitter::Node;

const SHELLS: [&str; 4] = ["bash", "sh", "zsh", "dash"];
/// The programs that run a command which is among their arguments.
const WRAPPERS: &str = "builtin busybox chroot chrt command coproc doas env exec flock ionice nice nohup \
                        npx parallel setsid stdbuf strace su sudo taskset time timeout unshare watch xargs";
/// The programs whose first argument says what they do.
const WITH_SUBCOMMANDS: &str = "apt apt-get aws az brew bun bundle cargo composer deno docker dotnet gcloud \
                                gem gh git go gradle helm hg just kubectl make mvn npm pip pip3 \
                                pnpm podman poetry rustup svn systemctl tackroom terraform uv yarn";
/// The programs whose first argument names the code that they run.
const INTERPRETERS: &str = "java lua node perl php pwsh pypy python Rscript ruby tsx";
/// The builtins that take a variable's name, in which the shell evaluates a subscript.
const TAKE_NAMES: &str = "read readarray mapfile let getopts wait declare export local unset";
/// How many words of a wrapper may come before the command that it runs.
const MAX_WRAPPER_WORDS: usize = 32;

pub(super) fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

/// A program with its arguments.
#[derive(Debug, PartialEq)]
pub(super) struct Command {
    /// The variables that are set before it, as they were written.
    assignments: Vec<String>,
    words: Vec<Word>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Word {
    /// The word without its quotes if it is literal, and else as it was written.
    pub text: String,
    pub is_literal: bool,
}

/// One way to read a command. A rule that restricts it must consider them all.
pub(super) struct Reading {
    pub text: String,
    /// The start of the text that is certain, if the shell has yet to work out the rest.
    pub certain: Option<String>,
    /// Whether it may be a false reading, in which an option's value passes for a subcommand.
    pub is_guess: bool,
}

/// Shell code that a command runs.
#[derive(PartialEq)]
pub(super) enum Script {
    Known(String),
    /// It comes from standard input or from an expansion, or the command's options hide it.
    Unknown,
}

impl Command {
    pub(super) fn of(node: Node<'_>, parent: Option<Node<'_>>, script: &str) -> Self {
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
            || matches!(name, "eval" | "find" | "trap")
        {
            return None;
        }
        let unversioned = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let is_module = |word: &Word| unversioned == "python" && word.text == "-m";
        let more = match self.words.get(1) {
            Some(word) if is_module(word) => 2,
            _ => usize::from(is_in(WITH_SUBCOMMANDS, name) || is_in(INTERPRETERS, unversioned)),
        };
        let words = self.words.get(..=more)?;
        let is_name = |word: &Word| {
            word.is_literal && (!word.is_option() || is_module(word)) && !word.text.contains(' ')
        };
        words
            .iter()
            .all(is_name)
            .then(|| Vec::from_iter(words.iter().map(|it| it.text.as_str())).join(" "))
    }

    /// It is `None` for a line that only sets variables or redirects.
    pub(super) fn name(&self) -> Option<&Word> {
        self.words.first()
    }

    /// Whether it is a builtin that can set a variable, or evaluate a subscript.
    pub(super) fn names_a_variable(&self) -> bool {
        self.inner().iter().any(|words| match words[0].text.as_str() {
            "printf" => words.get(1).is_some_and(|it| !it.is_literal || it.text.starts_with("-v")),
            "test" => words.iter().any(|it| !it.is_literal || it.text == "-v"),
            name => is_in(TAKE_NAMES, name),
        })
    }

    /// Whether it is a shell that does nothing but run its script, as in `/bin/bash -lc SCRIPT`.
    pub(super) fn is_only_a_shell(&self) -> bool {
        let [shell, flag, _] = &self.words[..] else { return false };
        let name = shell.text.trim_start_matches("/usr/bin/").trim_start_matches("/bin/");
        self.assignments.is_empty() && SHELLS.contains(&name) && matches!(&*flag.text, "-c" | "-lc")
    }

    pub(super) fn script(&self) -> Option<Script> {
        let inner = self.inner();
        let mut scripts = inner.iter().filter_map(|words| script_of(words));
        let is_wrapper = is_in(WRAPPERS, program(&self.words[0].text));
        // Some wrappers take a whole line in one word, as in `flock FILE -c 'a; b'`.
        let has_line = |word: &Word| word.text.contains([' ', ';', '\n']);
        match (scripts.next(), scripts.next()) {
            _ if is_wrapper && self.words.len() > MAX_WRAPPER_WORDS => Some(Script::Unknown),
            (None, _) if is_in("env flock parallel su watch", program(&self.words[0].text)) => {
                self.words.iter().any(has_line).then_some(Script::Unknown)
            }
            (script, None) => script,
            (_, Some(_)) => Some(Script::Unknown),
        }
    }

    /// The command as it stands, and without a program's folder, a wrapper, or the options before a
    /// subcommand.
    pub(super) fn readings(&self) -> Vec<Reading> {
        let gets_more_words =
            self.words.iter().any(|it| is_in("xargs parallel", program(&it.text)));
        let read = |name: &Word, arguments: &[Word], is_guess| {
            let text = |count: usize| {
                let arguments = arguments.iter().map(|word| word.text.as_str());
                Vec::from_iter([program(&name.text)].into_iter().chain(arguments).take(count))
                    .join(" ")
            };
            let (whole, mut words) = (arguments.len() + 1, [name].into_iter().chain(arguments));
            let certain =
                words.position(|word| !word.is_literal).or(gets_more_words.then_some(whole));
            Reading { text: text(whole), certain: certain.map(text), is_guess }
        };
        let mut readings = vec![Reading { text: self.text(), certain: None, is_guess: false }];
        for (name, arguments) in self.inner().into_iter().filter_map(<[Word]>::split_first) {
            readings.push(read(name, arguments, false));
            if is_in(WITH_SUBCOMMANDS, program(&name.text)) {
                // An option has at most one value.
                let follows_option =
                    |&at: &usize| arguments[at.saturating_sub(2)..at].iter().any(Word::is_option);
                let starts = (1..arguments.len().min(MAX_WRAPPER_WORDS)).take_while(follows_option);
                readings.extend(starts.map(|at| read(name, &arguments[at..], true)));
            }
        }
        readings
    }

    /// Its words, and each tail of them at which a command that it wraps may begin.
    fn inner(&self) -> Vec<&[Word]> {
        let (words, name) = (&self.words, program(&self.words[0].text));
        let only_looks_up = name == "command" && words.get(1).is_some_and(|it| it.text == "-v");
        let may_begin = |&at: &usize| match name {
            _ if at == 0 => true,
            "find" => is_in("-exec -execdir -ok -okdir", &words[at - 1].text),
            _ => is_in(WRAPPERS, name) && !only_looks_up,
        };
        (0..words.len()).filter(may_begin).take(MAX_WRAPPER_WORDS).map(|at| &words[at..]).collect()
    }
}

/// The script of a command that is a shell or a builtin such as `eval`. A file is no script here,
/// just as a program's own code is none.
fn script_of(words: &[Word]) -> Option<Script> {
    let (name, arguments) = (program(&words[0].text), &words[1..]);
    let known = |words: &[Word]| match words.iter().all(|word| word.is_literal) {
        true => Script::Known(Vec::from_iter(words.iter().map(|it| it.text.as_str())).join(" ")),
        false => Script::Unknown,
    };
    let is_file =
        |word: &Word| word.is_literal && !word.is_option() && !word.text.starts_with("/dev/");
    // After `-o` comes the name of an option.
    let is_flags =
        |word: &Word| word.text.starts_with('-') && !word.text[1..].contains(['-', 'o', 'O', 's']);
    match (name, arguments) {
        ("eval", _) => Some(known(arguments)),
        ("trap", [action, ..]) if !action.is_option() => Some(known(&arguments[..1])),
        ("source" | ".", [file, ..]) => (!is_file(file)).then_some(Script::Unknown),
        _ if !SHELLS.contains(&name) => None,
        (_, [only]) if matches!(&*only.text, "--version" | "--help") => None,
        _ => {
            let (flags, rest) =
                arguments.split_at(arguments.iter().take_while(|it| is_flags(it)).count());
            match rest.first().filter(|first| is_file(first)) {
                Some(_) => {
                    flags.iter().any(|flag| flag.text.contains('c')).then(|| known(&rest[..1]))
                }
                None => Some(Script::Unknown),
            }
        }
    }
}

impl Word {
    /// `nodes` follow each other without a gap. The grammar sometimes splits one word into several.
    pub(super) fn of(nodes: &[Node<'_>], script: &str) -> Self {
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

    fn is_option(&self) -> bool {
        self.text.starts_with(['-', '+'])
    }
}

/// A program's name without its folder.
fn program(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// What follows a redirection's operator. Only the first of these is its file.
pub(super) fn targets(redirect: Node<'_>) -> Vec<Node<'_>> {
    redirect.children_by_field_name("destination", &mut redirect.walk()).collect()
}
