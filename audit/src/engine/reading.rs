//! What the engine's caller reads between steps.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::Cluster;
use portdrift_model::{
    Confidence, Finding, Severity,
    drift::{CheckedTopic, Gap, NotJudged},
    printable,
};

use super::{Engine, Focus, Mode, entry::Entry};
use crate::{
    AuditResult, coverage::api_objects::cache_is_live, coverage::reports::cluster_gaps, coverage::unknown::gap,
    findings::candidate::Confirmation, findings::output::Coverage, findings::result::worst_first, ignore::Acceptance,
};

/// Each pod's link can have a program of its own, so the list has an end.
const MOST_NOT_JUDGED: usize = 20;

impl Engine {
    /// What is established now.
    pub fn result(&self, cluster: &Cluster, now: Timestamp) -> AuditResult {
        let acceptance = Acceptance::new(&self.settings.ignore, cluster, now);
        let list = |entry: &Entry| {
            let mut listed = entry.listed();
            listed.finding = acceptance.apply(listed.finding);
            if !self.settings.can_scan && entry.candidate.confirmation != Confirmation::Probe {
                listed.finding.confidence = Confidence::Suspected;
            }
            listed
        };
        let mut findings: Vec<_> = self.tracker.published().map(list).collect();
        findings.sort_by_cached_key(|listed| worst_first(&listed.finding));

        let backlog = self.turns.backlog(now);
        let coverages = || self.turns.last_audits.values().map(|last| &last.coverage);
        let hiding = findings.iter().filter_map(|listed| listed.finding.not_seen.as_ref()).map(|it| &it.gap);
        // A command ends when a candidate goes out of sight, and must say that it could not tell.
        let is_undecided = |entry: &&Entry| self.settings.mode == Mode::Command && !entry.is_present();
        let undecided =
            self.tracker.entries.values().filter(is_undecided).flat_map(|entry| entry.scopes.values().flatten());
        let gaps = coverages().flat_map(|coverage| &coverage.gaps).chain(hiding).chain(undecided).chain(&self.failures);
        let gaps: BTreeSet<_> = gaps
            .cloned()
            .chain(cluster_gaps(cluster))
            .chain(backlog_gap(backlog).filter(|_| self.settings.mode == Mode::Watch))
            .collect();
        // While a cache is not live, a node's last audit says nothing about the present.
        let is_live = cache_is_live(cluster).is_ok();
        let audited = self.turns.last_audits.iter().filter(|(_, last)| is_live && last.coverage.audited);
        let audited = audited.filter_map(|(scope, _)| scope.node());
        let nodes_with_gap: BTreeSet<_> = gaps.iter().filter_map(|gap| gap.node.as_ref()).collect();
        let checks = self.turns.taking_turns().filter_map(|node| cluster.reports.get(node)?.checked);

        let candidates = self.tracker.candidates().filter(|entry| {
            entry.candidate.finding.severity > Severity::Info && !entry.candidate.timing.is_told_by_gap
        });
        let unconfirmed = candidates.map(|entry| acceptance.apply(entry.finding()));
        let is_alarming = |finding: &Finding| finding.ignored_because.is_none() && finding.severity > Severity::Info;
        let is_open = |finding: &&Finding| self.tracker.entries.get(&finding.id).is_some_and(|it| it.is_published);
        let mut unconfirmed: Vec<_> = unconfirmed.filter(is_alarming).collect();
        unconfirmed.sort_by_cached_key(worst_first);
        let by_scope = || self.turns.last_audits.iter().map(|(scope, last)| (scope.node().is_some(), &last.coverage));
        let not_judged = count_nodes(by_scope(), |coverage| &coverage.not_judged);
        let checked = count_nodes(by_scope().filter(|_| is_live), |coverage| &coverage.checked);
        let not_ready = cluster.nodes.values().filter(|node| node.ready != Some(true));
        AuditResult {
            findings,
            unconfirmed,
            resolved: self.tracker.resolved.iter().filter(|finding| !is_open(finding)).cloned().collect(),
            not_judged: most_widespread(not_judged),
            checked: checked.into_iter().map(|(&what, nodes)| CheckedTopic { what, nodes }).collect(),
            not_ready_nodes: not_ready.map(|node| node.name.clone()).collect(),
            gaps: gaps.iter().cloned().collect(),
            nodes: if let Focus::Node(_) = self.settings.focus { 1 } else { cluster.nodes.len() },
            audited: audited.clone().count(),
            read_in_part: audited.filter(|node| nodes_with_gap.contains(node)).count(),
            oldest_check: checks.min().map(|oldest| now.duration_since(oldest)).unwrap_or_default(),
            backlog,
            probes: self.probes.clone(),
        }
    }

    /// Whether a finding or a gap has changed since the last call.
    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.tracker.changed)
    }

    /// Whether an action is under way, so that an early next step may have an answer to take.
    pub fn is_busy(&self) -> bool {
        self.queue.is_busy()
    }

    /// Whether a command still waits for its first scans.
    pub fn is_scanning(&self) -> bool {
        !self.first_look.has_ended()
    }

    /// Whether a command has its answer: all that its first scans showed is confirmed or gone, or cannot be soon.
    pub fn is_settled(&self, now: Timestamp) -> bool {
        let can_be_confirmed =
            |entry: &&Entry| self.settings.can_scan || entry.candidate.confirmation != Confirmation::AnsweredScan;
        let mut candidates = self.tracker.candidates().filter(can_be_confirmed);
        self.first_look.has_ended() && !candidates.any(|entry| self.first_look.awaits(entry, self.settings.grace, now))
    }

    /// The ids of all that is not absent, published or not.
    pub fn open_ids(&self) -> BTreeSet<String> {
        self.tracker.entries.iter().filter(|(_, entry)| !entry.scopes.is_empty()).map(|(id, _)| id.clone()).collect()
    }
}

fn backlog_gap(backlog: SignedDuration) -> Option<Gap> {
    let reason = "so many pods wait for different reasons that some have not been judged for over 30 seconds";
    (backlog.as_secs() > 30).then(|| gap(None, "scheduler", reason))
}

/// How many nodes have each of the `items`. `audits` says of each coverage whether it is that of a node.
fn count_nodes<'a, List: IntoIterator<Item: Ord>>(
    audits: impl Iterator<Item = (bool, &'a Coverage)>,
    items: impl Fn(&'a Coverage) -> List,
) -> BTreeMap<List::Item, usize> {
    let mut counts = BTreeMap::new();
    for (is_node, coverage) in audits {
        items(coverage).into_iter().for_each(|item| *counts.entry(item).or_default() += usize::from(is_node));
    }
    counts
}

fn most_widespread(counts: BTreeMap<&String, usize>) -> Vec<NotJudged> {
    let mut all: Vec<_> = counts.into_iter().collect();
    all.sort_by_key(|(_, nodes)| Reverse(*nodes));
    all.into_iter().take(MOST_NOT_JUDGED).map(|(what, nodes)| NotJudged { what: printable(what), nodes }).collect()
}
