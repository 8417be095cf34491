//! A harness that plays a script and calls no model, for CI and fault drills.

mod step;

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use tackroom_plugin_api::*;

use step::Step;

define_plugin_entry! {
    register: register,
    id: "script",
    name: "Script",
    description: "Plays a script of steps in place of a model.",
    harnesses: &["script"],
    config_schema: include_str!("config.schema.json"),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    models: HashMap<String, Vec<Step>>,
    harnesses: Vec<Claims>,
}

/// One harness and the models that it claims.
#[derive(Deserialize)]
struct Claims {
    id: String,
    #[serde(default)]
    providers: Vec<String>,
    #[serde(default)]
    priority: i64,
}

fn register(api: &mut PluginApi) -> Result<(), Failure> {
    let config: Config = api.config()?;
    let mut ids: Vec<&String> = config.models.keys().collect();
    ids.sort();
    let listed = ids.into_iter().map(|id| ProviderModel { id: id.clone(), ..Default::default() });
    api.register_provider(Provider {
        models: listed.collect(),
        ..Provider::new("script", "Script")
    });

    let own = Claims { id: "script".into(), providers: vec!["script".into()], priority: 0 };
    let models = Arc::new(config.models);
    for claims in [own].into_iter().chain(config.harnesses) {
        api.register_agent_harness(Script { claims, models: Arc::clone(&models) });
    }
    Ok(())
}

struct Script {
    claims: Claims,
    models: Arc<HashMap<String, Vec<Step>>>,
}

#[async_trait]
impl AgentHarness for Script {
    fn info(&self) -> HarnessInfo {
        HarnessInfo { ignores_workspace: true, ..HarnessInfo::new(&self.claims.id, "Script") }
    }

    async fn supports(&self, query: &ModelQuery) -> Result<Support, Failure> {
        let Claims { providers, priority, .. } = &self.claims;
        Ok(if providers.iter().any(|id| id.trim().to_lowercase() == query.provider) {
            Support::with_priority(*priority)
        } else {
            Support::decline(format!("it claims only the providers {providers:?}"))
        })
    }

    async fn run_attempt(&self, attempt: &Attempt, turn: &Turn) -> Result<Outcome, Failure> {
        let from_prompt;
        let steps = match self.models.get(&attempt.model) {
            Some(steps) => steps,
            None => {
                from_prompt = steps_of(attempt);
                &from_prompt
            }
        };
        for step in steps {
            step.play(turn).await?;
        }
        Ok(Outcome::Completed)
    }
}

/// The steps that the user sent, if that is a JSON array of steps. Any other prompt is streamed
/// back, with the context that hooks have added.
fn steps_of(attempt: &Attempt) -> Vec<Step> {
    // Read as objects first: serde would also take an array of arrays for steps.
    let objects =
        serde_json::from_str::<Vec<serde_json::Map<String, Value>>>(attempt.user_prompt());
    let steps = objects.and_then(|objects| serde_json::from_value(objects.into()));
    steps.unwrap_or_else(|_| vec![Step::text(&attempt.prompt)])
}
