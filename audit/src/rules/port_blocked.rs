//! `PortBlocked`: a firewall rule, a route or a setting stops every outside client of a port.
//!
//! Firewalls are mostly meant. So a block that lets some client through at some address is no finding, nor is a
//! NetworkPolicy's or kube-proxy's. One rule is one finding, however many ports it takes.

use std::{cmp::Reverse, collections::BTreeMap, net::IpAddr};

use portdrift_cluster::Pod;
use portdrift_model::{Block, Extent, Family, Hook, Kind, Origin, Paths, Port, Severity, SocketState, View};

use crate::{
    candidate::Candidate,
    firewall_remedy::{self, Opening},
    mapping_owner::MappingOwner,
    node_view::{NodeView, SocketOwner},
    output::{RuleOutput, Subjects},
    reach::{entrances, fate, mildest_block},
    words::{count, some_of},
};

const KUBELET_PORT: u16 = 10_250;

/// A port that clients are meant to reach, in one family.
struct Served<'a> {
    port: Port,
    address: IpAddr,
    /// The node's addresses that they may connect to.
    entrances: Vec<IpAddr>,
    /// Such as `the hostPort of shop/web`.
    name: String,
    pod: Option<&'a Pod>,
    severity: Severity,
}

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    let Some(paths) = out.or_unknown(view.datapaths_read().and(view.paths()), || Subjects::All) else { return };
    view.note_unread_sockets(out);
    view.note_unread_ports(out);
    if paths.blocked.is_empty() {
        return;
    }
    let all: Vec<_> = mapped(view, paths).chain(listening(view, paths)).collect();
    let block_of =
        |served: &Served| mildest_block(paths, &served.entrances, served.port).filter(|it| !it.is_intended());
    let main_family = view.node.internal_addresses.first().map_or(Family::IPv4, |address| Family::of(*address));
    let mut by_rule = BTreeMap::<&str, (&Block, Vec<(Severity, &Served)>)>::new();
    for (served, block) in all.iter().filter_map(|served| Some((served, block_of(served)?))) {
        if block.extent != Extent::Everyone {
            let (subjects, gap) = (Subjects::OnPort(served.port), view.undecided_gap(block));
            if served.severity > Severity::Info {
                out.unknown_with_gap(subjects, gap)
            } else {
                out.unknown(subjects, gap)
            }
        } else {
            // Many close their second family on purpose.
            let is_open_in_main = |other: &Served| {
                other.port == served.port && Family::of(other.address) == main_family && block_of(other).is_none()
            };
            let is_minor = Family::of(served.address) != main_family && all.iter().any(is_open_in_main);
            let severity = if is_minor { Severity::Info } else { served.severity };
            by_rule.entry(&block.text).or_insert((block, Vec::new())).1.push((severity, served));
        }
    }
    for (block, mut victims) in by_rule.into_values() {
        victims.sort_by_key(|(severity, served)| (Reverse(*severity), served.port));
        if let Some(candidate) = candidate(view, paths, block, &victims) {
            out.present(candidate);
        }
    }
}

/// The hostPorts and NodePorts whose rule takes their traffic. One with no such rule is another finding's.
fn mapped<'a>(view: &NodeView<'a>, paths: &Paths) -> impl Iterator<Item = Served<'a>> {
    let is_blocked = |port: &Port| paths.blocked.iter().any(|blocked| blocked.ports.contains(port));
    view.scan.mappings.iter().filter(move |mapping| is_blocked(&mapping.port)).filter_map(|mapping| {
        let (port, address) = (mapping.port, mapping.address);
        view.scan.deliver(Hook::toward(address), address, port).mappings().contains(&mapping).then_some(())?;
        let (name, pod) = match view.mapping_owner(mapping) {
            MappingOwner::Pod(pod) if pod.is_serving() => (format!("the hostPort of {pod}"), Some(pod)),
            MappingOwner::Service(Some(service)) if matches!(mapping.origin, Origin::NodePort { .. }) => {
                (format!("the NodePort of Service {}/{}", service.namespace, service.name), None)
            }
            _ => return None,
        };
        let entrances = entrances(paths, address);
        Some(Served { port, address, entrances, name, pod, severity: Severity::Warning })
    })
}

