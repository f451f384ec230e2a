//! What each path answers.

use std::time::Duration;

use axum::{
    Json, Router,
    extract::{Path, Query, State},
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use jiff::Timestamp;
use portdrift_audit::{
    AuditResult, cluster_gaps,
    trace::{Connection, TraceError},
};
use portdrift_client::request_traces;
use portdrift_cluster::Cluster;
use portdrift_model::PodRef;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{openapi, params};
use crate::{context::Context, published::Published};

const JAVASCRIPT: &str = "text/javascript; charset=utf-8";
const PAGE: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../../page/index.html")),
    ("/app.css", "text/css; charset=utf-8", include_str!("../../page/app.css")),
    ("/app.js", JAVASCRIPT, include_str!("../../page/app.js")),
    ("/elements.js", JAVASCRIPT, include_str!("../../page/elements.js")),
    ("/findings.js", JAVASCRIPT, include_str!("../../page/findings.js")),
    ("/views.js", JAVASCRIPT, include_str!("../../page/views.js")),
];

/// `/ports` and `/why` read every node, so they take turns and leave the audit its share.
static WHOLE_CLUSTER_READS: Semaphore = Semaphore::const_new(1);
/// Each trace makes agents scan, and anyone who reaches this port may ask for one.
static TRACES: Semaphore = Semaphore::const_new(2);
const TURN_TIME: Duration = Duration::from_secs(10);

type Params = Query<Vec<(String, String)>>;

struct Problem(StatusCode, String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({"error": self.1}))).into_response()
    }
}

fn bad_request(message: String) -> Problem {
    Problem(StatusCode::BAD_REQUEST, message)
}

pub(super) fn public(context: Context) -> Router {
    let page = PAGE.iter().fold(Router::new(), |routes, &(path, content_type, body)| {
        routes.route(path, get(move || async move { ([(header::CONTENT_TYPE, content_type)], body) }))
    });
    page.route("/drift", get(drift))
        .route("/ports", get(ports))
        .route("/why/{namespace}/{pod}", get(why))
        // A port can have a slash: 53/UDP.
        .route("/trace/{node}/{*port}", get(trace))
        .route("/openapi.json", get(async || Json(openapi::document())))
        .fallback(async || Problem(StatusCode::NOT_FOUND, "no such path; /openapi.json lists them".to_owned()))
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

async fn synced(context: &Context) -> Result<Published, Problem> {
    if let Some(published) = context.published() {
        return Ok(published);
    }
    let causes: String = cluster_gaps(&*context.cluster.read().await).map(|gap| format!("; {}", gap.reason)).collect();
    Err(Problem(StatusCode::SERVICE_UNAVAILABLE, format!("the controller has not synced yet{causes}")))
}

async fn drift(State(context): State<Context>, Query(params): Params) -> Result<Response, Problem> {
    let query = params::drift(&params).map_err(bad_request)?;
    let published = synced(&context).await?;
    Ok(Json(published.result.document(&query, published.audited_at)).into_response())
}

async fn ports(State(context): State<Context>, Query(params): Params) -> Result<Response, Problem> {
    let port = params::ports(&params).map_err(bad_request)?;
    read_whole_cluster(&context, move |cluster, audit| {
        Json(portdrift_audit::ports(cluster, &audit.probes, port, Timestamp::now())).into_response()
    })
    .await
}

async fn why(
    State(context): State<Context>,
    Path((namespace, name)): Path<(String, String)>,
) -> Result<Response, Problem> {
    let pod = PodRef { namespace, name };
    let explain = move |cluster: &Cluster, audit: &AuditResult| match portdrift_audit::why(
        cluster,
        audit,
        &pod,
        Timestamp::now(),
    ) {
        Some(why) => Json(why).into_response(),
        None => Problem(StatusCode::NOT_FOUND, format!("there is no pod {pod}")).into_response(),
    };
    read_whole_cluster(&context, explain).await
}

async fn trace(
    State(context): State<Context>,
    Path((host, port)): Path<(String, String)>,
    Query(params): Params,
) -> Result<Response, Problem> {
    let (port, client) = params::trace(&port, &params).map_err(bad_request)?;
    synced(&context).await?;
    let connection = Connection::to(&*context.cluster.read().await, &host, port, client).map_err(|error| {
        let is_missing = matches!(error, TraceError::NoSuchNode { .. });
        Problem(if is_missing { StatusCode::NOT_FOUND } else { StatusCode::BAD_REQUEST }, error.to_string())
    })?;
    let _turn = take_turn(&TRACES).await?;
    let answers = request_traces(&context.api, &context.cluster, std::slice::from_ref(&connection)).await;
    let follow = move |cluster: &Cluster, _: &AuditResult| {
        Json(portdrift_audit::trace::trace(cluster, &connection, &answers, Timestamp::now())).into_response()
    };
    read_whole_cluster(&context, follow).await
}

async fn take_turn(turns: &'static Semaphore) -> Result<SemaphorePermit<'static>, Problem> {
    let turn = tokio::time::timeout(TURN_TIME, turns.acquire()).await.ok().and_then(Result::ok);
    turn.ok_or_else(|| Problem(StatusCode::SERVICE_UNAVAILABLE, "too many requests are waiting; try again".to_owned()))
}

async fn read_whole_cluster(
    context: &Context,
    answer: impl FnOnce(&Cluster, &AuditResult) -> Response + Send + 'static,
) -> Result<Response, Problem> {
    synced(context).await?;
    let turn = take_turn(&WHOLE_CLUSTER_READS).await?;
    let cluster = context.cluster.clone().read_owned().await;
    let audit = context.published().map(|published| published.result).unwrap_or_default();
    let work = tokio::task::spawn_blocking(move || (answer(&cluster, &audit), turn).0);
    work.await.map_err(|error| Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

async fn ready(State(context): State<Context>) -> Result<&'static str, Problem> {
    // A replica that served only some of the findings would make the rest look resolved.
    let restoring = || Problem(StatusCode::SERVICE_UNAVAILABLE, "the saved findings are not all back yet".to_owned());
    synced(&context).await?.is_restored.then_some("ok\n").ok_or_else(restoring)
}

async fn metrics(State(context): State<Context>) -> Result<Response, Problem> {
    let text = context.metrics.render(context.published().as_ref(), context.api.error_count(), context.leads());
    let text = text.map_err(|error| Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response())
}
