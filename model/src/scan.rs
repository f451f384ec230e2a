//! Everything that an agent read from its node at one time.

use std::{borrow::Cow, net::IpAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BlockedPorts, CniNetwork, ConntrackPressure, LeakedLeases, Mapping, NodePorts, Paths, PeerRoutes, Port, PortRange,
    Proxy, Runtime, Sandbox, Socket, Source, SourceName, SourceState, UdpFlow, Undecoded, UnreadPart,
};

/// One node's ports. Lists are sorted, so an unchanged node gives an equal scan.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Scan {
    /// How reading each source went. An empty list below means "none" only if its source is not failed.
    pub sources: Vec<Source>,
    /// Listening sockets, and TCP sockets that are only bound.
    pub listeners: Vec<Socket>,
    /// Translations of this node's ports, whether or not packets reach them.
    pub mappings: Vec<Mapping>,
    /// In a report, further NodePorts that nothing else on the node touches. See [`Scan::unpacked`].
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_ports: Vec<NodePorts>,
    /// NAT rules that could matter and were not understood.
    pub undecoded: Vec<Undecoded>,
    /// Ready sandboxes.
    pub sandboxes: Vec<Sandbox>,
    /// The node's own links, without those of pods.
    pub links: Vec<Link>,
    /// The container runtime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime: Option<Runtime>,
    /// The CNI network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cni: Option<CniNetwork>,
    /// Missing if the source `ipam` found none, or was not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaked_leases: Option<Box<LeakedLeases>>,
    /// Missing if the source `conntrack-table` found enough room, or was not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conntrack_pressure: Option<ConntrackPressure>,
    /// The ports that outgoing connections are given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ephemeral: Option<EphemeralPorts>,
    /// The costly dumps that the last scan request asked for. One is dropped when its port's listeners or
    /// mappings change.
    pub inspections: Vec<Inspection>,
    /// The firewall, the routes and the pods' sockets.
    #[schemars(skip_serializing_if = "has_no_default")]
    pub paths: Paths,
    /// Where kube-proxy sends the Services' traffic. Missing in a plain scan.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Box<Proxy>>,
    /// The routes to other nodes' pods. They are read together with `proxy`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub peer_routes: Option<Box<PeerRoutes>>,
    /// Entries were left out to fit the size cap. Only the ports in `complete` are then told in full.
    pub truncated: bool,
    /// In a truncated scan, the ports whose listeners, mappings and sandboxes are all here.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub complete: Vec<Port>,
}

/// Keeps a field's default out of the CRD. The API server would fill it in, and what was not read would look empty.
fn has_no_default<T>(_: &T) -> bool {
    true
}

/// A network link.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Link {
    /// Such as `eth0`.
    pub name: String,
    /// Lower case, with colons.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mac: Option<String>,
    /// Without IPv6 link-local and temporary ones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<IpAddr>,
}

/// The kernel's pool of source ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EphemeralPorts {
    /// `net.ipv4.ip_local_port_range`.
    pub range: PortRange,
    /// `net.ipv4.ip_local_reserved_ports`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reserved: Vec<PortRange>,
}

/// What the costly dumps showed of one port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Inspection {
    /// The port in question.
    pub port: Port,
    /// Outgoing connections that have it as their source port.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Socket>,
    /// Tracked UDP flows to it on an address of the node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flows: Vec<UdpFlow>,
}

impl EphemeralPorts {
    /// Whether the kernel may give `number` to an outgoing connection.
    pub fn hands_out(&self, number: u16) -> bool {
        self.range.contains(number) && !self.reserved.iter().any(|reserved| reserved.contains(number))
    }
}

impl Scan {
    /// How reading `name` went. A source that is not listed counts as failed.
    pub fn state(&self, name: SourceName) -> SourceState {
        self.sources.iter().find(|source| source.name == name).map_or(SourceState::Failed, |source| source.state)
    }

    /// Whether `name` was read in full.
    pub fn read(&self, name: SourceName) -> bool {
        self.state(name) == SourceState::Ok
    }

    /// What is missing of `name`, if the rest of it was read. A part that names nothing is one of a later release.
    pub fn unread_part(&self, name: SourceName) -> Option<&UnreadPart> {
        let source = self.sources.iter().find(|source| source.name == name)?;
        source.unread_part.as_deref().filter(|&part| *part != UnreadPart::default())
    }

    /// Whether the kernel listed every socket on `port`.
    pub fn knows_sockets(&self, port: Port) -> bool {
        let spares = |part: &UnreadPart| !part.protocols.contains(&port.protocol) && !part.ports.contains(&port);
        self.read(SourceName::Sockets) || self.unread_part(SourceName::Sockets).is_some_and(spares)
    }

    /// Whether truncation left everything about `port` in place.
    pub fn kept(&self, port: Port) -> bool {
        !self.truncated || self.complete.contains(&port)
    }

    /// Whether `mappings` is the whole truth about `port`.
    pub fn knows_mappings(&self, port: Port) -> bool {
        self.kept(port)
            && SourceName::DATAPATHS.iter().all(|&name| self.state(name) != SourceState::Failed)
            && !self.undecoded.iter().any(|rule| rule.port.is_none_or(|affected| affected == port))
    }

    /// The same scan, with those of `node_ports` that are `wanted` among its mappings and blocks.
    pub fn unpacked(&self, wanted: impl Fn(Port) -> bool) -> Cow<'_, Self> {
        let mut scan = Cow::Borrowed(self);
        for packed in &self.node_ports {
            let ports: Vec<_> = packed.ports.iter().filter(|port| wanted(*port)).collect();
            if ports.is_empty() {
                continue;
            }
            let Self { mappings, paths, .. } = scan.to_mut();
            for &port in &ports {
                mappings.extend(packed.mappings.iter().map(|mapping| Mapping { port, ..mapping.clone() }));
            }
            mappings.sort();
            let blocked = packed.blocked.iter().map(|it| BlockedPorts { ports: ports.clone(), ..it.clone() });
            paths.blocked.extend(blocked);
        }
        scan
    }

    /// Every address of the node.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + '_ {
        self.links.iter().flat_map(|link| link.addresses.iter().copied())
    }

    /// The costly dumps for `port`, if they are current.
    pub fn inspection(&self, port: Port) -> Option<&Inspection> {
        self.inspections.iter().find(|inspection| inspection.port == port)
    }
}
