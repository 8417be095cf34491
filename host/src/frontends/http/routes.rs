//! Every route with its description, and the check that guards them all.

use std::sync::{Arc, LazyLock};

use aide::openapi::Operation;
use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::middleware::{Next, from_fn, from_fn_with_state, map_response};
use axum::response::{IntoResponse as _, Response};
use axum::routing::MethodRouter;
use http::header::CONTENT_TYPE;
use http::{Method, Uri};
use serde_json::{Map, Value};

use super::api::{sessions, team, turns};
use super::auth::Audience;
use super::error::ApiError;
use super::openapi::{
    self, DescribeOperation as _, DescribeResponse as _, Described, EVENTS, JSON,
};
use super::operations::Readiness;
use super::{App, console, cors, escape, idempotency, login, openai, operations};
use crate::{ErrorCode, TurnSummary, TurnUpdate};

/// A row has a route's summary, operation id, audience, method, path and handler. The handler's
/// signature describes its input and output. A closure after it describes what the signature cannot.
macro_rules! table {
    ($(
        #[doc = $summary:literal]
        $id:ident for $audience:ident: $method:ident $path:expr => $handler:path $(, |$it:ident| $amend:block)?;
    )*) => {
        vec![$((axum::routing::$method($handler), Described {
            id: stringify!($id),
            audience: Audience::$audience,
            method: stringify!($method),
            path: $path,
            summary: $summary,
            infer: || aide::axum::routing::$method($handler),
            amend: |_operation| { $(let $it = _operation; $amend)? },
        })),*]
    };
}

fn table() -> Vec<(MethodRouter<Arc<App>>, Described)> {
    table! {
        /// Run a turn in OpenAI's shape
        createChatCompletion for Users: post "/v1/chat/completions" => openai::complete, |it| {
            exchange(it, "A completion, or with `stream` its chunks and then `[DONE]`.")
                .body::<openai::ChatCompletion>(JSON)
                .body::<openai::StreamEvent>(EVENTS);
        };
        /// Run a turn in the shape of OpenAI's Responses API
        createResponse for Users: post "/v1/responses" => openai::create_response, |it| {
            exchange(it, "A response, or with `stream` its events.")
                .body::<openai::ResponseObject>(JSON)
                .body::<openai::ResponseEvent>(EVENTS);
        };
        /// Read a stored response
        getResponse for Users: get "/v1/responses/{id}" => openai::get_response, |it| {
            it.responds(200, "The response.").body::<openai::ResponseObject>(JSON);
        };
        /// List agents and models
        listModels for Users: get "/v1/models" => openai::models;
        /// Look up an agent or a model
        getModel for Users: get "/v1/models/{*id}" => openai::model;

        /// Start a turn
        startTurn for Users: post "/api/turns" => turns::start, |it| {
            idempotency::describe(it)
                .responds(202, "The turn runs or waits. For a repeated request it may have ended.")
                .body::<TurnSummary>(JSON)
                .header(idempotency::REPLAYED, REPLAYED);
        };
        /// List the turns that wait, run or have just ended
        listTurns for Users: get "/api/turns" => turns::list;
        /// Read a turn's state, open requests and result
        getTurn for Users: get "/api/turns/{id}" => turns::show;
        /// Follow a turn's events
        followTurn for Users: get "/api/turns/{id}/events" => turns::events, |it| {
            it.reads_header::<u64>(turns::LAST_EVENT_ID, "The stream resumes after this event.")
                .responds(200, "The last event has the type `result`. Ignore an unknown type.")
                .body::<TurnUpdate>(EVENTS);
            it.responds(204, "The turn has ended and no event is left.");
        };
        /// Ask a turn to stop
        cancelTurn for Users: post "/api/turns/{id}/cancel" => turns::cancel;
        /// Add text to a running turn
        steerTurn for Users: post "/api/turns/{id}/steer" => turns::steer;
        /// Answer an approval or a question
        answerRequest for Users: post "/api/turns/{id}/requests/{request}" => turns::answer;

        /// List sessions, the last used first
        listSessions for Users: get "/api/sessions" => sessions::list;
        /// Read a session since its last reset, or a page of its turns
        getSession for Users: get "/api/sessions/{key}" => sessions::show;
        /// Erase a session, its files and its native threads
        deleteSession for Users: delete "/api/sessions/{key}" => sessions::delete;
        /// Empty a session's history
        resetSession for Users: post "/api/sessions/{key}/reset" => sessions::reset;
        /// Download a file that a tool delivered
        getMedia for Users: get "/api/sessions/{key}/media/{name}" => sessions::media, |it| {
            it.responds(200, "The file.").body::<Value>("*/*");
        };
        /// Find messages that hold every word
        searchSessions for Users: get "/api/search" => sessions::search;

        /// Sign a browser in with a token
        signIn for Anyone: post "/api/login" => login::sign_in, |it| {
            it.responds(204, "The browser is signed in.").header("set-cookie", "It stands for the token.");
        };
        /// Sign a browser out
        signOut for Anyone: post "/api/logout" => login::sign_out, |it| {
            it.responds(204, "The cookie no longer works.");
        };
        /// Read the caller's own token, with its limits and what it has spent
        getCaller for Users: get "/api/me" => team::me;
        /// Report tokens and cost for a period; a user gets only her own
        getUsage for Users: get "/api/usage" => team::usage;
        /// Read the audit record, the newest first
        listAudit for Admins: get "/api/audit" => team::audit;

        /// List plugins
        listPlugins for Admins: get "/api/plugins" => operations::plugins;
        /// Inspect a plugin
        getPlugin for Admins: get "/api/plugins/{id}" => operations::plugin;
        /// Say which harness a turn would get, and why
        getStatus for Users: get "/api/status" => operations::status;
        /// Read the configuration and plugins again now
        reload for Admins: post "/api/reload" => operations::reload;
        /// Check that the process answers
        getHealth for Anyone: get "/healthz" => operations::health;
        /// Check that turns can run
        getReadiness for Monitors: get "/readyz" => operations::ready, |it| {
            it.responds(200, "Turns can run.").body::<Readiness>(JSON);
            it.responds(503, "A plugin or the database is unavailable, or the server drains.")
                .body::<Readiness>(JSON);
        };
        /// Scrape metrics
        getMetrics for Monitors: get "/metrics" => operations::metrics, |it| {
            it.responds(200, "OpenMetrics text.").body::<String>("application/openmetrics-text");
        };
        /// Open the console
        getConsole for Anyone: get "/" => console::page, |it| {
            it.responds(200, "The page.").body::<String>("text/html");
        };
        /// Load one of the console's files
        getConsoleFile for Anyone: get "/console/{name}" => console::asset, |it| {
            it.responds(200, "A script, a style sheet or an image.").body::<Value>("*/*");
        };
        /// Read this description
        getDescription for Users: get "/openapi.json" => description, |it| {
            it.responds(200, "An OpenAPI document.").body::<Map<String, Value>>(JSON);
        };
    }
}

