//! Fuzzes the output that cannot take text back.

use super::irrevocable::Irrevocable;

crate::types::fuzzing::fuzz!("filters", text: deliver);

/// Each `|` splits the text, and every third piece is withdrawn. What was sent must be the reply,
/// unless the output says that it is not.
fn deliver(text: &str) {
    let (mut output, mut sent, mut reply) = (Irrevocable::default(), String::new(), String::new());
    for (at, piece) in text.split('|').enumerate() {
        sent += output.push(piece);
        if at % 3 == 0 {
            output.withdraw(piece)
        } else {
            reply += piece
        }
        assert!(!output.is_true() || sent == reply);
        assert!(output.has_diverged() || sent.starts_with(&reply));
    }
}
