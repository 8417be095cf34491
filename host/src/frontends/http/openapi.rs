//! The OpenAPI description, which is generated from the routes and the types of their handlers.

use std::collections::BTreeMap;
use std::sync::Arc;

use aide::axum::ApiRouter;
use aide::axum::routing::ApiMethodRouter;
use aide::generate::{GenContext, in_context};
use aide::openapi::{
    Header, MediaType, OpenApi, Operation, ParameterSchemaOrContent, ReferenceOr, RequestBody,
    Response, SchemaObject, SecurityScheme, StatusCode,
};
use aide::operation::{ParamLocation, add_parameters, parameters_from_schema, set_body};
use aide::util::iter_operations_mut;
use aide::{OperationInput, OperationOutput};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, json_schema};
use serde_json::json;

use super::App;
use super::auth::{Audience, Caller};
use super::error::{ApiError, ErrorBody, SHOULD_RETRY};
use super::input::{Body, Path, Query};
use crate::ErrorCode;

pub(super) const JSON: &str = "application/json";
/// The schema of such a body is that of each event's data.
pub(super) const EVENTS: &str = "text/event-stream";

/// One route, as the description shows it.
pub(super) struct Described {
    pub id: &'static str,
    pub audience: Audience,
    pub method: &'static str,
    pub path: &'static str,
    pub summary: &'static str,
    /// Finds what the handler's signature says.
    pub infer: fn() -> ApiMethodRouter<Arc<App>>,
    /// Adds what the signature does not say.
    pub amend: fn(&mut Operation),
}

impl Described {
    /// OpenAPI has no mark for a parameter that can hold slashes.
    fn template(&self) -> String {
        self.path.replace('*', "")
    }

    /// Adds to the inferred operation all else that is known of the route.
    fn complete(&self, api: &mut OpenApi) {
        let item = api.paths.get_or_insert_default().paths[&self.template()].as_item_mut();
        let operations = item.into_iter().flat_map(iter_operations_mut);
        for (_, operation) in operations.filter(|(method, _)| *method == self.method) {
            operation.operation_id = Some(self.id.into());
            operation.summary = Some(self.summary.trim().into());
            let failure = ReferenceOr::ref_("#/components/responses/Error");
            operation.responses.get_or_insert_default().default = Some(failure);
            match self.audience.roles() {
                Some(roles) => drop(operation.extensions.insert("x-roles".into(), json!(roles))),
                // An empty requirement admits a client without a token.
                None => operation.security.push(Default::default()),
            }
            (self.amend)(operation);
        }
    }
}

/// The description of these routes, as JSON.
pub(super) fn describe(routes: &[Described]) -> String {
    aide::generate::on_error(|error| panic!("a route's description is wrong: {error}"));
    let mut settings = SchemaSettings::draft2020_12().for_serialize();
    settings.definitions_path = "/components/schemas".into();
    in_context(|context| context.schema = settings.into_generator());

    let mut api = OpenApi::default();
    api.components.get_or_insert_default().responses.insert("Error".into(), failure());
    let router = (routes.iter())
        .fold(ApiRouter::new(), |router, it| router.api_route(&it.template(), (it.infer)()));
    let token = SecurityScheme::Http {
        scheme: "bearer".into(),
        bearer_format: None,
        description: Some("A named token, or the server's own. `x-roles` has the roles that may use an operation.".into()),
        extensions: Default::default(),
    };
    let _ = router.finish_api_with(&mut api, |mut api| {
        routes.iter().for_each(|route| route.complete(api.inner_mut()));
        let api = api.title("Tackroom").version("1");
        let api =
            api.description("Where a required field is said to be absent, its value is null.");
        api.security_scheme("token", token).security_requirement("token")
    });
    serde_json::to_string(&api).expect("every key of a description is a string")
}

