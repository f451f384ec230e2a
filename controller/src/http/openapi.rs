//! `/openapi.json`, with schemas generated from the types that the routes serialise.

use portdrift_model::{Kind, Severity, drift::Drift, ports::Ports, trace::Trace, why::Why};
use schemars::{Schema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::params::{DEFAULT_LIMIT, MOST_LIMIT};

pub(super) fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().for_serialize().with(|it| it.definitions_path = "/components/schemas/".into());
    let mut schemas = settings.into_generator();
    let query = |name: &str, description: &str, schema: Value| json!({"name": name, "in": "query", "description": description, "schema": schema});
    let any_of =
        |name: &str, description: &str, item: Value| query(name, description, json!({"type": "array", "items": item}));
    let in_path = |name: &str| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
    let (text, port) = (json!({"type": "string"}), json!({"type": "string", "examples": ["8080", "53/UDP"]}));
    let drift = [
        any_of("node", "Findings on one of these nodes.", text.clone()),
        any_of("namespace", "Findings that affect a pod in one of these namespaces.", text.clone()),
        any_of("kind", "Findings of one of these kinds.", schemas.subschema_for::<Kind>().into()),
        any_of("severity", "Findings of one of these severities.", schemas.subschema_for::<Severity>().into()),
        any_of("port", "Findings about one of these ports.", port.clone()),
        any_of("group", "Findings of one of these groups.", text),
        query(
            "collapse",
            "List only the first finding of each group. `total` and the pages then count groups.",
            json!({"type": "boolean"}),
        ),
        query("ignored", "List the ignored findings instead of the others.", json!({"type": "boolean"})),
        query(
            "limit",
            "The size of a page.",
            json!({"type": "integer", "minimum": 1, "maximum": MOST_LIMIT, "default": DEFAULT_LIMIT}),
        ),
        query("offset", "The `next` of the page before.", json!({"type": "integer", "minimum": 0})),
    ];
    let one_port = [query("port", "Show this port pod by pod, and where it is free.", port)];
    let client = query(
        "client",
        "The address that connects. By default, any from outside the cluster.",
        json!({"type": "string"}),
    );
    let connection = [in_path("node"), in_path("port"), client];
    let paths = json!({
        "/drift": operation("drift", "What is wrong now, what ended recently, and what is not covered.", &drift, schemas.subschema_for::<Drift>()),
        "/ports": operation("ports", "Who holds which host port.", &one_port, schemas.subschema_for::<Ports>()),
        "/why/{namespace}/{pod}": operation("why", "Each node's verdict on a pod.", &[in_path("namespace"), in_path("pod")], schemas.subschema_for::<Why>()),
        "/trace/{node}/{port}": operation("trace", "The way of a new connection to a node's port.", &connection, schemas.subschema_for::<Trace>()),
    });
    let mut definitions = schemas.take_definitions(true);
    definitions.insert(
        "Error".to_owned(),
        json!({"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}}),
    );
    json!({
        "openapi": "3.1.0",
        "info": {"title": "portdrift", "version": env!("CARGO_PKG_VERSION")},
        "paths": paths,
        "components": {"schemas": definitions},
    })
}

fn operation(id: &str, summary: &str, parameters: &[Value], document: Schema) -> Value {
    let response = |description: &str, schema: Value| json!({"description": description, "content": {"application/json": {"schema": schema}}});
    let error = |description: &str| response(description, json!({"$ref": "#/components/schemas/Error"}));
    let responses = json!({
        "200": response("The document.", document.into()),
        "400": error("A parameter is wrong."),
        "404": error("There is no such pod or node."),
        "503": error("The controller has not synced, or is too busy."),
    });
    json!({"get": {"operationId": id, "summary": summary, "parameters": parameters, "responses": responses}})
}
