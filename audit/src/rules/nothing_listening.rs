//! `NothingListening`: the way to a port is open, and ends at no socket that takes connections.
//!
//! Charts declare ports that they do not use. So it is a warning only when the pod shows that it means to serve the
//! port: it listens on it, at an address that traffic cannot reach.

use std::net::{IpAddr, SocketAddr};

use jiff::SignedDuration;
use portdrift_cluster::{Pod, Service};
use portdrift_model::{Family, Kind, Mapping, Port, Severity, SocketState, View, ports::Reachable};

use crate::{
    coverage::unknown::{Checked, Unknown},
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    node::pod_socket::{PodSocket, PodSocketState, keeps_failing},
    node::{FIREWALL, NodeView},
    trace::reachable::{Access, reachable, reachable_at},
};

/// How long a pod that is not ready yet may take to listen.
const START_TIME: SignedDuration = SignedDuration::from_mins(10);

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    let host_ports = out.part_read(view.host_port_mappings());
    for mapping in host_ports.filter(|mapping| mapping.prerouting.or(mapping.output).is_some()) {
        out.on_port(mapping.port, |out| check_host_port(view, mapping, out));
    }
    let all = &view.cluster.services;
    let services: Vec<_> = match view.cluster.knows_endpoints() {
        true => view.cluster.frontends.services_on(view.name()).filter_map(|key| all.get(key)).collect(),
        false => all.values().collect(),
    };
    for pod in view.serving_pods() {
        if pod.requirements.host_network {
            // One that waits for its port is `PortSquatted`'s to explain.
            for declared in pod.served_ports().filter(|_| pod.ready || keeps_failing(pod)) {
                let port = declared.port;
                out.on_finding(&[&view.name(), &port, &pod.uid], |out| check_host_network(view, pod, port, out));
            }
            continue;
        }
        for service in services.iter().filter(|service| pod.ready && service.selects(pod)) {
            for &port in &service.node_ports {
                out.on_finding(&[&view.name(), &port, &pod.uid], |out| check_endpoint(view, service, port, pod, out));
            }
        }
    }
    Ok(())
}

fn check_host_port(view: &NodeView<'_>, mapping: &Mapping, out: &mut RuleOutput) -> Checked {
    let pod = view.mapping_owner(mapping)?.pod().filter(|pod| pod.is_serving());
    let (Some(pod), Some(target), port) = (pod, mapping.target, mapping.port) else { return Ok(()) };
    // A pod that starts or restarts has no process to read its sockets through.
    let should_be_read = || pod.ready && matches!(view.sandbox_of(pod), Ok(Some(_)));
    let socket = view.pod_socket(target, port.protocol, Some(pod));
    let socket = socket.map_err(|gap| Unknown::listed_if(should_be_read(), gap))?;
    if !socket.is_broken() {
        return Ok(());
    }
    let (mut ends_at_socket, mut is_behind_block) = (false, false);
    for address in view.entrances(mapping.address)? {
        match Access::at(view, address, port)?.stops_mapping() {
            Some(_) => is_behind_block = true,
            None => ends_at_socket |= fails_at(view, address, port)?,
        }
    }
    if ends_at_socket || is_behind_block {
        let candidate = candidate(view, pod, port, &socket, Family::of(target.ip()), "hostPort");
        out.present_unless(!ends_at_socket, candidate);
    }
    Ok(())
}

/// A closed socket is no fault where another rule takes the port's traffic, and delivers it.
fn fails_at(view: &NodeView<'_>, address: IpAddr, port: Port) -> Result<bool, Unknown> {
    match reachable_at(view, address, port) {
        (Reachable::Unknown, why) => Err(Unknown::unlisted(view.gap(FIREWALL, &why.unwrap_or_default()))),
        (verdict, _) => Ok(verdict == Reachable::No),
    }
}

fn is_delivered(view: &NodeView<'_>, family: Family, port: Port) -> bool {
    reachable(view, family.wildcard(), port).0 == Reachable::Yes
}

fn check_endpoint<'a>(
    view: &NodeView<'a>,
    service: &Service,
    port: Port,
    pod: &'a Pod,
    out: &mut RuleOutput,
) -> Checked {
    let Some(target) = service.target_port(port, pod) else { return Ok(()) };
    let read_at = |&address: &IpAddr| {
        Some((address, view.pod_socket(SocketAddr::new(address, target.number), port.protocol, Some(pod)).ok()?))
    };
    // The agent reads the sockets of only some of a large Service's endpoints.
    let unread = || Unknown::unlisted(view.gap(FIREWALL, "the sockets of a Service's pod were not read"));
    let (address, socket) = view.addresses_of(pod).iter().find_map(read_at).ok_or_else(unread)?;
    // Other nodes send it traffic too, so this node's own verdict does not have to be a failure.
    if socket.is_broken() && !is_delivered(view, Family::of(address), port) {
        let what = format!("Service {}'s NodePort", service.reference);
        let [itself, _] = service.queries();
        let candidate = candidate(view, pod, port, &socket, Family::of(address), &what);
        out.present(candidate.affected_service(Some(service)).rests_on([itself]));
    }
    Ok(())
}

/// One that binds loopback or a link-local address means to, as the control plane's pods do.
fn check_host_network(view: &NodeView<'_>, pod: &Pod, port: Port, out: &mut RuleOutput) -> Checked {
    let is_held = view.sockets(port)?.iter().any(|socket| socket.state == SocketState::Listening);
    let is_told = out.candidates.iter().any(|it| it.finding.port.as_ref().is_some_and(|known| known.port() == port));
    if is_told || (is_held && !view.has_full_queue(port)?) || !view.mappings(port)?.is_empty() {
        return Ok(());
    }
    let state = if is_held { PodSocketState::Overflowing } else { PodSocketState::Closed(Vec::new()) };
    let family = pod.addresses.first().map_or(Family::IPv4, |address| Family::of(*address));
    if !is_delivered(view, family, port) {
        out.present(candidate(view, pod, port, &PodSocket { port, state }, family, "the node's port"));
    }
    Ok(())
}

fn candidate(view: &NodeView<'_>, pod: &Pod, port: Port, socket: &PodSocket, family: Family, what: &str) -> Candidate {
    // An app that listens on 0.0.0.0 in a dual-stack pod serves all the clients that it expects.
    let is_main_family = view.addresses_of(pod).first().is_none_or(|address| Family::of(*address) == family);
    let severity = if socket.is_at_wrong_address() && is_main_family { Severity::Warning } else { Severity::Info };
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
            view.cluster.has_api.then(|| format!("{pod} should receive {what} {port} on its own port {}", socket.port)),
        )
        .conflict(View::Kernel, format!("{pod} {}", socket.describe()))
        .remedy(socket.remedy(pod));
    if socket.state == PodSocketState::Overflowing { candidate.inferred() } else { candidate }
}
