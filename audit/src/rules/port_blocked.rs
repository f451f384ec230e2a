//! `PortBlocked`: a firewall rule, a route or a setting stops every outside client of a port.
//!
//! Firewalls are mostly meant. So a block that lets some client through at some address is no finding, nor is a
//! NetworkPolicy's or kube-proxy's. One rule is one finding, however many ports it takes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use portdrift_cluster::Service;
use portdrift_model::{
    Block, Cause, Family, Kind, Origin, Port, Severity, SocketState, Victim, VictimFilter, View, ports::Reachable,
};

use crate::{
    coverage::unknown::{Checked, Read, Unknown},
    findings::candidate::{Candidate, Party},
    findings::output::RuleOutput,
    ignore::Acceptance,
    node::{MappingOwner, NodeView, PortMappings, PortSockets, SocketOwner, describe_cause},
    remedy::firewall::closed::ClosedPorts,
    rules::knowledge::Knowledge,
    trace::reachable::{Access, AccessCache, reachable_at},
    words::some_of,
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
    /// The kubelet has none.
    party: Option<Party<'a>>,
    severity: Severity,
    is_mapped: bool,
}

/// A port that no client reaches.
struct Closed<'a> {
    served: Served<'a>,
    /// What stops them at each of its entrances.
    stops: Vec<(IpAddr, &'a Block)>,
}

/// What the verdicts at all of a port's entrances come to.
enum Outcome<'a> {
    /// Some client gets in, or is kept out on purpose.
    Open,
    Undecided(&'a Block),
    Stopped(Vec<(IpAddr, &'a Block)>),
}

/// The ports that each rule closes, by the rule's text.
type ByRule<'a> = BTreeMap<&'a str, (&'a Block, Vec<Closed<'a>>)>;

pub(super) fn check(view: &NodeView<'_>, known: &Knowledge<'_>, out: &mut RuleOutput) -> Checked {
    view.datapaths_read()?;
    let suspects = out.part_read(view.ports_with_block(|block| !block.is_intended())?);
    // The agent follows a listener's port only if it has found the listener.
    out.part_read(view.all_sockets());
    let (mut by_rule, mut verdicts) = (ByRule::new(), AccessCache::default());
    for port in suspects {
        out.on_port(port, |out| check_port(view, port, &mut verdicts, &mut by_rule, out));
    }
    for (block, closed) in by_rule.into_values() {
        if let Some(candidate) = candidate(view, known, block, closed) {
            let is_on_way_to_peer = block.rule.is_none() && matches!(block.cause, Cause::NoRoute | Cause::Tunnel);
            out.present_unless(known.has_stale_routes && is_on_way_to_peer, candidate);
        }
    }
    Ok(())
}

fn check_port<'a>(
    view: &NodeView<'a>,
    port: Port,
    verdicts: &mut AccessCache<'a>,
    by_rule: &mut ByRule<'a>,
    out: &mut RuleOutput,
) -> Checked {
    let (mappings, sockets) = (out.part_read(view.mappings_in_part(port)), out.part_read(view.sockets_in_part(port)));
    let mut all = mapped(view, &mappings)?;
    all.extend(listening(view, sockets, &mappings, out)?);
    let main_family = view.main_family();
    let (mut all_closed, mut is_open_in_main, mut checked) = (Vec::new(), false, Ok(()));
    for served in all {
        match outcome(view, &served, verdicts)? {
            Outcome::Open => is_open_in_main |= Family::of(served.address) == main_family,
            Outcome::Undecided(block) => {
                checked = Err(Unknown::listed_if(served.severity > Severity::Info, view.undecided_gap(block)));
            }
            Outcome::Stopped(stops) => all_closed.push(Closed { served, stops }),
        }
    }
    for mut closed in all_closed {
        let Some(&(_, block)) = closed.stops.first() else { continue };
        let family = Family::of(closed.served.address);
        // Many close their second family on purpose, and they do that by stopping its requests.
        let is_second_family = is_open_in_main && family != main_family && !stops_only_replies(view, &closed.stops);
        let is_spare =
            matches!(closed.served.party, Some(Party::Service(it)) if has_own_way_in(view, it, port, family, block));
        if is_second_family || is_spare {
            closed.served.severity = Severity::Info;
        }
        by_rule.entry(&block.text).or_insert((block, Vec::new())).1.push(closed);
    }
    checked
}

fn outcome<'a>(view: &NodeView<'a>, served: &Served<'_>, verdicts: &mut AccessCache<'a>) -> Read<Outcome<'a>> {
    let (mut stops, mut undecided) = (Vec::new(), None);
    for &address in &served.entrances {
        match verdicts.at(view, address, served.port)? {
            Access::Undecided(block) if !block.is_intended() => undecided = undecided.or(Some(block)),
            Access::Stopped(block) if !block.is_intended() => stops.push((address, block)),
            Access::Diverted(block) if !block.is_intended() && served.is_mapped => stops.push((address, block)),
            // A firewall that opens a port only on a management network stops the request elsewhere, and not its reply.
            _ if !view.is_listed(address) && undecided.is_none() && stops_only_replies(view, &stops) => {}
            _ => return Ok(Outcome::Open),
        }
    }
    Ok(match undecided {
        Some(block) => Outcome::Undecided(block),
        None if stops.is_empty() => Outcome::Open,
        None => Outcome::Stopped(stops),
    })
}

