//! Reads every source once and puts the results together as a [`Scan`].

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
    time::{Duration, Instant},
};

use ipnet::IpNet;
use jiff::Timestamp;
use portdrift_model::{
    Frontend, Inspection, Paths, PeerRoutes, Port, Proxy, ProxyRequest, Scan, SourceName, TraceRequest,
    handshake::{FlowAnswer, FlowRequest},
};

use crate::{
    cilium::{self, Cilium},
    cni::{self, Cni},
    conntrack,
    conntrack_table::ConntrackTable,
    host::Host,
    ipam::Ipam,
    ipvs::Ipvs,
    links::Links,
    nat::{Firewall, Legacy, Nftables, Node},
    path::{PathReader, Rules, Suspects},
    proxy, resolver,
    runtime::{self, Cri, CriSocket},
    sockets::{self, Gaps, HostServices, Listeners, Owners},
    source::{SourceError, SourceResult, source_entry},
    sysctl, tcp_flow,
    throttle::Freshness,
};

const CNI_LIFETIME: Duration = Duration::from_secs(30);

/// Where a [`Scanner`] looks.
#[derive(Clone, Debug)]
pub struct ScanOptions {
    /// The node's root directory: `/`, or from a pod with `hostPID`, `/proc/1/root`.
    pub host_root: PathBuf,
    /// The container runtime's socket.
    pub cri: CriSocket,
}

impl Default for ScanOptions {
    fn default() -> Self {
        Self { host_root: "/".into(), cri: CriSocket::Find }
    }
}

/// Reads the network namespace of the thread that calls it. It remembers what makes the next scan cheap.
pub struct Scanner {
    host: Host,
    cri: Cri,
    cni: Option<(Instant, SourceResult<Cni>)>,
    ipam: Ipam,
    conntrack_table: ConntrackTable,
    nftables: Nftables,
    legacy: Legacy,
    ipvs: Ipvs,
    cilium: Cilium,
    listeners: Listeners,
    owners: Owners,
    services: HostServices,
    paths: PathReader,
}

/// What one scan reads.
#[derive(Clone, Copy)]
pub struct ScanPlan<'a> {
    pub freshness: Freshness,
    /// The ports to run the costly dumps for.
    pub inspect: &'a [Port],
    /// Leaves out young sockets that look like clients', unless they are on these or other [`claimed_ports`].
    pub clients_only_on: Option<&'a [Port]>,
    pub trace: Option<&'a TraceRequest>,
}

impl Scanner {
    /// A scanner that has read nothing yet.
    pub fn new(options: ScanOptions) -> Self {
        Self {
            host: Host::new(options.host_root),
            cri: Cri::new(options.cri),
            cni: None,
            ipam: Ipam::default(),
            conntrack_table: ConntrackTable::default(),
            nftables: Nftables::default(),
            legacy: Legacy::default(),
            ipvs: Ipvs::default(),
            cilium: Cilium::default(),
            listeners: Listeners::default(),
            owners: Owners::default(),
            services: HostServices::default(),
            paths: PathReader::default(),
        }
    }

    /// Reads the node, with the costly dumps for the ports in `inspect`. What could not be read is listed in
    /// [`Scan::sources`].
    pub async fn scan(&mut self, inspect: &[Port]) -> Scan {
        self.scan_with_plan(ScanPlan { freshness: Freshness::Exact, inspect, clients_only_on: None, trace: None }).await
    }

    /// Reads the node, and follows some connections through it.
    pub async fn trace(&mut self, request: &TraceRequest) -> Scan {
        let trace = Some(request);
        self.scan_with_plan(ScanPlan { freshness: Freshness::Exact, inspect: &[], clients_only_on: None, trace }).await
    }

    /// Reads kube-proxy's rules, for [`Scan::proxy`]. `scan` tells the node's pods and processes.
    pub fn read_proxy(&mut self, scan: &Scan, request: &ProxyRequest) -> Box<Proxy> {
        // The scan has a gap for a firewall that was not read.
        let firewalls = [self.nftables.last_read(), self.legacy.last_read()];
        let tables: Vec<_> = firewalls.iter().flatten().flat_map(|tables| tables.iter()).collect();
        let mut suspects = Suspects::among(&tables);
        let mut proxy = proxy::read(&mut self.host, scan, request, Timestamp::now(), &mut |it| suspects.consider(it));
        match self.paths.untracked_services(scan, &tables, &suspects.into_frontends()) {
            Ok(faults) => proxy.rules.faults.extend(faults),
            Err(reason) => proxy.unread = Some(reason),
        }
        proxy.rules.faults.sort_by_key(|fault| fault.effect);
        Box::new(proxy)
    }

