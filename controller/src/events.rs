//! Shows each cause in `kubectl describe` of its pod, or else of its node. A group is one Event.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use portdrift_client::{Collection, Error};
use portdrift_model::{Finding, Severity, drift::FindingGroup};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::context::Context;

/// The API server forgets an Event after an hour.
const REFRESH: Duration = Duration::from_mins(30);
/// After a failure, and between the updates of a group that grows.
const RETRY: Duration = Duration::from_secs(20);
const SPACING: Duration = Duration::from_millis(500);

/// The Event of one group.
struct Written {
    /// The finding on whose pod or node it stands. That stays while the group changes.
    finding: Finding,
    /// How many findings it counts, or `None` if it could not be written.
    count: Option<usize>,
    at: Instant,
}

/// Runs for ever, and writes while this replica leads: one Event at a time, worst first.
pub(crate) async fn run(context: Context) {
    let mut written: HashMap<String, Written> = HashMap::new();
    loop {
        sleep(SPACING).await;
        let Some(published) = context.published().filter(|_| context.leads()) else { continue };
        written.retain(|_, event| event.at.elapsed() < REFRESH);
        let count_of = |group: &Option<FindingGroup>| group.as_ref().map_or(1, |group| group.findings);
        let due = published.result.causes().filter(|(first, group)| {
            let is_outdated = |event: &Written| event.count != Some(count_of(group)) && event.at.elapsed() >= RETRY;
            (first.pod.is_some() || first.node.is_some()) && written.get(&first.group).is_none_or(is_outdated)
        });
        // Events that keep failing must not hold up those that were never tried.
        let next = due.min_by_key(|(first, _)| written.get(&first.group).map(|event| event.at));
        let Some((first, group)) = next else { continue };
        let is_open = |finding: &&Finding| published.result.active().any(|open| open.id == finding.id);
        let finding = written.get(&first.group).map(|event| &event.finding).filter(is_open).unwrap_or(first).clone();
        let (count, message) = (count_of(&group), group.map_or_else(|| first.summary.clone(), |group| group.summary));
        let result = write(&context, &finding, &message).await;
        let count = result.inspect_err(|error| tracing::warn!(%error, "cannot write an Event")).ok().map(|()| count);
        written.insert(finding.group.clone(), Written { finding, count, at: Instant::now() });
    }
}

/// The name is the same on every replica, so a new leader refreshes the Event and adds none.
fn event_name(finding: &Finding) -> String {
    let object = finding.pod.as_ref().map(|pod| &pod.name).or(finding.node.as_ref());
    let object: String = object.into_iter().flat_map(|name| name.chars()).take(200).collect();
    format!("{}.portdrift-{}", object.trim_end_matches(['.', '-']), finding.id)
}

async fn write(context: &Context, finding: &Finding, message: &str) -> Result<(), Error> {
    let name = &event_name(finding);
    let (namespace, object): (&str, Value) = match &finding.pod {
        Some(pod) => {
            let uid = context.cluster.read().await.pod(pod, finding.node.as_deref()).map(|pod| pod.uid.to_string());
            (
                &pod.namespace,
                json!({"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": uid}),
            )
        }
        // `kubectl describe node` looks for the name in place of the UID, since the kubelet writes it so.
        None => ("default", json!({"apiVersion": "v1", "kind": "Node", "name": finding.node, "uid": finding.node})),
    };
    let events = Collection::new("v1", "events").within(namespace);
    let (message, now) = (message.chars().take(900).collect::<String>(), format!("{:.0}", Timestamp::now()));
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": name},
        "involvedObject": object,
        "type": if finding.severity == Severity::Info { "Normal" } else { "Warning" },
        "reason": finding.kind, "message": message,
        "source": {"component": "portdrift"}, "reportingComponent": "portdrift", "reportingInstance": context.settings.store.identity,
        "firstTimestamp": format!("{:.0}", finding.since), "lastTimestamp": now, "count": 1,
    });
    match context.api.create(&events, &event).await {
        Err(error) if error.code() == Some(409) => context
            .api
            .merge::<Value>(&events, name, &json!({"involvedObject": object, "message": message, "lastTimestamp": now}))
            .await
            .map(drop),
        other => other.map(drop),
    }
}
