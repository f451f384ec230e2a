//! The inventory as a flat list: one entry for each holder of each port of a node.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use portdrift_cluster::Cluster;
use portdrift_model::{
    Family, Port,
    ports::{Exposed, Holder},
};

use super::{
    PortQuery,
    claims::{NodeClaims, PortClaim, Wanted},
    exposure::Exposure,
    owner::Owner,
};

/// One holder of one port.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Entry {
    pub port: Port,
    pub holder: Holder,
    /// Its addresses, and whether each is exposed.
    pub bindings: BTreeMap<IpAddr, Exposed>,
    /// A pod's or Service's spec names the port.
    pub is_declared: bool,
    /// It has a socket or rule.
    pub is_in_kernel: bool,
    pub(crate) has_socket: bool,
    /// It is a pod that must bind the port itself.
    pub(crate) uses_host_network: bool,
    /// Set for a pod whose name can be used again.
    pub(crate) pod_uid: Option<Box<str>>,
    /// When a pod that declares the port came to the node.
    pub(crate) since: Option<Timestamp>,
    /// It is probably a client's socket, which comes and goes.
    pub(crate) is_client: bool,
    /// It listens on loopback at a port that the kernel picked, which is new at every start.
    pub(crate) is_random_loopback: bool,
    pub(crate) is_leaving: bool,
}

/// The entries of one node.
#[derive(Debug)]
#[allow(missing_docs)]
pub struct NodeEntries<'a> {
    pub node: &'a str,
    /// Its sockets, rules and sandboxes were read in full, so no entry is missing.
    pub is_read: bool,
    pub entries: Vec<Entry>,
}

/// Node by node, so that no list of the whole cluster is held. `offset` and `limit` do not apply.
pub fn entries<'a>(
    cluster: &'a Cluster,
    query: &'a PortQuery,
    now: Timestamp,
) -> impl Iterator<Item = NodeEntries<'a>> {
    query.nodes_of(cluster).map(move |node| {
        let is_wanted = |port| query.wants_port(port);
        let claims = NodeClaims::of(cluster, node, Wanted::ports(&is_wanted), now);
        let mut entries = entries_of(&claims);
        entries.retain_mut(|entry| {
            entry.bindings.retain(|_, exposed| query.wants_exposure(*exposed));
            !entry.bindings.is_empty() && query.wants_namespace(entry.holder.namespace())
        });
        NodeEntries { node: &node.name, is_read: claims.is_read(), entries }
    })
}

/// In order of port and holder.
pub(crate) fn entries_of(node: &NodeClaims<'_>) -> Vec<Entry> {
    let mut entries = Vec::new();
    for (port, claims) in node.by_port() {
        let mut by_holder = BTreeMap::<_, (Owner<'_>, Vec<_>)>::new();
        for claim in claims {
            let owner = claim.owner();
            by_holder.entry(owner.holder()).or_insert((owner, Vec::new())).1.push(claim);
        }
        entries.extend(by_holder.into_iter().map(|(holder, (owner, claims))| Entry {
            port,
            holder,
            bindings: node.bindings(port, &claims),
            is_declared: claims.iter().any(|claim| claim.is_declared()),
            is_in_kernel: claims.iter().any(|claim| claim.is_in_kernel()),
            has_socket: claims.iter().any(|claim| matches!(claim, PortClaim::Socket(..))),
            uses_host_network: matches!(owner, Owner::Pod(pod) if pod.requirements.host_network),
            pod_uid: uid_if_name_is_reused(owner),
            since: claims.iter().find_map(bound_at),
            is_client: claims.iter().all(|claim| claim.exposure() == Some(Exposure::MaybeClient)),
            is_random_loopback: claims.iter().all(is_random_loopback),
            is_leaving: matches!(owner, Owner::Leaving),
        }));
    }
    entries
}

/// Most workloads give each pod a new name, and a static pod's mirror can be replaced while the pod runs on.
fn uid_if_name_is_reused(owner: Owner<'_>) -> Option<Box<str>> {
    const NEW_NAMES: [&str; 5] = ["Deployment", "ReplicaSet", "ReplicationController", "DaemonSet", "Job"];
    let Owner::Pod(pod) = owner else { return None };
    let is_reused = !NEW_NAMES.contains(&pod.workload.kind.as_str()) && !pod.workload.is_static();
    is_reused.then(|| Box::from(&*pod.uid))
}

fn is_random_loopback(claim: &PortClaim<'_>) -> bool {
    let PortClaim::Socket(view, socket) = claim else { return false };
    socket.address.is_loopback() && view.is_ephemeral(socket) == Ok(true)
}

fn bound_at(claim: &PortClaim<'_>) -> Option<Timestamp> {
    let PortClaim::Declared(pod, _) = claim else { return None };
    Some(pod.since).filter(|since| *since > Timestamp::UNIX_EPOCH)
}

/// The NodePorts, once for the whole cluster, in the same order.
pub(crate) fn node_port_entries(cluster: &Cluster) -> Vec<Entry> {
    let of_services = cluster.services.values().flat_map(|service| {
        service.allocated_ports().map(move |port| Entry {
            port,
            holder: Owner::Service(service).holder(),
            bindings: [(Family::IPv4.wildcard(), Exposed::Unknown)].into(),
            is_declared: true,
            is_in_kernel: false,
            has_socket: false,
            uses_host_network: false,
            pod_uid: None,
            since: None,
            is_client: false,
            is_random_loopback: false,
            is_leaving: false,
        })
    });
    let mut entries: Vec<_> = of_services.collect();
    entries.sort_by(|a, b| (a.port, &a.holder).cmp(&(b.port, &b.holder)));
    entries
}
