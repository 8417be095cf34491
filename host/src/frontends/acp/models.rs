//! The choice of model, which an editor shows as a session's config option.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use agent_client_protocol_schema::v1::{self as acp, SessionConfigSelectOption};
use futures_util::FutureExt as _;
use futures_util::future::{BoxFuture, Shared};
use tokio::time::{Instant, timeout_at};

use super::text::one_line;
use crate::admin::Catalog;
use crate::{Error, Host};

const OPTION_ID: &str = "model";
/// The option's value while there is no model.
const NO_MODEL: &str = "none";
/// The id that is offered for a plugin's provider that lists no models.
const ANY_MODEL: &str = "default";
/// How long sessions wait for the complete list. Making it starts the agent programs.
const LIST_WAIT: Duration = Duration::from_secs(1);

type Choices = Arc<[SessionConfigSelectOption]>;

/// The models that can run. They are listed once for each connection.
pub(super) struct ModelList {
    host: Host,
    complete: Shared<BoxFuture<'static, Choices>>,
    /// When sessions stop waiting for the complete list.
    deadline: OnceLock<Instant>,
}

pub(super) struct Offered {
    pub choices: Choices,
    /// If not, the choices are what the configuration and the plugins name.
    pub is_complete: bool,
}

impl ModelList {
    /// The listing begins when it is first needed.
    pub(super) fn new(host: &Host, agent: Option<String>) -> Self {
        let lister = host.clone();
        let list = async move {
            // As a task, it goes on when a session stops waiting.
            let listed = tokio::spawn(async move { lister.models(agent.as_deref()).await }).await;
            let Ok(Ok(listed)) = listed else { return Choices::default() };
            let providers = listed.providers.into_iter().map(|it| it.listing).collect();
            let models = listed.models.into_iter().map(|it| it.listing).collect();
            choices(Catalog { providers, models })
        };
        Self { host: host.clone(), complete: list.boxed().shared(), deadline: OnceLock::new() }
    }

    pub(super) async fn complete(&self) -> Choices {
        self.complete.clone().await
    }

    /// The best list that can be had without holding the user up.
    pub(super) async fn soon(&self) -> Offered {
        let deadline = *self.deadline.get_or_init(|| Instant::now() + LIST_WAIT);
        match timeout_at(deadline, self.complete()).await {
            Ok(choices) => Offered { choices, is_complete: true },
            Err(_) => Offered { choices: choices(self.host.catalog().await), is_complete: false },
        }
    }
}

fn choices(Catalog { providers, models }: Catalog) -> Choices {
    let unlisted = providers.iter().filter(|provider| {
        provider.available
            && provider.plugin.is_some()
            && models.iter().all(|listed| listed.model.provider != provider.id)
    });
    let unlisted = unlisted.map(|it| choice(format!("{}/{ANY_MODEL}", it.id)));
    let available = models.iter().filter(|listed| listed.available);
    let listed = available.map(|it| choice(it.model.to_string()).description(it.name.clone()));
    listed.chain(unlisted).collect()
}

fn choice(model: String) -> SessionConfigSelectOption {
    SessionConfigSelectOption::new(model.clone(), model)
}

/// A session's config options. Its `current` model is among the choices even if no list has it.
pub(super) fn options(choices: &Choices, current: Option<String>) -> Vec<acp::SessionConfigOption> {
    let current =
        current.map_or_else(|| SessionConfigSelectOption::new(NO_MODEL, "No model"), choice);
    let (value, mut choices) = (current.value.clone(), choices.to_vec());
    if choices.iter().all(|choice| choice.value != value) {
        choices.insert(0, current);
    }
    let option = acp::SessionConfigOption::select(OPTION_ID, "Model", value, choices);
    vec![option.category(acp::SessionConfigOptionCategory::Model)]
}

/// The name of the model that a request chooses.
pub(super) fn chosen(request: &acp::SetSessionConfigOptionRequest) -> Result<&str, Error> {
    let option = request.config_id.to_string();
    if option != OPTION_ID {
        let option = one_line(&option, 100);
        let problem =
            format!("there is no config option {option:?}; the only one is {OPTION_ID:?}");
        return Err(Error::usage(problem));
    }
    let name = request.value.as_value_id().map(|value| &*value.0).filter(|name| *name != NO_MODEL);
    name.ok_or_else(|| Error::usage("`value` must name a model, as `provider/model`"))
}