/// The kubelet's port, and those that hostNetwork pods declare.
fn listening<'a>(view: &NodeView<'a>, paths: &Paths) -> impl Iterator<Item = Served<'a>> {
    let kubelet = Port::tcp(view.node.kubelet_port.unwrap_or(KUBELET_PORT));
    let sockets =
        view.scan.listeners.iter().filter(|it| it.state == SocketState::Listening && !it.address.is_loopback());
    let addresses = sockets.flat_map(|socket| {
        let ipv4 = socket.dual_stack.then_some(Family::IPv4.wildcard());
        ipv4.into_iter().chain([socket.address]).map(move |address| (socket, address))
    });
    addresses.filter_map(move |(socket, address)| {
        let (port, mut entrances) = (socket.port, entrances(paths, address));
        let (name, pod, severity) = match view.owner(socket) {
            _ if port == kubelet => {
                // The API server connects to the address that the Node gives.
                entrances.retain(|it| !view.cluster.has_api || view.node.internal_addresses.contains(it));
                let is_needed = view.cluster.nodes.len() > 1 && !view.node.has_tunnel;
                ("the kubelet".to_owned(), None, if is_needed { Severity::Critical } else { Severity::Info })
            }
            SocketOwner::Pod(pod) if pod.is_serving() && pod.declares(port) => {
                (pod.to_string(), Some(pod), Severity::Info)
            }
            _ => return None,
        };
        let is_taken = view.scan.mappings.iter().any(|mapping| mapping.port == port && mapping.covers(address));
        (!is_taken).then_some(Served { port, address, entrances, name, pod, severity })
    })
}

fn candidate(view: &NodeView<'_>, paths: &Paths, block: &Block, victims: &[(Severity, &Served)]) -> Option<Candidate> {
    let &(severity, worst) = victims.first()?;
    let mut names: Vec<_> = victims.iter().map(|(_, served)| format!("{} ({})", served.port, served.name)).collect();
    names.dedup();
    let has_two_families = view.node.internal_addresses.iter().any(|it| Family::of(*it) != Family::of(worst.address));
    let is_one_family =
        has_two_families && victims.iter().all(|(_, it)| Family::of(it.address) == Family::of(worst.address));
    let over = if is_one_family { format!(" over {}", Family::of(worst.address)) } else { String::new() };
    let packed = view.scan.node_ports.iter().filter(|it| it.blocked.iter().any(|it| it.block.text == block.text));
    let packed: usize = packed.map(|it| it.ports.count()).sum();
    let more = if packed == 0 { String::new() } else { format!(", and to {} besides,", count(packed, "NodePort")) };
    let summary = format!("all connections{over} to {}{more} are {}", some_of(&names), fate(block));
    let harm = "the API server cannot reach the kubelet, so kubectl logs, exec and port-forward fail";
    // Only what hurts is opened.
    let hurt = victims.iter().filter(|(it, _)| *it > Severity::Info || severity == Severity::Info);
    let openings: Vec<_> =
        hurt.flat_map(|(_, served)| Opening::all(paths, block, served.port, &served.entrances)).collect();
    let candidate = Candidate::new(Kind::PortBlocked, severity, &[&view.name(), &block.text], summary)
        .group(format!("connections are {}: {}", fate(block), block.text))
        .node(view.name())
        .port(worst.port, worst.address)
        .affected_pod(worst.pod)
        .evidence(View::Api, view.cluster.has_api.then(|| format!("{} is served for {}", worst.port, worst.name)))
        .evidence(View::Api, (severity == Severity::Critical).then(|| harm.to_owned()))
        .conflict(View::Kernel, block.text.clone())
        .remedy(firewall_remedy::open(view.node, &openings));
    Some(candidate)
}
