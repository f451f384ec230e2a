//! Keeps the view in step with the API server.

use std::collections::HashSet;

use jiff::Timestamp;

use super::{Cluster, Node, Pod, Report, Rollout, Service, Template, WorkloadName};
use crate::object::{Labels, Object, ObjectKind, WorkloadObject};

const REMEMBERED_NODES: usize = 8;

/// The pods that were asked of the API server.
#[derive(Clone, Debug)]
pub enum PodQuery {
    /// Those bound to a node.
    OnNode(String),
    /// The unbound ones of a namespace.
    Unbound(String),
}

pub(crate) fn is_agent(labels: &Labels) -> bool {
    let has = |key: &str, value: &str| labels.get(key).is_some_and(|found| found == value);
    has("app.kubernetes.io/name", "portdrift") && has("app.kubernetes.io/component", "agent")
}

impl Cluster {
    /// Adds an object, or replaces its earlier self.
    pub fn apply(&mut self, object: Object, now: Timestamp) {
        match object {
            Object::Pod(pod) => self.insert_pod(Pod::of(*pod), now),
            Object::Node(node) => self.insert_node(Node::of(*node), now),
            Object::Namespace(namespace) => {
                _ = self.namespaces.insert(namespace.metadata.name, namespace.metadata.labels)
            }
            Object::Deployment(workload) => self.insert_workload(ObjectKind::Deployment, *workload),
            Object::DaemonSet(workload) => self.insert_workload(ObjectKind::DaemonSet, *workload),
            Object::Service(service) => {
                let key = format!("{}/{}", service.metadata.namespace, service.metadata.name);
                match Service::of(*service) {
                    Some(service) => self.services.insert(key, service),
                    None => self.services.remove(&key),
                };
            }
            Object::PortReport(report) => {
                let node = report.metadata.name.clone();
                let mut report = Report::of(*report, now);
                let before = self.reports.get(&node).filter(|before| before.answered == report.answered);
                if let (Some(since), Some(earlier)) =
                    (&mut report.unanswered_since, before.and_then(|it| it.unanswered_since))
                {
                    *since = earlier;
                }
                self.reports.insert(node.clone(), report);
                self.changed_nodes.insert(node);
            }
        }
    }

    /// Removes an object, given its last state.
    pub fn delete(&mut self, object: Object, now: Timestamp) {
        match object {
            Object::Pod(pod) => self.remove_pod(&Pod::of(*pod), now),
            other => self.forget(other.kind(), &other.meta().namespace, &other.meta().name, now),
        }
    }

    /// Removes the objects of `kind` whose namespace and name `keep` refuses: those that a fresh list lacked.
    pub fn retain(&mut self, kind: ObjectKind, now: Timestamp, keep: impl Fn(&str, &str) -> bool) {
        let gone =
            |namespace: &str, name: &str| (!keep(namespace, name)).then(|| (namespace.to_owned(), name.to_owned()));
        let names: Vec<_> = match kind {
            ObjectKind::Pod => {
                let pods: Vec<_> = self.pods.all().filter(|pod| !keep(pod.namespace(), &pod.name)).cloned().collect();
                return pods.iter().for_each(|pod| self.remove_pod(pod, now));
            }
            ObjectKind::Node => self.nodes.keys().filter_map(|name| gone("", name)).collect(),
            ObjectKind::PortReport => self.reports.keys().filter_map(|name| gone("", name)).collect(),
            ObjectKind::Namespace => self.namespaces.keys().filter_map(|name| gone("", name)).collect(),
            ObjectKind::Service => self.services.values().filter_map(|it| gone(&it.namespace, &it.name)).collect(),
            ObjectKind::Deployment | ObjectKind::DaemonSet => {
                let kind = kind.to_string();
                self.rollouts
                    .keys()
                    .filter(|it| it.kind == kind)
                    .filter_map(|it| gone(&it.namespace, &it.name))
                    .collect()
            }
        };
        for (namespace, name) in names {
            self.forget(kind, &namespace, &name, now);
        }
    }

