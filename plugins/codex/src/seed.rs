//! Builds the items that seed a thread, and the fingerprint that says when a new thread is needed.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};
use tackroom_plugin_api::agent::ToolNames;
use tackroom_plugin_api::{Attempt, Media, Message, Role};

use crate::native_tools::NativeToolMode;
use crate::{host_tools, settings};

/// A date, a time of day, or seconds or milliseconds since 1970, with the words that go with them.
static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
    let weekday = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?";
    let month = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*";
    let date = format!(r"\d{{4}}-\d\d-\d\d|{month} \d\d?,? \d{{4}}|\d\d? {month} \d{{4}}");
    let time = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?";
    let pattern = format!(r"(?-u){weekday}(?:{date})|{time}|\b1\d{{9}}(?:\d{{3}})?\b");
    Regex::new(&pattern).expect("the pattern is fixed")
});

pub fn digest(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..16])
}

/// A digest of everything that a thread cannot change once it has started.
pub fn fingerprint(attempt: &Attempt, native_tools: &NativeToolMode) -> String {
    // Compiling the pattern is most of the cost, and instructions are often empty.
    let timeless = match attempt.instructions.contains(|c: char| c.is_ascii_digit()) {
        true => TIMESTAMP.replace_all(&attempt.instructions, "<time>"),
        false => attempt.instructions.as_str().into(),
    };
    // One service cannot read the encrypted reasoning of another.
    let service = (!settings::uses_login(attempt)).then_some([&attempt.endpoint.base_url]);
    let tools = host_tools::specs(attempt);
    // A thread that has had unfiltered results must not go on in a restricted turn.
    let limits = (attempt.tool_policy.native_tools, native_tools.kind());
    let mut fixed = json!([timeless, tools, limits, service]);
    // A loaded thread keeps its native tools, and a guarded turn has fewer of them.
    if attempt.tool_policy.guarded && attempt.tool_policy.native_tools {
        fixed = json!([fixed, "guarded"]);
    }
    fixed.sort_all_objects();
    digest(&fixed.to_string())
}

/// An item that says why a call was denied. Codex itself says only "rejected by user".
///
/// The reason is quoted, because it may repeat what the model wrote.
pub fn denial(reason: &str) -> Value {
    let text =
        format!("The host rejected a tool call. Its reason, as a quotation: {}", json!(reason));
    message("developer", &text, &[])
}

/// An item that updates the lines of the instructions that hold a timestamp.
pub fn new_timestamps(instructions: &str) -> Value {
    let lines: Vec<_> = instructions.lines().filter(|line| TIMESTAMP.is_match(line)).collect();
    let text = format!("These lines of your instructions now read:\n{}", lines.join("\n"));
    message("developer", &text, &[])
}

/// The messages as items of the Responses API.
pub fn items(messages: &[Message], names: &ToolNames) -> Vec<Value> {
    let mut items = Vec::new();
    for Message { role, text, images, tool_calls, tool_call_id, .. } in messages {
        match role {
            Role::User => items.push(message("user", text, images)),
            Role::Assistant => {
                if !text.is_empty() {
                    let content = [json!({ "type": "output_text", "text": text })];
                    items.push(
                        json!({ "type": "message", "role": "assistant", "content": content }),
                    );
                }
                items.extend(tool_calls.iter().map(|call| {
                    json!({
                        "type": "function_call",
                        "call_id": call.id,
                        "name": names.for_agent(&call.name),
                        "arguments": call.args.to_string(),
                    })
                }));
            }
            Role::Tool => items.push(json!({
                "type": "function_call_output",
                "call_id": tool_call_id,
                "output": if images.is_empty() { json!(text) } else { content(text, images) },
            })),
        }
    }
    items
}

fn message(role: &str, text: &str, images: &[Media]) -> Value {
    json!({ "type": "message", "role": role, "content": content(text, images) })
}

fn content(text: &str, images: &[Media]) -> Value {
    let text = (!text.is_empty()).then(|| json!({ "type": "input_text", "text": text }));
    let image = |it: &Media| json!({ "type": "input_image", "image_url": it.to_data_url() });
    text.into_iter().chain(images.iter().map(image)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use tackroom_plugin_api::ToolSpec;

    use super::*;

    fn of(instructions: &str, tools: &[String]) -> String {
        let tool = |name: &String| ToolSpec { name: name.clone(), ..ToolSpec::default() };
        let (instructions, tools) = (instructions.to_owned(), tools.iter().map(tool).collect());
        fingerprint(&Attempt { instructions, tools, ..Attempt::default() }, &NativeToolMode::Off)
    }

    #[test]
    fn a_timestamp_is_no_change_and_another_number_is() {
        for (one, other) in [
            ("Now: 2026-01-02T03:04:05.678Z.", "Now: 2027-11-12T13:14:15.1Z."),
            ("It is Monday, March 2, 2026, 9:05 AM", "It is Friday, April 17, 2026, 11:45 PM"),
            ("Thu, 31 Dec 2026 07:57:47", "Fri, 1 Jan 2027 00:00:00"),
            ("t=1798703977", "t=1798703980123"),
        ] {
            assert_eq!(of(one, &[]), of(other, &[]), "{one}");
        }
        assert_ne!(of("Use 3 words.", &[]), of("Use 30 words.", &[]));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn the_order_of_tools_is_no_change_and_one_tool_less_is(
            tools in prop::collection::vec("[a-z]{1,8}", 1..8).prop_shuffle(),
        ) {
            let mut sorted = tools.clone();
            sorted.sort();
            prop_assert_eq!(of("", &tools), of("", &sorted));
            prop_assert_ne!(of("", &tools), of("", &tools[1..]));
        }
    }
}
