//! Shows each cause in `kubectl describe` of the pods and Services that it hurts, or else of its node.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use portdrift_audit::Cause;
use portdrift_client::{Collection, Error};
use portdrift_model::{Finding, PodRef, ServiceRef, Severity, Victim};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::context::Context;

/// The API server forgets an Event after an hour.
const REFRESH: Duration = Duration::from_mins(30);
/// After a failure, and between the updates of a group that grows.
const RETRY: Duration = Duration::from_secs(20);
const SPACING: Duration = Duration::from_millis(500);
/// One cause can hurt thousands of pods, and each Event is a write to etcd.
const MOST_EVENTS_OF_A_CAUSE: usize = 20;

/// What an Event stands on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Object {
    Pod(Arc<PodRef>),
    Service(Arc<ServiceRef>),
    Node(Arc<str>),
}

/// One Event that should exist.
struct Wanted<'a> {
    finding: &'a Finding,
    victim: &'a Victim,
    object: Object,
}

/// The Event of one cause on one object.
struct Written {
    /// The id of the finding that it is named after. That stays while the group changes.
    finding: String,
    /// How many findings it counts, or `None` if it could not be written.
    count: Option<usize>,
    at: Instant,
}

/// By group.
type Log = HashMap<String, HashMap<Object, Written>>;

/// Runs for ever, and writes while this replica leads: one Event at a time, worst first.
pub(crate) async fn run(context: Context) {
    let mut log = Log::new();
    loop {
        sleep(SPACING).await;
        let Some(published) = context.published().filter(|_| context.leads()) else { continue };
        log.values_mut().for_each(|events| events.retain(|_, event| event.at.elapsed() < REFRESH));
        log.retain(|_, events| !events.is_empty());
        let causes: Vec<_> = published.result.causes().collect();
        let Some((cause, next)) = next_due(&causes, &log) else { continue };
        let result = write(&context, &next, &cause.summary()).await;
        let result = result.inspect_err(|error| tracing::warn!(%error, "cannot write an Event"));
        let count = result.ok().map(|()| cause.findings().count());
        let written = Written { finding: next.finding.id.clone(), count, at: Instant::now() };
        log.entry(next.finding.group.clone()).or_default().insert(next.object, written);
    }
}

/// Events that were never tried go first, and each cause gets one before any gets a second.
fn next_due<'c, 'a>(causes: &'c [Cause<'a>], log: &Log) -> Option<(&'c Cause<'a>, Wanted<'a>)> {
    let due = causes.iter().flat_map(|cause| {
        let (written, count) = (log.get(cause.group()), cause.findings().count());
        wanted_events(cause, written).into_iter().enumerate().filter_map(move |(place, wanted)| {
            let last = written.and_then(|events| events.get(&wanted.object));
            let is_due = last.is_none_or(|event| event.count != Some(count) && event.at.elapsed() >= RETRY);
            is_due.then_some(((last.map(|event| event.at), place), cause, wanted))
        })
    });
    due.min_by_key(|(order, ..)| *order).map(|(_, cause, wanted)| (cause, wanted))
}

/// One in each namespace that the cause hurts, and then one on each other victim of its first finding.
fn wanted_events<'a>(cause: &Cause<'a>, written: Option<&HashMap<Object, Written>>) -> Vec<Wanted<'a>> {
    let has_event = |finding: &Finding| written.is_some_and(|all| all.values().any(|it| it.finding == finding.id));
    let mut findings: Vec<_> = cause.findings().collect();
    findings.sort_by_cached_key(|finding| !has_event(finding));
    // A node that only keeps a pod waiting has nothing to show.
    let is_concerned = |victim: &&Victim| !victim.is_cause || victim.namespace().is_some();
    let victims = |&finding: &&'a Finding| finding.open_victims().filter(is_concerned).map(move |it| (finding, it));
    let mut namespaces = HashSet::new();
    let one_for_each_namespace = findings.iter().flat_map(victims).filter(|(_, it)| namespaces.insert(it.namespace()));
    let of_first = findings.first().into_iter().flat_map(victims);
    let all = one_for_each_namespace.chain(of_first);
    let mut objects = HashSet::new();
    all.filter_map(|(finding, victim)| Some(Wanted { finding, victim, object: Object::of(victim)? }))
        .filter(|wanted| objects.insert(wanted.object.clone()))
        .take(MOST_EVENTS_OF_A_CAUSE)
        .collect()
}

impl Object {
    fn of(victim: &Victim) -> Option<Self> {
        let (pod, service) = (victim.pod.clone().map(Self::Pod), victim.service.clone().map(Self::Service));
        pod.or(service).or(victim.node.clone().map(Self::Node))
    }

    /// The namespace of its Events, and its name.
    fn place(&self) -> (&str, &str) {
        match self {
            Self::Pod(pod) => (&pod.namespace, &pod.name),
            Self::Service(service) => (&service.namespace, &service.name),
            Self::Node(node) => ("default", node),
        }
    }
}

/// The name is the same on every replica, so a new leader refreshes the Event and adds none.
fn event_name(Wanted { finding, object, .. }: &Wanted<'_>) -> String {
    let name: String = object.place().1.chars().take(200).collect();
    // A pod and a Service often share a name.
    let sort = if matches!(object, Object::Service(_)) { ".service" } else { "" };
    format!("{}{sort}.portdrift-{}", name.trim_end_matches(['.', '-']), finding.id)
}

/// `kubectl describe` finds an Event by its object's UID.
async fn involved_object(context: &Context, Wanted { victim, object, .. }: &Wanted<'_>) -> Value {
    let (cluster, (namespace, name)) = (context.cluster.read().await, object.place());
    let (kind, uid) = match object {
        Object::Pod(pod) => ("Pod", cluster.pod(pod, victim.node.as_deref()).map(|pod| &*pod.uid)),
        Object::Service(service) => ("Service", cluster.any_service(&service.to_string()).map(|it| &*it.uid)),
        // For a node it looks for the name in place of the UID, since the kubelet writes it so.
        Object::Node(_) => return json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": name}),
    };
    json!({"apiVersion": "v1", "kind": kind, "namespace": namespace, "name": name, "uid": uid})
}

async fn write(context: &Context, wanted: &Wanted<'_>, message: &str) -> Result<(), Error> {
    let (name, object) = (&event_name(wanted), involved_object(context, wanted).await);
    // A pod that only the runtime knows may not even have a namespace.
    if object["uid"].is_null() {
        return Ok(());
    }
    let events = Collection::new("v1", "events").within(wanted.object.place().0);
    let (message, now) = (message.chars().take(900).collect::<String>(), format!("{:.0}", Timestamp::now()));
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": name},
        "involvedObject": object,
        "type": if wanted.victim.severity == Severity::Info { "Normal" } else { "Warning" },
        "reason": wanted.finding.kind, "message": message,
        "source": {"component": "portdrift"}, "reportingComponent": "portdrift", "reportingInstance": context.settings.store.identity,
        "firstTimestamp": format!("{:.0}", wanted.finding.since), "lastTimestamp": now, "count": 1,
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
