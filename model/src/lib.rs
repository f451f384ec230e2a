//! The vocabulary of portdrift and its wire types. Nothing here does I/O.
//!
//! An agent describes its node in a [`Scan`], which travels in a [`PortReport`]. The audit answers with
//! the documents in [`drift`], [`history`], [`ports`], [`trace`] and [`why`].

pub mod drift;
pub mod fix;
pub mod handshake;
pub mod history;
pub mod ports;
pub mod trace;
pub mod upgrade;
pub mod why;

mod block;
mod delivery;
mod finding;
mod gap;
mod leg;
mod limits;
mod mapping;
mod node_ports;
mod path;
mod peer_routes;
mod pod_network;
mod pod_sockets;
mod port;
mod proxy;
mod report;
mod sandbox;
mod scan;
mod severity;
mod sketch;
mod socket;
mod source;
mod text;
mod time;
mod udp_flow;
mod victim;

pub use block::{Block, Cause, Extent, RuleOwner, RulePlace};
pub use delivery::{Delivery, Hook, first_mappings, listener_at};
pub use finding::{Confidence, Evidence, Finding, Kind, MOST_VICTIMS, NotSeen, PortRef, View};
pub use leg::{Bottleneck, Crossing, Exit, Flow, Frame, Leg, Resolver, Step, TraceRequest, TracedPath, Tunnel};
pub use limits::{AddressPool, ConntrackLevel, ConntrackPressure, LeakedLeases};
pub use mapping::{Datapath, Mapping, Origin, Place, SandboxHint, Undecoded};
pub use node_ports::{NodePorts, PortSet};
pub use path::{BlockedPorts, Capture, Paths};
pub use peer_routes::{FollowedRange, MOST_FOLLOWED_RANGES, PeerRoutes, typical_address};
pub use pod_network::{Egress, EgressWay, PodFault, PodFlow, PodNetwork, TunnelEnd, Underlay};
pub use pod_sockets::{PodListener, PodSockets};
pub use port::{Family, Port, PortPattern, PortRange, PortSelector, Protocol};
pub use proxy::{
    Frontend, Proxy, ProxyEntry, ProxyFault, ProxyFaultEffect, ProxyMode, ProxyRequest, ProxyRules, ServiceFlow,
};
pub use report::{MAX_INFLATED_BYTES, PortReport, PortReportSpec, PortReportStatus, REPORT_FORMAT, ScanRequest};
pub use sandbox::{CniNetwork, PortMapping, Runtime, Sandbox};
pub use scan::{EphemeralPorts, Inspection, Link, Scan};
pub use severity::Severity;
pub use sketch::{Difference, Sketch, SketchKey};
pub use socket::{Process, Socket, SocketState};
pub use source::{Source, SourceName, SourceState, UnreadPart};
pub use text::printable;
pub use udp_flow::UdpFlow;
pub use victim::{MoreVictims, PodRef, ServiceRef, Victim, VictimFilter};

/// The `apiVersion` of every document that portdrift writes.
pub const API_VERSION: &str = "portdrift.dev/v1";

/// The chart's ClusterRole for people who run the commands.
pub const READER_ROLE: &str = "portdrift-reader";
/// The same, with the right to ask agents for scans and live traces.
pub const SCANNER_ROLE: &str = "portdrift-scanner";
