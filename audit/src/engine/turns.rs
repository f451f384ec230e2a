//! Which scopes are audited in a step, and what each one's last audit could read.

use std::collections::{BTreeSet, HashMap, VecDeque};

use jiff::Timestamp;
use portdrift_cluster::Cluster;

use super::tracker::Tracker;
use crate::{output::Coverage, scope::Scope, waiting::waiting_workloads};

/// Time alone changes some verdicts, so every node is audited this often even if nothing on it changes.
const ROUND_SECONDS: usize = 15;
/// A small cluster can afford all its nodes each second.
const FEWEST_NODES_A_SECOND: usize = 50;
/// Judging a waiting pod tries it on every node, so workloads take turns within this many tries a second.
pub(super) const WORKLOAD_COST_A_SECOND: usize = 20_000;

#[derive(Debug)]
pub(super) struct LastAudit {
    pub coverage: Coverage,
    /// Since when the rules have doubted some object without a break.
    pub doubted_since: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub(super) struct Turns {
    /// Only the scopes that are audited, or have something to say.
    pub last_audits: HashMap<Scope, LastAudit>,
    nodes: Vec<String>,
    workloads: VecDeque<Scope>,
}

impl Turns {
    /// Every scope that exists or is remembered.
    pub fn all(&self, cluster: &Cluster, tracker: &Tracker) -> BTreeSet<Scope> {
        let nodes = cluster.nodes.keys().cloned().map(Scope::Node);
        nodes.chain(self.remembered(tracker).cloned()).chain(workload_scopes(cluster)).collect()
    }

    fn remembered<'a>(&'a self, tracker: &'a Tracker) -> impl Iterator<Item = &'a Scope> {
        tracker.by_scope.keys().chain(self.last_audits.keys())
    }

    /// This second's share of the nodes. It also begins the next round of workloads, once the last is over.
    pub fn begin_second(&mut self, cluster: &Cluster, tracker: &Tracker) -> Vec<Scope> {
        if self.workloads.is_empty() {
            let remembered = self.remembered(tracker).filter(|scope| scope.workload().is_some()).cloned();
            self.workloads = remembered.chain(workload_scopes(cluster)).collect::<BTreeSet<_>>().into_iter().collect();
        }
        if self.nodes.is_empty() {
            self.nodes = cluster.nodes.keys().cloned().collect();
        }
        let share = cluster.nodes.len().div_ceil(ROUND_SECONDS).max(FEWEST_NODES_A_SECOND);
        self.nodes.drain(self.nodes.len().saturating_sub(share)..).map(Scope::Node).collect()
    }

    pub fn next_workload(&mut self) -> Option<Scope> {
        self.workloads.pop_front()
    }

    /// Keeps what an audit could read, and says whether that changes what is shown.
    pub fn record(&mut self, scope: Scope, coverage: Coverage, now: Timestamp) -> bool {
        let before = self.last_audits.remove(&scope);
        let (gaps, audited) = before.as_ref().map_or((&[][..], false), |it| (&it.coverage.gaps, it.coverage.audited));
        let changed = coverage.gaps != gaps || coverage.audited != audited;
        let doubted_since =
            (!coverage.doubted.is_empty()).then(|| before.and_then(|it| it.doubted_since).unwrap_or(now));
        if coverage != Coverage::default() {
            self.last_audits.insert(scope, LastAudit { coverage, doubted_since });
        }
        changed
    }
}

fn workload_scopes(cluster: &Cluster) -> impl Iterator<Item = Scope> {
    waiting_workloads(cluster).into_iter().cloned().map(Scope::Workload)
}
