//! Asks agents to follow a connection, and waits for their answers.

use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use portdrift_audit::trace::{Answers, Connection, endpoint_nodes};
use portdrift_cluster::{
    Listing, Query,
    object::{Object, ObjectKind, ReportObject},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{Api, Collection, SharedCluster, actions::nonce};

const ANSWER_TIME: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_millis(500);
/// For more nodes than this, the last reports have to do.
const MOST_NODES: usize = 16;

/// Brings the answers for `connections` into the cache, and fresh reports of the nodes that they may end on.
pub async fn request_traces(api: &Api, cluster: &SharedCluster, connections: &[Connection]) -> Answers {
    if connections.len() > MOST_NODES {
        return Answers::default();
    }
    let id = nonce();
    let ask_all = async |connections: &[Connection]| {
        let asked = connections.iter().map(|connection| async {
            ask(api, cluster, connection, &id).await.err().map(|reason| (connection.node.clone(), reason))
        });
        join_all(asked).await.into_iter().flatten().collect()
    };
    let failures = ask_all(connections).await;
    if let [connection] = connections {
        // Following the same port, a node reads the sockets of its own endpoints.
        let others: Vec<_> = {
            let cluster = cluster.read().await;
            let nodes = endpoint_nodes(&cluster, connection, &id, Timestamp::now()).into_iter().take(MOST_NODES);
            let client = Some(connection.address);
            let there = nodes.filter_map(|node| Connection::to(&cluster, &node, connection.port, client).ok());
            there.map(|connection| Connection { client: None, ..connection }).collect()
        };
        ask_all(&others).await;
    }
    Answers { id: Some(id), failures }
}

async fn ask(api: &Api, cluster: &SharedCluster, connection: &Connection, id: &str) -> Result<(), String> {
    let (reports, node) = (Collection::of(ObjectKind::PortReport), &connection.node);
    if !cluster.read().await.reports.contains_key(node) {
        return Ok(());
    }
    // The ports in question are the controller's, and stay.
    let patch = json!({"spec": {"scanRequest": {"nonce": id, "trace": connection.request(id)}}});
    let asked: ReportObject = api.merge(&reports, node, &patch).await.map_err(|error| error.to_string())?;
    let (deadline, mut pause) = (Instant::now() + ANSWER_TIME, POLL);
    while Instant::now() < deadline {
        sleep(pause).await;
        pause = pause.mul_f32(1.3).min(LONGEST_POLL);
        let mut listing = Listing::reread(&*cluster.read().await, Query::object(ObjectKind::PortReport, "", node));
        let report: Option<Box<ReportObject>> = api.get(&reports, node).await.map_err(|error| error.to_string())?;
        let report = report.ok_or("its report was deleted meanwhile")?;
        let status: Value =
            report.status.as_ref().and_then(|it| serde_json::from_str(it.get()).ok()).unwrap_or_default();
        if status["observedGeneration"].as_i64() >= asked.metadata.generation {
            listing.add(&mut *cluster.write().await, Object::PortReport(report), Timestamp::now());
            return Ok(());
        }
    }
    Err(format!("its agent did not answer in {} s; `portdrift check` says more", ANSWER_TIME.as_secs()))
}
