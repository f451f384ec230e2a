//! Asks agents for fresh scans on behalf of a command that does not watch.

use std::{collections::BTreeSet, time::Duration};

use futures::StreamExt;
use portdrift_audit::object::ObjectKind;
use portdrift_model::Port;
use serde_json::{Value, json};

use crate::{
    api::{Api, Collection, Error},
    proof::{ANSWER_TIME, request_scan},
};

const AT_ONCE: usize = 16;

/// Whether this identity may ask for scans.
pub async fn is_allowed(api: &Api) -> Result<bool, Error> {
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": {"group": "portdrift.dev", "resource": "portreports", "verb": "patch"}},
    });
    match api.create(&Collection::new("authorization.k8s.io/v1", "selfsubjectaccessreviews"), &review).await {
        Err(Error::Forbidden { .. }) => Ok(false),
        other => Ok(other?["status"]["allowed"] == true),
    }
}

/// Asks each node about its ports, and gives the nodes that answered.
pub async fn ask(api: &Api, nodes: Vec<(String, BTreeSet<Port>)>) -> BTreeSet<String> {
    let ask_one = async |(node, ports): (String, BTreeSet<Port>)| {
        let ticket = request_scan(api, &node, &ports).await.ok()?;
        loop {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let report: Value = api.get(&Collection::of(ObjectKind::PortReport), &node).await.ok()??;
            if report["metadata"]["uid"] == ticket.uid
                && report["status"]["observedGeneration"].as_i64() >= Some(ticket.generation)
            {
                return Some(node);
            }
        }
    };
    let answers = futures::stream::iter(nodes)
        .map(|node| tokio::time::timeout(ANSWER_TIME, ask_one(node)))
        .buffer_unordered(AT_ONCE);
    answers.filter_map(async |answer| answer.ok().flatten()).collect().await
}
