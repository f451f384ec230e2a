//! Follows a connection to each of the node's ports, and any connection that a trace asks about. It sends no packet.
//!
//! [`tracer`] drives one connection: [`exchange`] takes its packets through the [`hooks`] and their [`chains`], by
//! [`routing`], and over the [`wire`]. [`outcomes`] judges the ways that it can end, and [`legs`] gives their steps.
//! [`pods`] reads the sockets there.
//! [`fix`] works out how to open a port that is blocked. [`survey`] follows the pods' typical connections, and [`peers`]
//! sums up the routes to other nodes.

mod blocks;
mod chain_index;
mod chains;
mod clients;
mod exchange;
mod fix;
mod handshake;
mod hooks;
mod legs;
mod matching;
pub mod namespaces;
mod network;
mod outcomes;
mod packet;
mod peers;
pub mod pod_descriptors;
pub mod pod_listeners;
pub mod pods;
pub mod policy_rules;
mod question;
pub mod route_table;
pub mod routes;
mod routing;
mod survey;
mod tracer;
mod trial;
pub mod wire;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use portdrift_model::{
    Block, BlockedPorts, Cause, Datapath, Family, Frontend, Mapping, Origin, Paths, PeerRoutes, PodNetwork, PodSockets,
    Port, ProxyFault, Scan, SocketState, Step, TraceRequest, TracedPath,
};

pub use self::survey::untracked::Suspects;
use self::{
    network::Network,
    pods::Pods,
    question::Question,
    routes::Routes,
    survey::{Inputs, Survey, untracked},
    tracer::{Followed, Tracer},
    wire::{LinkReader, PodNetworks},
};
use crate::{
    ipvs::{self, Servers},
    links::Links,
    nat::{Firewall, ports::PortRanges, ruleset::TableRules},
    sockets::looks_like_client,
    source::{Access, SourceError},
    throttle::{CpuTime, Freshness, Throttle},
};

/// By the pod's address, the ports that mappings lead to.
type PodPorts = BTreeMap<IpAddr, BTreeSet<Port>>;

/// Each mapping's port, and whether its pod is ready. portmap writes its rule before the sandbox is.
type Mapped = Vec<(Port, bool)>;

/// All that decides a packet's way, apart from the routes.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub firewalls: &'a [Firewall],
    pub virtual_servers: &'a Servers,
}

/// What one round of walks found.
struct Walked {
    paths: Paths,
    pod_ports: PodPorts,
    /// The virtual servers that get their traffic though a NAT rule has their port.
    before_nat: Vec<Frontend>,
}

/// Remembers the last walks, which are repeated as often as their cost allows.
#[derive(Default)]
pub struct PathReader {
    last: Option<(Mapped, Walked)>,
    throttle: Throttle,
    pod_networks: PodNetworks,
    pods: Pods,
    survey: Survey,
}

impl PathReader {
    /// `scan` has the node's mappings, listeners and sandboxes. The walks also settle its order between IPVS and NAT.
    pub fn read(
        &mut self,
        scan: &mut Scan,
        links: &Links,
        rules: Rules,
        freshness: Freshness,
        request: Option<&TraceRequest>,
    ) -> Paths {
        self.pod_networks.namespaces.begin_scan(freshness);
        self.pod_networks.forget_readings();
        let is_pod = |target: SocketAddr| scan.sandboxes.iter().any(|it| it.addresses.contains(&target.ip()));
        let mapped: Mapped = scan.mappings.iter().map(|it| (it.port, it.target.is_some_and(is_pod))).collect();
        let last = self.last.take().filter(|(ports, ..)| *ports == mapped && !self.throttle.is_due(freshness));
        let mut walked = match last {
            Some((_, walked)) => walked,
            None => {
                let started = CpuTime::now();
                let walked = walk(scan, links, rules, &mut self.pod_networks, request);
                self.throttle.record_read(started);
                match walked {
                    Ok(walked) => walked,
                    Err(error) => return Paths { unread: Some(reason(error)), ..Paths::default() },
                }
            }
        };
        for mapping in scan.mappings.iter_mut().filter(|mapping| mapping.datapath == Datapath::Ipvs) {
            if walked.before_nat.contains(&Frontend { port: mapping.port, address: mapping.address }) {
                (mapping.prerouting, mapping.output) = (Some(ipvs::BEFORE_NAT), Some(ipvs::BEFORE_NAT));
            }
        }
        let mut pods = self.pods.read(&mut self.pod_networks.namespaces, &walked.pod_ports, freshness);
        let mut traced = walked.paths.traced.take();
        if let Some(TracedPath { legs, pods: of_trace, .. }) = traced.as_deref_mut() {
            let is_target = |pod: &&PodSockets| legs.iter().any(|leg| leg.target.ip() == pod.address);
            of_trace.extend(pods.iter().filter(is_target).cloned());
        }
        // That can change with a pod's load, which must not cause a write.
        pods.iter_mut().flat_map(|pod| &mut pod.listeners).for_each(|listener| listener.ipv4_unknown = false);
        let pod_network = self.survey(scan, links, rules, freshness, request.is_some());
        let paths = Paths { traced, pods, pod_network: Some(Box::new(pod_network)), ..walked.paths.clone() };
        self.last = Some((mapped, walked));
        paths
    }

