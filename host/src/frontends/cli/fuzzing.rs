//! Fuzzes the reading of what a person types, and the quoting of what a harness says.

use super::typeahead::Typeahead;
use super::{chat, moment, quote, stdin};
use crate::types::fuzzing::fuzz;

fuzz!("terminal", bytes: keys);
fuzz!("terminal", text: line);
fuzz!("terminal", bytes: |piped| drop(stdin::decode(piped.to_vec())));

fn keys(bytes: &[u8]) {
    let mut typeahead = Typeahead::default();
    bytes.split(|key| *key == b'|').for_each(|keys| drop(typeahead.press(keys)));
    typeahead.unqueue();
    assert!(!typeahead.take_draft().contains('\x1b'));
}

fn line(text: &str) {
    let _ = (moment::past(text), moment::future(text), moment::past_day(text));
    let _ = chat::command::parse(text);
    let quoted = quote::quote(text, "| ", 20);
    assert!(quoted.lines().all(|row| row.starts_with(['|', ':'])) && !quoted.contains('\x1b'));
    quote::quote_end(text, 3);
}
