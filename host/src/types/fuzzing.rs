//! The register of fuzz targets. Each parser's entry stands beside it, in a file of this name.

/// Something to run on each input of the target that has this name.
#[derive(Debug)]
pub struct FuzzTarget {
    /// Several entries may share one.
    pub name: &'static str,
    /// It panics if it finds a fault.
    pub run: fn(&[u8]),
}

inventory::collect!(FuzzTarget);

/// Registers a function of bytes, or one of text, which gets only the inputs that are UTF-8.
macro_rules! fuzz {
    ($name:literal, bytes: $run:expr) => {
        inventory::submit!($crate::types::fuzzing::FuzzTarget { name: $name, run: $run });
    };
    ($name:literal, text: $run:expr) => {
        $crate::types::fuzzing::fuzz!($name, bytes: |it| str::from_utf8(it).into_iter().for_each($run));
    };
}
pub(crate) use fuzz;

fuzz!("schemas", text: json_text);
fuzz!("terminal", text: answers);
fuzz!("terminal", text: names);

fn json_text(text: &str) {
    let _ = super::json::check_limits(text.as_bytes());
    let Ok(value) = serde_json::from_str::<serde_json::Value>(text) else { return };
    let escaped = super::json::escape_controls(text);
    assert_eq!(serde_json::from_str(&escaped).ok(), Some(value));
}

fn names(text: &str) {
    let _ = text.parse::<super::TimeLimits>();
    // Whatever a user calls a session, it is hers alone.
    if let Ok(owned) = super::SessionKey::parse(text).and_then(|key| key.owned_by("alice")) {
        assert_eq!((owned.owner(), owned.without_owner().as_str()), (Some("alice"), text));
    }
}

/// The first line has the questions, and the rest is what a person types.
fn answers(text: &str) {
    let (questions, reply) = text.split_once('\n').unwrap_or_default();
    let questions: Vec<_> = serde_json::from_str(questions).unwrap_or_default();
    super::ask::parse_reply(&questions, reply);
}