    fn survey(
        &mut self,
        scan: &Scan,
        links: &Links,
        rules: Rules,
        freshness: Freshness,
        is_for_trace: bool,
    ) -> PodNetwork {
        let surveyed = rules.tables().and_then(|tables| {
            let network = &Network::new(links, scan);
            let inputs = Inputs { network, tables: &tables, virtual_servers: rules.virtual_servers };
            self.survey.read(&inputs, &mut self.pod_networks, freshness, is_for_trace).map_err(unread_routes)
        });
        surveyed.unwrap_or_else(|error| PodNetwork { unread: Some(reason(error)), ..PodNetwork::default() })
    }

    /// Follows pods' connections to `cluster_ips`, which [`Suspects`] has picked by the rules in `tables`.
    pub fn untracked_services(
        &mut self,
        scan: &Scan,
        tables: &[&TableRules],
        cluster_ips: &[Frontend],
    ) -> Result<Vec<ProxyFault>, String> {
        if cluster_ips.is_empty() {
            return Ok(Vec::new());
        }
        let (links, no_servers) = (Links::read().map_err(reason)?, Servers::default());
        let (network, pod_networks) = (Network::new(&links, scan), &mut self.pod_networks);
        let known = scan.paths.pod_network.as_ref().map_or(&[][..], |network| &network.faults);
        let mut follow = || {
            let mut tracer =
                Tracer::new(tables, &no_servers, &network, Routes::read()?, LinkReader::open(pod_networks)?);
            untracked::faults(&mut tracer, &network, cluster_ips, known)
        };
        follow().map_err(|error| reason(unread_routes(error)))
    }

    /// `scan` has the node's sandboxes. A packet is followed to each of the `ranges`.
    pub fn peer_routes(&mut self, scan: &Scan, ranges: &[IpNet]) -> PeerRoutes {
        self.pod_networks.forget_readings();
        let read = Links::read()
            .and_then(|links| peers::read(scan, &links, &mut self.pod_networks, ranges).map_err(unread_routes));
        read.unwrap_or_else(|error| PeerRoutes { unread: Some(reason(error)), ..PeerRoutes::default() })
    }
}

impl<'a> Rules<'a> {
    fn tables(self) -> Result<Vec<&'a TableRules>, SourceError> {
        let mut tables = Vec::new();
        for firewall in self.firewalls {
            tables.extend(firewall.as_ref().map_err(Clone::clone)?.iter());
        }
        Ok(tables)
    }
}

fn unread_routes(error: io::Error) -> SourceError {
    SourceError::failed("routes", &error, Access::Netlink)
}

fn reason(error: SourceError) -> String {
    let (SourceError::Failed(reason) | SourceError::Absent(reason)) = error;
    reason
}

fn walk(
    scan: &Scan,
    links: &Links,
    rules: Rules,
    pod_networks: &mut PodNetworks,
    request: Option<&TraceRequest>,
) -> Result<Walked, SourceError> {
    walk_tables(scan, links, &rules.tables()?, rules.virtual_servers, pod_networks, request).map_err(unread_routes)
}

