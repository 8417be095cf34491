//! Asks a local server for its models, and for the window that each really has there.
//!
//! A server often runs a model with a smaller window than it was trained for. Ollama then drops the
//! oldest messages without an error, so a refusal cannot be relied on to tell us.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use parking_lot::Mutex;
use reqwest::{Client, Method, StatusCode, Url, redirect};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tackroom_plugin_api::ThinkingLevel::{High, Low, Medium, Off};

use super::facts::Facts;
use super::{ModelRef, ResolvedModel};
use crate::config::{InputKind, OLLAMA};
use crate::system::http_client::{http_client, is_local};

const ANSWER_LIMIT: Duration = Duration::from_secs(2);
/// How long Ollama may take to load a model. The turn would have to wait for that in any case.
const LOAD_LIMIT: Duration = Duration::from_secs(120);
/// How long an answer is kept. A server can be restarted with another window.
const CACHE_LIFETIME: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 4 << 20;
/// Ollama's smallest default. It chooses a larger one if the machine has the memory.
const OLLAMA_DEFAULT_WINDOW: u64 = 4096;

enum Unreachable {
    /// The server is not there, or is still starting.
    Absent,
    /// It did not answer in time.
    Silent,
}

/// It is `None` if the server is there but cannot tell.
type Answer<T> = Result<Option<T>, Unreachable>;

/// What local servers have said, by provider and model.
#[derive(Default)]
pub(crate) struct LocalServers(Mutex<HashMap<ModelRef, (Instant, Facts)>>);

impl LocalServers {
    /// Completes a model with what its server says, if it has a local one and no stated window.
    /// The server may take `load_limit` to load the model, if the provider's own limit allows that.
    pub async fn complete(&self, model: &mut ResolvedModel, load_limit: Duration) {
        let Some(root) = root(model).filter(|_| !model.window_is_stated) else { return };
        let is_fresh = |asked: &Instant| asked.elapsed() < CACHE_LIFETIME;
        let cached = self.0.lock().get(&model.reference).filter(|it| is_fresh(&it.0)).cloned();
        let facts = match cached {
            Some((_, facts)) => facts,
            None => {
                let own_limit = model.endpoint.timeout_ms.map_or(LOAD_LIMIT, Duration::from_millis);
                let limit = load_limit.min(own_limit).min(LOAD_LIMIT);
                let asked = async { Server::new(root, model).await?.model_for_turn(limit).await };
                let facts = match asked.await {
                    Err(Unreachable::Absent) => return,
                    answer => answer.ok().flatten(),
                };
                let (facts, mut cache) = (facts.unwrap_or_default(), self.0.lock());
                cache.retain(|_, (asked, _)| is_fresh(asked));
                // Ollama can always tell, so the model is yet to be pulled.
                if facts.context_window.is_some() || model.reference.provider != OLLAMA {
                    cache.insert(model.reference.clone(), (Instant::now(), facts.clone()));
                }
                facts
            }
        };
        model.context_window = facts.context_window.unwrap_or(model.context_window);
        model.reasoning = model.reasoning.or(facts.reasoning);
        model.input = model.input.take().or(facts.input);
        if !facts.levels.is_empty() {
            model.levels = facts.levels;
        }
    }
}

/// What a provider's server says of its models.
#[derive(Debug)]
pub(crate) enum Served {
    /// It is not a local server, or it cannot tell.
    Unknown,
    Unreachable,
    Models(Vec<ServedModel>),
}

#[derive(Debug)]
pub(crate) struct ServedModel {
    pub id: String,
    pub window: Option<u64>,
}

impl Served {
    pub fn models(&self) -> &[ServedModel] {
        if let Self::Models(models) = self { models } else { &[] }
    }

    pub fn find(&self, model: &str) -> Option<&ServedModel> {
        self.models().iter().find(|served| is_same_model(&served.id, model))
    }
}

/// Asks the server that `any` is on for its chat models. It makes no server load a model.
pub(crate) async fn served_models(any: &ResolvedModel) -> Served {
    let Some(root) = root(any) else { return Served::Unknown };
    let Ok(server) = &Server::new(root, any).await else { return Served::Unreachable };
    let listed = match server.list().await {
        Ok(Some(listed)) => listed,
        Ok(None) => return Served::Unknown,
        Err(_) => return Served::Unreachable,
    };
    // A gateway may list hundreds of models, and can tell no more of any of them. So any server but
    // Ollama is first asked about one.
    let (sample, rest) = listed.split_at(listed.len().min(usize::from(!server.is_ollama())));
    let mut told = server.describe_all(sample).await;
    if told.iter().all(Option::is_some) {
        told.extend(server.describe_all(rest).await);
    }
    told.resize(listed.len(), None);
    let models = listed.into_iter().zip(told).filter_map(|(entry, told)| {
        let told = told.unwrap_or_default();
        let takes_text = told.input.is_none_or(|kinds| kinds.contains(&InputKind::Text));
        takes_text.then_some(ServedModel { id: entry.id, window: told.context_window })
    });
    Served::Models(models.collect())
}

