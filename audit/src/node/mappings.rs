//! The rules that translate a node's ports.

use std::{borrow::Cow, net::IpAddr};

use portdrift_model::{Hook, Mapping, Origin, Port, Undecoded, first_mappings};

use super::{gaps::hole, view::NodeView};
use crate::coverage::unknown::{Hole, Partial, Read, Subjects};

/// The mappings of one port.
pub(crate) struct PortMappings<'a>(Vec<Cow<'a, Mapping>>);

impl PortMappings<'_> {
    pub fn iter(&self) -> impl Iterator<Item = &Mapping> + Clone {
        self.0.iter().map(|mapping| &**mapping)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The one that translates a connection to `destination`. With several, their order cannot be read.
    pub fn takers(&self, destination: IpAddr) -> Vec<&Mapping> {
        self.takers_at(Hook::toward(destination), destination)
    }

    pub fn takers_at(&self, hook: Hook, destination: IpAddr) -> Vec<&Mapping> {
        first_mappings(self.iter(), hook, destination)
    }
}

impl<'a> NodeView<'a> {
    pub fn mappings(&self, port: Port) -> Read<PortMappings<'a>> {
        self.mappings_in_part(port).whole()
    }

    pub fn mappings_in_part(&self, port: Port) -> Partial<PortMappings<'a>> {
        let plain = self.scan.mappings.iter().filter(|mapping| mapping.port == port).map(Cow::Borrowed);
        let packs = self.scan.node_ports.iter().filter(|pack| pack.ports.contains(port));
        let packed = packs.flat_map(|pack| unpack(&pack.mappings, port));
        Partial::new(PortMappings(plain.chain(packed).collect()), hole(self.mappings_read(port)))
    }

    fn mappings_read(&self, port: Port) -> Read<()> {
        self.datapaths_read()?;
        self.port_read(port)?;
        let undecoded = self.scan.undecoded.iter().find(|rule| rule.port.is_none_or(|affected| affected == port));
        undecoded.map_or(Ok(()), |rule| Err(self.undecoded_gap(rule)))
    }

    /// Those on the ports that are `wanted`, without the NodePorts unless `with_node_ports`.
    pub fn all_mappings(&self, wanted: impl Fn(Port) -> bool, with_node_ports: bool) -> Partial<Vec<Cow<'a, Mapping>>> {
        let is_wanted =
            |it: &&Mapping| (with_node_ports || !matches!(it.origin, Origin::NodePort { .. })) && wanted(it.port);
        let mut mappings: Vec<_> = self.scan.mappings.iter().filter(is_wanted).map(Cow::Borrowed).collect();
        for pack in self.scan.node_ports.iter().filter(|_| with_node_ports) {
            mappings
                .extend(pack.ports.iter().filter(|port| wanted(*port)).flat_map(|port| unpack(&pack.mappings, port)));
        }
        Partial::new(mappings, self.unread_mappings(|_| true))
    }

    pub fn host_port_mappings(&self) -> Partial<impl Iterator<Item = &'a Mapping> + Clone + use<'a>> {
        let mappings = self.scan.mappings.iter().filter(|mapping| matches!(mapping.origin, Origin::HostPort(_)));
        // A rule that is not understood can be one of these only if it names their port.
        let holes = self.unread_mappings(|rule| rule.port.is_some());
        Partial::new(mappings, holes)
    }

    /// The ports for which `mappings` fails.
    fn unread_mappings(&self, counts: fn(&&Undecoded) -> bool) -> impl Iterator<Item = Hole> {
        let undecoded = self.scan.undecoded.iter().filter(counts);
        let undecoded =
            undecoded.map(|rule| (rule.port.map_or(Subjects::All, Subjects::OnPort), self.undecoded_gap(rule)));
        hole(self.datapaths_read()).into_iter().chain(self.unread_ports()).chain(undecoded)
    }

    /// Whether `mapping` is for a Service's own address that is only parked on the node, as with kube-vip. What binds
    /// a wildcard has no clients there.
    pub fn is_virtual_address(&self, mapping: &Mapping) -> bool {
        let mut own = self.node.internal_addresses.iter().chain(&self.node.external_addresses);
        matches!(mapping.origin, Origin::ExternalIp { .. }) && !own.any(|address| *address == mapping.address)
    }
}

fn unpack<'a>(packed: &[Mapping], port: Port) -> impl Iterator<Item = Cow<'a, Mapping>> {
    packed.iter().map(move |mapping| Cow::Owned(Mapping { port, ..mapping.clone() }))
}
