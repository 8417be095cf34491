//! Text for people.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Write as _;

/// The text with nothing in it that a terminal would obey: control characters become their
/// visible pictures, and those that reorder text become a replacement character.
pub(super) fn inert(text: &str) -> Cow<'_, str> {
    let obeyed = |c: char| {
        (c.is_control() && !matches!(c, '\n' | '\t'))
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(obeyed) {
        return Cow::Borrowed(text);
    }
    let picture = |c: char| match c {
        _ if !obeyed(c) => c,
        '\0'..'\u{20}' => char::from_u32(0x2400 + c as u32).unwrap_or(char::REPLACEMENT_CHARACTER),
        _ => char::REPLACEMENT_CHARACTER,
    };
    Cow::Owned(text.replace("\r\n", "\n").chars().map(picture).collect())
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

/// Writes a line to standard error.
pub(super) fn note(text: impl Display) {
    // There is nowhere to report a failure to report.
    let _ = writeln!(std::io::stderr(), "{}", inert(&text.to_string()));
}

/// Writes a warning or an error to standard error.
pub(super) fn complain(label: &str, text: impl Display) {
    note(format_args!("{label}: {text}"));
}

/// Rows in aligned columns under a header.
pub(super) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| {
            cell.replace('\n', " ") + &" ".repeat(width + 2 - cell.chars().count())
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
        assert_eq!(inert("a\x1b[2J\r\nb\rc\u{9b}\u{202e}\t"), "a␛[2J\nb␍c\u{fffd}\u{fffd}\t");
    }

    #[test]
    fn a_long_text_is_cut_to_one_line() {
        assert_eq!(one_line(" a\n b ", 3), "a b");
        assert_eq!(one_line("é\n\nbcd", 4), "é b…");
    }
}
