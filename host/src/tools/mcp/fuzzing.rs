//! Fuzzes the reading of a server's result.

use crate::secrets::Secrets;

crate::types::fuzzing::fuzz!("agents", text: read);

fn read(text: &str) {
    for answer in text.lines().flat_map(serde_json::from_str) {
        super::content::tool_result(answer, &Secrets::new(["made-up-key-0123"]));
    }
}
