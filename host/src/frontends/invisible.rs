//! Shows the characters that could hide or reorder a part of what a person approves.

use crate::types::json::is_control;

/// A character itself, or a symbol or a number in place of one that cannot be seen.
pub(super) fn visible(c: char) -> Vec<char> {
    match c {
        '\t' => vec![c],
        '\0'..' ' => vec![symbol(c)],
        _ if is_control(c) || is_default_ignorable(c) => {
            format!("<U+{:04X}>", c as u32).chars().collect()
        }
        _ => vec![c],
    }
}

/// Unicode's property `Default_Ignorable_Code_Point`, which marks what is drawn as nothing.
fn is_default_ignorable(c: char) -> bool {
    matches!(
        c,
        '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}'..='\u{1160}' | '\u{17b4}'..='\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fff8}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}'
    )
}

/// The Unicode picture of a control character, or the replacement character if it has none.
pub(super) fn symbol(control: char) -> char {
    let picture = char::from_u32(0x2400 + control as u32).filter(|_| control < ' ');
    picture.unwrap_or(char::REPLACEMENT_CHARACTER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_character_that_unicode_calls_ignorable_is_spelled_out() {
        let all: String = ('\0'..=char::MAX).collect();
        let property = regex::Regex::new(r"\p{Default_Ignorable_Code_Point}").unwrap();
        let ignorable: String = property.find_iter(&all).map(|it| it.as_str()).collect();
        assert_eq!(ignorable, all.replace(|c| !is_default_ignorable(c), ""));
        assert!(ignorable.chars().flat_map(visible).all(|c| c.is_ascii()));
    }
}
