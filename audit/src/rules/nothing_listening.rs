//! `NothingListening`: the way to a port is open, and ends at no socket that takes connections.
//!
//! Charts declare ports that they do not use. So it is a warning only when the pod shows that it means to serve the
//! port: it listens on it, at an address that traffic cannot reach.

use std::net::SocketAddr;

use jiff::SignedDuration;
use portdrift_cluster::{Pod, Query, Service, object::ObjectKind};
use portdrift_model::{Extent, Family, Kind, Origin, Paths, Port, Severity, SocketState, View};

use crate::{
    candidate::{Candidate, id},
    mapping_owner::MappingOwner,
    node_view::NodeView,
    output::{RuleOutput, Subjects},
    pod_socket::{PodSocket, PodSocketState, keeps_failing},
    reach::{SOURCE, entrances, mildest_block},
};

/// How long a pod that is not ready yet may take to listen.
const START_TIME: SignedDuration = SignedDuration::from_mins(10);

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    let Some(paths) = out.or_unknown(view.datapaths_read().and(view.paths()), || Subjects::All) else { return };
    view.note_unread_ports(out);
    check_host_ports(view, paths, out);
    let all = &view.cluster.services;
    let services: Vec<_> = match view.cluster.knows_endpoints() {
        true => view.cluster.frontends.services_on(view.name()).filter_map(|key| all.get_key_value(key)).collect(),
        false => all.iter().collect(),
    };
    for pod in view.pods().filter(|pod| pod.is_serving()) {
        if pod.requirements.host_network {
            check_host_network(view, paths, pod, out)
        } else {
            check_endpoint(view, paths, &services, pod, out)
        }
    }
}

fn check_host_ports(view: &NodeView<'_>, paths: &Paths, out: &mut RuleOutput) {
    let reached = view.scan.mappings.iter().filter(|mapping| mapping.prerouting.or(mapping.output).is_some());
    for mapping in reached.filter(|mapping| matches!(mapping.origin, Origin::HostPort(_))) {
        let (MappingOwner::Pod(pod), Some(target)) = (view.mapping_owner(mapping), mapping.target) else { continue };
        let (port, socket) = (mapping.port, PodSocket::at(paths, target, mapping.port.protocol, Some(pod)));
        let block = mildest_block(paths, &entrances(paths, mapping.address), port);
        if socket.state == PodSocketState::Unread && pod.is_serving() {
            let gap =
                view.gap(SOURCE, &format!("the sockets of {pod} were not read: no process with its address was found"));
            let is_listed = pod.ready && view.sandbox_of(pod).is_some();
            if is_listed {
                out.unknown_with_gap(subject(view, port, pod), gap)
            } else {
                out.unknown(subject(view, port, pod), gap)
            }
        } else if socket.is_broken() && pod.is_serving() {
            let candidate = candidate(view, pod, port, &socket, Family::of(target.ip()), "its hostPort");
            let is_behind_block = block.is_some_and(|block| block.extent == Extent::Everyone);
            if is_behind_block { out.duplicate(candidate) } else { out.present(candidate) }
        }
    }
}

/// The agent reads the sockets of only some of a large Service's endpoints, so one that is unread is no gap.
fn check_endpoint(
    view: &NodeView<'_>,
    paths: &Paths,
    services: &[(&String, &Service)],
    pod: &Pod,
    out: &mut RuleOutput,
) {
    for &(name, service) in services.iter().filter(|(_, service)| pod.ready && service.selects(pod)) {
        for (&port, target) in
            service.node_ports.iter().filter_map(|port| Some((port, service.target_port(*port, pod)?)))
        {
            let at = |address| {
                (address, PodSocket::at(paths, SocketAddr::new(address, target.number), port.protocol, Some(pod)))
            };
            match view
                .addresses_of(pod)
                .iter()
                .copied()
                .map(at)
                .find(|(_, socket)| socket.state != PodSocketState::Unread)
            {
                None => out.unknown(
                    subject(view, port, pod),
                    view.gap(SOURCE, "the sockets of a Service's pod were not read"),
                ),
                Some((address, socket)) if socket.is_broken() => out.present(
                    candidate(
                        view,
                        pod,
                        port,
                        &socket,
                        Family::of(address),
                        &format!("the NodePort of Service {name}"),
                    )
                    .rests_on([Query::object(
                        ObjectKind::Service,
                        &service.namespace,
                        &service.name,
                    )]),
                ),
                Some(_) => {}
            }
        }
    }
}

/// One that binds loopback or a link-local address means to, as the control plane's pods do.
fn check_host_network(view: &NodeView<'_>, paths: &Paths, pod: &Pod, out: &mut RuleOutput) {
    // One that waits for its port is `PortSquatted`'s to explain.
    for port in pod.served_ports().map(|declared| declared.port).filter(|_| pod.ready || keeps_failing(pod)) {
        let is_held =
            view.scan.listeners.iter().any(|socket| socket.port == port && socket.state == SocketState::Listening);
        let is_mapped = view.scan.mappings.iter().any(|mapping| mapping.port == port);
        let is_told =
            out.candidates.iter().any(|it| it.finding.port.as_ref().is_some_and(|known| known.port() == port));
        let state = match out.or_unknown(view.sockets_read(port).and(view.port_read(port)), || subject(view, port, pod))
        {
            None => continue,
            _ if is_mapped || is_told || (is_held && !paths.full_queues.contains(&port)) => continue,
            _ if is_held => PodSocketState::Overflowing,
            _ => PodSocketState::Closed(Vec::new()),
        };
        let family = pod.addresses.first().map_or(Family::IPv4, |address| Family::of(*address));
        out.present(candidate(view, pod, port, &PodSocket { port, state }, family, "its port on the node"));
    }
}

fn subject(view: &NodeView<'_>, port: Port, pod: &Pod) -> Subjects {
    Subjects::Id(id(Kind::NothingListening, &[&view.name(), &port, &pod.uid]))
}

fn candidate(view: &NodeView<'_>, pod: &Pod, port: Port, socket: &PodSocket, family: Family, what: &str) -> Candidate {
    // An app that listens on 0.0.0.0 in a dual-stack pod serves all the clients that it expects.
    let is_main_family = view.addresses_of(pod).first().is_none_or(|address| Family::of(*address) == family);
    let is_elsewhere = matches!(socket.state, PodSocketState::Elsewhere(_));
    let severity = if is_elsewhere && is_main_family { Severity::Warning } else { Severity::Info };
    let over = if is_main_family { String::new() } else { format!(" over {family}") };
    let summary = format!("{port} does not answer{over}: {}", socket.describe_for(pod));
    let is_starting = !pod.ready && !keeps_failing(pod);
    let candidate = Candidate::new(Kind::NothingListening, severity, &[&view.name(), &port, &pod.uid], summary)
        .group(format!("{} {}", pod.workload, socket.describe()))
        .node(view.name())
        .port(port, family.wildcard())
        .affected_pod(Some(pod))
        .ends_with(pod)
        .min_age(if is_starting { START_TIME } else { SignedDuration::ZERO })
        .evidence(
            View::Api,
            view.cluster.has_api.then(|| format!("{pod} is to get {port}, {what}, on {}", socket.port)),
        )
        .conflict(View::Kernel, format!("{pod} {}", socket.describe()))
        .remedy(socket.remedy(pod));
    if socket.state == PodSocketState::Overflowing { candidate.inferred() } else { candidate }
}
