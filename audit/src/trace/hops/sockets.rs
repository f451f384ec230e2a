//! The last hop: the socket at each of a connection's targets, on whichever node that is.

use std::net::{IpAddr, SocketAddr};

use portdrift_cluster::{Node, Pod, object::ObjectKind};
use portdrift_model::{
    Port, Sandbox, SocketState,
    trace::{Hop, HopState, HopStep},
};

use super::builder::{End, HopBuilder, Reach};
use crate::{
    coverage::{api_objects::all_current, unknown::Read},
    node::NodeView,
    node::pod_socket::{PodSocketState, keeps_failing, logs_of_last_run},
    remedy::{Remedy, say},
    trace::{
        connection::Destination,
        legs::{
            atlas::{Place, is_own, near},
            itinerary::Visit,
        },
    },
    words::some_of,
};

/// What a connection finds at one target.
struct Arrival {
    node: String,
    state: HopState,
    detail: String,
    /// Who takes it, or should.
    receiver: String,
    remedy: Remedy,
}

/// Whether `address` lies in a node's pod range, and no pod has it.
pub(crate) fn is_nobodys<'a>(builder: &HopBuilder<'_, 'a>, view: &NodeView<'a>, address: IpAddr) -> bool {
    let has_range = |node: &Node| node.pod_ranges.iter().any(|range| range.contains(&address));
    if builder.reach == Reach::Node {
        return has_range(view.node) && view.sandboxes().is_ok() && near(view, address).is_none();
    }
    if builder.atlas.locate(view, address).is_some() || all_current(view.cluster, &[ObjectKind::Pod]).is_err() {
        return false;
    }
    let owner = view.cluster.nodes.values().find(|node| has_range(node)).map(|node| builder.atlas.view(&node.name));
    // The runtime knows a new pod's address before the API server does.
    let is_unused = |view: NodeView<'_>| {
        let has_none = |all: &[Sandbox]| all.iter().all(|it| !it.addresses.contains(&address));
        !is_own(&view, address) && view.sandboxes().is_ok_and(has_none)
    };
    owner.is_some_and(|view| view.is_ok_and(is_unused))
}

pub(crate) fn is_outside<'a>(builder: &HopBuilder<'_, 'a>, view: &NodeView<'a>, address: IpAddr) -> bool {
    let is_in_range = |node: &Node| node.pod_ranges.iter().any(|range| range.contains(&address));
    builder.atlas.locate(view, address).is_none() && !view.cluster.nodes.values().any(is_in_range)
}

/// The hop at the end of `visit`, what it means, and who takes the connection or should.
pub(crate) fn last_hop<'a>(
    builder: &HopBuilder<'_, 'a>,
    visit: &Visit<'a>,
    may_be_bypassed: bool,
) -> (Hop, End, String) {
    let (view, target) = (&visit.view, visit.leg.target);
    let here = |step, state, detail: String| Hop { node: view.name().to_owned(), step, state, detail };
    let plain = |hop: Hop, remedy| (hop.clone(), End::of(&hop, remedy), target.to_string());
    let worded = |hop: Hop, words| (hop.clone(), End { words, ..End::of(&hop, Remedy::default()) }, target.to_string());
    if let Some(finding) = builder.squatter().filter(|_| !may_be_bypassed) {
        let words = format!("does not reach its pod: {}", finding.summary);
        let (hop, end, receiver) = worded(here(HopStep::Socket, HopState::Broken, finding.summary), words);
        return (hop, End { remedy: finding.remedy, ..end }, receiver);
    }
    let place =
        if builder.reach == Reach::Node { near(view, target.ip()) } else { builder.atlas.locate(view, target.ip()) };
    if place.is_none() && builder.reach == Reach::Node && builder.path.is_for_service() {
        let detail = "it has endpoints on other nodes, which only `portdrift trace` follows".to_owned();
        return plain(here(HopStep::Route, HopState::Unknown, detail), Remedy::default());
    }
    if place.is_none() && !may_be_bypassed && is_nobodys(builder, view, target.ip()) {
        let (step, detail, advice) = match visit.leg.flow.server == target {
            true => (
                HopStep::Address,
                format!("no pod has {}", target.ip()),
                "A pod gets a new address when it is replaced. Connect to a Service.",
            ),
            false => (
                HopStep::Nat,
                format!("a rule sends it to {}, which no pod has", target.ip()),
                "See `portdrift check` for that rule.",
            ),
        };
        return plain(here(step, HopState::Broken, detail), say(advice));
    }
    if let Some(crossing) = visit.leg.onward().filter(|_| place.is_none() && builder.reach == Reach::Cluster) {
        let detail = format!("no pod, Service or node has {}, so the rest of the way cannot be read", target.ip());
        let source = crossing.flow.client.map(|source| format!(" as {source}")).unwrap_or_default();
        let words = format!(
            "leaves {} by {}{source}, and nothing in the cluster stops it. Whether {target} answers cannot be checked",
            view.name(),
            crossing.frame.link
        );
        return worded(here(HopStep::Socket, HopState::Unknown, detail), words);
    }
    let Arrival { node, state, detail, receiver, remedy } = arrive(builder, view, place, target);
    // A program may serve a port that no rule translates.
    let may_be_served =
        may_be_bypassed && target == builder.connection.server() && place.is_none_or(|it| it.1.is_none());
    let state = if may_be_served { state.min(HopState::Unknown) } else { state };
    let hop = Hop { node, step: HopStep::Socket, state, detail };
    (hop.clone(), End::of(&hop, remedy), receiver)
}