    /// Reads the routes to other nodes' pods, for [`Scan::peer_routes`], and follows a packet to each of `ranges`.
    pub fn read_peer_routes(&mut self, scan: &Scan, ranges: &[IpNet]) -> Box<PeerRoutes> {
        Box::new(self.paths.peer_routes(scan, ranges))
    }

    /// Looks one TCP connection up in the conntrack table.
    pub fn look_up_flow(&mut self, request: &FlowRequest) -> FlowAnswer {
        tcp_flow::look_up(&mut self.host, request)
    }

    pub(crate) async fn scan_with_plan(&mut self, plan: ScanPlan<'_>) -> Scan {
        let mut scan = Scan::default();
        self.listeners.begin(plan.freshness);
        // The runtime may keep the scan waiting, so it goes first and the kernel's state is the newest.
        self.read_runtime(&mut scan, plan.freshness).await;
        scan.conntrack_pressure = record(&mut scan, SourceName::ConntrackTable, self.conntrack_table.read()).flatten();
        scan.ephemeral = record(&mut scan, SourceName::Sysctl, sysctl::ephemeral_ports());
        let links = record(&mut scan, SourceName::Links, Links::read()).unwrap_or_default();
        scan.links = links.sorted();
        let traced = plan.trace.map(|request| traced_frontends(request, &scan)).unwrap_or_default();
        let (virtual_servers, balanced) = self.ipvs.read(&links, plan.freshness, &traced);
        (scan.mappings, scan.undecoded) = (balanced.mappings, balanced.undecoded);
        let firewalls = self.read_datapaths(&mut scan, &links, plan.freshness, &traced).await;
        let full_queues = self.read_sockets(&mut scan, &links, plan);
        let rules = Rules { firewalls: &firewalls, virtual_servers: &virtual_servers };
        let paths = self.paths.read(&mut scan, &links, rules, plan.freshness, plan.trace);
        scan.paths = Paths { full_queues, ..paths };
        if let Some((request, answer)) = plan.trace.zip(scan.paths.traced.as_mut()) {
            answer.resolvers =
                request.resolvers.iter().filter_map(|pod| resolver::read(&self.host, pod, &request.name)).collect();
        }
        self.read_flows(&mut scan, plan.inspect);
        scan.sources.sort_by_key(|source| source.name);
        scan
    }

    async fn read_runtime(&mut self, scan: &mut Scan, freshness: Freshness) {
        match self.cri.read(&self.host, freshness).await {
            Ok((runtime, sandboxes, entry)) => {
                (scan.runtime, scan.sandboxes) = (Some(runtime), sandboxes);
                scan.sources.push(entry);
            }
            Err(error) => scan.sources.push(source_entry::<()>(SourceName::Runtime, &Err(error))),
        }
        let known =
            self.cni.take().filter(|(read, _)| freshness == Freshness::Routine && read.elapsed() < CNI_LIFETIME);
        let (read, network) = match known {
            Some(known) => known,
            None => {
                let loaded = if scan.runtime.is_some() { self.cri.loaded_cni().await } else { None };
                (Instant::now(), cni::read(&self.host, loaded.as_deref()))
            }
        };
        let cni = record(scan, SourceName::Cni, network.clone());
        self.cni = Some((read, network));
        let leaks = match cni.as_ref().and_then(|cni| cni.host_local.as_ref()) {
            Some(config) if scan.runtime.is_some() => {
                self.ipam.read(&self.host, config, &mut self.cri, &scan.sandboxes, freshness).await
            }
            Some(_) => Err(SourceError::Absent("leases cannot be judged without the runtime".into())),
            None => Err(SourceError::Absent("no plugin is known to use host-local".into())),
        };
        scan.leaked_leases = record(scan, SourceName::Ipam, leaks).flatten();
        scan.cni = cni.map(|cni| cni.network);
    }

