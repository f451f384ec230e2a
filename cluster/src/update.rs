//! Applies one object to the cache. Watches and re-reads run side by side, so the newer copy wins, not the later.

use jiff::Timestamp;

use crate::{
    Cluster, Node, Pod, Policy, Report, Rollout, Service, Template, Volume, VolumeClaim, WorkloadName,
    cache::Stamp,
    frontends::Changed,
    object::{Object, ObjectKind, WorkloadObject, key},
};

const REMEMBERED_NODES: usize = 8;

impl Cluster {
    /// Adds an object or replaces its earlier self, unless a newer copy or a later deletion is known.
    pub fn apply(&mut self, object: Object, now: Timestamp) {
        self.store(object, 0, now);
    }

    /// Takes `pod` as it is, to work out what a change would do.
    pub fn assume(&mut self, pod: Pod, now: Timestamp) {
        self.pods.insert(pod, now);
    }

    /// Removes an object, given its last state.
    pub fn delete(&mut self, object: Object, now: Timestamp) {
        let (kind, meta) = (object.kind(), object.meta());
        let (key, version) = (key(&meta.namespace, &meta.name), meta.version());
        self.note_version(kind, version);
        match object {
            Object::Pod(pod) => {
                let pod = Pod::of(*pod);
                self.remove_pod(&pod, Some(version), now);
                // The event that bound it may have been lost.
                self.pods.remove(&pod, None);
            }
            _ if self.is_newer_known(kind, &key, version, 0) => {}
            _ => self.remove_object(kind, &key, version, now),
        }
    }

    fn is_newer_known(&self, kind: ObjectKind, key: &str, version: u64, outdated: u64) -> bool {
        let stamp = self.stamps.get(&kind).and_then(|stamps| stamps.get(key));
        let stamp = stamp.filter(|stamp| version > 0 && stamp.version > outdated);
        stamp.is_some_and(|stamp| stamp.version > version || (stamp.version == version && stamp.deleted.is_some()))
    }

    /// Cached versions up to `outdated` are known to be no newer than `object`, whatever their number says.
    pub(crate) fn store(&mut self, object: Object, outdated: u64, now: Timestamp) {
        let (kind, meta) = (object.kind(), object.meta());
        let (key, version) = (key(&meta.namespace, &meta.name), meta.version());
        self.note_version(kind, version);
        let created = meta.creation_timestamp.unwrap_or_default();
        // What is seen for the first time has been so since it was last written, and else may have been since it was made.
        let is_known = self.stamps.get(&kind).is_some_and(|stamps| stamps.contains_key(key.as_str()));
        let changed = match is_known || created >= self.began {
            true => Changed::Seen(now),
            false => Changed::Earlier(meta.written.unwrap_or(created).min(now)),
        };
        // A pod carries its own version.
        if kind != ObjectKind::Pod {
            if self.is_newer_known(kind, &key, version, outdated) {
                return;
            }
            self.stamps.entry(kind).or_default().insert(key.as_str().into(), Stamp { version, deleted: None });
        }
        match object {
            Object::Pod(pod) => {
                let pod = Pod::of(*pod);
                if !self.pods.has_newer(&pod, outdated) {
                    self.insert_pod(pod, created, now);
                }
            }
            Object::Node(node) => self.insert_node(Node::of(*node), now),
            Object::Namespace(namespace) => {
                self.namespaces.insert(namespace.metadata.name, namespace.metadata.labels);
            }
            Object::Deployment(workload) | Object::DaemonSet(workload) => self.insert_workload(kind, *workload),
            Object::Service(service) => self.insert_service(key, Service::of(*service), changed),
            Object::EndpointSlice(slice) => {
                let services = self.endpoints.insert(*slice);
                self.index_services(services, changed);
            }
            Object::PersistentVolume(volume) => {
                _ = self.volumes.insert(volume.metadata.name.clone(), Volume::of(*volume))
            }
            Object::PersistentVolumeClaim(claim) => _ = self.claims.insert(key, VolumeClaim::of(*claim)),
            Object::NetworkPolicy(policy) => self.policies.insert(key, Policy::of(policy.spec)),
            Object::PortReport(report) => {
                self.insert_report(report.metadata.name.clone(), Report::of(*report, now), now)
            }
        }
    }

    fn insert_pod(&mut self, mut pod: Pod, created: Timestamp, now: Timestamp) {
        // A kubelet writes `PodScheduled` too, for a pod that names its node itself.
        let was_unbound = self.pods.find_unbound(&pod.reference()).is_some_and(|before| before.uid == pod.uid);
        let is_schedulers =
            if pod.node.is_some() { was_unbound || !pod.is_acknowledged } else { pod.refusal().is_some() };
        if pod.is_tried && is_schedulers && self.other_scheduler(&pod).is_none() {
            self.scheduler_trail.note_tried(pod.requirements.priority, created);
        }
        if !pod.is_active() {
            self.note_freed_ports(&pod, now);
        }
        self.note_pod_change(&pod, pod.nominated(), now);
        if let Some(scan) = pod.node.as_deref().and_then(|node| self.scan(node)) {
            pod.share_names(&scan.sandboxes);
        }
        self.pods.insert(pod, now);
    }

