//! Asks agents to follow a connection, and waits for their answers.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use portdrift_audit::trace::{Answers, Plan, TRACE_ROUNDS, requests};
use portdrift_cluster::{
    Listing, Query,
    object::{Object, ObjectKind, ReportObject},
};
use portdrift_model::TraceRequest;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{Api, Collection, Error, SharedCluster, actions::nonce};

const ANSWER_TIME: Duration = Duration::from_secs(10);
/// The API server's status for an object that its schema refuses.
const INVALID: u16 = 422;
const POLL: Duration = Duration::from_millis(50);
/// Each node adds so much to the first pause, so that the reads of many nodes do not hold up their answers.
const POLL_PER_NODE: Duration = Duration::from_millis(20);
const LONGEST_POLL: Duration = Duration::from_millis(500);

enum Unanswered {
    /// The CRD is that of an earlier release, and refuses the request. The last reports are then the best there is.
    OldInstallation,
    Because(String),
}

impl From<Error> for Unanswered {
    fn from(error: Error) -> Self {
        if error.code() == Some(INVALID) { Self::OldInstallation } else { Self::Because(error.to_string()) }
    }
}

/// Brings the answers for `plan` into the cache: those of the nodes that its connections pass.
pub async fn request_traces(api: &Api, cluster: &SharedCluster, plan: &Plan) -> Answers {
    if !plan.can_be_live() {
        return Answers::default();
    }
    let (id, mut sent, mut failures) = (nonce(), BTreeMap::new(), BTreeMap::new());
    for _ in 0..TRACE_ROUNDS {
        let mut round = requests(&*cluster.read().await, plan, &id, Timestamp::now());
        round.retain(|node, request| sent.get(node) != Some(&*request) && !failures.contains_key(node));
        if round.is_empty() {
            break;
        }
        let pause = POLL_PER_NODE.saturating_mul(round.len() as u32).clamp(POLL, LONGEST_POLL);
        let asked =
            round.iter().map(|(node, request)| async { (node.clone(), ask(api, cluster, node, request, pause).await) });
        for (node, outcome) in join_all(asked).await {
            match outcome {
                Ok(()) => {}
                Err(Unanswered::OldInstallation) => return Answers::default(),
                Err(Unanswered::Because(reason)) => _ = failures.insert(node, reason),
            }
        }
        sent.extend(round);
    }
    Answers { id: Some(id), failures }
}

async fn ask(
    api: &Api,
    cluster: &SharedCluster,
    node: &str,
    request: &TraceRequest,
    mut pause: Duration,
) -> Result<(), Unanswered> {
    let reports = Collection::of(ObjectKind::PortReport);
    if !cluster.read().await.reports.contains_key(node) {
        return Ok(());
    }
    // The ports in question are the controller's, and stay.
    let patch = json!({"spec": {"scanRequest": {"nonce": request.id, "trace": request}}});
    let send = async || api.merge::<ReportObject>(&reports, node, &patch).await;
    let mut asked = send().await?;
    let deadline = Instant::now() + ANSWER_TIME;
    while Instant::now() < deadline {
        sleep(pause).await;
        pause = pause.mul_f32(1.3).min(LONGEST_POLL);
        let mut listing = Listing::reread(&*cluster.read().await, Query::object(ObjectKind::PortReport, "", node));
        let report: Option<Box<ReportObject>> = api.get(&reports, node).await?;
        let report = report.ok_or_else(|| Unanswered::Because("its report was deleted meanwhile".to_owned()))?;
        let status: Value =
            report.status.as_ref().and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default();
        if status["observedGeneration"].as_i64() < asked.metadata.generation {
            continue;
        }
        let answered_id = {
            let mut cluster = cluster.write().await;
            listing.add(&mut cluster, Object::PortReport(report), Timestamp::now());
            cluster.scan(node).and_then(|scan| scan.paths.traced.as_ref()).map(|traced| traced.id.clone())
        };
        if answered_id.is_none_or(|id| id == request.id) {
            return Ok(());
        }
        // A report holds one request, so another trace has taken this one's place.
        asked = send().await?;
    }
    let seconds = ANSWER_TIME.as_secs();
    Err(Unanswered::Because(format!("its agent did not answer in {seconds} s; `portdrift check` says more")))
}
