//! Asks the agents what their nodes have tracked of a handshake.

use std::time::Duration;

use portdrift_audit::handshake::{Evidence, Lookup};
use portdrift_cluster::object::ObjectKind;
use portdrift_model::{
    SCANNER_ROLE,
    handshake::{FlowAnswer, FlowRequest},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{Api, Collection, Error, SharedCluster, actions::nonce};

const ANSWER_TIME: Duration = Duration::from_secs(10);
/// Shorter than an agent's pause between rounds, so that an answer is read before the next can replace it.
const POLL: Duration = Duration::from_millis(150);

/// Adds the record of each node on the handshake's way to `evidence`.
pub async fn look_up_flows(api: &Api, cluster: &SharedCluster, evidence: &mut Evidence) {
    while let Some(lookup) = evidence.next_lookup() {
        let answer = ask(api, lookup).await;
        evidence.add(&*cluster.read().await, answer);
    }
}

async fn ask(api: &Api, Lookup { node, client, server }: Lookup) -> Result<FlowAnswer, String> {
    let reports = Collection::of(ObjectKind::PortReport);
    let request = FlowRequest { id: nonce(), client, server };
    let patch = json!({"spec": {"scanRequest": {"nonce": request.id, "flow": request}}});
    let send = async || api.merge::<Value>(&reports, &node, &patch).await.map_err(describe);
    let mut asked = send().await?;
    let deadline = Instant::now() + ANSWER_TIME;
    while Instant::now() < deadline {
        sleep(POLL).await;
        let report: Value = api.get(&reports, &node).await.map_err(describe)?.ok_or("its report was deleted")?;
        let status = &report["status"];
        if status["flow"]["id"] == request.id {
            return FlowAnswer::deserialize(&status["flow"])
                .map_err(|it| format!("its answer is not understood: {it}"));
        }
        if status["observedGeneration"].as_i64() >= asked["metadata"]["generation"].as_i64() {
            if status["flow"].is_null() {
                return Err("its agent is of an older release, which cannot look up a connection".into());
            }
            // A report holds one request, and another command's has taken this one's place.
            asked = send().await?;
        }
    }
    Err(format!("its agent did not answer in {} s", ANSWER_TIME.as_secs()))
}

fn describe(error: Error) -> String {
    match error.code() {
        Some(403) => {
            format!("reading it needs permission to get and patch portreports; ask for the ClusterRole {SCANNER_ROLE}")
        }
        Some(404) => "the node has no agent".into(),
        _ => error.to_string(),
    }
}
