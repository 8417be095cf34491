//! Masks the text of plugins that the host quotes outside a turn: in the trace, and after a crash.

use std::sync::{Arc, Once};

use serde::Deserialize;
use serde_json::Value;
use tackroom_plugin_api::{Provider, Question};

use crate::secrets::{Credentials, Secrets};

/// Every secret that any plugin of one host can have seen. Clones share them.
///
/// It forgets nothing at a reload, because an instance can outlive the configuration whose keys it
/// was given.
#[derive(Clone)]
pub struct Masker {
    secrets: Secrets,
    environment: Arc<Once>,
}

impl Default for Masker {
    fn default() -> Self {
        Self { secrets: Secrets::default(), environment: Arc::new(Once::new()) }
    }
}

impl Masker {
    /// Adds values that are known to be credentials.
    pub fn add<'a>(&self, values: impl IntoIterator<Item = &'a str>) {
        self.secrets.add(values);
    }

    /// Adds the keys of providers that the configuration does not name.
    pub fn add_providers<'a>(&self, providers: impl IntoIterator<Item = &'a Provider>) {
        let mut found = Credentials::default();
        for Provider { api_key_env, base_url, .. } in providers {
            if let Some(name) = api_key_env {
                found.add_variable(name, &|name| std::env::var(name).ok());
            }
            base_url.iter().for_each(|url| found.add_embedded(url));
        }
        self.add_found(&found);
    }

    /// Adds the credentials in a plugin's `config`, which may come from its schema's defaults.
    pub(super) fn add_config(&self, config: &Value) {
        let mut found = Credentials::default();
        found.add_members(config);
        self.add_found(&found);
    }

    /// The secrets, with those of the environment, which every plugin can read.
    pub(super) fn secrets(&self) -> &Secrets {
        // Most runs quote nothing, so they do not pay for the search.
        self.environment.call_once(|| {
            let mut found = Credentials::default();
            for (name, value) in std::env::vars_os() {
                found.add_setting(&name.to_string_lossy(), &value.to_string_lossy());
            }
            self.add_found(&found);
        });
        &self.secrets
    }

    /// Adds the credentials that a search has found.
    pub(crate) fn add_found(&self, found: &Credentials) {
        if !found.values.is_empty() {
            self.add(found.values.iter().map(|value| value.expose()));
        }
    }
}

/// The ids of the questions in an `ask_user` request whose answers are secrets.
pub(super) fn secret_questions(request: &str) -> Vec<String> {
    #[derive(Default, Deserialize)]
    struct Request {
        questions: Vec<Question>,
    }

    // The user is never shown a request that does not parse.
    let Request { questions } = serde_json::from_str(request).unwrap_or_default();
    questions.into_iter().filter(|it| it.is_secret).map(|it| it.id).collect()
}
