//! What a port that is new on a node would meet there.

use std::net::IpAddr;

use portdrift_cluster::{Cluster, HostPort, Node, Pod, Service, WorkloadName};
use portdrift_model::{Family, Kind, Mapping, Port, Severity, Socket, SocketState, View, drift::Gap};

use crate::{
    baseline::Baseline,
    coverage::unknown::Read,
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    node::{MappingOwner, NodeView, SocketOwner, describe_mapping},
    remedy::say,
    rules::{binds_own_address, has_usable_host_ip, host_ip_fault},
};

pub(super) struct Clash {
    kind: Kind,
    /// To follow "would".
    harm: String,
    proof: (View, String),
    fix: &'static str,
    process: Option<String>,
}

const OTHER_PORT: &str =
    "Choose another port, or run on other nodes. `portdrift ports PORT` shows the nodes where a port is free.";

impl Clash {
    fn new(kind: Kind, harm: String, proof: (View, String), fix: &'static str) -> Self {
        Self { kind, harm, proof, fix, process: None }
    }

    pub fn with_socket<'a>(kind: Kind, harm: String, view: &NodeView<'a>, socket: &'a Socket) -> Self {
        let process = socket.process.as_ref().map(|process| process.name.clone());
        Self { process, ..Self::new(kind, harm, (View::Kernel, view.describe_socket(socket)), OTHER_PORT) }
    }

    pub fn with_pod(pod: &Pod, port: Port) -> Self {
        let harm = format!("share {port} with {}, and only one of them would get the traffic", pod.workload);
        Self::new(Kind::PortClaimedTwice, harm, (View::Api, format!("{pod} declares {port}")), OTHER_PORT)
    }

    pub fn with_rival(rival: &WorkloadName, port: Port, proof: String) -> Self {
        let harm = format!("need {port} on the same node as a pod of {rival}, and only one of them can bind it");
        Self::new(Kind::PortClaimedTwice, harm, (View::Api, proof), OTHER_PORT)
    }

    pub fn candidate(self, who: &str, would: &str, node: &str, port: Port) -> Candidate {
        let severity = if self.kind == Kind::UnexpectedListener { Severity::Warning } else { Severity::Critical };
        let cause = format!("{who} {would} {}", self.harm);
        Candidate::new(self.kind, severity, &[&node, &port, &who], cause.clone())
            .group(cause)
            .node(node)
            .process(self.process.as_deref())
            .conflict(self.proof.0, self.proof.1)
            .remedy(say(self.fix))
    }
}

/// The families of a pod on `node`, which its address ranges tell.
fn families(node: &Node) -> Vec<Family> {
    let ranges = node.pod_ranges.iter().map(|range| range.addr());
    let mut families: Vec<_> = ranges.chain(node.internal_addresses.first().copied()).map(Family::of).collect();
    families.extend(families.is_empty().then_some(Family::IPv4));
    families
}

/// The worst that `declared` of `pod` would meet. What cannot be read of the node becomes a gap in `out`.
pub(super) fn of_host_port(
    cluster: &Cluster,
    node: &Node,
    view: &Read<NodeView<'_>>,
    pod: &Pod,
    declared: &HostPort,
    out: &mut RuleOutput,
) -> Option<Clash> {
    let (port, on_host) = (declared.port, pod.requirements.host_network);
    let addresses: Vec<_> = families(node).into_iter().filter_map(|family| declared.address(family)).collect();
    let is_rival =
        |other: &&Pod| other.deadline.is_none() && other.requirements.ports.iter().any(|it| it.conflicts(declared));
    if let Some(other) = cluster.pods.active_on(&node.name).find(is_rival) {
        return Some(Clash::with_pod(other, port));
    }
    let takes_it = |service: &&Service| {
        let is_external = service.external_ports.contains(&port)
            && service.external_addresses.iter().any(|it| node.internal_addresses.contains(it));
        let is_translated = service.node_ports.contains(&port) || is_external;
        (is_translated && !service.is_served_by(pod)) || service.health_check_port == Some(port)
    };
    if let Some(service) =
        cluster.services.values().find(takes_it).filter(|_| !addresses.iter().all(IpAddr::is_loopback))
    {
        let harm = format!("share {port} with Service {}, and only one of them would get the traffic", service.key());
        let proof = (View::Api, format!("Service {} takes {port} on this node", service.key()));
        return Some(Clash::new(Kind::PortClaimedTwice, harm, proof, "Give the pod or the Service another port."));
    }
    if declared.of_sidecar && !on_host && !pod.served_ports().any(|it| it.port == port) {
        let proof = (
            View::Api,
            format!("the sidecar {} declares it, and the kubelet maps no sidecar's hostPort", declared.container),
        );
        let fix = "Move the hostPort to a main container. The containers share one network, so the sidecar still gets the traffic.";
        return Some(Clash::new(Kind::MissingMapping, format!("get no traffic on {port}"), proof, fix));
    }

    let view = out.if_read(view.as_ref().map_err(Gap::clone))?;
    if !on_host && let Some(fault) = out.if_read(foreign_host_ip(view, pod, declared)).flatten() {
        let fix = "Remove hostIP from the port. The port is then served on every address of the node.";
        return Some(Clash::new(Kind::MissingMapping, format!("get no traffic on {port}"), (View::Kernel, fault), fix));
    }
    let of_socket = match on_host {
        true => squatter(view, pod, port, &addresses, out),
        false => shadowed(view, port, &addresses, |_| false, out),
    };
    of_socket.or_else(|| other_rule(view, port, &addresses, on_host, out))
}

