//! What the routes share: their errors, and their turns at reading the whole cluster.

use std::time::{Duration, Instant};

use axum::{
    Json,
    extract::Query,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use portdrift_audit::{AuditResult, cluster_gaps};
use portdrift_cluster::Cluster;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{context::Context, published::Published};

/// `/ports`, `/history` and `/why` read every node, so they take turns and leave the audit its share.
static WHOLE_CLUSTER_READS: Semaphore = Semaphore::const_new(1);
const TURN_TIME: Duration = Duration::from_secs(10);
/// A read that is shorter than this delays no watch for long.
const SHORT_READ: Duration = Duration::from_millis(20);

pub(super) type Params = Query<Vec<(String, String)>>;

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub(super) struct Problem(pub StatusCode, pub String);

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({"error": self.1}))).into_response()
    }
}

pub(super) fn bad_request(message: String) -> Problem {
    Problem(StatusCode::BAD_REQUEST, message)
}

pub(super) fn internal(error: impl ToString) -> Problem {
    Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
}

pub(super) async fn synced(context: &Context) -> Result<Published, Problem> {
    if let Some(published) = context.published() {
        return Ok(published);
    }
    let causes: String = cluster_gaps(&*context.cluster.read().await).map(|gap| format!("; {}", gap.reason)).collect();
    Err(Problem(StatusCode::SERVICE_UNAVAILABLE, format!("the controller has not synced yet{causes}")))
}

pub(super) async fn take_turn(turns: &'static Semaphore) -> Result<SemaphorePermit<'static>, Problem> {
    let turn = tokio::time::timeout(TURN_TIME, turns.acquire()).await.ok().and_then(Result::ok);
    turn.ok_or_else(|| Problem(StatusCode::SERVICE_UNAVAILABLE, "too many requests are waiting; try again".to_owned()))
}

pub(super) async fn read_whole_cluster<T: Send + 'static>(
    context: &Context,
    answer: impl FnOnce(&Cluster, &AuditResult) -> T + Send + 'static,
) -> Result<T, Problem> {
    synced(context).await?;
    let turn = take_turn(&WHOLE_CLUSTER_READS).await?;
    let cluster = context.cluster.clone().read_owned().await;
    let audit = context.published().map(|published| published.result).unwrap_or_default();
    let read = tokio::task::spawn_blocking(move || {
        let began = Instant::now();
        let answer = answer(&cluster, &audit);
        drop(cluster);
        end_turn(turn, began.elapsed());
        answer
    });
    read.await.map_err(internal)
}

/// A watch takes the cache for one event at a time. Reads that followed each other at once would let in one event
/// each, and the cache would fall ever further behind. So the next turn begins only after the watches have had theirs.
fn end_turn(turn: SemaphorePermit<'static>, held: Duration) {
    if held >= SHORT_READ {
        tokio::spawn(async move {
            tokio::time::sleep((held / 2).min(TURN_TIME / 10)).await;
            drop(turn);
        });
    }
}
