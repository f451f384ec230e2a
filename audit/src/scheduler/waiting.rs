//! A workload's pods that the scheduler has refused or not tried, as the rules see them.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, HashSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    rc::Rc,
};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Pod, Query, WorkloadName, object::ObjectKind};
use portdrift_scheduling::{Judgement, Placements};

use crate::scheduler::probe::{PROBE_LABEL, Probes};

/// Each pod of a DaemonSet asks for another node, and thousands may wait for one reason.
const MOST_JUDGED: usize = 100;

/// The most verdicts on nodes that one workload's judgements hold, where its pods differ in their needs.
const MOST_FITS: usize = 30_000;

/// Describing a wait for a port takes about as long as this many tries of a pod on a node.
const TRIES_TO_DESCRIBE_A_WAIT: usize = 32;

/// The refused pods of a cluster that does not change meanwhile, so that many workloads share the work.
pub(crate) struct RefusedPods<'a> {
    placements: Placements<'a>,
    by_workload: OnceCell<BTreeMap<&'a WorkloadName, Vec<&'a Pod>>>,
    all_untried: OnceCell<usize>,
}

pub(crate) struct Waiting<'a> {
    pub cluster: &'a Cluster,
    pub probes: &'a Probes,
    pub now: Timestamp,
    /// Longest waiting first.
    pub pods: Vec<&'a Pod>,
    /// Those that kube-scheduler should have tried at once, and has not. Oldest first.
    pub untried: Vec<&'a Pod>,
    /// How many such pods the whole cluster has.
    pub all_untried: usize,
    /// One for the pods that ask the same and were told the same.
    pub judgements: Vec<Judgement<'a>>,
    /// A pod that is not judged, and why not.
    pub unjudged: Option<(&'a Pod, &'static str)>,
    /// The work of judging them and of running the rules, in tries of a pod on a node.
    pub cost: usize,
}

/// A pod with volumes or devices may have a node already, and wait for those with no condition to show it.
fn is_untried(cluster: &Cluster, pod: &Pod) -> bool {
    let needs = &pod.requirements;
    let may_wait = needs.has_volumes || needs.has_device_claims || !needs.gates.is_empty() || pod.nominated().is_some();
    !pod.is_tried && !may_wait && cluster.other_scheduler(pod).is_none()
}

fn by_workload(cluster: &Cluster) -> BTreeMap<&WorkloadName, Vec<&Pod>> {
    let refused = cluster.pods.unbound().filter(|pod| {
        (pod.refusal().is_some() || is_untried(cluster, pod))
            && pod.is_active()
            && pod.deadline.is_none()
            && !pod.labels.contains_key(PROBE_LABEL)
    });
    let mut lists: BTreeMap<_, Vec<_>> = BTreeMap::new();
    refused.for_each(|pod| lists.entry(&*pod.workload).or_default().push(pod));
    lists
}

/// Those with the same needs stand together, so that a step which takes some of them places few pods.
pub(crate) fn waiting_workloads(cluster: &Cluster) -> Vec<&WorkloadName> {
    let (placements, hasher) = (Placements::new(cluster), BuildHasherDefault::<DefaultHasher>::default());
    let mut workloads: Vec<_> = by_workload(cluster).into_iter().collect();
    workloads.sort_by_cached_key(|(_, pods)| hasher.hash_one(placements.needs(pods[0])));
    workloads.into_iter().map(|(workload, _)| workload).collect()
}

/// Reads an unbound pod again.
pub(crate) fn pod_query(pod: &Pod) -> Query {
    Query::object(ObjectKind::Pod, pod.namespace(), &pod.name)
}

impl<'a> RefusedPods<'a> {
    /// It does no work until a workload is judged.
    pub fn of(cluster: &'a Cluster) -> Self {
        Self { placements: Placements::new(cluster), by_workload: OnceCell::new(), all_untried: OnceCell::new() }
    }

    pub fn judge<'s>(&'s self, probes: &'s Probes, workload: &WorkloadName, now: Timestamp) -> Waiting<'s> {
        let (placements, cluster) = (&self.placements, self.placements.cluster);
        let mut pods = self.by_workload.get_or_init(|| by_workload(cluster)).get(workload).cloned().unwrap_or_default();
        pods.sort_by_key(|pod| pod.since);
        let (pods, untried): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| pod.is_tried);
        let all_untried =
            *self.all_untried.get_or_init(|| cluster.pods.unbound().filter(|pod| is_untried(cluster, pod)).count());
        let (mut judgements, mut unjudged) = (Vec::<Judgement<'a>>::new(), None);
        let (mut seen, mut held_fits, tries_before) = (HashSet::new(), 0, placements.tries());
        for &pod in &pods {
            if !seen.insert((placements.needs(pod), pod.revision(), pod.refusal().map(|it| &it.message))) {
                continue;
            }
            if seen.len() > MOST_JUDGED || held_fits > MOST_FITS {
                unjudged = Some((pod, "too many of its pods wait for different reasons"));
                break;
            }
            let Some(judgement) = Judgement::of(placements, pod) else {
                unjudged = Some((pod, "the scheduler's message is not understood: see `kubectl describe pod`"));
                continue;
            };
            if !judgements.iter().any(|known| Rc::ptr_eq(&known.fits, &judgement.fits)) {
                held_fits += judgement.fits.len();
            }
            judgements.push(judgement);
        }
        let of_rules = judgements.iter().map(|it| {
            let of_wait = if it.fits.holders.is_empty() { 0 } else { TRIES_TO_DESCRIBE_A_WAIT };
            of_wait + if it.dispute.is_some() { it.fits.open.len() } else { 0 }
        });
        let cost = placements.tries() - tries_before + of_rules.sum::<usize>();
        Waiting { cluster, probes, now, pods, untried, all_untried, judgements, unjudged, cost }
    }
}
