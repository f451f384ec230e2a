//! Runs the rules on one node or one workload.

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node, Query, Unread, WorkloadName, object::ObjectKind};
use portdrift_model::{Kind, drift::Gap};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::{
    candidate::{Candidate, Confirmation},
    coverage::{note_gaps, read_node},
    ignore::{IGNORE_ANNOTATION, misspelt_kinds},
    knowledge::{Knowledge, Mode},
    node_view::NodeView,
    output::{RuleOutput, Subjects, gap},
    rules::{Rule, rules_of},
    waiting::{RefusedPods, Waiting},
};

/// The part of a cluster that is audited in one go. Its cost does not depend on other nodes' reports.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Scope {
    /// A node, with its pods and its report.
    Node(String),
    /// A workload's waiting pods.
    Workload(WorkloadName),
    /// Services, and what pods of different nodes have in common.
    Cluster,
}

impl Scope {
    pub fn node(&self) -> Option<&String> {
        if let Self::Node(node) = self { Some(node) } else { None }
    }

    pub fn workload(&self) -> Option<&WorkloadName> {
        if let Self::Workload(workload) = self { Some(workload) } else { None }
    }
}

/// The objects that describe a node, apart from its report.
pub(crate) fn node_queries(node: &str) -> [Query; 2] {
    [Query::object(ObjectKind::Node, "", node), Query::PodsOn(node.to_owned())]
}

/// Runs every rule that concerns `scope`. In one that no longer exists, everything is absent.
pub(crate) fn audit(
    cluster: &Cluster,
    refused: &RefusedPods<'_>,
    known: &Knowledge<'_>,
    scope: &Scope,
    now: Timestamp,
) -> RuleOutput {
    let mut out = RuleOutput::default();
    match scope {
        Scope::Node(name) => {
            if let Some(node) = cluster.nodes.get(name) {
                audit_node(cluster, node, &read_node(cluster, node, now), known, now, &mut out);
            }
        }
        Scope::Cluster => {
            for (kind, rule) in rules() {
                if let Rule::Cluster(check) = rule {
                    out.for_kind(kind, |out| check(cluster, known, now, out));
                }
            }
        }
        Scope::Workload(workload) => match cluster.missing(ObjectKind::Node) {
            Some(reason) => out.unknown(Subjects::All, gap(None, "api", reason)),
            None => audit_workload(&refused.judge(known.probes, workload, now), &mut out),
        },
    }
    // What is present is confirmed by a fresh read. What is absent would rest on the stale cache alone.
    for kind in [ObjectKind::Node, ObjectKind::Pod, ObjectKind::PortReport] {
        if let Some(Unread::Stale(reason)) = cluster.unread.get(&kind) {
            out.unknown(Subjects::All, gap(None, "api", reason));
        }
    }
    out
}

/// What the last report of a node shows, though its agent may be gone.
pub(crate) fn last_known(cluster: &Cluster, node: &Node, now: Timestamp) -> Vec<Candidate> {
    let mut out = RuleOutput::default();
    audit_node(
        cluster,
        node,
        &NodeView::of_last_report(cluster, node, now),
        &Knowledge::none(Mode::File),
        now,
        &mut out,
    );
    out.candidates
}

fn rules() -> impl Iterator<Item = (Kind, &'static Rule)> {
    Kind::VARIANTS.iter().flat_map(|&kind| rules_of(kind).iter().map(move |rule| (kind, rule)))
}

fn audit_node(
    cluster: &Cluster,
    node: &Node,
    view: &Result<NodeView<'_>, Gap>,
    known: &Knowledge<'_>,
    now: Timestamp,
    out: &mut RuleOutput,
) {
    note_gaps(cluster, node, view, now, out);
    for pod in cluster.pods.on(&node.name) {
        for word in pod.annotation(IGNORE_ANNOTATION).into_iter().flat_map(misspelt_kinds) {
            let reason = format!("{IGNORE_ANNOTATION} of {pod} names {word:?}, which is no kind of finding");
            out.gap(gap(Some(&node.name), "api", &reason));
        }
    }
    let pods = || cluster.pods.active_on(&node.name).map(|pod| pod.uid.to_string()).collect();
    for (kind, rule) in rules() {
        out.for_kind(kind, |out| match (rule, view) {
            (Rule::Node(check), _) => check(cluster, node, now, out),
            (Rule::Scan(check), Ok(view)) => check(view, out),
            (Rule::NodeWith(check), _) => check(cluster, node, known, now, out),
            (Rule::ScanWith(check), Ok(view)) => check(view, known, out),
            (Rule::Baseline(_), _) if known.baseline.is_none() => {}
            (Rule::Baseline(check), Ok(view)) => known.baseline.into_iter().for_each(|it| check(view, it, out)),
            (Rule::Scan(_) | Rule::ScanWith(_) | Rule::Baseline(_), Err(gap)) => {
                out.unknown(Subjects::Scanned { pods: pods() }, gap.clone())
            }
            (Rule::Workload(_) | Rule::Cluster(_), _) => {}
        });
    }
    for candidate in out.candidates.iter_mut().filter(|it| it.confirmation == Confirmation::Scan) {
        // The machine may be dead, and its report old.
        if node.ready.is_none() {
            candidate.confirmation = Confirmation::AnsweredScan;
        }
    }
}

fn audit_workload(waiting: &Waiting<'_>, out: &mut RuleOutput) {
    out.cost = waiting.cost;
    for (kind, rule) in rules() {
        if let Rule::Workload(check) = rule {
            out.for_kind(kind, |out| check(waiting, out));
        }
    }
    if let Some((pod, why)) = waiting.unjudged {
        let gap = gap(None, "scheduler", &format!("a waiting pod of {} is not judged, because {why}", pod.workload));
        // Another scheduler's pods have a gap of their own, and a workload with a finding has its answer.
        if out.candidates.is_empty()
            && !pod.requirements.ports.is_empty()
            && waiting.cluster.other_scheduler(pod).is_none()
        {
            out.gap(gap.clone());
        }
        out.unknown(Subjects::All, gap);
    }
}
