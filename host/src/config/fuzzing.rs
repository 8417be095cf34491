//! Fuzzes the reading and the editing of a configuration.

use std::path::Path;

use serde_json::{Value, json};

use super::address::Address;
use super::edit::Document;
use super::{ConfigPart, KeyPath};
use crate::types::fuzzing::fuzz;

fuzz!("config", text: load);
fuzz!("config", text: edit);
fuzz!("config", text: |text| {
    for address in [Address::OllamaHost, Address::AzureResource] {
        address.base_url(&|_| Some(text.to_owned()));
    }
});

fn load(text: &str) {
    let env = |name: &str| name.starts_with('A').then(|| format!("value of {name}"));
    for part in [ConfigPart::Whole, ConfigPart::Store] {
        match part.parse(text, Path::new("/nowhere/tackroom.json"), &env) {
            Ok(loaded) => loaded.all_warnings().for_each(|it| drop(it.to_string())),
            Err(error) => assert!(!error.to_string().is_empty()),
        }
    }
}

/// An edit of a key changes that key and no other.
fn edit(text: &str) {
    let (open, root) = (|| Document::parse(text.to_owned()).ok(), KeyPath::default());
    let Some(Value::Object(before)) = open().and_then(|it| it.get(&root).cloned()) else { return };
    // An edit finds a key in any letter case.
    let new = before.keys().all(|key| super::fold_id(key) != "new").then_some("new");
    for key in before.keys().map(String::as_str).take(3).chain(new) {
        let (path, mut expected) = (root.join(key), before.clone());
        if let Some(mut document) = open()
            && document.set(&path, &json!(["\""])).is_ok()
        {
            expected.insert(key.to_owned(), json!(["\""]));
            assert_eq!(document.get(&root), Some(&Value::Object(expected)));
            let _ = document.rename(&path, "a b");
            let _ = document.remove(&path);
        }
        let _ = open().map(|mut document| document.remove(&path));
    }
}