/// Whether a server's id stands for this model. Ollama adds the tag that the user may leave out.
pub(super) fn is_same_model(served: &str, model: &str) -> bool {
    let is_model = |id: &str| id.eq_ignore_ascii_case(model);
    is_model(served) || served.strip_suffix(":latest").is_some_and(is_model)
}

/// The address of the model's server without `/v1`, if that server is one to ask.
fn root(model: &ResolvedModel) -> Option<Url> {
    let mut url = Url::parse(model.endpoint.base_url.as_deref()?).ok()?;
    let path = url.path().trim_end_matches('/').trim_end_matches("/v1").to_owned();
    url.set_path(&path);
    let is_asked = is_local(&url) || model.reference.provider == OLLAMA;
    (is_asked && model.unset_variable.is_none()).then_some(url)
}

/// A model in a server's list. Each server has only some of these fields.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Listed {
    #[serde(alias = "model")]
    id: String,
    owned_by: Option<String>,
    /// The window on vLLM.
    max_model_len: Option<u64>,
    /// The window of a model that LM Studio has loaded.
    loaded_context_length: Option<u64>,
    /// The window of a model that Ollama has loaded.
    context_length: Option<u64>,
}

#[derive(Deserialize)]
struct OpenAiList {
    data: Vec<Listed>,
}

#[derive(Deserialize)]
struct OllamaList {
    models: Vec<Listed>,
}

#[derive(Deserialize)]
struct OllamaModel {
    /// Lines such as `num_ctx 8192`.
    #[serde(default)]
    parameters: String,
    model_info: serde_json::Map<String, Value>,
    capabilities: Option<Vec<String>>,
    /// It is set for a model that runs in Ollama's cloud.
    remote_host: Option<String>,
}

#[derive(Deserialize)]
struct LlamaProps {
    default_generation_settings: LlamaSettings,
    modalities: Option<LlamaModalities>,
}

#[derive(Deserialize)]
struct LlamaSettings {
    /// The window of one slot.
    n_ctx: u64,
}

#[derive(Deserialize)]
struct LlamaModalities {
    vision: bool,
}

struct Server<'a> {
    client: Client,
    root: Url,
    model: &'a ResolvedModel,
}

impl<'a> Server<'a> {
    async fn new(root: Url, model: &'a ResolvedModel) -> Result<Self, Unreachable> {
        let client =
            http_client(&root, redirect::Policy::none()).await.map_err(|_| Unreachable::Absent)?;
        Ok(Self { client, root, model })
    }

    fn is_ollama(&self) -> bool {
        self.model.reference.provider == OLLAMA
    }

    async fn list(&self) -> Answer<Vec<Listed>> {
        if self.is_ollama()
            && let Some(OllamaList { models }) = self.get("/api/tags").await?
        {
            return Ok(Some(models));
        }
        Ok(self.get("/v1/models").await?.map(|OpenAiList { data }| data))
    }

    async fn model_for_turn(&self, load_limit: Duration) -> Answer<Facts> {
        let id = &self.model.reference.model;
        let Some(mut listed) = self.list().await? else { return Ok(None) };
        // llama.cpp takes any id for the one model that it serves.
        let takes_any_id = matches!(&listed[..], [only] if is_llama_cpp(only));
        listed.retain(|entry| takes_any_id || is_same_model(&entry.id, id));
        let entry = listed.pop().unwrap_or_else(|| Listed { id: id.clone(), ..Listed::default() });
        self.describe(&entry, Some(load_limit)).await
    }

    /// What the server tells of each model without loading it.
    async fn describe_all(&self, entries: &[Listed]) -> Vec<Option<Facts>> {
        let answers = join_all(entries.iter().map(|entry| self.describe(entry, None))).await;
        answers.into_iter().map(|answer| answer.ok().flatten()).collect()
    }

    /// With a `load_limit`, the server may load the model, where only that fixes the window.
    async fn describe(&self, entry: &Listed, load_limit: Option<Duration>) -> Answer<Facts> {
        let mut facts = if entry.max_model_len.is_some() {
            Some(Facts { context_window: entry.max_model_len, ..Facts::default() })
        } else if is_llama_cpp(entry) {
            self.llama_cpp(&entry.id, load_limit).await?
        } else if entry.owned_by.as_deref() == Some("organization_owner") {
            self.lm_studio(&entry.id).await?
        } else {
            self.ollama(&entry.id, load_limit).await?
        };
        if let Some(facts) = &mut facts {
            facts.context_window.take_if(|tokens| *tokens == 0);
        }
        Ok(facts)
    }

