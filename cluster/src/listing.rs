//! Applies the answer to a read, including what it lacks.
//!
//! A list goes into the cache page by page, and then removes what it did not bring. So no second copy is ever held.

use std::{
    collections::HashSet,
    hash::{BuildHasher, Hash, RandomState},
};

use jiff::Timestamp;
use portdrift_model::PodRef;

use crate::{
    Cluster, EventSubject, Pod,
    object::{Object, ObjectKind, key},
};

/// Some objects of the API server.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Query {
    /// One object. For a bound pod, use `PodsOn`.
    Object {
        kind: ObjectKind,
        namespace: String,
        name: String,
    },
    /// The pods that are bound to a node.
    PodsOn(String),
    /// The pods that have no node. It brings those in the cache up to date, and adds none.
    UnboundPods,
    /// The Events of one pod, which count as a part of it. They need no `Listing`.
    EventsOf(EventSubject),
    /// The EndpointSlices of the Service `namespace/name`.
    SlicesOf(String),
    /// The Lease of a node's kubelet, which counts as a part of the node. It needs no `Listing`.
    LeaseOf(String),
    All(ObjectKind),
}

impl Query {
    /// `namespace` is empty for a cluster-scoped kind.
    pub fn object(kind: ObjectKind, namespace: &str, name: &str) -> Self {
        Self::Object { kind, namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn kind(&self) -> ObjectKind {
        match self {
            Self::Object { kind, .. } | Self::All(kind) => *kind,
            Self::PodsOn(_) | Self::UnboundPods | Self::EventsOf(_) => ObjectKind::Pod,
            Self::SlicesOf(_) => ObjectKind::EndpointSlice,
            Self::LeaseOf(_) => ObjectKind::Node,
        }
    }
}

/// A read that is under way.
#[derive(Debug)]
pub struct Listing {
    query: Query,
    is_relist: bool,
    /// The answer replaces every cached version up to this one.
    outdated: u64,
    /// The read is of one pod, which the cache had as unbound when it began.
    was_unbound: bool,
    newest_listed: u64,
    hasher: RandomState,
    listed: HashSet<u64>,
}

impl Listing {
    /// A read beside the watch, which begins now. Only what reaches the cache meanwhile can be newer than its answer.
    /// What the cache has already is older even if its version is higher, as it is after a restore of etcd.
    pub fn reread(cluster: &Cluster, query: Query) -> Self {
        let outdated = cluster.newest_version(query.kind());
        let mut listing = Self { query, is_relist: false, outdated, ..Self::relist(ObjectKind::Pod) };
        listing.was_unbound = matches!(listing.query, Query::Object { .. }) && listing.pods(cluster).next().is_some();
        listing
    }

    /// The list that a watch starts from. It replaces everything, as versions go back when etcd is restored.
    pub fn relist(kind: ObjectKind) -> Self {
        let (hasher, listed) = Default::default();
        Self {
            query: Query::All(kind),
            is_relist: true,
            outdated: u64::MAX,
            was_unbound: false,
            newest_listed: 0,
            hasher,
            listed,
        }
    }

    pub fn add(&mut self, cluster: &mut Cluster, object: Object, now: Timestamp) {
        let meta = object.meta();
        self.newest_listed = self.newest_listed.max(meta.version());
        self.listed.insert(match &object {
            Object::Pod(pod) => self.hash((&*meta.uid, &*meta.namespace, &*meta.name, &*pod.spec.node_name)),
            _ => self.hash(&*key(&meta.namespace, &meta.name)),
        });
        if !self.is_overtaken(cluster, &object) {
            cluster.store(object, self.outdated, now);
        }
    }

    /// Whether the watch may have bound or removed the pod meanwhile. Among the unbound ones, nothing would show this
    /// copy as old.
    fn is_overtaken(&self, cluster: &Cluster, object: &Object) -> bool {
        let Object::Pod(pod) = object else { return false };
        let reference = || PodRef { namespace: pod.metadata.namespace.clone(), name: pod.metadata.name.clone() };
        (self.was_unbound || self.query == Query::UnboundPods)
            && pod.spec.node_name.is_empty()
            && cluster.pods.find_unbound(&reference()).is_none()
    }

    /// Removes what the answer lacked. A list has a version; one object that was not found has none.
    pub fn finish(self, cluster: &mut Cluster, list_version: Option<u64>, now: Timestamp) {
        let kind = self.query.kind();
        if self.is_relist {
            cluster.newest_versions.remove(&kind);
        }
        cluster.note_version(kind, list_version.unwrap_or(0).max(self.newest_listed));
        let as_of = list_version.unwrap_or(0).max(self.outdated);
        // The watch that follows a relist may bring an object again, and must not be refused.
        let deleted_at = if self.is_relist { 0 } else { list_version.unwrap_or(as_of) };
        let is_gone = |pod: &&Pod| {
            let identity = (&*pod.uid, pod.namespace(), &*pod.name, pod.node.as_deref().unwrap_or_default());
            pod.version <= as_of && !self.listed.contains(&self.hash(identity))
        };
        for pod in self.pods(cluster).filter(is_gone).cloned().collect::<Vec<_>>() {
            // An unbound pod that a page lacked may be bound by now.
            cluster.remove_pod(&pod, pod.node.is_some().then_some(deleted_at), now);
        }
        let Some(stamps) = cluster.stamps.get(&kind) else { return };
        let asked: Vec<_> = match &self.query {
            Query::Object { namespace, name, .. } => Vec::from_iter(stamps.get_key_value(&*key(namespace, name))),
            Query::All(_) | Query::PodsOn(_) => stamps.iter().collect(),
            Query::SlicesOf(service) => {
                let (namespace, _) = service.split_once('/').unwrap_or_default();
                let slices = cluster.endpoints.of(service).iter().chain(cluster.endpoints.of_headless(service));
                slices.filter_map(|slice| stamps.get_key_value(&*key(namespace, &slice.name))).collect()
            }
            Query::UnboundPods | Query::EventsOf(_) | Query::LeaseOf(_) => Vec::new(),
        };
        let gone = asked.into_iter().filter(|(key, stamp)| {
            (stamp.deleted.is_none() || self.is_relist)
                && stamp.version <= as_of
                && !self.listed.contains(&self.hash(&***key))
        });
        for key in gone.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            cluster.remove_object(kind, &key, deleted_at, now);
        }
    }

    /// The cached pods that the answer should have.
    fn pods<'a>(&self, cluster: &'a Cluster) -> Box<dyn Iterator<Item = &'a Pod> + 'a> {
        match &self.query {
            Query::All(ObjectKind::Pod) => Box::new(cluster.pods.all()),
            Query::PodsOn(node) => Box::new(cluster.pods.on(node).iter()),
            Query::UnboundPods => Box::new(cluster.pods.unbound()),
            Query::Object { kind: ObjectKind::Pod, namespace, name } => {
                let pod = PodRef { namespace: namespace.clone(), name: name.clone() };
                Box::new(cluster.pods.find_unbound(&pod).into_iter())
            }
            _ => Box::new(std::iter::empty()),
        }
    }

    fn hash(&self, identity: impl Hash) -> u64 {
        self.hasher.hash_one(identity)
    }
}
