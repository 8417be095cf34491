//! Quotes a harness's text inside a prompt. Every character is visible, and no line can be mistaken
//! for the host's.

use crate::frontends::invisible::visible;

/// Marks the rest of a line that is wider than the terminal.
const CONTINUED: &str = ": ";
const TAB_STOP: usize = 8;

/// Puts `mark` before each line, and wraps lines that are wider than `columns`. If the terminal
/// wrapped them, their rest would start at the margin like a line of the host's.
pub(super) fn quote(text: &str, mark: &str, columns: usize) -> String {
    let mut quoted = String::new();
    for line in text.lines() {
        quoted += mark;
        let mut column = mark.len();
        for c in line.chars().flat_map(visible) {
            if advance(column, c) > columns {
                quoted.extend(["\n", CONTINUED]);
                column = CONTINUED.len();
            }
            quoted.push(c);
            column = advance(column, c);
        }
        quoted.push('\n');
    }
    quoted
}

/// Quotes the last lines of a text, each cut to about two rows of the terminal.
pub(super) fn quote_end(text: &str, count: usize) -> String {
    let (lines, columns) =
        (Vec::from_iter(text.trim_end().lines()), super::console::size().columns);
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(count));
    let cut = |line: &&str| match line.char_indices().nth(2 * columns) {
        Some((at, _)) => format!("{}…\n", &line[..at]),
        None => format!("{line}\n"),
    };
    let more = (!earlier.is_empty()).then(|| format!("[earlier lines: {}]\n", earlier.len()));
    more.unwrap_or_default() + &quote(&String::from_iter(last.iter().map(cut)), "| ", columns)
}

/// The furthest that the cursor can be after `c`. Terminals disagree on which characters are wide.
fn advance(column: usize, c: char) -> usize {
    match c {
        '\t' => (column + 1).next_multiple_of(TAB_STOP),
        _ if c.is_ascii() => column + 1,
        _ => column + 2,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::types::json::is_control;

    #[test]
    fn a_diff_keeps_its_lines_and_shows_what_would_be_invisible() {
        assert_eq!(
            quote("@@ -1 +1 @@\r\n-\tif a\n+\tif\u{200b} a\r\u{202e}\n", "| ", 80),
            "| @@ -1 +1 @@\n| -\tif a\n| +\tif<U+200B> a␍<U+202E>\n"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn every_row_is_marked_and_fits(
            text in r"[a |:\t\n\r\x0b\x1b\u{85}\u{2028}\u{202e}天]{0,200}",
            columns in 10..60_usize,
        ) {
            for row in quote(&text, "| ", columns).lines() {
                prop_assert!(row.starts_with("| ") || row.starts_with(CONTINUED));
                prop_assert!(row.chars().fold(0, advance) <= columns);
                prop_assert!(!row.contains(|c| c != '\t' && is_control(c)));
            }
        }
    }
}
