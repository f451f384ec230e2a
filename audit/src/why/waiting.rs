//! Many pods at once, by the cause for which they wait. Pods with the same needs are judged once.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
};

use portdrift_cluster::{Cluster, Pod, WorkloadName, object::ObjectKind};
use portdrift_model::{
    API_VERSION, printable,
    why::{Verdict, WaitingCause, WaitingPods, Why},
};
use portdrift_scheduling::{Fit, Placement, Placements, Placer};

use super::{
    PodQuery, bound, document::document, inputs::Inputs, judge::judge, nearest::present_cause, reads::pods_that_wait,
    shortfall::shortfalls, untried::is_overdue,
};

const MOST_NAMED: usize = 100;

/// How many times one answer may try a pod on a node. It bounds the work where every pod asks for something else.
const MOST_TRIES: usize = 500_000;

/// Every pod of `query` that waits for a node or is not ready on its node, and every workload that lacks pods.
pub fn waiting_pods(inputs: Inputs<'_>, query: &PodQuery) -> WaitingPods {
    let Inputs { cluster, audit, .. } = inputs;
    let (pods, matched) = pods_that_wait(cluster, query, inputs.now);

    let mut by_cause: BTreeMap<(String, String), (Verdict, bool, Vec<&Pod>)> = BTreeMap::new();
    let mut add = |pod, verdict: Verdict, cause: &str, is_judged| {
        let key = (printable(cause), verdict.to_string());
        by_cause.entry(key).or_insert((verdict, is_judged, Vec::new())).2.push(pod);
    };
    pods.iter()
        .filter(|pod| pod.node.is_some())
        .for_each(|pod| add(*pod, Verdict::Bound, &bound_cause(inputs, pod), true));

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
            let error = pod.trouble().and_then(|trouble| trouble.scheduler_error.as_ref());
            let said = (pod.refusal().map(|it| &it.message).or(error), is_overdue(inputs, pod));
            let key = (said, stands_apart.then_some((workload, pod.revision())));
            let answer = answers.entry(key).or_insert_with(|| {
                (tries < MOST_TRIES).then(|| {
                    tries += fits.len();
                    let verdict = judge(inputs, &placements, pod, &fits).verdict;
                    (verdict, cause(inputs, pod, verdict, &fits))
                })
            });
            match answer {
                Some((verdict, cause)) => add(pod, *verdict, cause, true),
                None => {
                    add(pod, Verdict::NotChecked, "there are too many different pods to check; ask about fewer", false)
                }
            }
        }
    }

    let mut causes: Vec<_> = by_cause.into_iter().collect();
    causes.sort_by_key(|(_, (verdict, _, pods))| {
        (
            !matches!(verdict, Verdict::SchedulerWrong | Verdict::SchedulerDown),
            *verdict == Verdict::Bound,
            Reverse(pods.len()),
        )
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
            example: is_judged.then(|| example(inputs, pods[0])),
        }
    });
    WaitingPods {
        api_version: API_VERSION.to_owned(),
        unknown_namespaces: crate::names::unknown_namespaces(cluster, query.namespace.as_slice()),
        matched,
        waiting: pods.len(),
        not_checked: not_checked(inputs, query),
        shortfalls: shortfalls(inputs, query, &pods),
        causes: causes.collect(),
    }
}

/// Why pods or workloads may be missing from the answer.
fn not_checked(Inputs { cluster, symptoms, .. }: Inputs<'_>, query: &PodQuery) -> Vec<String> {
    let pods = cluster.unread_in(ObjectKind::Pod, query.only_namespace().unwrap_or_default());
    // Each pod's own answer says what the nodes would have added.
    let nodes = cluster.unread.get(&ObjectKind::Node).filter(|_| cluster.hidden_nodes().is_none());
    let of_cache = [pods, nodes.map(|unread| unread.reason()), cluster.outage.as_deref()].into_iter().flatten();
    let of_symptoms = [("Events", &symptoms.unread_events), ("some workloads", &symptoms.unread_workloads)];
    let of_symptoms =
        of_symptoms.into_iter().filter_map(|(what, reason)| Some(format!("{what}: {}", reason.as_ref()?)));
    of_cache.map(str::to_owned).chain(of_symptoms).map(|reason| printable(&reason)).collect()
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

fn example(inputs: Inputs<'_>, pod: &Pod) -> Why {
    let cluster = inputs.cluster;
    let fits = Placement::new(cluster, fits(cluster, pod));
    let conclusion = judge(inputs, &Placements::new(cluster), pod, &fits);
    Why { nodes: Vec::new(), ..document(inputs, pod, &fits, conclusion) }
}

fn bound_cause(inputs: Inputs<'_>, pod: &Pod) -> String {
    let problem = bound::problems(inputs, pod).into_iter().next();
    problem.map_or_else(|| "it is not ready".to_owned(), |problem| problem.headline)
}

fn cause(inputs: Inputs<'_>, pod: &Pod, verdict: Verdict, fits: &[Fit<'_>]) -> String {
    let fits_nowhere = !fits.iter().any(Fit::fits);
    match verdict {
        Verdict::SchedulerDown => "the scheduler is not running".to_owned(),
        Verdict::SchedulerError => "the scheduler's last attempt ended with an error".to_owned(),
        Verdict::SchedulerWrong if !pod.is_tried => "the scheduler has missed the pod".to_owned(),
        Verdict::SchedulerWrong | Verdict::MessageOld if fits_nowhere => present_cause(pod, fits),
        Verdict::SchedulerWrong => "the scheduler refuses a pod that fits".to_owned(),
        Verdict::MessageOld => "the scheduler's message is out of date".to_owned(),
        Verdict::Gated => format!("the scheduling gate {} is set", pod.requirements.gates.join(", ")),
        _ if is_overdue(inputs, pod) => "no scheduler has placed or refused the pod".to_owned(),
        Verdict::Fits => "a node fits, and the scheduler has not decided yet".to_owned(),
        Verdict::NotChecked | Verdict::Bound => match pod.refusal() {
            Some(refusal) => format!("the scheduler says: {}", refusal.first_sentence()),
            None => "the scheduler has not decided yet".to_owned(),
        },
        _ if pod.nominated().is_some() => "the pods that it preempted have not stopped yet".to_owned(),
        Verdict::SchedulerRight | Verdict::FitsNowhere => present_cause(pod, fits),
    }
}
