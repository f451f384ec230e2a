//! Gathers the second observation that a suspicion needs: a fresh scan, and a fresh read of the API server.

use std::{collections::BTreeSet, time::Duration};

use jiff::{SignedDuration, Timestamp};
use portdrift_audit::{PodQuery, Scope, object::ObjectKind};
use portdrift_model::{Port, PortReportSpec, ScanRequest};
use serde_json::{Value, json};

use crate::{
    api::{Api, Collection, Error},
    watch::{SharedCluster, relist},
};

pub(crate) const ANSWER_TIME: Duration = Duration::from_secs(20);

/// Names the status that will answer a scan request. Order comes from this, and not from any clock.
pub(crate) struct Ticket {
    pub uid: String,
    pub generation: i64,
}

pub(crate) async fn request_scan(api: &Api, node: &str, ports: &BTreeSet<Port>) -> Result<Ticket, Error> {
    let request = ScanRequest { nonce: format!("{:016x}", fastrand::u64(..)), ports: ports.iter().copied().collect() };
    let patch = json!({"spec": PortReportSpec { scan_request: Some(request) }});
    let report = api.merge(&Collection::of(ObjectKind::PortReport), node, &patch).await?;
    let uid = report["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
    Ok(Ticket { uid, generation: report["metadata"]["generation"].as_i64().unwrap_or(i64::MAX) })
}

/// When the scheduler's lease runs out. `None` when it has none, as on a managed cluster, or it cannot be read.
pub(crate) async fn scheduler_lease(api: &Api) -> Result<Option<Timestamp>, Error> {
    let lease: Value = match api.get(&Collection::leases("kube-system"), "kube-scheduler").await {
        Err(Error::Forbidden { .. }) => return Ok(None),
        other => other?.unwrap_or_default(),
    };
    let renewed = lease["spec"]["renewTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    // The margin covers the time until the lease is read again.
    let lasts =
        SignedDuration::from_secs(lease["spec"]["leaseDurationSeconds"].as_i64().unwrap_or(15).clamp(0, 3600) + 15);
    Ok(renewed.and_then(|renewed| renewed.checked_add(lasts).ok()))
}

/// What to look at again for one scope.
#[derive(Clone, Debug)]
pub(crate) struct Inquiry {
    pub scope: Scope,
    /// Ask the scope's node for a scan of these ports.
    pub scan: Option<BTreeSet<Port>>,
    pub witnesses: BTreeSet<String>,
    /// The suspicion rests on how many nodes there are.
    pub counts_nodes: bool,
}

impl Inquiry {
    /// Brings the view up to date for the scope. False when the agent did not answer.
    pub async fn run(&self, api: &Api, cluster: &SharedCluster) -> Result<bool, Error> {
        match &self.scope {
            Scope::Node(node) => {
                if let Some(ports) = &self.scan
                    && !await_scan(api, cluster, node, ports).await?
                {
                    return Ok(false);
                }
                if !cluster.read().await.can_be_asked(node) {
                    reread_object(api, cluster, ObjectKind::PortReport, node).await?;
                }
                reread_node(api, cluster, node).await?;
            }
            Scope::Workload(workload) => {
                if self.counts_nodes {
                    relist(api, ObjectKind::Node, cluster).await?;
                }
                for node in &self.witnesses {
                    reread_node(api, cluster, node).await?;
                }
                reread_pods(api, cluster, PodQuery::Unbound(workload.namespace().to_owned())).await?;
            }
        }
        Ok(true)
    }
}

async fn await_scan(api: &Api, cluster: &SharedCluster, node: &str, ports: &BTreeSet<Port>) -> Result<bool, Error> {
    let ticket = match request_scan(api, node, ports).await {
        // The watch has missed the report's deletion.
        Err(error) if error.code() == Some(404) => {
            return reread_object(api, cluster, ObjectKind::PortReport, node).await.map(|()| false);
        }
        other => other?,
    };
    let answered = async {
        while !cluster.read().await.has_answered(node, &ticket.uid, ticket.generation) {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    Ok(tokio::time::timeout(ANSWER_TIME, answered).await.is_ok())
}

pub(crate) async fn reread_node(api: &Api, cluster: &SharedCluster, node: &str) -> Result<(), Error> {
    reread_object(api, cluster, ObjectKind::Node, node).await?;
    reread_pods(api, cluster, PodQuery::OnNode(node.to_owned())).await
}

async fn reread_object(api: &Api, cluster: &SharedCluster, kind: ObjectKind, name: &str) -> Result<(), Error> {
    match api.get_object(kind, name).await? {
        Some(object) => cluster.write().await.apply(object, Timestamp::now()),
        None => cluster.write().await.forget(kind, "", name, Timestamp::now()),
    }
    Ok(())
}

async fn reread_pods(api: &Api, cluster: &SharedCluster, query: PodQuery) -> Result<(), Error> {
    let (from, selector) = match &query {
        PodQuery::OnNode(node) => (Collection::of(ObjectKind::Pod), format!("spec.nodeName={node}")),
        PodQuery::Unbound(namespace) => {
            (Collection::of(ObjectKind::Pod).within(namespace), "spec.nodeName=".to_owned())
        }
    };
    let mut pods = Vec::new();
    let version = api.list(ObjectKind::Pod, &from, Some(&selector), |pod| pods.push(pod)).await?;
    cluster.write().await.reconcile_pods(&query, pods, &version, Timestamp::now());
    Ok(())
}
