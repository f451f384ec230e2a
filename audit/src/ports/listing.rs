//! The document of `/ports`, whole or in parts of a bounded size.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use portdrift_cluster::Cluster;
use portdrift_model::{
    API_VERSION, Finding, Origin, Port, Severity,
    ports::{PortFinding, PortListing},
};

use super::{
    PortQuery,
    claims::{NodeClaims, PortClaim},
    rows::port_uses,
    survey::{Survey, Tally},
};
use crate::{
    coverage::reports::cluster_gaps, findings::drift::allows, names::unknown_namespaces, scheduler::probe::Probes,
};

/// About the memory that one part takes while it is built. Each part is one more pass over the nodes.
const PART_BYTES: usize = 12 << 20;
/// A NodePort's row is shared, so a node adds only its name. Any other claim may be a row of its own.
const NODE_PORT_BYTES: usize = 40;
const CLAIM_BYTES: usize = 600;

/// The ports of one answer, before their holders are looked up.
#[derive(Debug)]
pub struct Plan {
    /// The document, with no `ports` yet.
    pub head: PortListing,
    /// The ports of the page, in order. [`port_uses`] takes one part at a time.
    pub parts: Vec<Vec<Port>>,
}

impl Plan {
    /// Finds the ports that match.
    pub fn new(cluster: &Cluster, probes: &Probes, query: &PortQuery, now: Timestamp) -> Self {
        let only_port = query.single();
        let sizes = only_port.map(|port| (port, 0)).into_iter().collect();
        let mut census = Census { only_port, sizes, unread_nodes: Vec::new() };
        Survey { cluster, probes, query, now }.run(|port| query.wants_port(port), &mut census);
        let Census { sizes, unread_nodes, .. } = census;
        let (total, limit) = (sizes.len(), query.limit.unwrap_or(usize::MAX));
        let head = PortListing {
            api_version: API_VERSION.to_owned(),
            generated_at: now,
            unread_nodes,
            unknown_nodes: query.unknown_nodes(cluster),
            unknown_namespaces: unknown_namespaces(cluster, &query.namespaces),
            not_checked: cluster_gaps(cluster).map(|gap| gap.reason).collect(),
            total,
            next: Some(query.offset.saturating_add(limit)).filter(|end| *end < total),
            findings: Vec::new(),
            ports: Vec::new(),
        };
        let (mut parts, mut bytes) = (Vec::<Vec<_>>::new(), 0);
        for (port, size) in sizes.into_iter().skip(query.offset).take(limit) {
            bytes += size;
            match parts.last_mut().filter(|_| bytes <= PART_BYTES) {
                Some(part) => part.push(port),
                None => {
                    parts.push(vec![port]);
                    bytes = size;
                }
            }
        }
        Self { head, parts }
    }

    /// Notes which of `findings` are about this page's ports.
    pub fn mark<'a>(&mut self, query: &PortQuery, findings: impl Iterator<Item = &'a Finding>) {
        let ports: BTreeSet<_> = self.parts.iter().flatten().collect();
        let mut marks = BTreeMap::<_, BTreeSet<_>>::new();
        for finding in findings {
            for victim in finding.open_victims().filter(|victim| victim.severity > Severity::Info) {
                let node = victim.node.as_deref();
                let is_here = node.is_none_or(|node| allows(&query.nodes, |wanted| wanted == node));
                if let Some(port) = victim.port.filter(|port| is_here && ports.contains(port)) {
                    marks.entry((port, finding.kind, victim.severity)).or_default().extend(node.map(str::to_owned));
                }
            }
        }
        let mark = |((port, kind, severity), nodes)| PortFinding { port, kind, severity, nodes: Vec::from_iter(nodes) };
        self.head.findings = marks.into_iter().map(mark).collect();
    }
}

/// Which ports match, and about how much memory the rows of each will take.
struct Census {
    only_port: Option<Port>,
    sizes: BTreeMap<Port, usize>,
    unread_nodes: Vec<String>,
}

impl Tally for Census {
    type Outcome = usize;

    fn add_node(&mut self, node: &NodeClaims<'_>, _: &BTreeMap<Port, Vec<PortClaim<'_>>>) {
        if !self.only_port.map_or_else(|| node.is_read(), |port| node.knows(port)) {
            self.unread_nodes.push(node.node.name.clone());
        }
    }

    fn add_port(&mut self, node: &NodeClaims<'_>, port: Port, claims: &[PortClaim<'_>]) -> Option<usize> {
        let bytes = claims.iter().map(size).sum();
        self.repeat_port(node, port, bytes);
        Some(bytes)
    }

    fn repeat_port(&mut self, _: &NodeClaims<'_>, port: Port, bytes: usize) {
        *self.sizes.entry(port).or_default() += bytes;
    }
}

fn size(claim: &PortClaim<'_>) -> usize {
    match claim {
        PortClaim::NodePort(_) => NODE_PORT_BYTES,
        PortClaim::Mapping(_, mapping) if matches!(mapping.origin, Origin::NodePort { .. }) => NODE_PORT_BYTES,
        _ => CLAIM_BYTES,
    }
}

/// Lists the ports by workload, or one port pod by pod, and where it is free.
pub fn ports(cluster: &Cluster, probes: &Probes, query: &PortQuery, now: Timestamp) -> PortListing {
    let Plan { head, parts } = Plan::new(cluster, probes, query, now);
    PortListing { ports: port_uses(cluster, probes, query, &parts.concat(), now), ..head }
}