    /// Gives all rules of nftables and of legacy iptables.
    async fn read_datapaths(
        &mut self,
        scan: &mut Scan,
        links: &Links,
        freshness: Freshness,
        traced: &[Frontend],
    ) -> [Firewall; 2] {
        let (results, firewalls) = if scan.read(SourceName::Links) {
            let cilium = self.cilium.read(&self.host, &scan.links, freshness).await;
            let node = Node::new(links);
            let ([iptables, native], nftables_rules) = self.nftables.read(&mut self.host, &node, freshness, traced);
            let (legacy, legacy_rules) = self.legacy.read(&node, freshness, traced);
            ([iptables, legacy, native, cilium], [nftables_rules, legacy_rules])
        } else {
            let error = || SourceError::Failed("rules cannot be followed without the node's addresses".into());
            (std::array::from_fn(|_| Err(error())), std::array::from_fn(|_| Err(error())))
        };
        let names = [SourceName::IptablesNft, SourceName::IptablesLegacy, SourceName::Nftables, SourceName::Cilium];
        for (name, result) in names.into_iter().zip(results) {
            let found = record(scan, name, result).unwrap_or_default();
            scan.mappings.extend(found.mappings);
            scan.undecoded.extend(found.undecoded);
        }
        runtime::resolve_hashes(&mut scan.mappings, &scan.sandboxes);
        cilium::narrow_to_loopback(&mut scan.mappings, &scan.sandboxes);
        scan.mappings.sort();
        scan.undecoded.sort();
        scan.undecoded.dedup();
        firewalls
    }

    /// Gives the ports whose accept queue is full.
    fn read_sockets(&mut self, scan: &mut Scan, links: &Links, plan: ScanPlan) -> Vec<Port> {
        let mut gaps = Gaps::default();
        let mut listeners = self.listeners.read(&mut gaps);
        let ports: BTreeSet<_> = plan.inspect.iter().copied().collect();
        let inspect = |port| Some((port, self.listeners.connections(port, &listeners, &mut gaps)?));
        let connections: Vec<_> = ports.into_iter().filter_map(inspect).collect();
        scan.sources.push(gaps.entry());
        if let Some(requested) = plan.clients_only_on {
            let claimed = claimed_ports(scan, requested);
            self.listeners.drop_young_clients(&mut listeners, |socket| {
                sockets::looks_like_client(socket.port, socket.state, scan.ephemeral.as_ref())
                    && !claimed.contains(&socket.port)
            });
        }
        for socket in listeners.iter().filter(|socket| plan.inspect.contains(&socket.port)) {
            self.owners.search_again(socket.inode);
        }
        let all = listeners.iter().chain(connections.iter().flat_map(|(_, sockets)| sockets));
        record(scan, SourceName::Owners, self.owners.find(&all.clone().map(|socket| socket.inode).collect()));
        let unnamed = all.filter(|socket| self.owners.of(socket.inode).is_none());
        self.services.find(&self.host, &unnamed.filter_map(|socket| socket.cgroup).collect());
        scan.listeners = sockets::describe(&listeners, &self.owners, &self.services, links);
        for (port, sockets) in connections {
            let connections = sockets::describe(&sockets, &self.owners, &self.services, links);
            scan.inspections.push(Inspection { port, connections, flows: Vec::new() });
        }
        let full: BTreeSet<_> = listeners.iter().filter(|socket| socket.is_full).map(|socket| socket.port).collect();
        full.into_iter().collect()
    }

    fn read_flows(&mut self, scan: &mut Scan, inspect: &[Port]) {
        let flows = conntrack::flows(&mut self.host, inspect, &scan.addresses().collect::<Vec<_>>());
        for (port, flow) in record(scan, SourceName::Conntrack, flows).unwrap_or_default() {
            if let Some(inspection) = scan.inspections.iter_mut().find(|inspection| inspection.port == port) {
                inspection.flows.push(flow);
            }
        }
    }
}

/// What the connections of a trace are made to. A packet that another node sends to a pod meets no Service here.
fn traced_frontends(request: &TraceRequest, scan: &Scan) -> Vec<Frontend> {
    let arriving = request.arrivals.iter().map(|arrival| arrival.flow.frontend());
    let for_node = arriving.filter(|frontend| scan.addresses().any(|own| own == frontend.address));
    request.flows.iter().map(|flow| flow.frontend()).chain(for_node).collect()
}

/// The ports that somebody asked about, that a sandbox declares, or that a rule maps.
pub fn claimed_ports(scan: &Scan, requested: &[Port]) -> HashSet<Port> {
    let declared = scan.sandboxes.iter().flat_map(|sandbox| &sandbox.ports).map(|declared| declared.port);
    requested.iter().copied().chain(declared).chain(scan.mappings.iter().map(|mapping| mapping.port)).collect()
}

/// Notes how reading `name` went, and gives what it read.
fn record<T>(scan: &mut Scan, name: SourceName, result: SourceResult<T>) -> Option<T> {
    scan.sources.push(source_entry(name, &result));
    result.ok()
}
