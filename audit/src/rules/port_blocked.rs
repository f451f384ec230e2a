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

use portdrift_model::{Block, Extent, Family, Kind, Origin, Port, Severity, SocketState, Victim, View};

use crate::{
    coverage::unknown::{Checked, Read, Unknown},
    findings::candidate::{Candidate, Party},
    findings::output::RuleOutput,
    ignore::Acceptance,
    node::{MappingOwner, NodeView, PortMappings, PortSockets, SocketOwner, fate},
    remedy::firewall::{self, Opening},
    remedy::{Remedy, say},
    rules::knowledge::Knowledge,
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
}

/// The ports that each rule closes, by the rule's text.
type ByRule<'a> = BTreeMap<&'a str, (&'a Block, Vec<Served<'a>>)>;

pub(super) fn check(view: &NodeView<'_>, known: &Knowledge<'_>, out: &mut RuleOutput) -> Checked {
    view.datapaths_read()?;
    let blocked = out.part_read(view.blocked_ports(|block| !block.is_intended())?);
    // The agent follows a listener's port only if it has found the listener.
    out.part_read(view.all_sockets());
    let mut by_rule = ByRule::new();
    for port in blocked.into_iter().map(|(port, _)| port).collect::<BTreeSet<_>>() {
        out.on_port(port, |out| check_port(view, port, &mut by_rule, out));
    }
    for (block, closed) in by_rule.into_values() {
        if let Some(candidate) = candidate(view, known, block, closed)? {
            out.present(candidate);
        }
    }
    Ok(())
}

fn check_port<'a>(view: &NodeView<'a>, port: Port, by_rule: &mut ByRule<'a>, out: &mut RuleOutput) -> Checked {
    let (mappings, sockets) = (out.part_read(view.mappings_in_part(port)), out.part_read(view.sockets_in_part(port)));
    let mut all = mapped(view, &mappings)?;
    all.extend(listening(view, sockets, &mappings, out)?);
    let main_family = view.node.internal_addresses.first().map_or(Family::IPv4, |address| Family::of(*address));
    let (mut blocked, mut is_open_in_main) = (Vec::new(), false);
    for served in all {
        match view.mildest_block(&served.entrances, port)?.filter(|block| !block.is_intended()) {
            Some(block) => blocked.push((served, block)),
            None => is_open_in_main |= Family::of(served.address) == main_family,
        }
    }
    let mut checked = Ok(());
    for (mut served, block) in blocked {
        if block.extent != Extent::Everyone {
            checked = Err(Unknown::listed_if(served.severity > Severity::Info, view.undecided_gap(block)));
            continue;
        }
        // Many close their second family on purpose.
        if is_open_in_main && Family::of(served.address) != main_family {
            served.severity = Severity::Info;
        }
        by_rule.entry(&block.text).or_insert((block, Vec::new())).1.push(served);
    }
    checked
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
        served.push(Served { port, address, entrances, name, party: Some(party), severity: Severity::Warning });
    }
    Ok(served)
}

/// The kubelet's port, and those that hostNetwork pods declare.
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
            served.push(Served { port, address, entrances, name: name.clone(), party, severity });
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

fn candidate(
    view: &NodeView<'_>,
    known: &Knowledge<'_>,
    block: &Block,
    mut closed: Vec<Served<'_>>,
) -> Read<Option<Candidate>> {
    // NodePorts come last, as they can be more than a finding lists.
    closed.sort_by_key(|it| (Reverse(it.severity), matches!(it.party, Some(Party::Service(_))), it.port));
    let node = view.name().into();
    let victims: Vec<_> = closed.iter().map(|served| served.victim(&node)).collect();
    let acceptance = known.ignore.map(|rules| Acceptance::new(rules, view.cluster, view.now));
    let is_accepted =
        |victim| acceptance.as_ref().is_some_and(|it| it.reason(Kind::PortBlocked, None, victim).is_some());
    // The summary and the remedy leave out a port that is closed on purpose.
    let mut hurt: Vec<_> = closed.iter().zip(&victims).filter(|(_, it)| !is_accepted(it)).map(|(it, _)| it).collect();
    if hurt.is_empty() {
        hurt = closed.iter().collect();
    }
    let Some(&worst) = hurt.first() else { return Ok(None) };

    let summary = format!("all connections{} are {}", describe_ports(view, &hurt), fate(block));
    let harm = "the API server cannot reach the kubelet, so kubectl logs, exec and port-forward fail";
    let (pod, service) = match worst.party {
        Some(Party::Pod(pod)) => (Some(pod), None),
        Some(Party::Service(service)) => (None, Some(service)),
        _ => (None, None),
    };
    // Only what hurts is opened.
    hurt.retain(|served| served.severity > Severity::Info || worst.severity == Severity::Info);
    let candidate = Candidate::new(Kind::PortBlocked, worst.severity, &[&view.name(), &block.text], summary)
        .group(format!("connections are {}: {}", fate(block), block.text))
        .node(view.name())
        .port(worst.port, worst.address)
        .affected_pod(pod)
        .affected_service(service)
        .also_affects(victims)
        .evidence(View::Api, view.cluster.has_api.then(|| format!("{} is served for {}", worst.port, worst.name)))
        .evidence(View::Api, (worst.severity == Severity::Critical).then(|| harm.to_owned()))
        .conflict(View::Kernel, block.text.clone())
        .remedy(firewall::open(view.node, &openings(view, block, &hurt)?).then(from_other_nodes(block, &hurt)));
    Ok(Some(candidate))
}

/// A fix opens this node's own port, and the same rule may stop what other nodes forward to its pods.
fn from_other_nodes(block: &Block, closed: &[&Served<'_>]) -> Remedy {
    let is_forwarded = block.rule.as_ref().is_some_and(|rule| rule.forwarded && rule.tunnel_port.is_none());
    match closed.iter().find(|served| is_forwarded && matches!(served.party, Some(Party::Service(_)))) {
        Some(Served { port, .. }) => say(format!(
            "The rule may also stop connections that enter at other nodes. Afterwards, see `portdrift trace {port}`."
        )),
        None => Remedy::default(),
    }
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

/// Each address at which the rule of `block` stops one of these ports. Each may have a fix of its own.
///
/// An address that the Node does not list, such as a management network's, may be closed on purpose.
fn openings<'a>(view: &NodeView<'a>, block: &Block, closed: &[&Served<'_>]) -> Read<Vec<Opening<'a>>> {
    let mut openings = Vec::new();
    for Served { port, entrances, .. } in closed {
        let has_listed = entrances.iter().any(|address| view.is_listed(*address));
        for &address in entrances.iter().filter(|address| !has_listed || view.is_listed(**address)) {
            let own = view.block(address, *port)?.filter(|own| own.text == block.text);
            openings.extend(own.map(|block| Opening { port: *port, address, block }));
        }
    }
    Ok(openings)
}
