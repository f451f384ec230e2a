//! The findings of one moment, and the `/drift` document that a query makes of them.

use jiff::Timestamp;
use portdrift_model::{
    API_VERSION, Finding, Kind, PortPattern, Severity,
    drift::{Coverage, Drift, Gap},
};

/// What an audit has established.
#[derive(Clone, Debug, Default)]
pub struct Verdicts {
    /// Worst first, the ignored ones among them.
    pub findings: Vec<Finding>,
    /// Latest first.
    pub resolved: Vec<Finding>,
    /// What could not be read.
    pub gaps: Vec<Gap>,
    /// Nodes in the cluster.
    pub nodes: usize,
    /// Nodes with a usable report.
    pub audited: usize,
}

/// Which findings to show. An empty list allows all.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Query {
    pub nodes: Vec<String>,
    pub namespaces: Vec<String>,
    pub kinds: Vec<Kind>,
    pub severities: Vec<Severity>,
    pub ports: Vec<PortPattern>,
    /// List the ignored findings instead of the others.
    pub ignored: bool,
    pub offset: usize,
    pub limit: Option<usize>,
}

fn allows<T>(list: &[T], matches: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(matches)
}

impl Query {
    fn matches(&self, finding: &Finding) -> bool {
        allows(&self.nodes, |node| finding.node.as_ref() == Some(node))
            && allows(&self.namespaces, |namespace| finding.pod.as_ref().is_some_and(|pod| pod.namespace == *namespace))
            && allows(&self.kinds, |kind| *kind == finding.kind)
            && allows(&self.severities, |severity| *severity == finding.severity)
            && allows(&self.ports, |wanted| finding.port.as_ref().is_some_and(|port| wanted.matches(port.port())))
    }
}

impl Verdicts {
    /// The document for `query`. Its offset and limit page the findings and the gaps alike.
    pub fn document(&self, query: &Query, generated_at: Timestamp) -> Drift {
        let limit = query.limit.unwrap_or(usize::MAX);
        let matching = self.findings.iter().filter(|finding| query.matches(finding));
        let listed = matching.clone().filter(|finding| finding.ignored_because.is_some() == query.ignored);
        let gaps = self
            .gaps
            .iter()
            .filter(|gap| gap.node.is_none() || allows(&query.nodes, |node| gap.node.as_ref() == Some(node)));
        let (total, total_gaps, end) =
            (listed.clone().count(), gaps.clone().count(), query.offset.saturating_add(limit));
        Drift {
            api_version: API_VERSION.to_owned(),
            generated_at,
            coverage: Coverage {
                nodes: self.nodes,
                audited: self.audited,
                total_gaps,
                gaps: gaps.skip(query.offset).take(limit).cloned().collect(),
            },
            findings: listed.skip(query.offset).take(limit).cloned().collect(),
            total,
            next: (end < total.max(total_gaps)).then_some(end),
            ignored: matching.filter(|finding| finding.ignored_because.is_some()).count(),
            resolved: self.resolved.iter().filter(|finding| query.matches(finding)).take(limit).cloned().collect(),
        }
    }
}
