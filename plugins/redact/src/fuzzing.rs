//! Runs the detectors without a host.

use std::sync::LazyLock;

use crate::redactor::Redactor;

/// Masks `text` with the built-in detectors.
pub fn mask(text: &str) -> Option<String> {
    static REDACTOR: LazyLock<Option<Redactor>> = LazyLock::new(|| Redactor::new(&[]).ok());
    REDACTOR.as_ref().expect("there is no pattern to be wrong").mask(text)
}
