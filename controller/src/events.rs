//! Shows each finding in `kubectl describe` of its pod, or else of its node.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use portdrift_model::{Finding, Severity};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    Context,
    api::{Collection, Error},
};

/// The API server forgets an Event after an hour.
const REFRESH: Duration = Duration::from_mins(30);
const RETRY: Duration = Duration::from_mins(1);
const SPACING: Duration = Duration::from_millis(500);

/// Runs for ever, and writes while this replica leads: one Event at a time, worst first.
pub(crate) async fn run(context: Context) {
    let mut next_write: HashMap<String, Instant> = HashMap::new();
    loop {
        sleep(SPACING).await;
        let Some(published) = context.published().filter(|_| context.leads()) else { continue };
        next_write.retain(|_, due| *due > Instant::now());
        let mut unwritten =
            published.verdicts.findings.iter().filter(|finding| finding.ignored_because.is_none()).filter_map(
                |finding| {
                    let object = finding.pod.as_ref().map(|pod| &pod.name).or(finding.node.as_ref())?;
                    // The name is the same on every replica, so a new leader refreshes the Event and adds none.
                    let name = format!(
                        "{}.portdrift-{}",
                        object.chars().take(200).collect::<String>().trim_end_matches(['.', '-']),
                        finding.id
                    );
                    (!next_write.contains_key(&name)).then_some((name, finding))
                },
            );
        let Some((name, finding)) = unwritten.next() else { continue };
        let written =
            write(&context, &name, finding).await.inspect_err(|error| tracing::warn!(%error, "cannot write an Event"));
        next_write.insert(name, Instant::now() + if written.is_ok() { REFRESH } else { RETRY });
    }
}

async fn write(context: &Context, name: &str, finding: &Finding) -> Result<(), Error> {
    let (namespace, object): (&str, Value) = match &finding.pod {
        Some(pod) => {
            let uid = context.cluster.read().await.pod_uid(pod, finding.node.as_deref()).map(str::to_owned);
            (
                &pod.namespace,
                json!({"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": uid}),
            )
        }
        // `kubectl describe node` looks for the name in place of the UID, since the kubelet writes it so.
        None => ("default", json!({"apiVersion": "v1", "kind": "Node", "name": finding.node, "uid": finding.node})),
    };
    let events = Collection::new("v1", "events").within(namespace);
    let (message, now) = (finding.summary.chars().take(900).collect::<String>(), format!("{:.0}", Timestamp::now()));
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": name},
        "involvedObject": object,
        "type": if finding.severity == Severity::Info { "Normal" } else { "Warning" },
        "reason": finding.kind, "message": message,
        "source": {"component": "portdrift"}, "reportingComponent": "portdrift", "reportingInstance": context.settings.home.identity,
        "firstTimestamp": format!("{:.0}", finding.since), "lastTimestamp": now, "count": 1,
    });
    match context.api.create(&events, &event).await {
        Err(error) if error.code() == Some(409) => context
            .api
            .merge(&events, name, &json!({"involvedObject": object, "message": message, "lastTimestamp": now}))
            .await
            .map(drop),
        other => other.map(drop),
    }
}
