//! Reading how long a provider wants its client to wait. Needs the feature `retry`.

use std::time::Duration;

use jiff::SignedDuration;

/// The wait that an error message asks for in words, such as "Please try again in 1m2.5s".
///
/// An agent program often passes a provider's message on without its `Retry-After` header.
pub fn stated_wait(message: &str) -> Option<Duration> {
    let message = message.to_lowercase();
    let leads = ["again in ", "again after ", "retry in ", "retry after "];
    let (_, rest) = leads.iter().find_map(|lead| message.split_once(lead))?;
    let words: Vec<_> = rest.split_whitespace().take(4).collect();
    (1..=words.len()).rev().find_map(|count| {
        let phrase = words[..count].join(" ");
        let phrase = phrase.trim_end_matches(|c: char| !c.is_alphabetic());
        phrase.parse::<SignedDuration>().ok()?.try_into().ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_read_in_any_unit() {
        for (wait, expected) in [
            ("11.054s.", Some(11_054)),
            ("20ms.", Some(20)),
            ("3 seconds", Some(3000)),
            ("1m2.5s. Visit our site.", Some(62_500)),
            ("a while", None),
        ] {
            let found = stated_wait(&format!("Please try again in {wait}"));
            assert_eq!(found, expected.map(Duration::from_millis), "{wait}");
        }
    }
}
