//! Fuzzes the finding and the masking of credentials.

use super::{Credentials, Scrubber, Secrets};
use crate::types::fuzzing::fuzz;

fuzz!("filters", text: mask);
fuzz!("redact", text: find);

/// An input is `key;key;text`. Each `|` splits the text, which must not change the result.
fn mask(input: &str) {
    let (keys, text) = input.rsplit_once(';').unwrap_or(("", input));
    let (answers, configured) = (Secrets::default(), Secrets::new(keys.split(';').take(4)));
    keys.split(';').take(4).for_each(|key| answers.add_answer(key));
    for secrets in [answers, configured] {
        let mut scrubber = Scrubber::default();
        let released = String::from_iter(text.split('|').map(|it| scrubber.push(&secrets, it)));
        assert_eq!(released + &scrubber.finish(&secrets), secrets.scrub(&text.replace('|', "")));
    }
}

fn find(text: &str) {
    let (mut credentials, (name, value)) =
        (Credentials::default(), text.split_once([':', '=']).unwrap_or_default());
    credentials.add_embedded(text);
    if let Ok(mut json) = serde_json::from_str(text) {
        credentials.add_members(&json);
        credentials.masker().scrub_json(&mut json);
    }
    tackroom_plugin_api::KeyDigest::of(name).find_in(text.as_bytes()).count();
    credentials.add_header(name, value);
    credentials.add_setting(name, value);
    credentials.add_arguments(&Vec::from_iter(text.split(' ').map(str::to_owned)));
}
