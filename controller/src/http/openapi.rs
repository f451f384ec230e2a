//! `/openapi.json`, with schemas generated from the types that the routes serialise.

use portdrift_model::{
    Kind, Severity,
    drift::Drift,
    history::History,
    ports::PortListing,
    trace::Trace,
    why::{WaitingPods, Why},
};
use schemars::{Schema, generate::SchemaSettings};
use serde_json::{Value, json};

use super::{
    lists::{DRIFT_LISTS, HISTORY_LISTS},
    params::{DEFAULT_LIMIT, MOST_LIMIT},
};

const NUMBER: &str = "[0-9]{1,5}";
const PROTOCOL: &str = "(/(TCP|UDP|SCTP|tcp|udp|sctp))?";

pub(super) fn document() -> Value {
    let settings =
        SchemaSettings::draft2020_12().for_serialize().with(|it| it.definitions_path = "/components/schemas/".into());
    let mut schemas = settings.into_generator();
    let query = |name: &str, description: &str, schema: Value| json!({"name": name, "in": "query", "description": description, "schema": schema});
    let any_of =
        |name: &str, description: &str, item: Value| query(name, description, json!({"type": "array", "items": item}));
    let in_path = |name: &str| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
    let (text, flag) = (json!({"type": "string"}), json!({"type": "boolean"}));
    let range = format!("{NUMBER}(-{NUMBER})?{PROTOCOL}");
    let ranges = json!({"type": "string", "pattern": format!("^{range}(,{range})*$"), "examples": ["8080", "53/UDP", "8000-8010"]});
    let any_size = json!({"type": "integer", "minimum": 1, "maximum": MOST_LIMIT});
    let mut size = any_size.clone();
    size["default"] = json!(DEFAULT_LIMIT);
    let limit = query("limit", "The size of a page.", size);
    let offset = query("offset", "The `next` of the page before.", json!({"type": "integer", "minimum": 0}));
    let format = query("format", "`csv` gives one whole list.", json!({"enum": ["json", "csv"], "default": "json"}));
    let list =
        |names: Vec<&str>| query("list", "The list that a CSV file has.", json!({"default": names[0], "enum": names}));
    let all = query("all", "Give every page at once.", flag.clone());
    let drift = [
        all.clone(),
        format.clone(),
        list(DRIFT_LISTS.iter().map(|(name, _)| *name).collect()),
        any_of("node", "Findings on one of these nodes.", text.clone()),
        any_of("namespace", "Findings that affect a pod in one of these namespaces.", text.clone()),
        any_of("kind", "Findings of one of these kinds.", schemas.subschema_for::<Kind>().into()),
        any_of("severity", "Findings of one of these severities.", schemas.subschema_for::<Severity>().into()),
        any_of("port", "Findings about one of these ports, or ranges of ports.", ranges.clone()),
        any_of("group", "Findings of one of these groups.", text.clone()),
        query(
            "collapse",
            "List only the first finding of each group. `total` and the pages then count groups.",
            flag.clone(),
        ),
        query("ignored", "List the ignored findings instead of the others.", flag.clone()),
        limit.clone(),
        offset.clone(),
    ];
    let nodes = any_of("node", "Only these nodes.", text.clone());
    let namespaces = any_of("namespace", "Only the pods and Services of these namespaces.", text.clone());
    let ports = [
        query("port", "Only these ports. One is shown pod by pod, and where it is free.", ranges.clone()),
        nodes.clone(),
        namespaces.clone(),
        query(
            "exposed",
            "With true, leave out what is known not to be exposed. With false, what is known to be.",
            flag,
        ),
        query("limit", "How many ports a page has. Without it, all are given.", any_size),
        offset.clone(),
        format.clone(),
    ];
    let since = json!({"type": "string", "examples": ["2h", "7d", "2027-01-31T03:00:00Z"]});
    let since = query("since", "Leave out what ended earlier.", since);
    let history_list = list(HISTORY_LISTS.iter().map(|(name, _)| *name).collect());
    let history = [
        query("port", "Only these ports.", ranges),
        nodes,
        namespaces,
        since,
        limit,
        offset,
        all,
        format.clone(),
        history_list,
    ];
    let waiting = [
        format,
        query("namespace", "Only the pods of this namespace.", text.clone()),
        query("name", "Only the pods whose `namespace/name` has this in it.", text),
    ];
    let client = query(
        "client",
        "Who connects: `pod/NAME`, a workload such as `deploy/NAME`, `node/NAME` or an address.",
        json!({"type": "string"}),
    );
    let namespace = query(
        "namespace",
        "The namespace of the names that give none.",
        json!({"type": "string", "default": "default"}),
    );
    let examples = ["svc/api:80", "pod/web:http", "api.shop:80", "n1:8080", "10.96.0.10:53/UDP"];
    let mut target = query("to", "What is connected to.", json!({"type": "string", "examples": examples}));
    target["required"] = json!(true);
    let to_any = [target, client.clone(), namespace.clone()];
    let connection = [in_path("node"), in_path("port"), client, namespace];
    let paths = json!({
        "/drift": operation("drift", "What is wrong now, what ended recently, and what is not covered.", &drift, schemas.subschema_for::<Drift>()),
        "/ports": operation("ports", "Who holds which host port.", &ports, schemas.subschema_for::<PortListing>()),
        "/names": operation("names", "The names that begin with a prefix.", &super::names::parameters(), schemas.subschema_for::<super::names::Names>()),
        "/history": operation("history", "Who held a port and when, and the findings that ended.", &history, schemas.subschema_for::<History>()),
        "/why": operation("waiting", "The pods that wait, by cause.", &waiting, schemas.subschema_for::<WaitingPods>()),
        "/why/{namespace}/{pod}": operation("why", "Each node's verdict on a pod.", &[in_path("namespace"), in_path("pod")], schemas.subschema_for::<Why>()),
        "/trace": operation("traceAny", "The way of a new connection from any client to any target.", &to_any, schemas.subschema_for::<Trace>()),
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
    let mut responses = json!({
        "200": response("The document.", document.into()),
        "400": error("A parameter is wrong."),
        "403": error("The chart's `networkPolicy.httpFrom` does not admit the caller."),
        "404": error("There is no such pod or node."),
        "503": error("The controller has not synced, or is too busy."),
    });
    if parameters.iter().any(|parameter| parameter["name"] == "format") {
        responses["200"]["content"]["text/csv"] = json!({"schema": {"type": "string"}});
    }
    json!({"get": {"operationId": id, "summary": summary, "parameters": parameters, "responses": responses}})
}
