//! A node's packed NodePorts, in a form that can be compared between nodes.

use std::net::IpAddr;

use ipnet::IpNet;
use portdrift_model::{Block, ConntrackLevel, Family, Mapping, NodePorts, Port, PortSet};

use super::view::NodeView;

/// All that decides what becomes of a packed NodePort on a node that has none of its endpoints. Each of the node's own
/// addresses is replaced by its position, so that many nodes have the same setup.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodePortSetup {
    mappings: Vec<(Mapping, Option<usize>)>,
    blocks: Vec<(Block, Vec<Option<usize>>)>,
    /// For each followed address: its family, whether the Node lists it, and whether a link has it.
    addresses: Vec<(Family, bool, bool)>,
    main_family: Family,
    has_other_proxy: bool,
    /// A network plugin's annotations tell whether it masquerades.
    annotations: Vec<String>,
    conntrack_level: Option<ConntrackLevel>,
}

impl<'a> NodeView<'a> {
    /// A node that has a gap has no setups, since its rows then say what is unknown there.
    pub fn packed_node_ports(&self) -> Vec<(&'a PortSet, Option<NodePortSetup>)> {
        if self.scan.node_ports.is_empty() {
            return Vec::new();
        }
        let is_whole = self.gaps().is_empty() && self.all_sockets().whole().is_ok();
        self.scan.node_ports.iter().map(|pack| (&pack.ports, is_whole.then(|| self.setup_of(pack)))).collect()
    }

    fn setup_of(&self, pack: &'a NodePorts) -> NodePortSetup {
        let followed = &self.scan.paths.addresses;
        let position = |address: &IpAddr| followed.iter().position(|it| it == address);
        let without_address = |mapping: &Mapping| match position(&mapping.address) {
            Some(at) => (Mapping { address: mapping.family().wildcard(), ..mapping.clone() }, Some(at)),
            None => (mapping.clone(), None),
        };
        let describe = |&it: &IpAddr| (Family::of(it), self.is_listed(it), self.has_address(it) == Ok(true));
        NodePortSetup {
            mappings: pack.mappings.iter().map(without_address).collect(),
            blocks: pack
                .blocked
                .iter()
                .map(|it| (it.block.clone(), it.addresses.iter().map(position).collect()))
                .collect(),
            addresses: followed.iter().map(describe).collect(),
            main_family: self.main_family(),
            has_other_proxy: self.has_replacement(),
            annotations: self.node.annotations.keys().map(str::to_owned).collect(),
            conntrack_level: self.scan.conntrack_pressure.map(|pressure| pressure.level),
        }
    }

    /// The ports of the sandboxes, rules and sockets that the report lists outside the packs.
    pub fn unpacked_ports(&self) -> impl Iterator<Item = Port> + use<'a> {
        let asked = self.scan.sandboxes.iter().flat_map(|sandbox| &sandbox.ports).map(|it| it.port);
        let mapped = self.scan.mappings.iter().map(|mapping| mapping.port);
        asked.chain(mapped).chain(self.scan.listeners.iter().map(|socket| socket.port))
    }

    /// The ports for which the report lists a block outside the packs.
    pub fn ports_with_own_block(&self) -> impl Iterator<Item = Port> + use<'a> {
        self.scan.paths.blocked.iter().flat_map(|blocked| blocked.ports.iter().copied())
    }

    /// A few networks that cover every address that may be the node's or one of its pods'.
    pub fn local_networks(&self) -> Vec<IpNet> {
        let of_links = self.scan.links.iter().flat_map(|link| &link.addresses).chain(&self.scan.paths.pod_gateways);
        let of_pods = self.pods().flat_map(|pod| &pod.addresses);
        let of_sandboxes = self.scan.sandboxes.iter().flat_map(|sandbox| &sandbox.addresses);
        let seen = self.scan.paths.pods.iter().map(|pod| &pod.address);
        let mut networks = self.node.pod_ranges.clone();
        for address in of_links.chain(of_pods).chain(of_sandboxes).chain(seen) {
            if !networks.iter().any(|network| network.contains(address)) {
                networks.push((*address).into());
            }
        }
        networks
    }
}