    async fn llama_cpp(&self, id: &str, load_limit: Option<Duration>) -> Answer<Facts> {
        let query = [("model", id), ("autoload", "false")];
        let (query, limit) =
            load_limit.map_or((&query[..], ANSWER_LIMIT), |limit| (&query[..1], limit));
        let props: Option<LlamaProps> = self.ask("/props", query, None, limit).await?;
        Ok(props.map(|props| Facts {
            context_window: Some(props.default_generation_settings.n_ctx),
            input: props.modalities.map(|modalities| input_kinds(modalities.vision)),
            ..Facts::default()
        }))
    }

    async fn lm_studio(&self, id: &str) -> Answer<Facts> {
        let list: Option<OpenAiList> = self.get("/api/v0/models").await?;
        let entry = list.and_then(|list| list.data.into_iter().find(|entry| entry.id == id));
        Ok(entry.map(|it| Facts { context_window: it.loaded_context_length, ..Facts::default() }))
    }

    async fn ollama(&self, id: &str, load_limit: Option<Duration>) -> Answer<Facts> {
        let named = json!({ "model": id });
        let shown = self.ask::<OllamaModel>("/api/show", &[], Some(&named), ANSWER_LIMIT).await?;
        let Some(shown) = shown else { return Ok(None) };
        let trained = shown.model_info.iter().find(|(key, _)| key.ends_with(".context_length"));
        let trained = trained.and_then(|(_, tokens)| tokens.as_u64());
        let mut parameters = shown.parameters.lines();
        let mut window = parameters.find_map(|it| it.strip_prefix("num_ctx")?.trim().parse().ok());
        if shown.remote_host.is_some() {
            window = trained;
        } else if window.is_none() {
            // The default depends on the server's settings and memory, and shows only once the
            // model is loaded. A request without a prompt does nothing but load it.
            if let Some(limit) = load_limit {
                let _ = self.ask::<IgnoredAny>("/api/generate", &[], Some(&named), limit).await;
            }
            let loaded: Option<OllamaList> = self.get("/api/ps").await.ok().flatten();
            let mut loaded = loaded.into_iter().flat_map(|list| list.models);
            let loaded = loaded.find(|entry| is_same_model(&entry.id, id));
            window = loaded.and_then(|it| it.context_length).or(Some(OLLAMA_DEFAULT_WINDOW));
        }
        let can = |what: &str| Some(shown.capabilities.as_ref()?.iter().any(|it| it == what));
        Ok(Some(Facts {
            context_window: window.map(|tokens| tokens.min(trained.unwrap_or(tokens))),
            reasoning: can("thinking"),
            levels: vec![Off, Low, Medium, High],
            input: match can("completion") {
                Some(false) => Some(Vec::new()),
                _ => can("vision").map(input_kinds),
            },
            ..Facts::default()
        }))
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Answer<T> {
        self.ask(path, &[], None, ANSWER_LIMIT).await
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        path: &str,
        query: &[(&str, &str)],
        body: Option<&Value>,
        limit: Duration,
    ) -> Answer<T> {
        let mut url = self.root.clone();
        url.set_path(&format!("{}{path}", self.root.path().trim_end_matches('/')));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let mut request = self.client.request(method, url).timeout(limit);
        if let Some(body) = body {
            request = request.header("content-type", "application/json").body(body.to_string());
        }
        let headers = &self.model.endpoint.headers;
        let has_login = headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        if let Some(key) = self.model.api_key.as_ref().filter(|_| !has_login) {
            request = request.bearer_auth(key.expose());
        }
        for (name, value) in headers {
            request = request.header(name, value.expose());
        }
        let mut response = match request.send().await {
            Ok(response) if response.status().is_success() => response,
            Ok(response) if response.status() != StatusCode::SERVICE_UNAVAILABLE => {
                return Ok(None);
            }
            Err(error) if error.is_timeout() => return Err(Unreachable::Silent),
            _ => return Err(Unreachable::Absent),
        };
        let mut text = Vec::new();
        while let Ok(Some(piece)) = response.chunk().await
            && text.len() < MAX_ANSWER_BYTES
        {
            text.extend_from_slice(&piece);
        }
        Ok(serde_json::from_slice(&text).ok())
    }
}

fn is_llama_cpp(entry: &Listed) -> bool {
    entry.owned_by.as_deref() == Some("llamacpp")
}

fn input_kinds(sees_images: bool) -> Vec<InputKind> {
    [InputKind::Text].into_iter().chain(sees_images.then_some(InputKind::Image)).collect()
}
