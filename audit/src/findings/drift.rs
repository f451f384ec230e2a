//! The document of `/drift` and `check`.

use std::collections::HashSet;

use jiff::Timestamp;
use portdrift_model::{
    API_VERSION, Finding, Kind, PortSelector, Severity, VictimFilter,
    drift::{Coverage, Drift},
};

use crate::{
    AuditResult,
    findings::group::{by_group, summarise},
};

const MOST_UNCONFIRMED: usize = 20;

/// Which findings to show. An empty list allows all.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct DriftQuery {
    pub nodes: Vec<String>,
    pub namespaces: Vec<String>,
    pub kinds: Vec<Kind>,
    pub severities: Vec<Severity>,
    pub ports: Vec<PortSelector>,
    pub groups: Vec<String>,
    /// List only the first finding of each group, and page by groups.
    pub collapse: bool,
    /// List the ignored findings instead of the others.
    pub ignored: bool,
    pub offset: usize,
    pub limit: Option<usize>,
}

/// An empty list allows all.
pub(crate) fn allows<T>(list: &[T], matches: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(matches)
}

impl DriftQuery {
    fn victim_filter(&self) -> VictimFilter {
        VictimFilter { nodes: self.nodes.clone(), namespaces: self.namespaces.clone(), ports: self.ports.clone() }
    }

    fn matches(&self, finding: &Finding, victims: &VictimFilter) -> bool {
        allows(&self.groups, |group| *group == finding.group)
            && allows(&self.kinds, |kind| *kind == finding.kind)
            && allows(&self.severities, |severity| *severity == finding.severity)
            && finding.concerns(victims)
    }
}

impl AuditResult {
    /// The document for `query`. Its offset and limit page the findings and the gaps alike.
    pub fn document(&self, query: &DriftQuery, generated_at: Timestamp) -> Drift {
        let (limit, victims) = (query.limit.unwrap_or(usize::MAX), query.victim_filter());
        let is_ignored = |finding: &Finding| finding.ignored_for(&victims).is_some();
        let matching = self.findings.iter().filter(|listed| query.matches(&listed.finding, &victims));
        let chosen = matching.clone().filter(|listed| is_ignored(&listed.finding) == query.ignored);
        let groups = by_group(chosen.clone());
        let listed: Vec<_> = match query.collapse {
            true => groups.iter().map(|members| members[0]).collect(),
            false => chosen.collect(),
        };
        let findings: Vec<_> = listed.iter().skip(query.offset).take(limit).map(|it| it.shown_for(&victims)).collect();
        let unconfirmed = self.unconfirmed.iter().filter(|it| query.matches(it, &victims) && !is_ignored(it));
        // A fault that has come back is not resolved, though it is too new to be a finding again.
        let is_back: HashSet<_> = self.unconfirmed.iter().map(|finding| &finding.id).collect();
        let resolved = self.resolved.iter().filter(|it| query.matches(it, &victims) && !is_back.contains(&it.id));
        let shown: HashSet<_> = findings.iter().map(|finding| &finding.group).collect();
        let groups = groups.iter().filter(|members| shown.contains(&members[0].finding.group));
        let gaps = self
            .gaps
            .iter()
            .filter(|gap| gap.node.is_none() || allows(&query.nodes, |node| gap.node.as_ref() == Some(node)));
        let (total, total_gaps, end) = (listed.len(), gaps.clone().count(), query.offset.saturating_add(limit));
        Drift {
            api_version: API_VERSION.to_owned(),
            generated_at,
            coverage: Coverage {
                nodes: self.nodes,
                audited: self.audited,
                read_in_full: self.read_in_full(),
                total_gaps,
                not_judged: self.not_judged.clone(),
                checked: self.checked.clone(),
                not_ready_nodes: self.not_ready_nodes.clone(),
                gaps: gaps.skip(query.offset).take(limit).cloned().collect(),
            },
            groups: groups.filter_map(|members| summarise(members, &victims)).collect(),
            total,
            next: (end < total.max(total_gaps)).then_some(end),
            ignored: matching.filter(|listed| is_ignored(&listed.finding)).count(),
            not_seen: listed.iter().filter(|it| it.finding.not_seen.is_some()).count(),
            unconfirmed: unconfirmed.clone().count(),
            unconfirmed_findings: unconfirmed.take(MOST_UNCONFIRMED).map(|it| it.clone().shortened(&victims)).collect(),
            resolved: resolved.take(limit).cloned().collect(),
            unknown_nodes: Vec::new(),
            unknown_namespaces: Vec::new(),
            findings,
        }
    }
}