/// Whether a rule drops the replies at an address that the Node lists, and nothing stops the requests.
fn stops_only_replies(view: &NodeView<'_>, stops: &[(IpAddr, &Block)]) -> bool {
    let is_for_replies = |block: &Block| block.rule.as_ref().is_some_and(|rule| rule.reply);
    stops.iter().any(|(address, _)| view.is_listed(*address)) && stops.iter().all(|(_, block)| is_for_replies(block))
}

/// Every LoadBalancer gets a NodePort, which nobody needs where clients come in by the Service's own address.
fn has_own_way_in(view: &NodeView<'_>, service: &Service, node_port: Port, family: Family, block: &Block) -> bool {
    let addresses = service.external_addresses.iter().filter(|address| Family::of(**address) == family);
    let declared = service.ports.iter().find(|it| it.node_port.map(|number| it.numbered(number)) == Some(node_port));
    let Some(declared) = declared.filter(|_| service.is_load_balancer) else { return false };
    let (on_node, elsewhere): (Vec<IpAddr>, Vec<IpAddr>) = addresses.partition(|it| view.has_address(**it) == Ok(true));
    if !on_node.is_empty() {
        let answers = |address| reachable_at(view, address, declared.numbered(declared.port)).0 != Reachable::No;
        return on_node.into_iter().any(answers);
    }
    // An address that the node does not hold is not followed. After NAT its traffic meets the same rules as that of the
    // NodePort, and a cloud's load balancer often connects to the NodePort itself.
    let is_before_nat = block.rule.as_ref().is_some_and(|rule| !rule.after_nat);
    !elsewhere.is_empty() && is_before_nat && !view.node.in_cloud
}

/// The hostPorts and NodePorts whose rule takes their traffic. One with no such rule is another finding's.
fn mapped<'a>(view: &NodeView<'a>, mappings: &PortMappings<'_>) -> Read<Vec<Served<'a>>> {
    let mut served = Vec::new();
    for mapping in mappings.iter().filter(|mapping| mappings.takers(mapping.address).contains(mapping)) {
        let (name, party) = match view.mapping_owner(mapping)? {
            MappingOwner::Pod(pod) if pod.is_serving() => (format!("the hostPort of {pod}"), Party::Pod(pod)),
            MappingOwner::Service(Some(service)) if matches!(mapping.origin, Origin::NodePort { .. }) => {
                (format!("the NodePort of Service {}", service.reference), Party::Service(service))
            }
            _ => continue,
        };
        let (port, address, entrances) = (mapping.port, mapping.address, view.entrances(mapping.address)?);
        let severity = Severity::Warning;
        served.push(Served { port, address, entrances, name, party: Some(party), severity, is_mapped: true });
    }
    Ok(served)
}

/// The kubelet's port, the Services' health check ports, and those that hostNetwork pods declare.
fn listening<'a>(
    view: &NodeView<'a>,
    sockets: PortSockets<'_>,
    mappings: &PortMappings<'_>,
    out: &mut RuleOutput,
) -> Read<Vec<Served<'a>>> {
    let kubelet = Port::tcp(view.node.kubelet_port.unwrap_or(KUBELET_PORT));
    let mut served = Vec::new();
    for socket in sockets.iter().filter(|it| it.state == SocketState::Listening && !it.address.is_loopback()) {
        let port = socket.port;
        let (name, party, severity) = if port == kubelet {
            let is_needed = view.cluster.nodes.len() > 1 && !view.node.has_tunnel;
            ("the kubelet".to_owned(), None, if is_needed { Severity::Critical } else { Severity::Info })
        } else if let Some(service) = view.health_checked_service(socket) {
            // An address that is announced, as by MetalLB, has no load balancer that would ask.
            let is_asked = view.node.in_cloud || service.external_addresses.is_empty();
            let name = format!("the health check port of Service {}", service.reference);
            (name, Some(Party::Service(service)), if is_asked { Severity::Warning } else { Severity::Info })
        } else {
            let owner = out.if_read(view.owner(socket).map_err(Unknown::unlisted)).and_then(SocketOwner::pod);
            let Some(pod) = owner.filter(|pod| pod.is_serving() && pod.declares(port)) else { continue };
            (pod.to_string(), Some(Party::Pod(pod)), Severity::Info)
        };
        let addresses = socket.dual_stack.then_some(Family::IPv4.wildcard()).into_iter().chain([socket.address]);
        for address in addresses.filter(|address| !mappings.iter().any(|mapping| mapping.covers(*address))) {
            let mut entrances = view.entrances(address)?;
            // The API server connects to the address that the Node gives.
            if port == kubelet && view.cluster.has_api {
                entrances.retain(|it| view.node.internal_addresses.contains(it));
            }
            served.push(Served { port, address, entrances, name: name.clone(), party, severity, is_mapped: false });
        }
    }
    Ok(served)
}

