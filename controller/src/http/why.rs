//! `/why`: the pods that do not run, with what their Events say.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use portdrift_audit::{
    AuditResult,
    why::{Inputs, PodQuery, near_pods, pod_symptom_query, symptom_query, waiting_pods},
    words::some_of,
};
use portdrift_client::read_symptoms;
use portdrift_cluster::{Cluster, SymptomQuery, Symptoms};
use portdrift_model::{PodRef, why::WaitingPods};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::reading::{Problem, read_whole_cluster};
use crate::context::Context;

/// Every open page asks again every few seconds, and must not make the API server list its Events each time.
const REUSE_TIME: Duration = Duration::from_secs(15);
const READ_TIME: Duration = Duration::from_secs(8);
const MOST_KEPT: usize = 32;
const NO_LOGS: &str = "the controller may not read logs, but the command `portdrift why` does";

/// The recent reads, each with its time. Holding the lock during a read keeps them to one at a time.
type Reads = HashMap<SymptomQuery, (Instant, Arc<Symptoms>)>;
static READS: LazyLock<Mutex<Reads>> = LazyLock::new(Mutex::default);

pub(super) async fn waiting(context: &Context, query: PodQuery) -> Result<WaitingPods, Problem> {
    let asked = query.clone();
    let symptoms = symptoms(context, move |cluster| symptom_query(cluster, &asked, Timestamp::now())).await?;
    let answer = move |cluster: &Cluster, audit: &AuditResult| {
        waiting_pods(Inputs { cluster, audit, symptoms: &symptoms, now: Timestamp::now() }, &query)
    };
    read_whole_cluster(context, answer).await
}

pub(super) async fn pod(
    State(context): State<Context>,
    Path((namespace, name)): Path<(String, String)>,
) -> Result<Response, Problem> {
    let pod = PodRef { namespace, name };
    let asked = pod.clone();
    let symptoms = symptoms(&context, move |cluster| pod_symptom_query(cluster, &asked, Timestamp::now())).await?;
    let explain = move |cluster: &Cluster, audit: &AuditResult| {
        let inputs = Inputs { cluster, audit, symptoms: &symptoms, now: Timestamp::now() };
        let Some(why) = portdrift_audit::why(inputs, &pod) else {
            let near = Some(near_pods(cluster, &pod)).filter(|near| !near.is_empty());
            let hint = near.map(|near| format!("; did you mean {}?", some_of(near))).unwrap_or_default();
            return Problem(StatusCode::NOT_FOUND, format!("there is no pod {pod}{hint}")).into_response();
        };
        Json(why).into_response()
    };
    read_whole_cluster(&context, explain).await
}

async fn symptoms(
    context: &Context,
    plan: impl FnOnce(&Cluster) -> SymptomQuery + Send + 'static,
) -> Result<Arc<Symptoms>, Problem> {
    let query = read_whole_cluster(context, move |cluster, _| plan(cluster)).await?;
    let too_slow = || {
        let reason = format!("the API server did not list them within {} seconds", READ_TIME.as_secs());
        Arc::new(Symptoms { unread_events: Some(reason), ..Symptoms::default() })
    };
    let read = read_or_reuse(context, SymptomQuery { logs: Vec::new(), ..query });
    Ok(timeout(READ_TIME, read).await.unwrap_or_else(|_| too_slow()))
}

async fn read_or_reuse(context: &Context, query: SymptomQuery) -> Arc<Symptoms> {
    let mut reads = READS.lock().await;
    reads.retain(|_, (at, _)| at.elapsed() < REUSE_TIME);
    if let Some((_, symptoms)) = reads.get(&query) {
        return Arc::clone(symptoms);
    }
    let symptoms =
        Arc::new(Symptoms { unread_logs: Some(NO_LOGS.to_owned()), ..read_symptoms(&context.api, &query).await });
    if reads.len() < MOST_KEPT {
        reads.insert(query, (Instant::now(), Arc::clone(&symptoms)));
    }
    symptoms
}
