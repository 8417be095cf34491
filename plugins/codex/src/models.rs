//! Lists the models that Codex offers, and fits an attempt to them.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tackroom_plugin_api::{Attempt, Failure, FailureKind, ProviderModel, ThinkingLevel, tracing};

use crate::app_server::{AppServer, AppServers, Credentials};
use crate::error::Error;
use crate::messages::{Model, ModelPage, WithConfig};
use crate::settings;

/// The model id that stands for the model which Codex would choose itself.
const DEFAULT: &str = "default";
const MAX_PAGES: usize = 10;

/// What an app-server has said about its models. It is asked when a turn first needs an answer.
#[derive(Default)]
pub struct ModelCache {
    listed: Mutex<Option<Arc<[Model]>>>,
    default: Mutex<Option<String>>,
}

/// The provider's models before Codex has been asked.
pub fn registered() -> Vec<ProviderModel> {
    vec![ProviderModel { id: DEFAULT.to_owned(), ..ProviderModel::default() }]
}

/// The provider's models, with those that Codex offers its own login now.
pub async fn live(servers: Arc<AppServers>) -> Result<Vec<ProviderModel>, Failure> {
    // `diagnose` uses the same app-server, so Codex starts once for both.
    let server = match servers.get(&Credentials::new()).await {
        Err(Error::NotFound(_)) => return Ok(registered()),
        server => server?,
    };
    let listed = fetch(&server).await?;
    let offered = listed.iter().filter(|it| !it.hidden).map(|it| ProviderModel {
        id: it.model.clone(),
        name: it.display_name.clone(),
        ..ProviderModel::default()
    });
    Ok(registered().into_iter().chain(offered).collect())
}

/// The attempt with a real model id in place of [`DEFAULT`].
pub async fn resolve<'a>(
    server: &AppServer,
    attempt: &'a Attempt,
) -> Result<Cow<'a, Attempt>, Failure> {
    if attempt.model != DEFAULT || !settings::is_official(&attempt.provider, &attempt.endpoint) {
        return Ok(Cow::Borrowed(attempt));
    }
    // The operator may have chosen another model since, which a new thread should get.
    let mut model = attempt.binding.as_ref().and_then(|_| server.models.default.lock().clone());
    if model.is_none() {
        let params = json!({ "includeLayers": false });
        model = server.connection.call::<WithConfig>("config/read", params).await?.config.model;
    }
    if model.is_none() {
        model = list(server).await?.iter().find(|it| it.is_default).map(|it| it.model.clone());
    }
    server.models.default.lock().clone_from(&model);
    let why = "Codex has no default model; name one, or set `model` in its `config.toml`";
    let model = model.ok_or_else(|| Failure::new(FailureKind::ModelError, why))?;
    Ok(Cow::Owned(Attempt { model, ..attempt.clone() }))
}

/// The `effort` of a turn, which is the model's nearest level to the one that is wanted.
///
/// Codex cannot unset a thread's level. A thread that `had_effort` therefore gets the model's
/// default level if none is wanted.
pub async fn effort(
    server: &AppServer,
    attempt: &Attempt,
    had_effort: bool,
) -> Result<Option<String>, Error> {
    if attempt.thinking.is_none() && !had_effort {
        return Ok(None);
    }
    let models = list(server).await?;
    // As in Codex, the id of a snapshot such as `model-2026-01-01` counts as its model's.
    let known = models.iter().filter(|it| attempt.model.starts_with(&it.model));
    let model = known.max_by_key(|it| it.model.len());
    let Some(wanted) = attempt.thinking else {
        return Ok(Some(model.map_or("medium", |it| &it.default_reasoning_effort).to_owned()));
    };
    let efforts = model.iter().flat_map(|it| &it.supported_reasoning_efforts);
    let offered: Vec<_> = efforts.map(|it| it.reasoning_effort.as_str()).collect();
    Ok(Some(nearest(wanted, &offered).to_owned()))
}

/// Codex's name for the offered level that is nearest to `wanted`.
fn nearest(wanted: ThinkingLevel, offered: &[&str]) -> &'static str {
    let name =
        |level: ThinkingLevel| if level == ThinkingLevel::Off { "none" } else { level.as_str() };
    let levels = ThinkingLevel::ALL.into_iter().filter(|it| offered.contains(&name(*it)));
    name(wanted.nearest(&levels.collect::<Vec<_>>()))
}

/// Adds the models on offer to a failure, if the attempt's model may be unknown or retired.
pub async fn suggest(server: &AppServer, attempt: &Attempt, failure: &mut Failure) {
    if failure.kind != FailureKind::ModelError
        || !settings::is_official(&attempt.provider, &attempt.endpoint)
    {
        return;
    }
    // The offer may have changed since the app-server was asked.
    (*server.models.listed.lock(), *server.models.default.lock()) = (None, None);
    let Ok(models) = list(server).await else { return };
    let is_listed = models.iter().any(|it| it.model == attempt.model);
    let others = models.iter().filter(|it| !it.hidden && it.model != attempt.model);
    let others: Vec<_> = others.map(|it| it.model.as_str()).collect();
    if !others.is_empty() && (!is_listed || failure.message.contains(&attempt.model)) {
        let others = others.join(", ");
        failure.message +=
            &format!("; Codex offers {others}, and `codex/{DEFAULT}` is its own choice");
    }
}

/// Turns work without the list, so it is empty if Codex refuses it or sends another form. Codex is
/// then asked again next time.
async fn list(server: &AppServer) -> Result<Arc<[Model]>, Error> {
    if let Some(listed) = &*server.models.listed.lock() {
        return Ok(Arc::clone(listed));
    }
    match fetch(server).await {
        Err(error @ (Error::Refused { .. } | Error::Malformed(_))) => {
            tracing::debug!("the models are not known: {error}");
            Ok(Arc::default())
        }
        fetched => fetched,
    }
}

/// Asks Codex for its models, and keeps them for later turns.
async fn fetch(server: &AppServer) -> Result<Arc<[Model]>, Error> {
    let (mut models, mut cursor) = (Vec::new(), None);
    for _ in 0..MAX_PAGES {
        let params = json!({ "includeHidden": true, "cursor": cursor.take() });
        let ModelPage { data, next_cursor } = server.connection.call("model/list", params).await?;
        models.extend(data);
        cursor = next_cursor;
        if cursor.is_none() {
            break;
        }
    }
    Ok(Arc::clone(server.models.listed.lock().insert(models.into())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_level_becomes_the_nearest_that_is_offered() {
        let fitted = |offered: &[&str]| ThinkingLevel::ALL.map(|it| nearest(it, offered)).join(" ");
        assert_eq!(fitted(&["low", "high", "max"]), "low low low high high high");
        assert_eq!(fitted(&["none", "low", "xhigh"]), "none low low low xhigh xhigh");
        assert_eq!(fitted(&[]), "none minimal low medium high xhigh");
    }
}