    fn note_freed_ports(&mut self, pod: &Pod, now: Timestamp) {
        let Some(node) = pod.node.as_deref().filter(|_| !pod.requirements.ports.is_empty()) else { return };
        if self.pods.active_on(node).any(|known| known.uid == pod.uid) {
            self.scheduler_trail.note_freed(pod, now);
        }
    }

    fn insert_service(&mut self, key: String, service: Service, changed: Changed) {
        if service.takes_node_ports() {
            self.internal_services.remove(&key);
            self.services.insert(key.clone(), service);
        } else {
            self.services.remove(&key);
            self.internal_services.insert(key.clone(), service);
        }
        self.index_services([key.into()], changed);
    }

    fn index_services(&mut self, keys: impl IntoIterator<Item = Box<str>>, changed: Changed) {
        for key in keys {
            let service = self.services.get(&*key).or_else(|| self.internal_services.get(&*key));
            self.frontends.update(&key, service, &self.endpoints, changed);
        }
    }

    /// Removes an object other than a pod, which was gone at `version`.
    pub(crate) fn remove_object(&mut self, kind: ObjectKind, key: &str, version: u64, now: Timestamp) {
        self.stamps.entry(kind).or_default().insert(key.into(), Stamp { version, deleted: Some(now) });
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        match kind {
            ObjectKind::Node if self.nodes.remove(name).is_some() => {
                self.last_removal = now;
                self.removed_nodes.insert(0, name.to_owned());
                self.removed_nodes.truncate(REMEMBERED_NODES);
                self.note_change_on(name);
            }
            ObjectKind::PortReport if self.reports.remove(name).is_some() => {
                self.note_change_on(name);
            }
            ObjectKind::Namespace => _ = self.namespaces.remove(name),
            ObjectKind::Service => {
                self.services.remove(key);
                self.internal_services.remove(key);
                self.index_services([key.into()], Changed::Seen(now));
            }
            ObjectKind::EndpointSlice => {
                let service = self.endpoints.remove(key);
                self.index_services(service, Changed::Seen(now));
            }
            ObjectKind::PersistentVolume => _ = self.volumes.remove(name),
            ObjectKind::PersistentVolumeClaim => _ = self.claims.remove(key),
            ObjectKind::NetworkPolicy => self.policies.remove(key),
            ObjectKind::Deployment | ObjectKind::DaemonSet => {
                let workload = WorkloadName::new(&kind.to_string(), namespace, name);
                self.rollouts.remove(&workload);
                self.agents.remove(&workload);
            }
            ObjectKind::Node | ObjectKind::PortReport | ObjectKind::Pod => {}
        }
    }

    /// `deleted_at` is the version at which it was gone, and `None` if it may only have moved.
    pub(crate) fn remove_pod(&mut self, pod: &Pod, deleted_at: Option<u64>, now: Timestamp) {
        self.note_pod_change(pod, None, now);
        self.note_freed_ports(pod, now);
        self.pods.remove(pod, pod.node.as_deref());
        if let Some(version) = deleted_at {
            self.pods.note_departure(pod, version, now);
        }
    }

    fn note_pod_change(&mut self, pod: &Pod, nominated: Option<&str>, now: Timestamp) {
        if let Some(node) = &pod.node {
            self.note_change_on(node);
        }
        // A nomination that ends frees resources on its node, and the scheduler retries no pod for that.
        let before = self.pods.find_unbound(&pod.reference()).and_then(Pod::nominated);
        if let Some(node) = before.filter(|&node| Some(node) != nominated).and_then(|node| self.nodes.get_mut(node)) {
            node.changed = now;
        }
    }

    fn insert_node(&mut self, mut node: Node, now: Timestamp) {
        if let Some(before) = self.nodes.remove(&node.name) {
            node.date_changes(before, now);
        }
        self.removed_nodes.retain(|name| *name != node.name);
        let name = node.name.clone();
        self.nodes.insert(name.clone(), node);
        self.note_change_on(&name);
    }

    fn insert_report(&mut self, node: String, mut report: Report, now: Timestamp) {
        if let Some(before) = self.reports.get(&node) {
            report.date_check(before);
            report.date_request(before, now);
        }
        if let Ok(scan) = &mut report.scan {
            self.pods.share_names(&node, &mut scan.sandboxes);
        }
        self.note_change_on(&node);
        self.reports.insert(node, report);
    }

    fn insert_workload(&mut self, kind: ObjectKind, workload: WorkloadObject) {
        let name = WorkloadName::new(&kind.to_string(), &workload.metadata.namespace, &workload.metadata.name);
        self.rollouts.insert(name.clone(), Rollout::of(&workload));
        if kind == ObjectKind::DaemonSet {
            let since = workload.metadata.creation_timestamp.unwrap_or_default();
            let mut pod = Template::of_workload("DaemonSet", workload, "").pod;
            pod.since = since;
            if pod.portdrift_component() == Some("agent") {
                self.agents.insert(name, pod);
            }
        }
    }
}