fn arrive<'a>(
    builder: &HopBuilder<'_, 'a>,
    view: &NodeView<'a>,
    place: Option<Place<'a>>,
    target: SocketAddr,
) -> Arrival {
    let protocol = builder.connection.port.protocol;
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
    let other = Some(name).filter(|_| name != view.name());
    let there = match other.map(|name| builder.atlas.view(name)).transpose() {
        Ok(there) => there,
        Err(reason) => {
            return unknown(receiver.clone(), format!("{receiver} is on {name}, which was not read: {reason}"));
        }
    };
    let (on, view) = (other.map(|_| format!(" (on {name})")).unwrap_or_default(), there.as_ref().unwrap_or(view));
    if is_own(view, target.ip()) {
        let arrival = on_host(view, target.ip(), Port { number: target.port(), protocol });
        return arrival.unwrap_or_else(|gap| unknown(name.to_owned(), gap.reason));
    }
    let socket = match view.traced_pod_socket(builder.atlas.answers.id.as_deref(), target, protocol, pod) {
        Ok(socket) if builder.connection.destination == Destination::Loopback => {
            socket.seen_from_inside(builder.connection.address)
        }
        Ok(socket) => socket,
        Err(_) if !builder.path.is_fresh && !builder.connection.is_to_node() => {
            return unknown(receiver.clone(), format!("the sockets of {receiver} are not in a report"));
        }
        Err(gap) => return unknown(receiver, gap.reason),
    };
    let state = match (socket.is_served(), socket.is_broken()) {
        (true, _) => HopState::Ok,
        (_, true) => HopState::Broken,
        _ => HopState::Unknown,
    };
    let detail = pod.map_or_else(|| format!("{} {}", target.ip(), socket.describe()), |pod| socket.describe_for(pod));
    let remedy = pod.filter(|_| socket.is_broken()).map(|pod| socket.remedy(pod)).unwrap_or_default();
    let is_direct = matches!(builder.connection.destination, Destination::Pods { .. });
    let remedy = match &socket.state {
        PodSocketState::Closed(others) if is_direct && !others.is_empty() => say(format!(
            "Connect to {}. Nothing translates a port on the way to a pod's own address, not even a headless Service.",
            some_of(others)
        )),
        PodSocketState::MaybeIpv6Only => {
            say("Most such sockets take both families. To try it for real, add --connect.")
        }
        _ => remedy,
    };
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
            say(format!("Make {} listen on {port}, or take the port out of its manifest.", pod.workload)),
        ),
        (None, None) => mapped_elsewhere(view, address, port).unwrap_or_else(|| {
            let remedy = say("See where the port is in use:").run(format!("portdrift ports {port}"));
            (format!("nothing listens on {port} on {node}"), remedy)
        }),
    };
    Ok(arrival(HopState::Broken, detail, node.to_owned(), remedy))
}

/// For a hostPort that is served on other addresses of the node than `address`.
fn mapped_elsewhere(view: &NodeView<'_>, address: IpAddr, port: Port) -> Option<(String, Remedy)> {
    let mappings = view.mappings_in_part(port).into_evidence();
    let mut others = mappings.iter().filter(|mapping| !mapping.address.is_unspecified() && mapping.address != address);
    let (served, pod) = others.find_map(|it| Some((it.address, view.mapping_owner(it).ok()?.pod()?)))?;
    let detail = format!("the hostPort {port} of {pod} is served on its hostIP {served}, and not on {address}");
    Some((detail, say(format!("Connect to {served}, or take the hostIP out of {}.", pod.workload))))
}
