//! Carries out what the engine asks for.

use std::collections::BTreeSet;

use jiff::Timestamp;
use portdrift_audit::{
    engine::{Action, Answer, Reply},
    probe::{ProbePlan, ProbeResult},
    sweep::{SweepPlan, SweepResult},
};
use portdrift_cluster::{
    Listing, Query,
    object::{Object, ObjectKind, ReportObject},
};
use portdrift_model::{PortReportSpec, ScanRequest};
use serde_json::{Value, json};

use crate::{Api, Collection, Error, SharedCluster, prober, reread};

/// Probe pods are created in `probe_namespace`.
pub async fn perform(api: &Api, cluster: &SharedCluster, probe_namespace: &str, action: Action) -> Answer {
    let task = action.task();
    let reply = match action {
        Action::Scan { node, ports, proxy, ranges } => {
            let request =
                ScanRequest { nonce: nonce(), ports: ports.into_iter().collect(), proxy, ranges, ..Default::default() };
            request_scan(api, cluster, &node, request).await.map_err(|it| it.to_string())
        }
        Action::Sweep(plan) => {
            sweep(api, cluster, probe_namespace, &plan).await.map(Reply::Swept).map_err(|it| it.to_string())
        }
        Action::Reread(query) => reread(api, cluster, query).await.map(|()| Reply::Done).map_err(|it| it.to_string()),
        Action::Probe(plan) => {
            probe(api, cluster, probe_namespace, &plan).await.map(Reply::Probed).map_err(|it| it.to_string())
        }
    };
    let reply = reply.inspect_err(|error| tracing::warn!(?task, error, "an action failed; will retry"));
    Answer { task, reply: reply.unwrap_or_else(Reply::Failed) }
}

/// Whether this identity may ask for scans.
pub async fn may_request_scans(api: &Api) -> Result<bool, Error> {
    is_allowed(api, json!({"group": "portdrift.dev", "resource": "portreports", "verb": "patch"})).await
}

/// Asks the API server whether this identity has the right that `attributes` describe.
pub(crate) async fn is_allowed(api: &Api, attributes: Value) -> Result<bool, Error> {
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": attributes},
    });
    match api.create(&Collection::new("authorization.k8s.io/v1", "selfsubjectaccessreviews"), &review).await {
        Err(Error::Forbidden { .. }) => Ok(false),
        other => Ok(other?["status"]["allowed"] == true),
    }
}

async fn request_scan(api: &Api, cluster: &SharedCluster, node: &str, request: ScanRequest) -> Result<Reply, Error> {
    let patch = json!({"spec": PortReportSpec { scan_request: Some(request) }});
    let query = Query::object(ObjectKind::PortReport, "", node);
    let mut listing = Listing::reread(&*cluster.read().await, query.clone());
    let report: Box<ReportObject> = match api.merge(&Collection::of(ObjectKind::PortReport), node, &patch).await {
        Err(error) if error.code() == Some(404) => {
            // The watch has missed the report's deletion.
            reread(api, cluster, query).await?;
            return Err(error);
        }
        other => other?,
    };
    let (uid, generation) = (report.metadata.uid.clone(), report.metadata.generation.unwrap_or(i64::MAX));
    listing.add(&mut *cluster.write().await, Object::PortReport(report), Timestamp::now());
    Ok(Reply::Requested { uid, generation })
}

pub(crate) fn nonce() -> String {
    format!("{:016x}", fastrand::u64(..))
}

async fn probe(
    api: &Api,
    cluster: &SharedCluster,
    namespace: &str,
    plan: &ProbePlan,
) -> Result<ProbeResult, prober::Error> {
    let result = prober::probe(api, namespace, plan).await?;
    tracing::info!(workload = %plan.workload, probes = result.probes, ghosts = ?result.ghosts, "probed the scheduler");
    // It may be our own cache that is stale.
    for node in result.ghosts.iter().filter_map(|ghost| ghost.node()) {
        reread(api, cluster, Query::object(ObjectKind::Node, "", node)).await?;
        reread(api, cluster, Query::PodsOn(node.to_owned())).await?;
    }
    Ok(result)
}

async fn sweep(
    api: &Api,
    cluster: &SharedCluster,
    namespace: &str,
    plan: &SweepPlan,
) -> Result<SweepResult, prober::Error> {
    let result = prober::sweep(api, namespace, plan).await?;
    tracing::debug!(probes = result.probes, held = ?result.held, "swept the scheduler's cache");
    for node in result.held.iter().map(|(node, _)| node).collect::<BTreeSet<_>>() {
        reread(api, cluster, Query::PodsOn(node.clone())).await?;
    }
    Ok(result)
}
