//! The parts of a configuration that can hold credentials.

use super::database_url::PASSWORD_VARIABLE;
use super::expand::Expansion;
use super::{Config, Env, McpServer, READY, Step, StoreConfig};
use crate::secrets::{Credentials, header_holds_secret, holds_secret, is_system_variable};

/// The credentials in `config` and in the variables that it read.
pub(super) fn collect(config: &Config, expansions: &[Expansion], env: Env<'_>) -> Credentials {
    let mut found = Credentials::default();
    for provider in &READY {
        provider.key_variables.iter().for_each(|name| found.add_variable(name, env));
        // The variable may leave out the scheme, and the address may leave out the login.
        let addresses = [provider.address.variable().and_then(env), provider.address.base_url(env)];
        addresses.iter().flatten().for_each(|url| found.add_embedded(url));
    }
    for expansion in expansions {
        if is_credential(expansion, &env(&expansion.variable).unwrap_or_default()) {
            found.add_variable(&expansion.variable, env);
        }
    }
    for provider in config.models.providers.values() {
        provider.base_url.iter().for_each(|url| found.add_embedded(url));
        provider.api_key.iter().for_each(|key| found.add_value(key.expose()));
        provider.headers.iter().for_each(|(name, value)| found.add_header(name, value.expose()));
    }
    config.mcp.servers.values().for_each(|server| server.add_credentials_to(&mut found));
    config.plugins.sources.values().for_each(|source| found.add_embedded(&source.url));
    let settings = config.plugins.entries.values().filter_map(|entry| entry.config.as_ref());
    settings.for_each(|settings| found.add_members(settings));
    add_database_password(&mut found, &config.store, expansions, env);
    found
}

/// A variable may hold the whole URL, of which only the password is to be masked.
fn add_database_password(
    found: &mut Credentials,
    store: &StoreConfig,
    expansions: &[Expansion],
    env: Env<'_>,
) {
    let Some((url, database)) = store.url.as_ref().zip(store.database.as_ref()) else { return };
    let mut spellings = Credentials::default();
    spellings.add_embedded(url.expose());
    database.password().iter().for_each(|password| spellings.add_value(password));
    let read = expansions.iter().filter(|it| it.path.0.first() == Some(&"store".into()));
    for variable in read.map(|it| it.variable.as_str()).chain([PASSWORD_VARIABLE]) {
        let value = env(variable).unwrap_or_default();
        if spellings.values.iter().any(|password| value.contains(password.expose())) {
            found.variables.insert(variable.to_owned());
        }
    }
    spellings.values.iter().for_each(|password| found.add_value(password.expose()));
}

impl McpServer {
    /// Adds the credentials in its address, headers, environment and arguments.
    pub(crate) fn add_credentials_to(&self, found: &mut Credentials) {
        self.url.iter().for_each(|url| found.add_embedded(url));
        self.headers.iter().for_each(|(name, value)| found.add_header(name, value.expose()));
        self.env.iter().for_each(|(name, value)| found.add_setting(name, value.expose()));
        found.add_arguments(&self.args);
    }
}

/// Whether a variable with this value is a credential, by its name or by the key that reads it.
fn is_credential(expansion: &Expansion, value: &str) -> bool {
    let Expansion { path, variable } = expansion;
    match &path.0[..] {
        _ if is_system_variable(variable) => false,
        [.., Step::Key(list), Step::Key(name)] if list == "headers" => {
            holds_secret(variable, value) || header_holds_secret(name, value)
        }
        [Step::Key(section), ..] if section == "agents" => false,
        [.., Step::Key(name)] if name == "publicKey" => false,
        [.., Step::Key(name)] if holds_secret(name, value) => true,
        _ => holds_secret(variable, value),
    }
}
