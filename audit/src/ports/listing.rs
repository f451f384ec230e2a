//! The document of `/ports`, whole or in parts of a bounded size.

use std::collections::{BTreeMap, BTreeSet};

use portdrift_model::{
    API_VERSION, Finding, Port, Severity,
    ports::{PortFinding, PortListing},
};

use super::{Inputs, PortQuery};
use crate::{coverage::reports::cluster_gaps, findings::drift::allows, names::unknown_namespaces};

/// About the memory that one part takes. Each slow reader holds one, and each part is one more pass over the nodes.
const PART_BYTES: usize = 4 << 20;
/// An answer of up to this size is made in one pass. That is a page of 50 NodePorts on 5,000 nodes.
const SINGLE_PART_BYTES: usize = 8 << 20;

/// The ports of one answer, before their holders are looked up.
#[derive(Debug)]
pub struct Plan {
    /// The document, with no `ports` yet.
    pub head: PortListing,
    /// The ports of the page, in order. A [`super::HolderSurvey`] takes one part at a time.
    pub parts: Vec<Vec<Port>>,
}

impl Plan {
    /// `sizes` has the ports that match, each with the bytes that its rows will take.
    pub(super) fn new(
        Inputs { cluster, now, .. }: Inputs<'_>,
        query: &PortQuery,
        sizes: BTreeMap<Port, usize>,
        unread_nodes: Vec<String>,
    ) -> Self {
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
        let page = sizes.into_iter().skip(query.offset).take(limit).collect::<Vec<_>>();
        let is_small = page.iter().map(|(_, size)| size).sum::<usize>() <= SINGLE_PART_BYTES;
        let (mut parts, mut bytes) = (Vec::<Vec<_>>::new(), 0);
        for (port, size) in page {
            bytes += size;
            match parts.last_mut().filter(|_| is_small || bytes <= PART_BYTES) {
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
