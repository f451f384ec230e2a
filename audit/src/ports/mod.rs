//! Who holds which host port, in each view.

use std::collections::BTreeMap;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node, Pod};
use portdrift_model::{
    API_VERSION, Port, PortPattern, SourceName,
    ports::{Holding, PortUse, Ports},
};

use crate::{
    coverage::read_node,
    mapping_owner::{MappingOwner, describe_mapping},
    node_view::{NodeView, SocketOwner},
    probe::{Ghost, Probes},
    reach::reachable,
};

/// Lists every port by workload, or the `asked` port pod by pod, and where it is free.
pub fn ports(cluster: &Cluster, probes: &Probes, asked: Option<PortPattern>, now: Timestamp) -> Ports {
    let mut uses: BTreeMap<Port, BTreeMap<Holding, Vec<String>>> = BTreeMap::new();
    // A port that nobody holds is still an answer. Port 0 stands for all in asking whether a node was read.
    let sample = asked.map_or(Port::tcp(0), |it| Port { number: it.number, protocol: it.protocol.unwrap_or_default() });
    uses.extend(asked.map(|_| (sample, BTreeMap::new())));
    let (mut read_nodes, mut unread_nodes) = (Vec::new(), Vec::new());
    for node in cluster.nodes.values() {
        let view = read_node(cluster, node, now).ok();
        let mut node_ports = NodePorts { asked, rows: BTreeMap::new() };
        node_ports.add_declared(cluster, probes, node);
        view.iter().for_each(|view| node_ports.add_scanned(view));
        for (port, holding) in node_ports.rows {
            uses.entry(port).or_default().entry(holding).or_default().push(node.name.clone());
        }
        let is_read =
            view.is_some_and(|view| view.scan.read(SourceName::Sockets) && view.mappings_read(sample).is_ok());
        if is_read { &mut read_nodes } else { &mut unread_nodes }.push(node.name.clone());
    }
    let ports = uses.into_iter().map(|(port, holdings)| {
        let held: std::collections::HashSet<_> = holdings.values().flatten().collect();
        let free_on = asked.map(|_| read_nodes.iter().filter(|node| !held.contains(node)).cloned().collect());
        PortUse {
            port,
            free_on,
            holders: holdings.into_iter().map(|(holding, nodes)| Holding { nodes, ..holding }).collect(),
        }
    });
    Ports { api_version: API_VERSION.to_owned(), generated_at: now, ports: ports.collect(), unread_nodes }
}

/// One node's ports. For all ports it leaves out what differs between replicas, so that nodes fall together.
struct NodePorts {
    asked: Option<PortPattern>,
    rows: BTreeMap<Port, Holding>,
}

impl NodePorts {
    /// Adds a line to one view of `port`. Views that name different holders put them all at the head of the row.
    fn note(
        &mut self,
        port: Port,
        holder: impl FnOnce() -> String,
        view: fn(&mut Holding) -> &mut Vec<String>,
        line: impl FnOnce(bool) -> String,
    ) {
        if self.asked.is_none_or(|asked| asked.matches(port)) {
            let (row, holder) = (self.rows.entry(port).or_default(), holder());
            if !row.workload.split(" + ").any(|known| known == holder) {
                row.workload = if row.workload.is_empty() { holder } else { format!("{} + {holder}", row.workload) };
            }
            let lines = view(row);
            let line = portdrift_model::printable(&line(self.asked.is_some()));
            if !lines.contains(&line) {
                lines.push(line);
            }
        }
    }

    fn add_declared(&mut self, cluster: &Cluster, probes: &Probes, node: &Node) {
        for pod in cluster.pods.active_on(&node.name).filter(|_| cluster.has_api) {
            for declared in &pod.requirements.ports {
                let (holder, how) = (
                    || pod.workload.to_string(),
                    if pod.requirements.host_network { "hostNetwork" } else { "hostPort" },
                );
                self.note(
                    declared.port,
                    holder,
                    |row| &mut row.api,
                    |exact| if exact { format!("{how} of {pod}") } else { how.to_owned() },
                );
                let is_counted = !declared.of_sidecar || cluster.version().counts_sidecar_ports();
                self.note(
                    declared.port,
                    holder,
                    |row| &mut row.scheduler,
                    |_| if is_counted { "counted" } else { "not counted" }.to_owned(),
                );
            }
        }
        for (name, service) in &cluster.services {
            for port in &service.node_ports {
                self.note(*port, || format!("Service {name}"), |row| &mut row.api, |_| format!("NodePort of {name}"));
            }
        }
        for ghost in probes.values().flat_map(|result| &result.ghosts) {
            if let Ghost::Port { port, .. } = ghost
                && ghost.node() == Some(&node.name)
            {
                self.note(
                    *port,
                    || "nobody".to_owned(),
                    |row| &mut row.scheduler,
                    |_| "held in its cache, as a probe showed".to_owned(),
                );
            }
        }
    }

    fn add_scanned(&mut self, view: &NodeView<'_>) {
        let workload = |pod: &Pod| pod.workload.to_string();
        for sandbox in &view.scan.sandboxes {
            for asked in &sandbox.ports {
                let name = || format!("sandbox of {}/{}", sandbox.namespace, sandbox.name);
                let holder = || view.pod_with_uid(&sandbox.uid).map_or_else(name, workload);
                self.note(
                    asked.port,
                    holder,
                    |row| &mut row.runtime,
                    |exact| if exact { name() } else { "sandbox".to_owned() },
                );
            }
        }
        for socket in &view.scan.listeners {
            let process = socket.process.as_ref().map_or("an unknown process", |process| &process.name);
            let holder = || {
                if let SocketOwner::Pod(pod) = view.owner(socket) {
                    workload(pod)
                } else {
                    portdrift_model::printable(&format!("host: {process}"))
                }
            };
            let line =
                |exact| if exact { view.describe_socket(socket) } else { format!("{process} is {}", socket.state) };
            self.note(socket.port, holder, |row| &mut row.kernel, line);
        }
        for mapping in &view.scan.mappings {
            let (holder, remark) = match view.mapping_owner(mapping) {
                MappingOwner::Pod(pod) => (workload(pod), ""),
                MappingOwner::Service(Some(service)) => (format!("Service {}/{}", service.namespace, service.name), ""),
                MappingOwner::Service(None) => ("a Service".to_owned(), ""),
                MappingOwner::Leaked => ("nobody".to_owned(), " (leaked)"),
                MappingOwner::Foreign => ("outside Kubernetes".to_owned(), " (outside Kubernetes)"),
                MappingOwner::Sandbox(_) | MappingOwner::Leaving | MappingOwner::Unknown => {
                    ("an unknown pod".to_owned(), "")
                }
            };
            let line =
                |exact| if exact { describe_mapping(mapping) } else { format!("{} rule", mapping.datapath) } + remark;
            self.note(mapping.port, || holder, |row| &mut row.kernel, line);
        }
        let mut served = BTreeMap::<Port, Vec<_>>::new();
        for socket in &view.scan.listeners {
            served.entry(socket.port).or_default().push(if socket.dual_stack { [0; 4].into() } else { socket.address });
        }
        view.scan.mappings.iter().for_each(|mapping| served.entry(mapping.port).or_default().push(mapping.address));
        for (port, row) in &mut self.rows {
            let addresses = served.remove(port).unwrap_or_else(|| vec![[0; 4].into()]);
            let best = addresses.into_iter().map(|address| reachable(view.scan, address, *port)).min();
            (row.reachable, row.obstacle) = best.map(|(state, why)| (Some(state), why)).unwrap_or_default();
        }
    }
}
