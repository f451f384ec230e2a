//! What each path answers.

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use jiff::Timestamp;
use portdrift_audit::{
    AuditResult,
    trace::{Plan, Question},
};
use portdrift_client::request_traces;
use portdrift_cluster::Cluster;
use tokio::sync::Semaphore;

use super::{
    lists::{drift, history, waiting},
    openapi, params,
    ports::ports,
    reading::{Params, Problem, bad_request, internal, read_whole_cluster, synced, take_turn},
};
use crate::context::Context;

const JAVASCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../../page/index.html")),
    ("/app.css", "text/css; charset=utf-8", include_str!("../../page/app.css")),
    ("/app.js", JAVASCRIPT, include_str!("../../page/app.js")),
    ("/elements.js", JAVASCRIPT, include_str!("../../page/elements.js")),
    ("/findings.js", JAVASCRIPT, include_str!("../../page/findings.js")),
    ("/filters.js", JAVASCRIPT, include_str!("../../page/filters.js")),
    ("/history.js", JAVASCRIPT, include_str!("../../page/history.js")),
    ("/places.js", JAVASCRIPT, include_str!("../../page/places.js")),
    ("/save.js", JAVASCRIPT, include_str!("../../page/save.js")),
    ("/ports.js", JAVASCRIPT, include_str!("../../page/ports.js")),
    ("/why.js", JAVASCRIPT, include_str!("../../page/why.js")),
    ("/combobox.js", JAVASCRIPT, include_str!("../../page/combobox.js")),
    ("/coverage.js", JAVASCRIPT, include_str!("../../page/coverage.js")),
    ("/names.js", JAVASCRIPT, include_str!("../../page/names.js")),
    ("/path.js", JAVASCRIPT, include_str!("../../page/path.js")),
    ("/question.js", JAVASCRIPT, include_str!("../../page/question.js")),
    ("/trace.js", JAVASCRIPT, include_str!("../../page/trace.js")),
    ("/trace.css", "text/css; charset=utf-8", include_str!("../../page/trace.css")),
];

/// Each trace makes agents scan, and anyone who reaches this port may ask for one.
static TRACES: Semaphore = Semaphore::const_new(2);

pub(super) fn public(context: Context) -> Router {
    let page = PAGE.iter().fold(Router::new(), |routes, &(path, content_type, body)| {
        routes.route(path, get(move || async move { ([(header::CONTENT_TYPE, content_type)], body) }))
    });
    page.route("/drift", get(drift))
        .route("/ports", get(ports))
        .route("/names", get(super::names::names))
        .route("/history", get(history))
        .route("/why", get(waiting))
        .route("/why/{namespace}/{pod}", get(super::why::pod))
        .route("/trace", get(trace))
        // A port can have a slash: 53/UDP.
        .route("/trace/{node}/{*port}", get(trace_node))
        .route("/openapi.json", get(async || Json(openapi::document())))
        .fallback(async || {
            Problem(StatusCode::NOT_FOUND, "there is no such path; /openapi.json lists the paths".to_owned())
        })
        .layer(axum::middleware::map_response(async |mut response: Response| {
            let headers = response.headers_mut();
            headers.insert(
                header::CONTENT_SECURITY_POLICY,
                HeaderValue::from_static("default-src 'self'; img-src 'self' data:"),
            );
            headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
            headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
            response
        }))
        .with_state(context)
}

pub(super) fn operational(context: Context) -> Router {
    Router::new()
        .route("/metrics", get(metrics))
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .with_state(context)
}

async fn trace(State(context): State<Context>, Query(params): Params) -> Result<Response, Problem> {
    follow(&context, params::trace(None, &params).map_err(bad_request)?).await
}

async fn trace_node(
    State(context): State<Context>,
    Path((host, port)): Path<(String, String)>,
    Query(params): Params,
) -> Result<Response, Problem> {
    let target = params::node_port(host, &port).map_err(bad_request)?;
    follow(&context, params::trace(Some(target), &params).map_err(bad_request)?).await
}

async fn follow(context: &Context, question: Question) -> Result<Response, Problem> {
    let make_plan = move |cluster: &Cluster, _: &AuditResult| Plan::of(cluster, &question);
    let plan = read_whole_cluster(context, make_plan).await?.map_err(|error| {
        Problem(if error.is_not_found() { StatusCode::NOT_FOUND } else { StatusCode::BAD_REQUEST }, error.to_string())
    })?;
    let _turn = take_turn(&TRACES).await?;
    let answers = request_traces(&context.api, &context.cluster, &plan).await;
    let follow = move |cluster: &Cluster, _: &AuditResult| {
        Json(portdrift_audit::trace::trace(cluster, &plan, &answers, Timestamp::now())).into_response()
    };
    read_whole_cluster(context, follow).await
}

async fn ready(State(context): State<Context>) -> Result<&'static str, Problem> {
    // A replica that served only some of the findings would make the rest look resolved.
    let restoring =
        || Problem(StatusCode::SERVICE_UNAVAILABLE, "the controller is still restoring its saved findings".to_owned());
    synced(&context).await?.is_restored.then_some("ok\n").ok_or_else(restoring)
}

async fn metrics(State(context): State<Context>) -> Result<Response, Problem> {
    let text = context.metrics.render(context.published().as_ref(), context.api.error_count(), context.leads());
    let text = text.map_err(internal)?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}
