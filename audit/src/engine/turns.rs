//! Which scopes are audited in a step, and what each one's last audit could read.

use std::collections::{BTreeSet, HashMap, VecDeque};

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Pod};

use super::tracker::Tracker;
use crate::{findings::output::Coverage, rules::scope::Scope, scheduler::waiting::waiting_workloads};

/// Time alone changes some verdicts, so every node is audited this often even if nothing on it changes.
const ROUND_SECONDS: usize = 15;
/// A small cluster can afford all its nodes each second.
const FEWEST_NODES_A_SECOND: usize = 50;
/// Judging a waiting pod tries it on every node, so workloads take turns within this many tries a second.
pub(super) const WORKLOAD_COST_A_SECOND: usize = 20_000;

/// So few cannot keep the round from going on.
const MOST_OVERTAKING: usize = 3;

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
    /// When the round of `workloads` began, and when new refusals were last put before it.
    round_began: Timestamp,
    last_look: Timestamp,
    next_cluster_audit: Timestamp,
}

impl Turns {
    /// Every scope that exists or is remembered.
    pub fn all(&self, cluster: &Cluster, tracker: &Tracker) -> BTreeSet<Scope> {
        let nodes = cluster.nodes.keys().cloned().map(Scope::Node);
        nodes.chain(self.remembered(tracker).cloned()).chain(workload_scopes(cluster)).chain([Scope::Cluster]).collect()
    }

    fn remembered<'a>(&'a self, tracker: &'a Tracker) -> impl Iterator<Item = &'a Scope> {
        tracker.by_scope.keys().chain(self.last_audits.keys())
    }

    /// This second's share of the nodes. It also begins the next round of workloads, once the last is over.
    pub fn begin_second(&mut self, cluster: &Cluster, tracker: &Tracker, now: Timestamp) -> Vec<Scope> {
        if self.workloads.is_empty() {
            self.round_began = now;
            let mut gone: BTreeSet<_> =
                self.remembered(tracker).filter(|it| it.workload().is_some()).cloned().collect();
            self.workloads = workload_scopes(cluster).inspect(|scope| _ = gone.remove(scope)).collect();
            self.workloads.extend(gone);
        } else {
            // What is new goes before a long round. A time in the API is cut to the second.
            let is_new =
                |pod: &&Pod| pod.refusal().is_some_and(|it| self.last_look.duration_since(it.at).as_secs() < 2);
            let new: BTreeSet<_> =
                cluster.pods.unbound().filter(is_new).map(|pod| &*pod.workload).take(MOST_OVERTAKING).collect();
            new.into_iter().for_each(|workload| self.workloads.push_front(Scope::Workload(workload.clone())));
        }
        self.last_look = now;
        if self.nodes.is_empty() {
            self.nodes = cluster.nodes.keys().cloned().collect();
        }
        let share = cluster.nodes.len().div_ceil(ROUND_SECONDS).max(FEWEST_NODES_A_SECOND);
        let nodes = self.nodes.drain(self.nodes.len().saturating_sub(share)..).map(Scope::Node);
        let is_cluster_due = self.next_cluster_audit <= now;
        if is_cluster_due {
            // It reads every pod, so it comes round as often as a node does.
            self.next_cluster_audit = now + SignedDuration::from_secs((cluster.nodes.len() / share) as i64);
        }
        nodes.chain(is_cluster_due.then_some(Scope::Cluster)).collect()
    }

    /// The nodes that are asked in turn for what their agents do not write unasked: all that have a usable report.
    pub fn taking_turns(&self) -> impl Iterator<Item = &String> {
        self.last_audits.iter().filter(|(_, last)| last.coverage.audited).filter_map(|(scope, _)| scope.node())
    }

    /// The nodes whose routes to other nodes are in doubt, each with the ranges to follow.
    pub fn ranges_in_question(&self) -> impl Iterator<Item = (&String, &Vec<IpNet>)> {
        self.last_audits.get(&Scope::Cluster).into_iter().flat_map(|last| &last.coverage.ranges_in_question)
    }

    /// How long the workloads that are still to be judged in this round have waited.
    pub fn backlog(&self, now: Timestamp) -> SignedDuration {
        if self.workloads.is_empty() { SignedDuration::ZERO } else { now.duration_since(self.round_began) }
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
