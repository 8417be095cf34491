//! Replaces one passage, whatever line endings the file and the model use.

use super::FileError;

const BOM: char = '\u{feff}';

/// `file` with its one occurrence of `old` replaced. Every byte around it stays as it is, and the
/// new lines end like the line on which the passage starts.
pub(super) fn replace_once(file: Vec<u8>, old: &str, new: &str) -> Result<String, FileError> {
    let mut file = String::from_utf8(file).map_err(|_| FileError::NotText)?;
    // A model that copies the first line may or may not copy the mark before it.
    let (old, new) = match old.strip_prefix(BOM).filter(|_| file.starts_with(BOM)) {
        Some(old) => (old, new.strip_prefix(BOM).unwrap_or(new)),
        None => (old, new),
    };
    if old.is_empty() {
        return Err(FileError::EmptyOldText);
    }
    let (plain, old) = (file.replace("\r\n", "\n"), old.replace("\r\n", "\n"));
    let found = plain.find(&old).ok_or(FileError::NoMatch)?;
    if plain.rfind(&old) != Some(found) {
        return Err(FileError::ManyMatches);
    }
    let [start, end] = [found, found + old.len()].map(|at| offset_with_returns(&file, at));
    let line_end = file[start..].find('\n').map(|at| start + at).or_else(|| file.rfind('\n'));
    let new = match line_end {
        Some(at) if file[..at].ends_with('\r') => new.replace("\r\n", "\n").replace('\n', "\r\n"),
        Some(_) => new.replace("\r\n", "\n"),
        None => new.to_owned(),
    };
    file.replace_range(start..end, &new);
    Ok(file)
}

/// Where an offset into the text with LF for each CRLF lies in `file` itself.
fn offset_with_returns(file: &str, plain_offset: usize) -> usize {
    let pairs = file.match_indices("\r\n").enumerate();
    plain_offset + pairs.take_while(|(earlier, (at, _))| at - earlier < plain_offset).count()
}
