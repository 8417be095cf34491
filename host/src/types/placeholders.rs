//! Words that stand for something in a model's conversation.
//!
//! The built-in runtime writes them during a turn, and the host writes them into the history of
//! later turns. Both must use the same words, or the prompt cache would miss.

pub(crate) const EMPTY_RESULT: &str = "(no output)";
pub(crate) const IMAGE_NOT_TAKEN: &str =
    "\n[An image was left out, because this model cannot take it.]";
