//! What an answer does not cover.

use std::net::SocketAddr;

use portdrift_cluster::Cluster;
use portdrift_model::{Family, Protocol};

use super::builder::HopBuilder;
use crate::{
    trace::{connection::Destination, legs::atlas::near},
    words::some_of,
};

pub(crate) const CLIENTS_NETWORK: &str = "the network between the client and the node, and a cloud's firewall";
pub(crate) const OTHER_FAMILY: &str = "the same over";
pub(crate) const DNS_ANSWER: &str = "the name server's own answer";

pub(crate) fn of(builder: &HopBuilder<'_, '_>) -> Vec<String> {
    let HopBuilder { view, connection, path, .. } = builder;
    let (cluster, client) = (view.cluster, &connection.client);
    let ends = || path.itineraries.iter().filter_map(|visits| visits.last()).map(|visit| visit.leg.target.ip());
    let leaves_node = connection.first_node() != view.name() || ends().any(|address| near(view, address).is_none());
    let has_pod =
        client.pod.is_some() || ends().any(|address| near(view, address).is_none_or(|(_, pod)| pod.is_some()));
    let depends_on_client = path.block.as_ref().and_then(|it| it.depends_on.as_deref()) == Some("the client's address");
    let has_policies =
        path.itineraries.iter().flatten().any(|visit| visit.view.has_replacement() || visit.leg.block().is_some());
    let notes = [
        client.node.is_none().then_some(CLIENTS_NETWORK),
        (connection.port.protocol == Protocol::Udp && !path.is_fresh).then_some("the way of an answer to the datagram"),
        leaves_node.then_some("the wire between nodes, and a cloud's routes and firewall"),
        has_pod.then_some("a pod's own firewall, policy rules and settings"),
        (!path.is_fresh).then_some(
            "changes since the node's last report, which also lacks a Service's real endpoints, the way between \
             nodes and the answer for one client. A live trace has those, and needs agents of this release and the ClusterRole portdrift-scanner",
        ),
        path.has_more_targets.then_some("the Service's further endpoints"),
        (depends_on_client && client.address.is_none()).then_some("which clients pass: name one with --client"),
        (!cluster.has_api).then_some("what pods and Services declare, as no cluster is configured"),
    ];
    let other_policies = other_policies(cluster).filter(|_| has_pod && (has_policies || !path.is_fresh));
    notes.into_iter().flatten().map(str::to_owned).chain(other_policies).chain(other_family(builder)).collect()
}

pub(crate) fn other_policies(cluster: &Cluster) -> Option<String> {
    let kinds = &cluster.other_policies;
    (!kinds.is_empty()).then(|| format!("the policies of these kinds: {}", some_of(kinds)))
}

fn other_family(HopBuilder { view, connection, .. }: &HopBuilder<'_, '_>) -> Option<String> {
    let Destination::Service(key) = &connection.destination else { return None };
    let addresses = view.cluster.any_service(key)?.cluster_addresses();
    let other = addresses.get(1).filter(|_| addresses.first() == Some(&connection.address))?;
    let server = SocketAddr::new(*other, connection.port.number);
    Some(format!("{OTHER_FAMILY} {}: trace {server}", Family::of(*other)))
}
