//! Whether a token could be guessed.

const MIN_LENGTH: usize = 16;
/// Sixteen random hexadecimal digits pass, with room for a chance repeat.
const MIN_BITS: f64 = 48.0;

/// What people put into a token that they make up, or copy from an example.
const WORDS: &str = "password passw0rd p@ssw0rd tackroom openclaw example replace default \
    welcome letmein private production change secret secure bearer access random string server \
    token admin super local strong hello world dummy please value test demo here this your very \
    long auth key api dev";
/// The rows of a keyboard, which are typed in order as readily as the alphabet is.
const SEQUENCES: [&str; 5] =
    ["abcdefghijklmnopqrstuvwxyz", "01234567890", "qwertyuiop", "asdfghjkl", "zxcvbnm"];

/// Why a token of printable ASCII could be guessed, if it could.
pub(super) fn weakness(token: &str) -> Option<String> {
    if token.len() < MIN_LENGTH {
        Some(format!("it has fewer than {MIN_LENGTH} characters"))
    } else if bits(token) < MIN_BITS {
        Some("it is mostly repeats, sequences or common words".to_owned())
    } else {
        None
    }
}

/// A rough count of the bits that a guesser must find. A common word, a sequence and a repeat each
/// count as one character, and the punctuation between words counts as none.
fn bits(token: &str) -> f64 {
    let has = |class: fn(&u8) -> bool| u32::from(token.as_bytes().iter().any(class));
    let letters = 26 * (has(u8::is_ascii_lowercase) + has(u8::is_ascii_uppercase));
    let symbols = 10 * (has(u8::is_ascii_digit) + has(u8::is_ascii_punctuation));

    // A token that is still weak after this many characters is weak enough.
    let text = token[..token.len().min(256)].to_ascii_lowercase();
    let (mut at, mut parts) = (0, 0);
    while at < text.len() {
        let is_predictable = |end: &usize| {
            let part = &text[at..*end];
            let reversed: String = part.chars().rev().collect();
            text[..end - 1].contains(part)
                || SEQUENCES.iter().any(|row| row.contains(part) || row.contains(&reversed))
        };
        let word = WORDS.split(' ').find(|word| text[at..].starts_with(word));
        let run = (at + 3..=text.len()).take_while(is_predictable).last();
        parts += u32::from(!text[at..].starts_with(['-', '_', '.', ' ']));
        at = run.max(word.map(|word| at + word.len())).unwrap_or(at + 1);
    }
    f64::from(parts) * f64::from((letters + symbols).max(2)).log2()
}

#[cfg(test)]
mod tests {
    use sha2::{Digest as _, Sha256};

    use super::weakness;

    #[test]
    fn tokens_that_people_make_up_are_weak() {
        for token in [
            "a",
            "hunter2",
            "x7Kp2Qm9",
            &"a".repeat(64),
            &"a1B2".repeat(16),
            "passwordpasswordpassword",
            "12345678901234567890123456789012",
            "0123456789abcdef0123456789abcdef",
            "abcdefghijklmnopqrstuvwxyz",
            "qwertyuiopasdfghjklzxcvbnm",
            "your-secret-token-here",
            "MySuperSecretToken123!",
            "CHANGE_ME_IN_PRODUCTION",
            "replace-with-a-long-random-string",
            "00000000-0000-0000-0000-000000000000",
        ] {
            assert!(weakness(token).is_some(), "{token}");
        }
    }

    #[test]
    fn random_tokens_and_long_phrases_are_strong() {
        assert_eq!(weakness("walrus ledger pumice orbit tandem"), None);
        for seed in 0..500_u32 {
            let bytes = Sha256::digest(seed.to_le_bytes());
            let uuid = uuid::Uuid::from_slice(&bytes[..16]).unwrap().to_string();
            let printable = bytes[..16].iter().map(|byte| char::from(b'!' + byte % 94)).collect();
            for token in [hex::encode(bytes), hex::encode(&bytes[..8]), uuid, printable] {
                assert_eq!(weakness(&token), None, "{token}");
            }
        }
    }
}
