//! Text for people.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write as _;

use crate::frontends::invisible::symbol;
use crate::types::json::is_control;

/// A longer cell overflows its column, so that one cell does not widen every row.
const MAX_COLUMN_WIDTH: usize = 120;

/// Replaces control characters with visible symbols, so that the text cannot control the terminal.
/// The direction marks of ordinary Arabic and Hebrew are dropped instead.
pub(super) fn sanitize(text: &str) -> Cow<'_, str> {
    let is_replaced = |c: char| is_control(c) && !matches!(c, '\n' | '\t');
    if !text.contains(is_replaced) {
        return Cow::Borrowed(text);
    }
    let shown = |c: char| match c {
        '\u{61c}' | '\u{200e}' | '\u{200f}' => None,
        _ if is_replaced(c) => Some(symbol(c)),
        _ => Some(c),
    };
    Cow::Owned(text.replace("\r\n", "\n").chars().filter_map(shown).collect())
}

/// The whole text on one line, so that no part of it can imitate another line or column.
pub(super) fn flat(text: impl Display) -> String {
    sanitize(&text.to_string()).replace(['\n', '\t'], " ")
}

/// Indents every line after the first, so that none can be mistaken for a line of the host's.
pub(super) fn indented(text: &str) -> String {
    text.replace('\n', "\n    ")
}

/// The start of a text, on one line of at most `width` characters.
pub(super) fn one_line(text: &str, width: usize) -> String {
    let mut spaced =
        text.split_whitespace().flat_map(|word| [" ", word]).skip(1).flat_map(str::chars);
    let mut line: String = spaced.by_ref().take(width).collect();
    if spaced.next().is_some() {
        line.pop();
        line.push('…');
    }
    line
}

/// Writes a remark to standard error.
pub(super) fn note(text: impl Display) {
    print(&indented(&text.to_string()));
}

/// Writes lines to standard error without indenting them. Every line must be the host's own text.
pub(super) fn print(lines: &str) {
    // There is nowhere to report a failure to report.
    let _ = std::io::stderr().write_all((sanitize(lines) + "\n").as_bytes());
}

/// Writes a warning or an error to standard error.
pub(super) fn report(label: &str, text: impl Display) {
    note(format_args!("{label}: {text}"));
}

/// Rows in aligned columns under a header.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [header.map(str::to_owned)]
        .into_iter()
        .chain(rows.into_iter().map(|row| row.map(flat)))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(MAX_COLUMN_WIDTH)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| {
            cell.clone() + &" ".repeat(2 + width.saturating_sub(cell.chars().count()))
        });
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_become_visible_and_line_ends_stay() {
        assert_eq!(sanitize("a\x1b[2J\r\nb\rc\u{9b}\u{202e}\t"), "a␛[2J\nb␍c\u{fffd}\u{fffd}\t");
    }

    #[test]
    fn a_long_text_is_cut_to_one_line() {
        assert_eq!(one_line(" a\n b ", 3), "a b");
        assert_eq!(one_line("é\n\nbcd", 4), "é b…");
    }
}
