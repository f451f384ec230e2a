//! What the engine has established at one moment.

use jiff::SignedDuration;
use portdrift_cluster::WorkloadName;
use portdrift_model::{
    Finding, Kind, VictimFilter,
    drift::{CheckedTopic, Gap, NotJudged},
};

use crate::{
    findings::group::{Listed, by_group, summarise},
    scheduler::probe::Probes,
};

/// `/drift`, `/why`, the metrics, Events and the commands' output are all made from this.
#[derive(Clone, Debug, Default)]
pub struct AuditResult {
    /// Worst first, with those that are ignored or not seen now.
    pub findings: Vec<Listed>,
    /// Mismatches above `info` that are seen, and have not lasted or are not confirmed yet. Worst first.
    pub unconfirmed: Vec<Finding>,
    /// Latest first.
    pub resolved: Vec<Finding>,
    /// What could not be read.
    pub gaps: Vec<Gap>,
    /// The most widespread first.
    pub not_judged: Vec<NotJudged>,
    /// What was read and compared, besides the nodes' ports.
    pub checked: Vec<CheckedTopic>,
    /// In the order of their names.
    pub not_ready_nodes: Vec<String>,
    /// The nodes that were to be audited.
    pub nodes: usize,
    /// Those with a usable report.
    pub audited: usize,
    /// Those of them that have a gap.
    pub read_in_part: usize,
    /// How long ago the Service rules of the node that has waited longest were read.
    pub oldest_check: SignedDuration,
    /// How long the waiting pods that are next in turn have not been judged.
    pub backlog: SignedDuration,
    /// What probes found lately.
    pub probes: Probes,
}

/// The findings of one group, worst first. It has at least one.
#[derive(Debug)]
pub struct Cause<'a>(Vec<&'a Listed>);

impl<'a> Cause<'a> {
    /// The `group` of its findings.
    pub fn group(&self) -> &'a str {
        &self.0[0].finding.group
    }

    /// Worst first.
    pub fn findings(&self) -> impl Iterator<Item = &'a Finding> {
        self.0.iter().map(|listed| &listed.finding)
    }

    /// What is wrong and how far it reaches, in one line.
    pub fn summary(&self) -> String {
        summarise(&self.0, &VictimFilter::default())
            .map_or_else(|| self.0[0].finding.summary.clone(), |group| group.summary)
    }
}

impl AuditResult {
    /// The findings that are not ignored.
    pub fn active(&self) -> impl Iterator<Item = &Finding> + Clone {
        self.findings.iter().map(|listed| &listed.finding).filter(|finding| finding.ignored_because.is_none())
    }

    /// The active findings, group by group.
    pub fn causes(&self) -> impl Iterator<Item = Cause<'_>> {
        let active = self.findings.iter().filter(|listed| listed.finding.ignored_because.is_none());
        by_group(active).into_iter().map(Cause)
    }

    /// How many of the audited nodes have no gap.
    pub fn read_in_full(&self) -> usize {
        self.audited.saturating_sub(self.read_in_part)
    }

    /// The findings against the scheduler that the waiting pods of `workload` show.
    pub(crate) fn accusations(&self, workload: &WorkloadName) -> impl Iterator<Item = &Finding> {
        let shown = self.findings.iter().filter(|listed| listed.workloads.contains(workload));
        let findings = shown.map(|listed| &listed.finding);
        findings.filter(|finding| matches!(finding.kind, Kind::SchedulerStalePorts | Kind::SchedulerStaleCache))
    }
}

pub(crate) fn worst_first(finding: &Finding) -> impl Ord + use<> {
    let port = finding.port.as_ref().map(|port| port.port());
    (std::cmp::Reverse(finding.severity), finding.kind, finding.node.clone(), port, finding.id.clone())
}
