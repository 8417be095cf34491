//! Fuzzes the edit of a file that middleware masks.

use tackroom_plugin_api::ToolResult;

use super::masked::MaskedFile;
use super::{align, edit, preview, read};
use crate::secrets::Secrets;

crate::types::fuzzing::fuzz!("edits", bytes: change);

/// An input is `file|what is shown of it|old text|new text`.
fn change(input: &[u8]) {
    let [bytes, shown, old, new] = Vec::from_iter(input.splitn(4, |it| *it == b'|'))[..] else {
        return;
    };
    let [real, shown, old, new] = [bytes, shown, old, new].map(String::from_utf8_lossy);
    let (mut rebuilt, mut done) = (String::new(), 0);
    for it in align::differences(&real, &shown) {
        rebuilt.extend([&real[done..it.real.start], &shown[it.shown]]);
        done = it.real.end;
    }
    assert_eq!(rebuilt + &real[done..], shown);
    read::select_lines(ToolResult::text(shown.clone()), Some(old.len()), Some(new.len()));

    let Ok(masked) = MaskedFile::new(bytes.to_vec(), shown.into_owned()) else { return };
    let _ = super::write::check(&masked, &new);
    if let Ok(change) = edit::replacement(&masked, &old, &new) {
        assert!(bytes.get(masked.byte_range(&masked.decoded_range(&change.range))).is_some());
        preview::changed(&masked, &change.range, &change.text, &Secrets::default());
    }
}
