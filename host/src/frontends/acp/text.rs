//! Text that must stay text in an editor, which shows messages as Markdown.

use crate::frontends::invisible;

/// The text as a code block that nothing in it can end.
pub(super) fn fenced(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    let line_end = if text.ends_with('\n') { "" } else { "\n" };
    format!("{fence}\n{text}{line_end}{fence}")
}

/// The text with a visible sign for each character that could hide or reorder a part of it.
pub(super) fn visible(text: &str) -> String {
    let line = |line: &str| String::from_iter(line.chars().flat_map(invisible::visible));
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// The start of a text, on one line. An ellipsis follows if it had more than `max_chars`.
pub(super) fn one_line(text: &str, max_chars: usize) -> String {
    let mut chars = text.trim().chars().map(|c| if c.is_whitespace() { ' ' } else { c });
    let start = visible(&chars.by_ref().take(max_chars).collect::<String>());
    if chars.next().is_some() { start + "…" } else { start }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fence_is_longer_than_any_in_its_text() {
        assert_eq!(fenced("a `b`"), "```\na `b`\n```");
        assert_eq!(fenced("````\n# no heading\n"), "`````\n````\n# no heading\n`````");
    }

    #[test]
    fn a_line_hides_nothing_and_says_that_it_was_cut() {
        assert_eq!(one_line(" a\nb\u{202e}é", 5), "a b<U+202E>é");
        assert_eq!(one_line("ééé", 2), "éé…");
    }
}