const REPLAYED: &str = "`true` if the request had been sent before with its `Idempotency-Key`.";

/// Describes the headers of a route that runs a turn for an OpenAI client.
fn exchange<'a>(operation: &'a mut Operation, answer: &str) -> &'a mut aide::openapi::Response {
    idempotency::describe(operation)
        .reads_header::<String>(openai::SESSION, "The key of a session that is kept.")
        .responds(200, answer)
        .header(openai::SESSION, "The key of the turn's session.")
        .header(openai::REQUEST_ID, "The turn's id.")
        .header(idempotency::REPLAYED, REPLAYED)
}

async fn description() -> Response {
    static TEXT: LazyLock<String> =
        LazyLock::new(|| openapi::describe(&Vec::from_iter(table().into_iter().map(|(_, it)| it))));
    ([(CONTENT_TYPE, JSON)], TEXT.as_str()).into_response()
}

pub(super) fn router(app: Arc<App>) -> Router {
    let refuse = |code: ErrorCode| {
        move |method: Method, uri: Uri| async move {
            let path = uri.path();
            ApiError::new(code, format_args!("there is no {method} {path}; see /openapi.json"))
        }
    };
    let table = table();
    let audiences = table.iter().map(|(_, it)| ((it.method.to_uppercase(), it.path), it.audience));
    let guard = Arc::new(Guard { app: Arc::clone(&app), audiences: audiences.collect() });
    let router = (table.into_iter())
        .fold(Router::new(), |router, (handler, route)| router.route(route.path, handler))
        .fallback(refuse(ErrorCode::NotFound))
        .method_not_allowed_fallback(refuse(ErrorCode::MethodNotAllowed))
        .layer(from_fn_with_state(guard, check))
        .layer(from_fn(idempotency::warn_of_earlier_tries))
        .layer(map_response(escape::json_body))
        .with_state(Arc::clone(&app));
    match &app.options.allow_origin[..] {
        [] => router,
        origins => router.layer(cors::layer(origins)),
    }
}

struct Guard {
    app: Arc<App>,
    /// By method and path.
    audiences: Vec<((String, &'static str), Audience)>,
}

impl Guard {
    /// Only those who may read the description learn that a route does not exist.
    fn audience(&self, request: &Request) -> Audience {
        let method =
            if request.method() == Method::HEAD { "GET" } else { request.method().as_str() };
        let path = request.extensions().get().map_or("", MatchedPath::as_str);
        let found =
            self.audiences.iter().find(|(route, _)| (route.0.as_str(), route.1) == (method, path));
        found.map_or(Audience::Users, |(_, audience)| *audience)
    }
}

async fn check(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    let audience = guard.audience(&request);
    let response = match guard.app.admit(&mut request, audience).await {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    if response.status().as_u16() >= 400 {
        guard.app.metrics.http_error(response.status());
    }
    response
}
