//! Finding the `store` section in a configuration that has mistakes elsewhere.
//!
//! Whenever there may be a `store.url` that cannot be read, the result is an error. A command that
//! used the SQLite store instead would report a revocation that no host ever sees.

use serde_json::Value;

use super::location::Source;
use super::problem::{ConfigError, Report};
use super::syntax::{self, Parsed};
use crate::types::nearest;

const STORE: &str = "store";

/// Like [`syntax::parse`], but without the sections that certainly say nothing about the store.
pub(super) fn parse(source: &Source, report: &mut Report) -> Result<Option<Value>, ConfigError> {
    let is_in_store = |key: &super::KeyPath| key.0.first() == Some(&STORE.into());
    match syntax::read(source.text()) {
        Ok(Some(Parsed { value: Value::Object(mut sections), duplicates }))
            if !duplicates.iter().any(is_in_store) =>
        {
            sections.retain(|name, section| may_be_store(name, section));
            Ok(Some(sections.into()))
        }
        _ if may_mention_store(source.text()) => syntax::parse(source, report),
        _ => Ok(None),
    }
}

/// A misspelled or misplaced section is kept too, so that the later steps refuse it.
fn may_be_store(name: &str, section: &Value) -> bool {
    nearest(&name.to_lowercase(), [STORE]).is_some_and(|(_, is_close)| is_close)
        || name.to_lowercase().starts_with(STORE)
        || name == "url"
        || section.get("url").is_some()
        || holds_store(section)
}

fn holds_store(value: &Value) -> bool {
    value[STORE].get("url").is_some()
        || value.as_object().is_some_and(|members| members.values().any(holds_store))
}

/// Text in UTF-16 has a NUL beside each letter.
fn may_mention_store(text: &str) -> bool {
    let text = text.replace('\0', "").to_lowercase();
    text.contains(STORE) || text.contains("postgres")
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::config::ConfigPart;

    #[test]
    fn the_store_is_known_only_if_no_mistake_can_hide_a_url() {
        let (postgres, sqlite, unknown) = (Some(true), Some(false), None);
        for (text, has_url) in [
            ("{ agents: 5, store: { url: '${URL}' } }", postgres),
            ("{ tools: {}, tools: '${UNSET}', store: { url: '${URL}' } }", postgres),
            ("{ agents: 5, store: {} }", sqlite),
            ("{ agents: { instructions: 'Run the store' } }", sqlite),
            ("{ agents: ", sqlite),
            ("{ store: { url: '${URL}' }", unknown),
            ("[{ store: { url: '${URL}' } }]", unknown),
            ("{ store: { url: '${UNSET}' } }", unknown),
            ("{ store: { uri: '${URL}' } }", unknown),
            ("{ store: { url: 'mysql://db' } }", unknown),
            ("{ store: { url: '${URL}' }, store: {} }", unknown),
            ("{ store: '${URL}' }", unknown),
            ("{ Stor: '${URL}' }", unknown),
            ("{ 'store.url': '${URL}' }", unknown),
            ("{ database: { url: '${URL}' } }", unknown),
            ("{ agents: { defaults: { store: { url: '${URL}' } } } }", unknown),
        ] {
            let env = |name: &str| (name == "URL").then(|| "postgres://db/t".to_owned());
            let loaded = ConfigPart::Store.parse(text, Path::new("c.json"), &env);
            assert_eq!(loaded.ok().map(|it| it.config.store.database.is_some()), has_url, "{text}");
        }
    }
}
