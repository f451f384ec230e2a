//! Many pods at once, by the cause for which they wait. Pods with the same needs are judged once.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Pod, WorkloadName, object::ObjectKind};
use portdrift_model::{
    API_VERSION, printable,
    why::{Verdict, WaitingCause, WaitingPods, Why},
};
use portdrift_scheduling::{Fit, Placement, Placements, Placer};

use super::{
    PodQuery, bound, conclusion,
    describe::headline,
    document::document,
    nearest::{nearest, obstacles},
};
use crate::AuditResult;

const MOST_NAMED: usize = 100;

/// How many times one answer may try a pod on a node. It bounds the work where every pod asks for something else.
const MOST_TRIES: usize = 500_000;

/// Every pod of `query` that waits for a node, or on its node to become ready.
pub fn waiting_pods(cluster: &Cluster, audit: &AuditResult, query: &PodQuery, now: Timestamp) -> WaitingPods {
    let mut pods: Vec<_> = query.pods(cluster).filter(|pod| pod.is_active() && pod.deadline.is_none()).collect();
    let matched = pods.len();
    pods.retain(|pod| pod.node.is_none() || !pod.ready);
    pods.sort_by_key(|pod| (pod.since, pod.namespace(), &pod.name));

    let mut by_cause: BTreeMap<(String, String), (Verdict, bool, Vec<&Pod>)> = BTreeMap::new();
    let mut add = |pod, verdict: Verdict, cause: &str, is_judged| {
        let key = (printable(cause), verdict.to_string());
        by_cause.entry(key).or_insert((verdict, is_judged, Vec::new())).2.push(pod);
    };
    pods.iter().filter(|pod| pod.node.is_some()).for_each(|pod| add(*pod, Verdict::Bound, &stall(pod), true));

    let accused: HashSet<&WorkloadName> = audit.findings.iter().flat_map(|listed| &listed.workloads).collect();
    let (placements, mut tries) = (Placements::new(cluster), 0);
    for alike in by_needs(&placements, &pods) {
        let fits = Placement::new(cluster, if tries < MOST_TRIES { fits(cluster, alike[0]) } else { Vec::new() });
        let mut answers = HashMap::new();
        for pod in alike {
            // A workload matters only through its findings, its probes and its own pods on the nodes.
            let workload = &*pod.workload;
            let stands_apart = accused.contains(workload)
                || audit.probes.contains_key(workload)
                || cluster.rollouts.contains_key(workload);
            let key = (pod.refusal().map(|it| &it.message), stands_apart.then_some((workload, pod.revision())));
            let answer = answers.entry(key).or_insert_with(|| {
                (tries < MOST_TRIES).then(|| {
                    tries += fits.len();
                    let verdict = conclusion::of(&placements, audit, pod, &fits, now).verdict;
                    (verdict, cause(pod, verdict, &fits))
                })
            });
            match answer {
                Some((verdict, cause)) => add(pod, *verdict, cause, true),
                None => add(pod, Verdict::NotChecked, "too many pods differ to judge all; ask about fewer", false),
            }
        }
    }

    let mut causes: Vec<_> = by_cause.into_iter().collect();
    causes.sort_by_key(|(_, (verdict, _, pods))| {
        (*verdict != Verdict::SchedulerWrong, *verdict == Verdict::Bound, Reverse(pods.len()))
    });
    let causes = causes.into_iter().map(|((cause, _), (verdict, is_judged, mut pods))| {
        pods.sort_by_key(|pod| (pod.since, pod.namespace(), &pod.name));
        let workloads: BTreeSet<_> = pods.iter().map(|pod| &pod.workload).collect();
        WaitingCause {
            cause,
            verdict,
            count: pods.len(),
            pods: pods.iter().take(MOST_NAMED).map(|pod| pod.reference()).collect(),
            workloads: workloads.iter().take(MOST_NAMED).map(|it| printable(&it.to_string())).collect(),
            example: is_judged.then(|| example(cluster, audit, pods[0], now)),
        }
    });
    let unread = [ObjectKind::Pod, ObjectKind::Node].into_iter().filter_map(|kind| cluster.unread.get(&kind));
    let unread = unread.map(|it| it.reason()).chain(cluster.outage.as_deref());
    WaitingPods {
        api_version: API_VERSION.to_owned(),
        unknown_namespaces: crate::names::unknown_namespaces(cluster, query.namespace.as_slice()),
        matched,
        waiting: pods.len(),
        not_checked: unread.map(printable).collect(),
        causes: causes.collect(),
    }
}

/// The pods without a node, in the order of each list's first.
fn by_needs<'a>(placements: &Placements<'a>, pods: &[&'a Pod]) -> Vec<Vec<&'a Pod>> {
    let (mut lists, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
    for &pod in pods.iter().filter(|pod| pod.node.is_none()) {
        let place = *places.entry(placements.needs(pod)).or_insert(lists.len());
        lists.resize_with(lists.len().max(place + 1), Vec::new);
        lists[place].push(pod);
    }
    lists
}

/// A DaemonSet's pod is tried on its own node alone, and so is a bound pod.
fn fits<'a>(cluster: &'a Cluster, pod: &'a Pod) -> Vec<Fit<'a>> {
    let placer = Placer::new(cluster, pod);
    match &pod.node {
        Some(node) => cluster.nodes.get(&**node).map(|node| placer.fit(node)).into_iter().collect(),
        None => Some(placer.candidates()).filter(|fits| !fits.is_empty()).unwrap_or_else(|| placer.all_nodes()),
    }
}

fn example(cluster: &Cluster, audit: &AuditResult, pod: &Pod, now: Timestamp) -> Why {
    let fits = Placement::new(cluster, fits(cluster, pod));
    let conclusion = conclusion::of(&Placements::new(cluster), audit, pod, &fits, now);
    Why { nodes: Vec::new(), ..document(cluster, audit, pod, &fits, conclusion, now) }
}

fn stall(pod: &Pod) -> String {
    bound::main_stall(pod)
        .map_or_else(|| "it is not ready".to_owned(), |stall| format!("the kubelet says {}", stall.reason))
}

fn cause(pod: &Pod, verdict: Verdict, fits: &[Fit<'_>]) -> String {
    match verdict {
        Verdict::SchedulerWrong if !pod.is_tried => "the scheduler has missed the pod".to_owned(),
        Verdict::SchedulerWrong => "the scheduler refuses what the cluster allows".to_owned(),
        Verdict::MessageOld => "the scheduler's message is out of date".to_owned(),
        Verdict::Gated => format!("the scheduling gate {} is set", pod.requirements.gates.join(", ")),
        Verdict::Fits => "a node fits, and the scheduler has not decided yet".to_owned(),
        Verdict::NotChecked | Verdict::Bound => "the reason is one that portdrift does not check".to_owned(),
        _ if pod.nominated().is_some() => "preempted pods have not gone yet".to_owned(),
        Verdict::SchedulerRight | Verdict::FitsNowhere => match nearest(pod, fits) {
            Some(fit) => obstacles(fit).map(|it| headline(it, fit.node)).collect::<Vec<_>>().join(", and "),
            None => "the cluster has no nodes".to_owned(),
        },
    }
}
