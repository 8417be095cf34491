//! Decides which part of a model's message is a reply for the user.

mod filter;
#[cfg(feature = "fuzzing")]
mod fuzzing;
mod silence;
#[cfg(test)]
mod tests;

pub use filter::{Filtered, ReplyFilter};

/// Whether a whole message says "nothing to deliver": `NO_REPLY` in one of its forms and nothing
/// else, after any leading reasoning blocks.
pub fn is_silent(text: &str) -> bool {
    let mut filter = ReplyFilter::default();
    text.split_inclusive('\n').all(|line| filter.push(line).text.is_empty()) && filter.finish().1
}
