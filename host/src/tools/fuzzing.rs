//! Fuzzes the check of a call's arguments, the search of tools and the cutting of results.

use serde_json::Value;
use tackroom_plugin_api::{ToolResult, ToolSpec};

use super::search::Catalogue;
use super::{arguments, shorten};
use crate::types::fuzzing::fuzz;

fuzz!("schemas", text: call);
fuzz!("edits", text: cut);

/// The first line is a tool's schema, and the second has its arguments.
fn call(input: &str) {
    let mut lines = input.lines().flat_map(serde_json::from_str::<Value>);
    let Some((schema, mut args)) = lines.next().zip(lines.next()) else { return };
    let spec = ToolSpec::new("tool", input, schema);
    if arguments::check_schema(&spec.input_schema).is_ok() {
        arguments::coerce(&spec.input_schema, &mut args);
        let _ = arguments::Schema::default().check(&spec, &args);
    }
    Catalogue::new(vec![spec]).summaries(&args.to_string(), 1);
}

fn cut(text: &str) {
    shorten::shorten(&mut ToolResult::text(text), shorten::limit(0));
    shorten::excerpt(text, text.len() / 2);
}
