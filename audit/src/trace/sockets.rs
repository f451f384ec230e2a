//! The last hop: the socket at each of a connection's targets, on whichever node that is.

use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Pod};
use portdrift_model::{Port, Protocol, SocketState, trace::HopState};

use crate::{
    coverage::reports::read_node,
    coverage::unknown::Read,
    node::NodeView,
    node::pod_socket::{keeps_failing, logs_of_last_run},
    remedy::{Remedy, say},
};

/// What a connection finds at one target.
pub(super) struct Arrival {
    pub node: String,
    pub state: HopState,
    pub detail: String,
    /// Who takes it, or should.
    pub receiver: String,
    pub remedy: Remedy,
}

pub(super) fn is_own(view: &NodeView<'_>, address: IpAddr) -> bool {
    view.has_address(address) == Ok(true)
}

/// Whether `address` is that of the node or of one of its pods.
pub(super) fn is_near(view: &NodeView<'_>, address: IpAddr) -> bool {
    is_own(view, address) || view.pod_at(address).is_some() || view.has_seen_pod_at(address)
}

/// The node and the pod that have `address`.
pub(super) fn locate<'a>(view: &NodeView<'a>, address: IpAddr) -> Option<(&'a str, Option<&'a Pod>)> {
    if is_own(view, address) {
        return Some((view.name(), None));
    }
    if is_near(view, address) {
        return Some((view.name(), view.pod_at(address)));
    }
    let cluster: &Cluster = view.cluster;
    let has_it = |pod: &&Pod| pod.is_active() && !pod.requirements.host_network && pod.addresses.contains(&address);
    match cluster.pods.all().find(has_it) {
        Some(pod) => Some((pod.node.as_deref()?, Some(pod))),
        None => cluster.nodes.values().find(|it| it.internal_addresses.contains(&address)).map(|it| (&*it.name, None)),
    }
}

pub(super) fn arrive(view: &NodeView<'_>, target: SocketAddr, protocol: Protocol, now: Timestamp) -> Arrival {
    let place = locate(view, target.ip());
    let node = place.map_or(view.name(), |(node, _)| node).to_owned();
    let unknown = |receiver: String, detail| Arrival {
        node: node.clone(),
        state: HopState::Unknown,
        detail,
        receiver,
        remedy: Remedy::default(),
    };
    let Some((name, pod)) = place else {
        return unknown(
            target.to_string(),
            format!("no pod or node has {}, so its sockets were not read", target.ip()),
        );
    };
    let receiver = pod.map_or_else(|| target.to_string(), Pod::to_string);
    let other = view.cluster.nodes.get(name).filter(|_| name != view.name());
    let there = match other.map(|node| read_node(view.cluster, node, now)).transpose() {
        Ok(there) => there,
        Err(gap) => {
            return unknown(receiver.clone(), format!("{receiver} is on {name}, which was not read: {}", gap.reason));
        }
    };
    let (on, view) = (other.map(|_| format!(" (on {name})")).unwrap_or_default(), there.as_ref().unwrap_or(view));
    if is_own(view, target.ip()) {
        let arrival = on_host(view, target.ip(), Port { number: target.port(), protocol });
        return arrival.unwrap_or_else(|gap| unknown(name.to_owned(), gap.reason));
    }
    let socket = match view.pod_socket(target, protocol, pod) {
        Ok(socket) => socket,
        Err(gap) => return unknown(receiver, gap.reason),
    };
    let state = match (socket.is_served(), socket.is_broken()) {
        (true, _) => HopState::Ok,
        (_, true) => HopState::Broken,
        _ => HopState::Unknown,
    };
    let detail = pod.map_or_else(|| format!("{} {}", target.ip(), socket.describe()), |pod| socket.describe_for(pod));
    let remedy = pod.filter(|_| socket.is_broken()).map(|pod| socket.remedy(pod)).unwrap_or_default();
    Arrival { node, state, detail: detail + &on, receiver, remedy }
}

fn on_host(view: &NodeView<'_>, address: IpAddr, port: Port) -> Read<Arrival> {
    let node = view.name();
    let arrival = |state, detail, receiver, remedy| Arrival { node: node.to_owned(), state, detail, receiver, remedy };
    let sockets = view.sockets(port)?;
    if let Some(socket) = sockets.listener(address) {
        let links = view.links()?;
        let (detail, receiver) = (view.describe_socket(socket), view.describe_owner(socket));
        let by_link = |link: &String| links.iter().any(|it| it.name == *link && it.addresses.contains(&address));
        return Ok(match &socket.device {
            Some(link) if !by_link(link) => arrival(
                HopState::Unknown,
                format!("{detail}, but only for what comes in by {link}"),
                receiver,
                Remedy::default(),
            ),
            _ if view.has_full_queue(port)? => {
                let advice = say("It does not accept its connections. Restart it, or find out what it waits for.");
                arrival(HopState::Broken, format!("{detail}, but its accept queue is full"), receiver, advice)
            }
            _ => arrival(HopState::Ok, detail, receiver, Remedy::default()),
        });
    }
    let near = sockets.iter().next();
    let declaring = view.pods().find(|pod| pod.requirements.host_network && pod.declares(port));
    let (detail, remedy) = match (near, declaring) {
        (Some(socket), _) if socket.state == SocketState::Listening => (
            format!("{}, and not on {address}", view.describe_socket(socket)),
            say(format!("If it is meant to be reached there, have it listen on {address} or on every address.")),
        ),
        (Some(socket), _) => (format!("{}, and does not listen", view.describe_socket(socket)), Remedy::default()),
        (None, Some(pod)) if keeps_failing(pod) => (
            format!("{pod} does not listen on {port}: its container keeps failing"),
            say("Find out why it fails:").run(logs_of_last_run(pod)),
        ),
        (None, Some(pod)) => (
            format!("{pod} declares {port}, and does not listen on it"),
            say(format!("Have {} listen on {port}, or take the port out of its manifest.", pod.workload)),
        ),
        (None, None) => (
            format!("nothing listens on {port} on {node}"),
            say("See where the port is in use:").run(format!("portdrift ports {port}")),
        ),
    };
    Ok(arrival(HopState::Broken, detail, node.to_owned(), remedy))
}
