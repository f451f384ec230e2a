//! Where the cluster's addresses are, and what each node's agent has answered. Each is worked out only once.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Pod};
use portdrift_model::{Crossing, Flow, Leg};

use crate::{
    coverage::{
        api_objects::{cache_is_live, node_is_ready},
        reports::read_node,
    },
    node::NodeView,
    policy::Judge,
};

/// What came of asking the nodes' agents.
#[derive(Clone, Debug, Default)]
pub struct Answers {
    /// The id of the requests. With none, the last reports are used.
    pub id: Option<String>,
    /// By node, why its agent gave no answer.
    pub failures: BTreeMap<String, String>,
}

/// The node that has an address, and the pod if it is a pod's.
pub(crate) type Place<'a> = (&'a str, Option<&'a Pod>);

pub(crate) struct Atlas<'a> {
    pub cluster: &'a Cluster,
    pub answers: &'a Answers,
    pub now: Timestamp,
    pub policies: Judge<'a>,
    views: RefCell<HashMap<String, Result<NodeView<'a>, String>>>,
    places: OnceCell<HashMap<IpAddr, Place<'a>>>,
    /// Addresses of nodes that their Node objects may not list.
    of_nodes: RefCell<HashMap<IpAddr, &'a str>>,
}

impl<'a> Atlas<'a> {
    pub fn new(cluster: &'a Cluster, answers: &'a Answers, now: Timestamp) -> Self {
        Self {
            cluster,
            answers,
            now,
            policies: Judge::new(cluster),
            views: RefCell::default(),
            places: OnceCell::new(),
            of_nodes: RefCell::default(),
        }
    }

    /// The node's report, or why it cannot be used.
    pub fn view(&self, name: &str) -> Result<NodeView<'a>, String> {
        let read = || {
            let node = self.cluster.nodes.get(name).ok_or(self.cluster.hidden_nodes().unwrap_or("the node is gone"))?;
            if let Some(failure) = self.answers.failures.get(name) {
                return Err(node_is_ready(node).map_or_else(|gap| gap.reason, |()| failure.clone()));
            }
            cache_is_live(self.cluster).and_then(|()| read_node(self.cluster, node, self.now)).map_err(|gap| gap.reason)
        };
        self.views.borrow_mut().entry(name.to_owned()).or_insert_with(read).clone()
    }

    /// What has `address`, as the node of `view` would mean it.
    pub fn locate(&self, view: &NodeView<'a>, address: IpAddr) -> Option<Place<'a>> {
        let of_node = || Some((*self.of_nodes.borrow().get(&address)?, None));
        near(view, address).or_else(|| self.in_api(address)).or_else(of_node)
    }

    /// Notes that `node` has `address`.
    pub fn add_address(&self, node: &str, address: IpAddr) {
        self.of_nodes.borrow_mut().extend(self.cluster.nodes.get(node).map(|node| (address, node.name.as_str())));
    }

    /// What the API gives `address` to.
    pub fn in_api(&self, address: IpAddr) -> Option<Place<'a>> {
        self.places.get_or_init(|| places(self.cluster)).get(&address).copied()
    }

    pub fn legs_of(&self, view: &NodeView<'a>, flow: Flow) -> Vec<&'a Leg> {
        self.answers.id.as_deref().map(|id| view.legs_of(id, flow)).unwrap_or_default()
    }

    /// What the agent of `view` says of the packet that `crossing` brings it.
    pub fn legs_from(&self, view: &NodeView<'a>, crossing: &Crossing) -> Vec<&'a Leg> {
        self.answers.id.as_deref().map(|id| view.legs_from(id, crossing)).unwrap_or_default()
    }
}

pub(crate) fn is_own(view: &NodeView<'_>, address: IpAddr) -> bool {
    view.has_address(address) == Ok(true)
}

/// The place of `address`, if it is that of the node or of one of its pods.
pub(crate) fn near<'a>(view: &NodeView<'a>, address: IpAddr) -> Option<Place<'a>> {
    if is_own(view, address) {
        return Some((view.name(), None));
    }
    let pod = view.pod_at(address);
    (pod.is_some() || view.has_seen_pod_at(address)).then_some((view.name(), pod))
}

fn places(cluster: &Cluster) -> HashMap<IpAddr, Place<'_>> {
    let mut places = HashMap::new();
    for node in cluster.nodes.values() {
        places.extend(node.internal_addresses.iter().map(|address| (*address, (node.name.as_str(), None))));
    }
    for pod in cluster.pods.all().filter(|pod| pod.is_active() && !pod.requirements.host_network) {
        let Some(node) = pod.node.as_deref() else { continue };
        for address in &pod.addresses {
            // A terminating pod may show an address that a new one has already.
            if pod.deadline.is_none() || !places.contains_key(address) {
                places.insert(*address, (node, Some(pod)));
            }
        }
    }
    places
}
