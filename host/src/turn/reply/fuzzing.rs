//! Fuzzes the filter on a reply. Each `|` splits the text, which must not change the result.

use super::ReplyFilter;

crate::types::fuzzing::fuzz!("filters", text: compare);

fn filter(pieces: &[&str]) -> ((String, String), bool) {
    let mut filter = ReplyFilter::default();
    let released = Vec::from_iter(pieces.iter().map(|piece| filter.push(piece)));
    let (rest, is_silent) = filter.finish();
    (released.into_iter().chain([rest]).map(|it| (it.text, it.reasoning)).unzip(), is_silent)
}

fn compare(text: &str) {
    let pieces = Vec::from_iter(text.split('|'));
    let whole = pieces.concat();
    let filtered = filter(&[&whole]);
    assert_eq!(filter(&pieces), filtered);
    let ((reply, _), is_silent) = filtered;
    assert!(whole.contains(&reply) && (!is_silent || reply.is_empty()));
}
