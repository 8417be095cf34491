//! Fuzzes the fitting of a tool's schema.

use serde_json::Value;

use super::schema::fit;

crate::types::fuzzing::fuzz!("schemas", text: check);

fn check(text: &str) {
    if let Ok(mut schema) = serde_json::from_str::<Value>(text)
        && fit(&mut schema, None).is_ok()
    {
        assert!(schema["type"] == "object" && schema["properties"].is_object(), "{schema}");
    }
}
