//! A node's links, addresses, settings and network plugin.

use std::net::IpAddr;

use portdrift_model::{CniNetwork, EphemeralPorts, Family, Link, SourceName};

use super::view::NodeView;
use crate::coverage::unknown::Read;

impl<'a> NodeView<'a> {
    /// A report that is cut has all its links, or else that source is failed.
    pub fn links(&self) -> Read<&'a [Link]> {
        self.source_read(SourceName::Links).map(|()| &self.scan.links[..])
    }

    pub fn addresses(&self) -> Read<impl Iterator<Item = IpAddr> + use<'a>> {
        Ok(self.links()?.iter().flat_map(|link| link.addresses.iter().copied()))
    }

    /// Every node has all of loopback.
    pub fn has_address(&self, address: IpAddr) -> Read<bool> {
        let is_pod_gateway = self.scan.paths.pod_gateways.contains(&address);
        Ok(address.is_loopback() || is_pod_gateway || self.addresses()?.any(|own| own == address))
    }

    /// The addresses at which clients reach something that serves `address`: for a wildcard, all of its family.
    pub fn destinations(&self, address: IpAddr) -> Read<Vec<IpAddr>> {
        if !address.is_unspecified() {
            return Ok(vec![address]);
        }
        Ok(self.addresses()?.filter(|own| Family::of(*own) == Family::of(address) && !own.is_loopback()).collect())
    }

    pub fn ephemeral_ports(&self) -> Read<&'a EphemeralPorts> {
        self.scan.ephemeral.as_ref().ok_or_else(|| self.source_gap(SourceName::Sysctl))
    }

    /// `None` on a node with no CNI configuration.
    pub fn cni(&self) -> Read<Option<&'a CniNetwork>> {
        match &self.scan.cni {
            Some(network) => Ok(Some(network)),
            None => self.source_works(SourceName::Cni).map(|()| None),
        }
    }

    /// Whether Cilium's agent runs, and has a table of Services.
    pub fn has_cilium(&self) -> Read<bool> {
        self.source_works(SourceName::Cilium).map(|()| self.scan.read(SourceName::Cilium))
    }
}
