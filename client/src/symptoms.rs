//! Reads what `why` needs beside the cache: Events, the status of workloads, and the end of a crashed container's log.
//!
//! Nothing here fails. What could not be read is noted in the result, and `why` says so.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures::{StreamExt, stream};
use kube::api::ListParams;
use portdrift_cluster::{
    LogQuery, SymptomQuery, Symptoms, WorkloadName, WorkloadStatus,
    object::{EventObject, TakenPorts},
};
use portdrift_model::PodRef;
use serde_json::{Value, value::RawValue};

use crate::{Api, Collection, Error};

/// With pods in more namespaces than this, one list of the whole cluster is cheaper.
const MOST_NAMESPACES: usize = 10;
const MOST_EVENTS: usize = 50_000;
const MOST_WORKLOADS: usize = 100;
const CALLS_AT_ONCE: usize = 8;
/// A log comes from the kubelet, which may be down.
const LOG_TIME_LIMIT: Duration = Duration::from_secs(10);
const LOG_LINES: i64 = 40;

/// Reads all that `query` asks for.
pub async fn read_symptoms(api: &Api, query: &SymptomQuery) -> Symptoms {
    let mut symptoms = Symptoms::default();
    for (namespace, selector) in event_lists(query) {
        let is_wanted = |event: &EventObject| {
            let about = &event.involved_object;
            let pod = PodRef { namespace: about.namespace.clone(), name: about.name.clone() };
            about.kind != "Pod" || query.pods.contains(&pod)
        };
        if let Err(reason) = read_events(api, &namespace, &selector, is_wanted, &mut symptoms).await {
            symptoms.unread_events = Some(reason);
        }
    }
    read_workloads(api, query, &mut symptoms).await;
    read_logs(api, &query.logs, &mut symptoms).await;
    symptoms
}

/// Each list's namespace and field selector. The API server reads all Events of the namespace for any selector.
fn event_lists(query: &SymptomQuery) -> Vec<(String, String)> {
    let mut by_namespace = BTreeMap::<&str, Vec<&str>>::new();
    query.pods.iter().for_each(|pod| by_namespace.entry(&pod.namespace).or_default().push(&pod.name));
    if by_namespace.len() > MOST_NAMESPACES {
        by_namespace = BTreeMap::from([("", Vec::new())]);
    }
    let of_pods = by_namespace.into_iter().map(|(namespace, names)| {
        let name = if let [only] = names[..] { format!(",involvedObject.name={only}") } else { String::new() };
        (namespace.to_owned(), format!("involvedObject.kind=Pod{name}"))
    });
    of_pods.chain(query.search_in.clone().map(|namespace| (namespace, "reason=FailedCreate".to_owned()))).collect()
}

async fn read_events(
    api: &Api,
    namespace: &str,
    selector: &str,
    is_wanted: impl Fn(&EventObject) -> bool,
    into: &mut Symptoms,
) -> Result<(), String> {
    let (from, selector) = (Collection::new("v1", "events").within(namespace), ListParams::default().fields(selector));
    let (mut token, mut count) = (None, 0);
    while count < MOST_EVENTS {
        let parse = |raw: &RawValue| serde_json::from_str::<EventObject>(raw.get());
        let page = api.list_page_with(parse, &from, &selector, token).await.map_err(|error| error.to_string())?;
        page.objects.iter().filter(|event| is_wanted(event)).for_each(|event| into.events.add(event));
        count += page.objects.len();
        token = page.next;
        if token.is_none() {
            return Ok(());
        }
    }
    Err(format!("only the first {MOST_EVENTS} were read; ask about one namespace or one pod"))
}

async fn read_workloads(api: &Api, query: &SymptomQuery, into: &mut Symptoms) {
    let mut failing: Vec<_> = into.events.failed_creations().collect();
    failing.sort_by_key(|(_, event)| Reverse(event.at));
    // A ReplicaSet's failure is its Deployment's, if it has one.
    let failing = failing.into_iter().flat_map(|(name, _)| name.deployment_of_revision().into_iter().chain([name]));
    let mut seen = BTreeSet::new();
    let mut names: Vec<_> =
        query.workloads.iter().cloned().chain(failing).filter(|it| seen.insert(it.clone())).collect();
    if names.len() > MOST_WORKLOADS {
        names.truncate(MOST_WORKLOADS);
        into.unread_workloads =
            Some(format!("only {MOST_WORKLOADS} were read; ask about one namespace or one workload"));
    }
    let reads = stream::iter(names).map(|name| read_workload(api, name)).buffered(CALLS_AT_ONCE);
    for read in reads.collect::<Vec<_>>().await {
        match read {
            Ok(status) => into.workloads.extend(status),
            Err(error) => into.unread_workloads = Some(error.to_string()),
        }
    }
}

async fn read_workload(api: &Api, workload: WorkloadName) -> Result<Option<WorkloadStatus>, Error> {
    let Some(from) = Collection::of_workload(&workload.kind).filter(|_| is_object_name(&workload.name)) else {
        return Ok(None);
    };
    let object: Option<Value> = api.get(&from.within(&workload.namespace), &workload.name).await?;
    Ok(object.and_then(|object| WorkloadStatus::of(&workload.kind, &object)))
}

/// The name is typed by a user or taken from an Event, and becomes a part of a URL.
fn is_object_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
}

/// A log may hold secrets, so only the ports that it says are in use are kept.
async fn read_logs(api: &Api, queries: &[LogQuery], into: &mut Symptoms) {
    let read = |query: LogQuery| async move { (query.key(), api.log_tail(&query, LOG_LINES, LOG_TIME_LIMIT).await) };
    for (key, log) in stream::iter(queries.to_vec()).map(read).buffered(CALLS_AT_ONCE).collect::<Vec<_>>().await {
        match log {
            Ok(text) => _ = into.ports_in_logs.insert(key, TakenPorts::from(text).0),
            Err(error) => into.unread_logs = Some(error.to_string()),
        }
    }
}