    /// Removes an object other than a pod by its name.
    pub fn forget(&mut self, kind: ObjectKind, namespace: &str, name: &str, now: Timestamp) {
        match kind {
            ObjectKind::Node if self.nodes.remove(name).is_some() => {
                self.last_removal = now;
                self.removed_nodes.insert(0, name.to_owned());
                self.removed_nodes.truncate(REMEMBERED_NODES);
                self.changed_nodes.insert(name.to_owned());
            }
            ObjectKind::PortReport if self.reports.remove(name).is_some() => {
                _ = self.changed_nodes.insert(name.to_owned())
            }
            ObjectKind::Namespace => _ = self.namespaces.remove(name),
            ObjectKind::Service => _ = self.services.remove(&format!("{namespace}/{name}")),
            ObjectKind::Deployment | ObjectKind::DaemonSet => {
                let workload = WorkloadName::new(&kind.to_string(), namespace, name);
                self.rollouts.remove(&workload);
                self.agents.remove(&workload);
            }
            ObjectKind::Node | ObjectKind::PortReport | ObjectKind::Pod => {}
        }
    }

    /// Mends what a watch has missed with the answer to `query` at `list_version`.
    ///
    /// The watch runs on meanwhile, so whatever it has delivered that is newer than the list stays.
    pub fn reconcile_pods(&mut self, query: &PodQuery, listed: Vec<Object>, list_version: &str, now: Timestamp) {
        let list_version = list_version.parse().unwrap_or(u64::MAX);
        let known: Vec<Pod> = match query {
            PodQuery::OnNode(node) => self.pods.on(node).to_vec(),
            PodQuery::Unbound(namespace) => {
                self.pods.unbound().filter(|pod| pod.namespace() == namespace).cloned().collect()
            }
        };
        let listed: Vec<Pod> = listed
            .into_iter()
            .filter_map(|object| if let Object::Pod(pod) = object { Some(Pod::of(*pod)) } else { None })
            .collect();
        let listed_uids: HashSet<_> = listed.iter().map(|pod| &pod.uid).collect();
        for pod in known.iter().filter(|pod| pod.version <= list_version && !listed_uids.contains(&pod.uid)) {
            match query {
                PodQuery::OnNode(_) => self.remove_pod(pod, now),
                // It may be bound by now, so it has not departed.
                PodQuery::Unbound(_) => self.pods.remove_unbound(pod),
            }
        }
        let known: HashSet<_> = known.iter().map(|pod| &pod.uid).collect();
        for pod in listed {
            let held = match pod.node.as_deref() {
                Some(node) => self.pods.on(node).iter().find(|held| held.is_named(pod.namespace(), &pod.name)),
                None if known.contains(&pod.uid) => self.pods.find_unbound(&pod.reference()),
                None => continue,
            };
            if held.is_none_or(|held| held.version < pod.version) && !self.pods.has_departed(&pod.uid) {
                self.insert_pod(pod, now);
            }
        }
    }

    fn insert_pod(&mut self, pod: Pod, now: Timestamp) {
        self.changed_nodes.extend(pod.node.as_deref().map(str::to_owned));
        // A nomination that ends frees room on its node, and wakes nobody.
        let nominated = self.pods.find_unbound(&pod.reference()).and_then(Pod::nominated);
        if let Some(node) =
            nominated.filter(|&node| Some(node) != pod.nominated()).and_then(|node| self.nodes.get_mut(node))
        {
            node.changed = now;
        }
        self.pods.insert(pod, now);
    }

    fn remove_pod(&mut self, pod: &Pod, now: Timestamp) {
        self.changed_nodes.extend(pod.node.as_deref().map(str::to_owned));
        if let Some(node) = pod.nominated().and_then(|node| self.nodes.get_mut(node)) {
            node.changed = now;
        }
        self.pods.remove(pod, now);
    }

    fn insert_node(&mut self, mut node: Node, now: Timestamp) {
        if let Some(before) = self.nodes.get(&node.name) {
            node.changed = if node.schedules_like(before) { before.changed } else { now };
        }
        self.removed_nodes.retain(|name| *name != node.name);
        self.changed_nodes.insert(node.name.clone());
        self.nodes.insert(node.name.clone(), node);
    }

    fn insert_workload(&mut self, kind: ObjectKind, workload: WorkloadObject) {
        let name = WorkloadName::new(&kind.to_string(), &workload.metadata.namespace, &workload.metadata.name);
        self.rollouts.insert(name.clone(), Rollout::of(&workload));
        if kind == ObjectKind::DaemonSet && is_agent(&workload.spec.template.metadata.labels) {
            let since = workload.metadata.creation_timestamp.unwrap_or_default();
            let mut agent = Template::of_workload("DaemonSet", workload, "").pod;
            agent.since = since;
            self.agents.insert(name, agent);
        }
    }
}
