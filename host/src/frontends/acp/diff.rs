//! Turns a unified diff into the pairs of old and new text that an editor shows.

use std::path::Path;

use agent_client_protocol_schema::v1::Diff;

/// The lines of a summary that belong to no diff: its headings, and remarks such as a warning.
pub(super) fn remarks(summary: &str) -> impl Iterator<Item = &str> {
    let is_diff = |line: &&str| line.is_empty() || line.starts_with(['@', ' ', '+', '-', '\\']);
    let mut lines = summary.lines();
    lines.next().into_iter().chain(lines.filter(move |line| !is_diff(line)))
}

/// One pair for each hunk. The lines before the first hunk, and any remarks, are left out.
pub(super) fn hunks(path: &Path, unified: &str) -> Vec<Diff> {
    let mut hunks: Vec<[String; 2]> = Vec::new();
    // The sides that the previous line went to, where 0 is the old text and 1 is the new.
    let mut sides = 0..0;
    for line in unified.split_terminator('\n') {
        if line.starts_with("@@") {
            hunks.push(Default::default());
        }
        let Some(hunk) = hunks.last_mut() else { continue };
        // This line says that the previous one has no line break.
        if line.starts_with('\\') {
            for text in &mut hunk[sides] {
                text.pop();
            }
        }
        sides = match line.as_bytes().first() {
            Some(b' ') => 0..2,
            Some(b'-') => 0..1,
            Some(b'+') => 1..2,
            _ => 0..0,
        };
        hunk[sides.clone()].iter_mut().for_each(|text| text.extend([&line[1..], "\n"]));
    }
    hunks.into_iter().map(|[old, new]| Diff::new(path, new).old_text(old)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn the_diff_of_two_short_texts_gives_them_back(
            old in r"([-+@\\ é]{0,2}\n){0,2}[a@]?",
            new in r"([-+@\\ é]{0,2}\n){0,2}[a@]?",
        ) {
            let (path, unified) = (Path::new("/a"), tackroom_plugin_api::diff::unified(&old, &new));
            let expected = (old != new).then(|| Diff::new(path, new).old_text(old));
            let found = hunks(path, &format!("overwrite a\n{unified}"));
            prop_assert_eq!(found, Vec::from_iter(expected));
        }
    }
}