/// Why no client could reach the port, if its `hostIP` is not the node's and no other declaration makes up for that.
fn foreign_host_ip(view: &NodeView<'_>, pod: &Pod, declared: &HostPort) -> Read<Option<String>> {
    let Some(fault) = host_ip_fault(view, pod, declared)? else { return Ok(None) };
    let is_own = declared.host_ip.parse().map_or(Ok(false), |address| view.has_address(address))?;
    Ok((!is_own && !has_usable_host_ip(view, pod, declared.port)?).then_some(fault))
}

/// The sockets on `port` that stay, and that no declaration accounts for.
fn strangers<'a>(view: &NodeView<'a>, port: Port, addresses: &[IpAddr], out: &mut RuleOutput) -> Vec<&'a Socket> {
    let sockets = out.part_read(view.sockets_in_part(port)).iter();
    let stays = |socket: &&Socket| match view.owner(socket) {
        Ok(SocketOwner::Pod(owner)) => owner.is_serving() && !owner.declares(port),
        Ok(SocketOwner::Leaving) => false,
        Ok(SocketOwner::Other) | Err(_) => true,
    };
    sockets.filter(|socket| addresses.iter().any(|address| socket.holds(*address))).filter(stays).collect()
}

pub(super) fn holder_name(socket: &Socket) -> &str {
    socket.process.as_ref().map_or("a host process", |process| &process.name)
}

fn squatter(view: &NodeView<'_>, pod: &Pod, port: Port, addresses: &[IpAddr], out: &mut RuleOutput) -> Option<Clash> {
    let socket = strangers(view, port, addresses, out)
        .into_iter()
        .find(|it| it.address.is_unspecified() || !binds_own_address(pod))?;
    let harm = format!("fail to bind {port}, which {} holds", holder_name(socket));
    Some(Clash::with_socket(Kind::PortSquatted, harm, view, socket))
}

/// A socket that would keep kube-proxy from answering health checks on `port`.
pub(super) fn health_check_squatter(
    view: &NodeView<'_>,
    port: Port,
    address: IpAddr,
    out: &mut RuleOutput,
) -> Option<Clash> {
    let socket = strangers(view, port, &[address], out).into_iter().find(|it| !view.is_socket_of_proxy(it))?;
    let harm = format!("get no health checks answered on {port}, which {} holds", holder_name(socket));
    Some(Clash::with_socket(Kind::PortSquatted, harm, view, socket))
}

/// A listener whose traffic a new rule would take. `is_spared` picks those that it would still reach.
pub(super) fn shadowed<'a>(
    view: &NodeView<'a>,
    port: Port,
    addresses: &[IpAddr],
    is_spared: impl Fn(&'a Socket) -> bool,
    out: &mut RuleOutput,
) -> Option<Clash> {
    let sockets = strangers(view, port, addresses, out);
    let serves = |it: &&'a Socket| it.state == SocketState::Listening && !view.is_placeholder(it) && !is_spared(it);
    let socket = sockets.into_iter().filter(serves).find(|it| out.if_read(view.is_client(it)) == Some(false))?;
    let harm = format!("take the traffic of {} on {port}", holder_name(socket));
    Some(Clash::with_socket(Kind::ListenerShadowed, harm, view, socket))
}

fn other_rule(
    view: &NodeView<'_>,
    port: Port,
    addresses: &[IpAddr],
    on_host: bool,
    out: &mut RuleOutput,
) -> Option<Clash> {
    let overlaps = |rule: &Mapping, address: IpAddr| {
        rule.covers(address) || (address.is_unspecified() && Family::of(address) == rule.family())
    };
    let mappings = out.part_read(view.mappings_in_part(port));
    let on_port = mappings.iter().filter(|rule| rule.prerouting.is_some());
    on_port.filter(|rule| addresses.iter().any(|address| overlaps(rule, *address))).find_map(|rule| {
        let (kind, whose, fix) = match out.if_read(view.mapping_owner(rule))? {
            // Without the runtime, the rule of a pod that is being replaced looks leaked too.
            MappingOwner::Leaked if out.if_read(view.sandboxes()).is_some() => (
                Kind::LeakedMapping,
                "a pod that is gone",
                "Remove that rule first: `portdrift check` gives the command.",
            ),
            MappingOwner::Sandbox(_) => (Kind::PortClaimedTwice, "a pod that the API server does not know", OTHER_PORT),
            MappingOwner::Foreign if on_host => (Kind::PortClaimedTwice, "a program outside Kubernetes", OTHER_PORT),
            MappingOwner::Foreign => (Kind::MissingMapping, "a program outside Kubernetes", OTHER_PORT),
            _ => return None,
        };
        let harm = format!("lose its traffic on {port} to the rule of {whose}");
        Some(Clash::new(kind, harm, (View::Kernel, describe_mapping(rule)), fix))
    })
}

pub(super) fn unexpected(baseline: &Baseline, node: &Node, port: Port, address: Option<IpAddr>) -> Option<Clash> {
    let is_exposed = !baseline.expected_on(node)?(port) && address.is_none_or(|it| !it.is_loopback());
    let proof = (View::Api, format!("the baseline does not list {port} for {}", node.name));
    let (harm, fix) = (
        format!("expose {port}, which the baseline does not list"),
        "If the port should be open, add it to the baseline.",
    );
    is_exposed.then(|| Clash::new(Kind::UnexpectedListener, harm, proof, fix))
}
