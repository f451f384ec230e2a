//! All pods, indexed by node. One change costs the same however large the cluster is.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    hash::Hash,
    net::IpAddr,
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{PodRef, Sandbox};

use crate::{Pod, Requirements, WorkloadName, object::Labels};

/// How long a deletion is remembered, so that an older copy which arrives late does not undo it.
pub(crate) const DELETION_MEMORY: SignedDuration = SignedDuration::from_mins(2);

#[derive(Debug, Default)]
pub struct Pods {
    bound: HashMap<Arc<str>, Vec<Pod>>,
    unbound: BTreeMap<PodRef, Pod>,
    /// Nodes that have had a pod with anti-affinity, which every other pod must be compared with.
    repelling: BTreeSet<Arc<str>>,
    /// By workload, the nodes on which it has a ready pod that uses the host's network.
    ready_on_host: HashMap<Arc<WorkloadName>, BTreeSet<Box<str>>>,
    /// Deleted pods, by UID. A forced deletion does not wait for the kubelet.
    departed: HashMap<Arc<str>, Departure>,
    /// Those of nodes and namespaces.
    names: Shared<str>,
    workloads: Shared<WorkloadName>,
    labels: Shared<Labels>,
    requirements: Shared<Requirements>,
}

#[derive(Debug)]
struct Departure {
    /// Until when the pod may still run.
    until: Timestamp,
    /// Copies up to this resource version are older than the deletion.
    version: u64,
    addresses: Box<[IpAddr]>,
}

/// Keeps one copy of each value.
#[derive(Debug)]
struct Shared<T: ?Sized>(HashSet<Arc<T>>);

impl<T: ?Sized> Default for Shared<T> {
    fn default() -> Self {
        Self(HashSet::new())
    }
}

impl<T: Eq + Hash + ?Sized> Shared<T> {
    fn share(&mut self, value: &mut Arc<T>) {
        match self.0.get(value) {
            Some(known) => *value = Arc::clone(known),
            None => _ = self.0.insert(Arc::clone(value)),
        }
    }

    fn forget_unused(&mut self) {
        self.0.retain(|value| Arc::strong_count(value) > 1);
    }
}

impl Pods {
    pub fn on(&self, node: &str) -> &[Pod] {
        self.bound.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn active_on(&self, node: &str) -> impl Iterator<Item = &Pod> + Clone + use<'_> {
        self.on(node).iter().filter(|pod| pod.is_active())
    }

    pub fn unbound(&self) -> impl Iterator<Item = &Pod> {
        self.unbound.values()
    }

    pub fn find_unbound(&self, pod: &PodRef) -> Option<&Pod> {
        self.unbound.get(pod)
    }

    pub fn all(&self) -> impl Iterator<Item = &Pod> {
        self.bound.values().flatten().chain(self.unbound())
    }

    pub fn repelling(&self) -> impl Iterator<Item = &Pod> {
        self.repelling
            .iter()
            .flat_map(|node| self.active_on(node))
            .filter(|pod| !pod.requirements.anti_affinity.is_empty())
    }

