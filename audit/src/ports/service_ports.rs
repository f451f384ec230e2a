//! The ports that Services have on every node, and the nodes on which each may fare differently from the rest.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use portdrift_cluster::Cluster;
use portdrift_model::{Port, PortSet};

use super::summary::NodeSummary;

/// A number that stands for a port is its position in `ports`.
pub(super) struct ServicePorts<'a> {
    /// Those that are wanted, in order.
    pub ports: Vec<Port>,
    /// In order of address.
    by_endpoint: Vec<(IpAddr, usize)>,
    by_node: HashMap<&'a str, Vec<usize>>,
    /// Most nodes have the same pack as the node before them.
    last_pack: Option<(Arc<PortSet>, PackedPorts)>,
}

/// The wanted ports of one pack.
pub(super) struct PackedPorts {
    pub of_services: Vec<usize>,
    /// The node still has rules for these, and no Service has them.
    pub left_over: Vec<Port>,
}

impl<'a> ServicePorts<'a> {
    pub fn new(cluster: &'a Cluster, is_wanted: impl Fn(Port) -> bool) -> Self {
        let allocated = cluster.services.values().flat_map(|service| service.allocated_ports());
        let mut ports: Vec<_> = allocated.filter(|port| is_wanted(*port)).collect();
        ports.sort_unstable();
        ports.dedup();
        Self { ports, by_endpoint: Vec::new(), by_node: HashMap::new(), last_pack: None }
    }

    /// Needed for `touched_on`.
    pub fn with_endpoints(mut self, cluster: &'a Cluster) -> Self {
        for (key, service) in &cluster.services {
            for position in service.node_ports.iter().filter_map(|port| self.ports.binary_search(port).ok()) {
                for endpoint in cluster.endpoints.of(key).iter().flat_map(|slice| &slice.endpoints) {
                    self.by_endpoint.push((endpoint.address, position));
                    if let Some(node) = &endpoint.node {
                        self.by_node.entry(node).or_default().push(position);
                    }
                }
            }
        }
        self.by_endpoint.sort_unstable();
        self
    }

    pub fn position(&self, port: Port) -> Option<usize> {
        self.ports.binary_search(&port).ok()
    }

    /// Those that something else on the node uses, and those that lead to an endpoint there.
    pub fn touched_on<'s>(&'s self, node: &'s NodeSummary) -> impl Iterator<Item = usize> + 's {
        let used = node.own_ports.iter().chain(&node.blocked_ports).filter_map(|port| self.position(*port));
        let by_address = node.networks.iter().flat_map(|network| {
            let lowest = network.network();
            let first = self.by_endpoint.partition_point(|(address, _)| *address < lowest);
            self.by_endpoint[first..].iter().take_while(|(address, _)| network.contains(address))
        });
        let by_name = self.by_node.get(&*node.name).into_iter().flatten();
        used.chain(by_address.map(|(_, position)| *position)).chain(by_name.copied())
    }

    /// `is_wanted` must be the same as in `new`.
    pub fn in_pack(&mut self, pack: &Arc<PortSet>, is_wanted: impl Fn(Port) -> bool) -> &PackedPorts {
        self.last_pack.take_if(|(last, _)| !Arc::ptr_eq(last, pack));
        let sort_out = || {
            let mut packed = PackedPorts { of_services: Vec::new(), left_over: Vec::new() };
            for port in pack.iter().filter(|port| is_wanted(*port)) {
                match self.ports.binary_search(&port) {
                    Ok(position) => packed.of_services.push(position),
                    Err(_) => packed.left_over.push(port),
                }
            }
            (Arc::clone(pack), packed)
        };
        &self.last_pack.get_or_insert_with(sort_out).1
    }
}
