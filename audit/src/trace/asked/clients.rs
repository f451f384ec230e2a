//! Which clients a question means.

use std::{collections::BTreeMap, net::IpAddr};

use portdrift_cluster::{Cluster, Node, Pod, WorkloadName};
use portdrift_model::{Family, PodRef, trace::TraceClient};

use super::{
    error::TraceError,
    node_address::{find_node, has_address, named_node},
    question::Name,
};
use crate::{
    names::{near_pods, near_workloads},
    scheduler::pod_query::PodQuery,
};

/// With more nodes than this, the others are left out, or their last reports have to do.
pub const MOST_TRACED_NODES: usize = 16;

pub(crate) fn of_pod(pod: &Pod) -> TraceClient {
    TraceClient { pod: Some(pod.reference()), node: pod.node.as_deref().map(str::to_owned), address: None }
}

fn of_node(node: &Node) -> TraceClient {
    TraceClient { pod: None, node: Some(node.name.clone()), address: None }
}

/// The clients that `name` stands for: one, or for a workload a pod on each of its nodes.
pub(crate) fn named(
    cluster: &Cluster,
    name: &Name,
    namespace: &str,
    near: Option<&Node>,
) -> Result<Vec<TraceClient>, TraceError> {
    match name {
        Name::Address(address) => Ok(vec![at_address(cluster, *address, near)]),
        Name::Node(host) => Ok(vec![of_node(named_node(cluster, host)?.0)]),
        Name::Host(host) => match find_node(cluster, host, None) {
            Some(node) => Ok(vec![of_node(node)]),
            None => named(cluster, &Name::Object { kind: "Pod", namespace: None, name: host.clone() }, namespace, near),
        },
        Name::Object { kind, namespace: own, name } => {
            let pods = pods_of(cluster, kind, own.as_deref().unwrap_or(namespace), name)?;
            Ok(one_on_each_node(pods.into_iter(), |pod| !pod.ready))
        }
    }
}

/// `near` is the node that is connected to. Many nodes may have an address, and then that one is meant.
pub(crate) fn at_address(cluster: &Cluster, address: IpAddr, near: Option<&Node>) -> TraceClient {
    let near = near.filter(|node| address.is_loopback() || has_address(cluster, node, address) == Ok(true));
    let has_it = |pod: &&Pod| pod.is_active() && !pod.requirements.host_network && pod.addresses.contains(&address);
    let of_holder = || {
        let pod = cluster.pods.all().filter(has_it).min_by_key(|pod| pod.deadline).map(of_pod);
        // A client behind a node's external address is not that node.
        let node =
            || find_node(cluster, "", Some(address)).filter(|node| has_address(cluster, node, address) != Ok(false));
        pod.or_else(|| node().map(of_node))
    };
    TraceClient { address: Some(address), ..near.map(of_node).or_else(of_holder).unwrap_or_default() }
}

/// The pods of a workload, or the one pod, that have a network.
pub(crate) fn pods_of<'a>(
    cluster: &'a Cluster,
    kind: &str,
    namespace: &str,
    name: &str,
) -> Result<Vec<&'a Pod>, TraceError> {
    let has_network = |pod: &&Pod| pod.is_active() && pod.node.is_some() && !pod.addresses.is_empty();
    let none = |what: String, name: String| {
        TraceError::Unclear(format!(
            "{what} has no address, so it has no connections; see `portdrift why -n {namespace} {name}`"
        ))
    };
    if kind == "Pod" {
        let wanted = PodRef { namespace: namespace.to_owned(), name: name.to_owned() };
        let typed = |pod: PodRef| format!("pod/{pod}");
        let near = || near_pods(cluster, &wanted).into_iter().map(typed).collect();
        let pod = cluster.pod(&wanted, None).ok_or_else(|| TraceError::not_found(format!("pod {wanted}"), near()))?;
        return Some(pod)
            .filter(has_network)
            .map(|pod| vec![pod])
            .ok_or_else(|| none(format!("the pod {wanted}"), name.to_owned()));
    }
    let workload = WorkloadName::new(kind, namespace, name);
    let query = PodQuery { workload: Some(workload.clone()), ..PodQuery::default() };
    let all: Vec<_> = query.pods(cluster).collect();
    if all.is_empty() && !cluster.rollouts.contains_key(&workload) {
        let typed = |it: WorkloadName| format!("{}/{}/{}", it.kind.to_lowercase(), it.namespace, it.name);
        return Err(TraceError::not_found(
            &workload,
            near_workloads(cluster, &workload).into_iter().map(typed).collect(),
        ));
    }
    let mut pods: Vec<_> = all.into_iter().filter(has_network).filter(|pod| pod.deadline.is_none()).collect();
    pods.sort_by_key(|pod| &pod.name);
    if pods.is_empty() {
        return Err(none(format!("every pod of {workload}"), format!("{}/{name}", kind.to_lowercase())));
    }
    Ok(pods)
}

/// On each node, the pod with the lowest `rank`. The nodes with the best pods come first.
fn one_on_each_node<'a, R: Ord>(pods: impl Iterator<Item = &'a Pod>, rank: impl Fn(&Pod) -> R) -> Vec<TraceClient> {
    let mut best = BTreeMap::<&str, (R, &Pod)>::new();
    for pod in pods {
        let (Some(node), ranked) = (pod.node.as_deref(), rank(pod)) else { continue };
        if best.get(node).is_none_or(|(known, other)| (&ranked, &pod.name) < (known, &other.name)) {
            best.insert(node, (ranked, pod));
        }
    }
    let mut chosen: Vec<_> = best.into_values().collect();
    chosen.sort_by(|a, b| a.0.cmp(&b.0));
    chosen.into_iter().map(|(_, pod)| of_pod(pod)).collect()
}

/// A pod of each node, for a question that names no client. In a cluster with no such pod, the nodes themselves.
pub(crate) fn typical<R: Ord>(
    cluster: &Cluster,
    rank: impl Fn(&Pod) -> R,
    is_forbidden: impl Fn(&Pod) -> bool,
) -> Vec<TraceClient> {
    let can_connect = |pod: &&Pod| pod.is_serving() && !pod.requirements.host_network && !pod.addresses.is_empty();
    let mut clients = one_on_each_node(cluster.pods.all().filter(can_connect), &rank);
    // Policies are costly to ask, so that is done only on the nodes that will be tried.
    for client in clients.iter_mut().take(MOST_TRACED_NODES) {
        let mut pods: Vec<_> =
            cluster.pods.active_on(client.node.as_deref().unwrap_or_default()).filter(can_connect).collect();
        pods.sort_by_key(|pod| (rank(pod), &pod.name));
        if let Some(allowed) = pods.into_iter().find(|pod| !is_forbidden(pod)) {
            *client = of_pod(allowed);
        }
    }
    if clients.is_empty() { cluster.nodes.values().map(of_node).collect() } else { clients }
}

/// The client with its address in `family`, if it has one. A node's routes choose its own.
pub(crate) fn in_family(cluster: &Cluster, client: &TraceClient, family: Family) -> Option<TraceClient> {
    let fits = |address: &IpAddr| Family::of(*address) == family;
    let pod = client.pod.as_ref().and_then(|pod| cluster.pod(pod, client.node.as_deref()));
    let address = match (client.address, pod.filter(|pod| !pod.requirements.host_network)) {
        (Some(address), _) => Some(Some(address).filter(fits)?),
        (None, Some(pod)) => Some(pod.addresses.iter().copied().find(fits)?),
        (None, None) => None,
    };
    Some(TraceClient { address, ..client.clone() })
}
