//! Finds backslashes that JSON5 drops. It reads `"git\s+push"` as `gits+push`, so a pattern that was
//! meant to deny something would silently match nothing.

use super::location::{KeyPath, Source};
use super::outline::Node;
use super::problem::{MAX_PROBLEMS, Problem};

/// The characters that people mean to escape. `b`, `f` and `v` are escapes too, but whoever writes
/// `\b` means a word's boundary or a path, and not a backspace.
const MEANT: &str = "\\\"'/nrtux0\n\r";

/// A warning for each string that has such a backslash. The text must be valid JSON5.
pub(super) fn lost_backslashes(source: &Source) -> Vec<Problem> {
    let mut found = Vec::new();
    if source.text().contains('\\') {
        search(source, &Node::of(source.text()), &KeyPath::default(), &mut found);
    }
    found
}

fn search(source: &Source, node: &Node, path: &KeyPath, found: &mut Vec<Problem>) {
    let written = &source.text()[node.value.clone()];
    if written.starts_with(['"', '\'']) && found.len() < MAX_PROBLEMS {
        found.extend(first_lost(written).map(|after| {
            let message = format!("JSON5 does not keep the backslash in `\\{after}`");
            Problem::at(source, path, message, format!("Write `\\\\{after}`"))
        }));
    }
    for (index, child) in node.children.iter().enumerate() {
        let path = if child.key.is_empty() { path.join(index) } else { path.join(&child.name) };
        search(source, child, &path, found);
    }
}

/// The character after the first backslash that is lost.
fn first_lost(literal: &str) -> Option<char> {
    let mut rest = literal.chars();
    std::iter::from_fn(|| rest.find(|c| *c == '\\').and_then(|_| rest.next()))
        .find(|after| !MEANT.contains(*after))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_backslash_that_escapes_nothing_is_reported() {
        let text = r#"{ /* \s */ a: ["\\s \" \n \u00e9", 'x\\\d+'], "b": { c: "\bgit" } }"#;
        let found = lost_backslashes(&Source::new("tackroom.json".as_ref(), text));
        let found = Vec::from_iter(found.iter().map(|it| format!("{} {}", it.key, it.remedy)));
        assert_eq!(found, [r"a[1] Write `\\d`", r"b.c Write `\\b`"]);
    }
}