impl Served<'_> {
    fn victim(&self, node: &Arc<str>) -> Victim {
        let (node, port, address) = (Some(node.clone()), Some(self.port), Some(self.address));
        let victim = Victim { node, port, address, ..Victim::new(self.severity) };
        self.party.map_or(victim.clone(), |party| party.in_place_of(victim))
    }
}

impl<'a> Closed<'a> {
    /// Where the rule of `block` stops it. An address that the Node does not list, such as a management network's, may
    /// be closed on purpose.
    fn stops_to_open(&self, view: &NodeView<'_>, block: &Block) -> impl Iterator<Item = (IpAddr, &'a Block)> {
        let has_listed = self.stops.iter().any(|(address, _)| view.is_listed(*address));
        let is_meant = move |address| !has_listed || view.is_listed(address);
        self.stops.iter().copied().filter(move |(address, own)| is_meant(*address) && own.text == block.text)
    }
}

fn candidate(view: &NodeView<'_>, known: &Knowledge<'_>, block: &Block, mut all: Vec<Closed<'_>>) -> Option<Candidate> {
    // NodePorts come last, as they can be more than a finding lists.
    all.sort_by_key(|Closed { served, .. }| {
        (Reverse(served.severity), matches!(served.party, Some(Party::Service(_))), served.port)
    });
    let node = view.name().into();
    let victims: Vec<_> = all.iter().map(|closed| closed.served.victim(&node)).collect();
    let acceptance = known.ignore.map(|rules| Acceptance::new(rules, view.cluster, view.now));
    let (mut hurt, mut closed_ports) = (Vec::new(), ClosedPorts::on(view.node));
    for (closed, victim) in all.iter().zip(&victims) {
        let ignored_because = acceptance.as_ref().and_then(|it| it.reason(Kind::PortBlocked, None, victim));
        // The summary and the remedy leave out a port that is closed on purpose.
        if ignored_because.is_none() {
            hurt.push(&closed.served);
        }
        closed_ports.add(Victim { ignored_because, ..victim.clone() }, closed.stops_to_open(view, block));
    }
    if hurt.is_empty() {
        hurt = all.iter().map(|closed| &closed.served).collect();
    }
    let worst = *hurt.first()?;

    let (ports, addresses) = (describe_ports(view, &hurt), describe_addresses(&all));
    let summary = format!("all connections{ports}{addresses} are {}", describe_cause(block));
    let harm = "the API server cannot reach the kubelet, so kubectl logs, exec and port-forward fail";
    let (pod, service) = match worst.party {
        Some(Party::Pod(pod)) => (Some(pod), None),
        Some(Party::Service(service)) => (None, Some(service)),
        _ => (None, None),
    };
    let candidate = Candidate::new(Kind::PortBlocked, worst.severity, &[&view.name(), &block.text], summary)
        .group(format!("connections are {}: {}", describe_cause(block), block.text))
        .node(view.name())
        .port(worst.port, worst.address)
        .affected_pod(pod)
        .affected_service(service)
        .also_affects(victims)
        .evidence(View::Api, view.cluster.has_api.then(|| format!("{} should be open, as {}", worst.port, worst.name)))
        .evidence(View::Api, (worst.severity == Severity::Critical).then(|| harm.to_owned()))
        .conflict(View::Kernel, block.text.clone())
        .remedy(closed_ports.remedy(&VictimFilter::default()));
    let closed_ports = (all.len() > 1).then(|| Arc::new(closed_ports.shortened()));
    Some(Candidate { closed_ports, ..candidate })
}

/// Such as ` over IPv6 to 8080/TCP (the hostPort of shop/web)`.
fn describe_ports(view: &NodeView<'_>, closed: &[&Served<'_>]) -> String {
    let mut names: Vec<_> = closed.iter().map(|served| format!("{} ({})", served.port, served.name)).collect();
    names.dedup();
    let families: BTreeSet<_> = closed.iter().map(|served| Family::of(served.address)).collect();
    let has_other_family = view.node.internal_addresses.iter().any(|it| !families.contains(&Family::of(*it)));
    let over = families.first().filter(|_| has_other_family).map(|family| format!(" over {family}"));
    format!("{} to {}", over.unwrap_or_default(), some_of(&names))
}

/// Such as ` at 10.0.0.1`, unless the ports are closed at all of the node's addresses.
fn describe_addresses(all: &[Closed<'_>]) -> String {
    if all.iter().all(|closed| closed.stops.len() == closed.served.entrances.len()) {
        return String::new();
    }
    let addresses: BTreeSet<_> = all.iter().flat_map(|closed| &closed.stops).map(|(address, _)| address).collect();
    format!(" at {}", some_of(addresses))
}
