//! What the NodePorts, health check ports and external IPs of the manifests would run into.

use std::net::IpAddr;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, HostPort, Pod, Service};
use portdrift_model::{Family, Kind, Port, ProxyMode, Severity, Socket, View};

use super::{
    addresses,
    change::Change,
    clash::{Clash, health_check_squatter, shadowed, unexpected},
};
use crate::{
    baseline::Baseline, coverage::reports::read_node, findings::candidate::Candidate, findings::output::RuleOutput,
    node::SocketOwner, remedy::say,
};

/// A port that a Service does not have yet. The address is a wildcard for a NodePort.
pub(super) type NewPort<'a> = (&'a Service, Port, IpAddr);

/// Puts the Services into `cluster`, but for those that the API server would refuse. It gets them one after another,
/// so a Service cannot take a nodePort that a later one gives up.
pub(super) fn apply<'a>(cluster: &mut Cluster, change: &'a Change, out: &mut RuleOutput) -> Vec<NewPort<'a>> {
    addresses::check(cluster, change, out);
    let mut new_ports = Vec::new();
    for new in &change.services {
        // The API server hands out a number once, whatever the protocol.
        let holder = |port: &Port| {
            let mut others = cluster.services.values().filter(|other| other.reference != new.reference);
            others.find(|other| other.allocated_ports().any(|it| it.number == port.number))
        };
        if let Some((port, holder)) = new.allocated_ports().find_map(|port| Some((port, holder(&port)?))) {
            out.present(refused(new, port, holder, change));
            continue;
        }
        let old = cluster.services.get(&new.key());
        let had = ports_on_nodes(old);
        let added = ports_on_nodes(Some(new)).into_iter().filter(|it| !had.contains(it));
        new_ports.extend(added.map(|(port, address)| (new, port, address)));
        cluster.services.insert(new.key(), applied_over(new, old));
    }
    new_ports
}

/// A Service keeps the nodePorts and the health check port that its manifest leaves out.
fn applied_over(new: &Service, old: Option<&Service>) -> Service {
    let Some(old) = old else { return new.clone() };
    let is_left_out = |port: &&Port| {
        let was = old.ports.iter().find(|it| it.node_port == Some(port.number));
        new.ports.iter().any(|it| it.node_port.is_none() && Some(&it.name) == was.map(|was| &was.name))
    };
    let kept = old.node_ports.iter().filter(|_| new.allocates_node_ports).filter(is_left_out);
    let kept_health_check = old.health_check_port.filter(|_| new.is_load_balancer && new.is_local);
    Service {
        node_ports: kept.chain(&new.node_ports).copied().collect(),
        health_check_port: new.health_check_port.or(kept_health_check),
        ..new.clone()
    }
}

fn ports_on_nodes(service: Option<&Service>) -> Vec<(Port, IpAddr)> {
    let Some(service) = service else { return Vec::new() };
    let external =
        service.external_addresses.iter().flat_map(|at| service.external_ports.iter().map(|port| (*port, *at)));
    let families = [Family::IPv4].into_iter().chain(service.asks_for_ipv6.then_some(Family::IPv6));
    let on_nodes = families.flat_map(|family| service.allocated_ports().map(move |port| (port, family.wildcard())));
    on_nodes.chain(external).collect()
}

fn refused(new: &Service, port: Port, holder: &Service, change: &Change) -> Candidate {
    let (name, other) = (new.key(), holder.key());
    let future = change.services.iter().find(|it| it.reference == holder.reference);
    let is_given_up =
        future.is_some_and(|it| applied_over(it, Some(holder)).allocated_ports().all(|it| it.number != port.number));
    let advice = match is_given_up {
        true => format!("Move Service {other} to a free nodePort first, and apply Service {name} after that."),
        false => "Leave nodePort out, so that the API server picks a free port, or choose another number.".to_owned(),
    };
    let summary = format!(
        "the API server would refuse Service {name}, because Service {other} already has the nodePort {}",
        port.number
    );
    Candidate::new(Kind::PortClaimedTwice, Severity::Critical, &[&"Service", &name, &port], summary)
        .port(port, Family::IPv4.wildcard())
        .affected_service(Some(new))
        .conflict(View::Api, format!("Service {other} has the nodePort {}", port.number))
        .evidence(View::Api, format!("the manifest of Service {name} asks for {port}"))
        .remedy(say(advice))
}

pub(super) fn check_nodes(
    cluster: &Cluster,
    new_ports: &[NewPort<'_>],
    baseline: Option<&Baseline>,
    now: Timestamp,
    out: &mut RuleOutput,
) {
    for node in cluster.nodes.values().filter(|_| !new_ports.is_empty()) {
        let view = out.if_read(read_node(cluster, node, now));
        let has_ipv6 = node.internal_addresses.iter().any(IpAddr::is_ipv6);
        let is_here = |(.., address): &&NewPort<'_>| match address.is_unspecified() {
            true => address.is_ipv4() || has_ipv6,
            false => node.internal_addresses.contains(address),
        };
        for &(service, port, address) in new_ports.iter().filter(is_here) {
            let is_open =
                |it: &HostPort| it.port == port && !it.host_ip.parse().is_ok_and(|at: IpAddr| at.is_loopback());
            let is_health_check = service.health_check_port == Some(port);
            let may_share = |pod: &Pod| !is_health_check && service.is_served_by(pod);
            let is_rival = |pod: &&Pod| pod.deadline.is_none() && pod.served_ports().any(is_open) && !may_share(pod);
            let clash = match cluster.pods.active_on(&node.name).find(is_rival) {
                // A pod of the manifests has its own finding.
                Some(pod)
                    if out.candidates.iter().any(|it| {
                        it.finding.pod == Some(pod.reference()) && it.finding.kind == Kind::PortClaimedTwice
                    }) =>
                {
                    continue;
                }
                Some(pod) => Some(Clash::with_pod(pod, port)),
                None if is_health_check => view.as_ref().and_then(|it| health_check_squatter(it, port, address, out)),
                None => view.as_ref().and_then(|view| {
                    let on_loopback = view.proxy_mode_seen() == Some(ProxyMode::Iptables);
                    let is_spared = |socket: &Socket| {
                        (socket.address.is_loopback() && !on_loopback)
                            || matches!(view.owner(socket), Ok(SocketOwner::Pod(pod)) if service.is_served_by(pod))
                    };
                    shadowed(view, port, &[address], is_spared, out)
                }),
            };
            if let Some(clash) = clash.or_else(|| unexpected(baseline?, node, port, None)) {
                let who = format!("Service {}", service.key());
                let claim = format!("the manifest of {who} takes {port} on {}", node.name);
                out.present(
                    clash
                        .candidate(&who, "would", &node.name, port)
                        .port(port, address)
                        .affected_service(Some(service))
                        .evidence(View::Api, claim),
                );
            }
        }
    }
}
