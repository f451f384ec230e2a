//! A node's packed NodePorts, in a form that can be compared between nodes.

use std::{collections::BTreeSet, net::IpAddr};

use portdrift_model::{Block, Family, Mapping, NodePorts, Port, PortSet};

use super::view::NodeView;

/// All that decides what becomes of a packed NodePort on a node that has none of its endpoints. Each of the node's own
/// addresses is replaced by its position, so that many nodes have the same setup.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct NodePortSetup<'a> {
    mappings: Vec<(Mapping, Option<usize>)>,
    blocks: Vec<(&'a Block, Vec<Option<usize>>)>,
    /// For each followed address: its family, whether the Node lists it, and whether a link has it.
    addresses: Vec<(Family, bool, bool)>,
    main_family: Family,
    has_other_proxy: bool,
    /// A network plugin's annotations tell whether it masquerades.
    annotations: Vec<&'a str>,
}

impl<'a> NodeView<'a> {
    /// Empty for a node that has a gap, since its rows then say what is unknown there.
    pub fn packed_node_ports(&self) -> Vec<(NodePortSetup<'a>, &'a PortSet)> {
        let is_whole = || self.gaps().is_empty() && self.all_sockets().whole().is_ok();
        if self.scan.node_ports.is_empty() || !is_whole() {
            return Vec::new();
        }
        self.scan.node_ports.iter().map(|pack| (self.setup_of(pack), &pack.ports)).collect()
    }

    fn setup_of(&self, pack: &'a NodePorts) -> NodePortSetup<'a> {
        let followed = &self.scan.paths.addresses;
        let position = |address: &IpAddr| followed.iter().position(|it| it == address);
        let without_address = |mapping: &Mapping| match position(&mapping.address) {
            Some(at) => (Mapping { address: mapping.family().wildcard(), ..mapping.clone() }, Some(at)),
            None => (mapping.clone(), None),
        };
        let describe = |&it: &IpAddr| (Family::of(it), self.is_listed(it), self.has_address(it) == Ok(true));
        NodePortSetup {
            mappings: pack.mappings.iter().map(without_address).collect(),
            blocks: pack.blocked.iter().map(|it| (&it.block, it.addresses.iter().map(position).collect())).collect(),
            addresses: followed.iter().map(describe).collect(),
            main_family: self.main_family(),
            has_other_proxy: self.has_replacement(),
            annotations: self.node.annotations.iter().map(|(key, _)| key).collect(),
        }
    }

    /// The ports that the node's pods or its report name outside the packs.
    pub fn unpacked_ports(&self) -> BTreeSet<Port> {
        let declared = self.pods().flat_map(|pod| &pod.requirements.ports).map(|it| it.port);
        let asked = self.scan.sandboxes.iter().flat_map(|sandbox| &sandbox.ports).map(|it| it.port);
        let blocked = self.scan.paths.blocked.iter().flat_map(|it| it.ports.iter().copied());
        let mapped = self.scan.mappings.iter().map(|mapping| mapping.port);
        let bound = self.scan.listeners.iter().map(|socket| socket.port);
        declared.chain(asked).chain(blocked).chain(mapped).chain(bound).collect()
    }

    /// Every address that may be that of the node or of one of its pods.
    pub fn local_addresses(&self) -> impl Iterator<Item = IpAddr> + use<'a> {
        let of_links = self.scan.links.iter().flat_map(|link| &link.addresses).chain(&self.scan.paths.pod_gateways);
        let of_pods = self.pods().flat_map(|pod| &pod.addresses);
        let of_sandboxes = self.scan.sandboxes.iter().flat_map(|sandbox| &sandbox.addresses);
        let seen = self.scan.paths.pods.iter().map(|pod| &pod.address);
        of_links.chain(of_pods).chain(of_sandboxes).chain(seen).copied()
    }
}