/// The response that any route may fail with.
fn failure() -> ReferenceOr<Response> {
    let mut codes = BTreeMap::<_, Vec<_>>::new();
    for code in ErrorCode::ALL {
        codes.entry(code.http_status()).or_default().push(code.as_str());
    }
    let mut description = "A failure. Its code decides its status.\n".to_owned();
    description.extend(codes.iter().map(|(status, it)| format!("\n- {status}: {}", it.join(", "))));
    let mut response = Response { description, ..Response::default() };
    (response.body::<ErrorBody>(JSON))
        .header(SHOULD_RETRY, "`true` if the request may succeed soon and would repeat nothing.")
        .header(
            "retry-after",
            "The seconds to wait after `too_many_turns` or `concurrency_limit`, or as long as the provider asked.",
        )
        .header("www-authenticate", "`Bearer`, after `unauthorized`.");
    ReferenceOr::Item(response)
}

/// Describes the parts of an operation that its handler's signature does not show.
pub(super) trait DescribeOperation {
    fn reads_header<T: JsonSchema>(&mut self, name: &str, description: &str) -> &mut Self;
    fn responds(&mut self, status: u16, description: &str) -> &mut Response;
}

impl DescribeOperation for Operation {
    fn reads_header<T: JsonSchema>(&mut self, name: &str, description: &str) -> &mut Self {
        in_context(|context| {
            let mut schema = context.schema.subschema_for::<T>();
            schema.insert("description".into(), description.into());
            let headers = json_schema!({ "properties": { name: schema } });
            parameters(context, self, headers, ParamLocation::Header);
        });
        self
    }

    fn responds(&mut self, status: u16, description: &str) -> &mut Response {
        let response = Response { description: description.into(), ..Response::default() };
        let responses = &mut self.responses.get_or_insert_default().responses;
        let entry = responses.entry(StatusCode::Code(status));
        entry.insert_entry(ReferenceOr::Item(response)).into_mut().as_item_mut().expect("an item")
    }
}

/// Describes the parts of a response.
pub(super) trait DescribeResponse {
    fn body<T: JsonSchema>(&mut self, media_type: &str) -> &mut Self;
    fn header(&mut self, name: &str, description: &str) -> &mut Self;
}

impl DescribeResponse for Response {
    fn body<T: JsonSchema>(&mut self, media_type: &str) -> &mut Self {
        let schema = in_context(|context| context.schema.subschema_for::<T>());
        self.content.insert(media_type.into(), content(schema));
        self
    }

    fn header(&mut self, name: &str, description: &str) -> &mut Self {
        let header = Header {
            description: Some(description.into()),
            format: ParameterSchemaOrContent::Schema(object(json_schema!({ "type": "string" }))),
            style: Default::default(),
            required: false,
            deprecated: None,
            example: None,
            examples: Default::default(),
            extensions: Default::default(),
        };
        self.headers.insert(name.into(), ReferenceOr::Item(header));
        self
    }
}

impl OperationInput for Caller {}

impl<T: JsonSchema, const MAX_BYTES: u64> OperationInput for Body<T, MAX_BYTES> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let content = [(JSON.into(), content(input_schema::<T>()))].into();
        set_body(context, operation, RequestBody { content, required: true, ..Default::default() });
    }
}

impl<T: JsonSchema> OperationInput for Path<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        parameters(context, operation, input_schema::<T>(), ParamLocation::Path);
    }
}

impl<T: JsonSchema> OperationInput for Query<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        parameters(context, operation, input_schema::<T>(), ParamLocation::Query);
    }
}

/// It adds nothing, because every operation has [`failure`] as its default response.
impl OperationOutput for ApiError {
    type Inner = ErrorBody;
}

/// The schema of what a client sends. A client may leave out a field that the server would write
/// as null, so this schema shares no component with those of the responses.
fn input_schema<T: JsonSchema>() -> Schema {
    let mut settings = SchemaSettings::draft2020_12();
    (settings.inline_subschemas, settings.meta_schema) = (true, None);
    settings.into_generator().into_root_schema_for::<T>()
}

fn parameters(context: &mut GenContext, operation: &mut Operation, of: Schema, at: ParamLocation) {
    let parameters = parameters_from_schema(context, of, at);
    add_parameters(context, operation, parameters);
}

fn content(schema: Schema) -> MediaType {
    MediaType { schema: Some(object(schema)), ..MediaType::default() }
}

fn object(json_schema: Schema) -> SchemaObject {
    SchemaObject { json_schema, example: None, external_docs: None }
}
