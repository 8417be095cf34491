//! Step 2: the models that a turn may try, and the harness for each.

use super::context::TurnContext;
use super::setup::Route;
use super::token_limits;
use crate::models::ModelRef;
use crate::tools::mcp::CallerServers;
use crate::types::records::SessionInfo;
use crate::types::{Error, ErrorCode, Task};

/// The model that a turn has come to and the harness selected for it, as far as they are known. A
/// result names them even if the turn was refused there.
#[derive(Debug, Clone, Default)]
pub(crate) struct Target {
    pub model: Option<String>,
    pub harness: Option<String>,
}

/// The first model with its harness, and the models to fall back on.
pub(crate) struct Models {
    pub first: Route,
    pub fallbacks: Vec<ModelRef>,
}

impl TurnContext {
    pub(crate) async fn select(
        &self,
        stored: Option<&SessionInfo>,
        target: &mut Target,
    ) -> Result<Models, Error> {
        let chain = self.setup.chain(&self.agent, self.request.model.as_deref(), stored).await?;
        let mut fallbacks = token_limits::chain(self.request.token.as_deref(), chain)?;
        let first = self.route(&fallbacks.remove(0), target).await?;
        let harness = &first.harness()?.info;
        if self.task == Task::Compact {
            if !harness.can_compact {
                let why = format!("the harness {:?} cannot compact a session", harness.id);
                return Err(Error::new(ErrorCode::CannotCompact, why));
            }
            fallbacks.clear();
        }
        Ok(Models { first, fallbacks })
    }

    pub(super) async fn route(
        &self,
        model: &ModelRef,
        target: &mut Target,
    ) -> Result<Route, Error> {
        *target = Target { model: Some(model.to_string()), harness: None };
        let mut route = self.setup.route(&self.agent, model).await?;
        if self.request.without_tools {
            route.restriction.get_or_insert_with(|| "the request asks for no tools".to_owned());
        }
        target.harness = Some(route.selection.harness.clone());
        if let Some(servers) = CallerServers::of(&self.request) {
            servers.add_credentials_to(&route.secrets);
        }
        token_limits::route(self.request.token.as_deref(), route)
    }
}
