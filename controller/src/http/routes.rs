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
use portdrift_audit::{AuditResult, cluster_gaps};
use portdrift_cluster::Cluster;
use portdrift_model::PodRef;
use tokio::sync::Semaphore;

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

async fn read_whole_cluster(
    context: &Context,
    answer: impl FnOnce(&Cluster, &AuditResult) -> Response + Send + 'static,
) -> Result<Response, Problem> {
    synced(context).await?;
    let busy = || Problem(StatusCode::SERVICE_UNAVAILABLE, "too many requests are waiting; try again".to_owned());
    let turn = tokio::time::timeout(TURN_TIME, WHOLE_CLUSTER_READS.acquire()).await.map_err(|_| busy())?;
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
