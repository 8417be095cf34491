//! Runs the detectors without a host.

use std::sync::LazyLock;

use crate::redactor::Redactor;

/// Masks `input` as a file and as JSON. A token on a line after it must not get through.
pub fn mask(input: &[u8]) {
    static REDACTOR: LazyLock<Option<Redactor>> = LazyLock::new(|| Redactor::new(&[]).ok());
    let redactor = REDACTOR.as_ref().expect("there is no pattern to be wrong");
    redactor.mask_file("text/plain", input);
    let _ = serde_json::from_slice(input).map(|mut json| redactor.mask_json(&mut json));
    let token = ["ghp", &"x7Qk2LmZ9".repeat(4)].join("_");
    let masked = redactor.mask(&format!("{}\n{token}\n", String::from_utf8_lossy(input)));
    assert!(masked.is_some_and(|text| !text.ends_with(&format!("{token}\n"))));
}