fn walk_tables(
    scan: &Scan,
    links: &Links,
    tables: &[&TableRules],
    virtual_servers: &Servers,
    pod_networks: &mut PodNetworks,
    request: Option<&TraceRequest>,
) -> io::Result<Walked> {
    let network = Network::new(links, scan);
    let mut tracer = Tracer::new(tables, virtual_servers, &network, Routes::read()?, LinkReader::open(pod_networks)?);
    // A link alone must not change a report. The first pod's sandbox does so anyway.
    let has_pods = scan.sandboxes.iter().any(|sandbox| !sandbox.addresses.is_empty() && !sandbox.host_network);
    let pod_gateways = if has_pods { links.pod_gateways().into_iter().collect() } else { Vec::new() };
    let mut paths = Paths { addresses: network.outer.clone(), pod_gateways, ..Paths::default() };
    let mut wanted = PodPorts::new();
    let mut want = |target: SocketAddr, link: Option<u32>, port: Port| {
        if network.may_be_pod(target.ip(), link) {
            wanted.entry(target.ip()).or_default().insert(Port { number: target.port(), ..port });
        }
    };
    if let Some(request) = request {
        tracer.traced = questions(request).map(|question| question.port).collect();
        let mut traced = TracedPath { id: request.id.clone(), ..TracedPath::default() };
        for question in questions(request) {
            let Followed { targets, legs, is_sampled, .. } = tracer.trace(question)?;
            targets.into_iter().for_each(|(target, link)| want(target, link, question.port));
            traced.legs.extend(legs);
            traced.has_more_targets |= is_sampled;
        }
        paths.traced = Some(Box::new(traced));
    }

    let mut blocked = Vec::new();
    let mut shared: BTreeSet<_> = virtual_servers.keys().map(|frontend| frontend.port).collect();
    for (port, address) in entrances(scan, tables, &network.outer) {
        let followed = tracer.follow(Question::from_outside(address, port))?;
        for (target, link) in followed.targets {
            want(target, link, port);
            if network.is_local(target.ip()) && target != SocketAddr::new(address, port.number) {
                shared.insert(Port { number: target.port(), ..port });
            }
        }
        blocked.extend(followed.block.map(|block| (Frontend { port, address }, block)));
    }

    let host_ports = scan.mappings.iter().filter(|mapping| matches!(mapping.origin, Origin::HostPort(_)));
    for (mapping, target) in host_ports.clone().filter_map(|mapping| Some((mapping, mapping.target?))) {
        want(target, None, mapping.port);
    }
    let wildcards: BTreeSet<_> =
        host_ports.filter(|it| it.address.is_unspecified()).map(|it| (it.port, it.family())).collect();
    paths.captures = wildcards.into_iter().filter_map(|(port, family)| tracer.capture(family, port)).collect();
    let translated: BTreeSet<_> =
        scan.mappings.iter().filter(|it| it.datapath != Datapath::Ipvs).map(|it| it.port).collect();
    let contested = virtual_servers.iter().filter(|(it, server)| server.is_on_node && translated.contains(&it.port));
    let before_nat = contested.map(|(it, _)| *it).filter(|it| tracer.escapes_nat(it.address, it.port)).collect();

    // The budget may not last for thousands of NodePorts, so they come last.
    let is_node_port = |it: &&Mapping| matches!(it.origin, Origin::NodePort { .. });
    let node_ports: BTreeSet<_> = scan.mappings.iter().filter(is_node_port).map(|it| it.port).collect();
    blocked.sort_by_key(|(frontend, _)| node_ports.contains(&frontend.port));
    tracer.begin_fixes();
    if let Some(traced) = paths.traced.as_mut() {
        plan_traced_fixes(&mut tracer, &network, traced, &shared)?;
    }
    for (frontend, block) in &mut blocked {
        block.fix = fix::plan(&mut tracer, *frontend, block, &shared)?;
        if block.cause == Cause::Untracked && tracer.reaches_listener(*frontend)? {
            block.cause = Cause::Diverted;
        }
    }
    paths.blocked = group(blocked);
    Ok(Walked { paths, pod_ports: wanted, before_nat })
}