    /// In the order of their names.
    pub fn nodes_with_ready_host_pod(&self, workload: &WorkloadName) -> impl Iterator<Item = &str> + use<'_> {
        self.ready_on_host.get(workload).into_iter().flatten().map(|node| &**node)
    }

    fn index_host_pods(&mut self, workload: &Arc<WorkloadName>, node: &str) {
        let counts = |pod: &Pod| pod.requirements.host_network && pod.ready && pod.workload == *workload;
        if self.active_on(node).any(counts) {
            self.ready_on_host.entry(Arc::clone(workload)).or_default().insert(node.into());
        } else if self.ready_on_host.get_mut(workload).is_some_and(|nodes| nodes.remove(node) && nodes.is_empty()) {
            self.ready_on_host.remove(workload);
        }
    }

    pub fn is_departing(&self, uid: &str, now: Timestamp) -> bool {
        self.departed.get(uid).is_some_and(|departure| now <= departure.until)
    }

    pub fn is_departing_from(&self, address: IpAddr, now: Timestamp) -> bool {
        self.departed.values().any(|departure| now <= departure.until && departure.addresses.contains(&address))
    }

    /// Whether it was seen to be deleted lately.
    pub fn has_departed(&self, uid: &str) -> bool {
        self.departed.contains_key(uid)
    }

    /// Whether something newer than this copy is known: of the pod itself, or of a later pod with its name.
    /// Versions up to `outdated` do not count.
    pub(crate) fn has_newer(&self, pod: &Pod, outdated: u64) -> bool {
        let namesakes = pod.node.iter().flat_map(|node| self.on(node)).chain(self.find_unbound(&pod.reference()));
        let mut namesakes = namesakes.filter(|known| known.is_named(pod.namespace(), &pod.name));
        pod.version > 0
            && (namesakes.any(|known| known.version > pod.version.max(outdated))
                || self.departed.get(&pod.uid).is_some_and(|it| it.version >= pod.version && it.version > outdated))
    }

    pub(crate) fn insert(&mut self, mut pod: Pod, now: Timestamp) {
        self.workloads.share(&mut pod.workload);
        pod.node.iter_mut().for_each(|node| self.names.share(node));
        self.labels.share(&mut pod.labels);
        self.requirements.share(&mut pod.requirements);
        self.departed.remove(&pod.uid);
        if let Some(before) = self.unbound.remove(&pod.reference()).filter(|before| before.uid == pod.uid) {
            pod.date_refusal(&before, now);
        }
        let Some(node) = pod.node.clone() else {
            self.unbound.insert(pod.reference(), pod);
            return;
        };
        if !pod.requirements.anti_affinity.is_empty() {
            self.repelling.insert(node.clone());
        }
        let on_host = |pod: &Pod| pod.requirements.host_network.then(|| Arc::clone(&pod.workload));
        let mut workloads = [on_host(&pod), None];
        let neighbours = self.bound.entry(node.clone()).or_default();
        match neighbours.binary_search_by(|known| (known.namespace(), &known.name).cmp(&(pod.namespace(), &pod.name))) {
            Ok(index) => {
                let (uid, version) = (pod.uid.clone(), pod.version);
                let before = std::mem::replace(&mut neighbours[index], pod);
                workloads[1] = on_host(&before);
                if before.uid != uid {
                    self.note_departure(&before, version, now);
                }
            }
            Err(index) => {
                neighbours.reserve_exact(1);
                neighbours.insert(index, pod);
            }
        }
        workloads.iter().flatten().for_each(|workload| self.index_host_pods(workload, &node));
    }

    /// Has the sandboxes of `node` share their names with its pods. Those names are a tenth of a large cluster's cache.
    pub(crate) fn share_names(&mut self, node: &str, sandboxes: &mut [Sandbox]) {
        let pods = self.bound.get(node).map_or(&[][..], Vec::as_slice);
        for sandbox in sandboxes {
            self.names.share(&mut sandbox.namespace);
            let found =
                pods.binary_search_by(|pod| (pod.namespace(), &pod.name).cmp(&(&*sandbox.namespace, &sandbox.name)));
            if let Some(pod) = found.ok().map(|index| &pods[index]).filter(|pod| pod.uid == sandbox.uid) {
                (sandbox.name, sandbox.uid) = (Arc::clone(&pod.name), Arc::clone(&pod.uid));
            }
        }
    }

    /// Removes this very pod from `node`, or from the unbound ones, and never another of its name.
    pub(crate) fn remove(&mut self, pod: &Pod, node: Option<&str>) {
        let is_it = |known: &Pod| known.uid == pod.uid && known.is_named(pod.namespace(), &pod.name);
        match node {
            Some(node) => self.bound.get_mut(node).into_iter().for_each(|pods| pods.retain(|known| !is_it(known))),
            None if self.find_unbound(&pod.reference()).is_some_and(is_it) => _ = self.unbound.remove(&pod.reference()),
            None => {}
        }
        if let Some(node) = node.filter(|_| pod.requirements.host_network) {
            self.index_host_pods(&pod.workload, node);
        }
    }

    /// Notes that `pod` was gone at `version`. The first news of that starts its time to stop.
    pub(crate) fn note_departure(&mut self, pod: &Pod, version: u64, now: Timestamp) {
        let until = now + SignedDuration::from_secs(pod.requirements.termination_seconds.clamp(0, 86_400));
        // Only a rule for a host port is ever matched by its target.
        let addresses = if pod.requirements.ports.is_empty() { Box::default() } else { pod.addresses.clone() };
        let departure = self.departed.entry(pod.uid.clone()).or_insert(Departure { until, version, addresses });
        departure.version = departure.version.max(version);
    }

    pub(crate) fn tidy(&mut self, now: Timestamp) {
        self.departed.retain(|_, departure| now.duration_since(departure.until) < DELETION_MEMORY);
        self.bound.retain(|_, pods| !pods.is_empty());
        let repels = |pods: &Vec<Pod>| pods.iter().any(|pod| !pod.requirements.anti_affinity.is_empty());
        self.repelling.retain(|node| self.bound.get(node).is_some_and(repels));
        self.workloads.forget_unused();
        self.names.forget_unused();
        self.labels.forget_unused();
        self.requirements.forget_unused();
    }
}