/// The connections that begin here, and those that other nodes send.
fn questions(request: &TraceRequest) -> impl Iterator<Item = Question<'_>> {
    let own = request.flows.iter().map(|flow| Question::traced(*flow, None, &request.replies));
    own.chain(request.arrivals.iter().map(|arrival| Question::traced(arrival.flow, Some(arrival), &request.replies)))
}

/// A fix opens a port of this node, so none is planned for a connection to any other address.
fn plan_traced_fixes(
    tracer: &mut Tracer,
    network: &Network,
    traced: &mut TracedPath,
    shared: &BTreeSet<Port>,
) -> io::Result<()> {
    let mut planned = BTreeMap::new();
    for leg in traced.legs.iter_mut().filter(|leg| network.is_own(leg.flow.server.ip())) {
        for step in &mut leg.steps {
            let Step::Stop(block) = step else { continue };
            let key = (leg.flow.frontend(), block.clone());
            if !planned.contains_key(&key) {
                planned.insert(key.clone(), fix::plan_for_trace(tracer, leg.flow, block, shared)?);
            }
            block.fix = planned.get(&key).cloned().flatten();
        }
    }
    Ok(())
}

/// Lists each block once for all the ports that it stops at the same addresses.
fn group(blocked: Vec<(Frontend, Block)>) -> Vec<BlockedPorts> {
    let mut by_port = BTreeMap::<(Block, Port), Vec<IpAddr>>::new();
    for (Frontend { port, address }, block) in blocked {
        by_port.entry((block, port)).or_default().push(address);
    }
    let mut grouped = BTreeMap::<_, Vec<Port>>::new();
    for ((block, port), addresses) in by_port {
        grouped.entry((block, addresses)).or_default().push(port);
    }
    grouped.into_iter().map(|((block, addresses), ports)| BlockedPorts { block, addresses, ports }).collect()
}

/// Each port that something serves, at each address that its clients use. Mapped ports come first, as the budget may
/// not last.
fn entrances(scan: &Scan, tables: &[&TableRules], outer: &[IpAddr]) -> Vec<(Port, IpAddr)> {
    let spread = |port: Port, address: IpAddr, is_dual_stack: bool| {
        let is_covered =
            move |it: &&IpAddr| address.is_unspecified() && (is_dual_stack || Family::of(**it) == Family::of(address));
        let exact = (!address.is_unspecified()).then_some(address);
        outer.iter().filter(is_covered).copied().chain(exact).map(move |address| (port, address))
    };
    // Cilium takes its packets before netfilter does.
    let mappings = scan.mappings.iter().filter(|mapping| mapping.datapath != Datapath::Cilium);
    let mapped = mappings.flat_map(|mapping| spread(mapping.port, mapping.address, false));
    let refused =
        tables.iter().flat_map(|rules| without_endpoints(rules).map(|port| (port, rules.table.family.wildcard())));
    let refused = refused.flat_map(|(port, address)| spread(port, address, false));
    let listeners = scan.listeners.iter().filter(|socket| {
        socket.state == SocketState::Listening
            && !socket.address.is_loopback()
            && !looks_like_client(socket.port, socket.state, scan.ephemeral.as_ref())
            && (socket.address.is_unspecified() || scan.addresses().any(|own| own == socket.address))
    });
    let listening = listeners.flat_map(|socket| spread(socket.port, socket.address, socket.dual_stack));
    let mut seen = BTreeSet::new();
    mapped.chain(refused).chain(listening).filter(|entrance| seen.insert(*entrance)).collect()
}

/// The NodePorts that kube-proxy refuses. They have no mapping.
fn without_endpoints(rules: &TableRules) -> impl Iterator<Item = Port> + '_ {
    let chains = ["KUBE-EXTERNAL-SERVICES", "nodeport-endpoints-check"].into_iter();
    let rules = chains.filter_map(|name| Some((name, rules.chains.get(name)?)));
    let refusals =
        rules.flat_map(|(name, chain)| chain.iter().filter(move |rule| blocks::missing_endpoint(name, rule).is_some()));
    refusals.filter_map(|rule| PortRanges::passing(&rule.matches).only())
}
