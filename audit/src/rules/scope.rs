//! Runs the rules on one node or one workload.

use std::fmt::Display;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node, Query, WorkloadName, object::ObjectKind};
use portdrift_model::Kind;
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::{
    coverage::api_objects::{all_listed, cache_is_live},
    coverage::reports::{note_gaps, read_node},
    coverage::topics::note_cluster_topics,
    coverage::unknown::{Checked, Read, Subjects, Unknown, gap},
    findings::candidate::{Candidate, Confirmation},
    findings::output::RuleOutput,
    ignore::{IGNORE_ANNOTATION, misspelt_kinds},
    node::NodeView,
    rules::knowledge::{Knowledge, Mode},
    rules::{Rule, rules_of},
    scheduler::waiting::{RefusedPods, Waiting},
};

/// The part of a cluster that is audited in one go. Its cost does not depend on other nodes' reports.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Scope {
    /// Services, and what different nodes have in common. It is first, so its account of a finding is the one shown.
    Cluster,
    /// A node, with its pods and its report.
    Node(String),
    /// A workload's waiting pods.
    Workload(WorkloadName),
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
            note_cluster_topics(cluster, &mut out.coverage);
            for service in cluster.services.values().chain(cluster.internal_services.values()) {
                note_misspelt_kinds(service.annotations.get(IGNORE_ANNOTATION), &service.reference, None, &mut out);
            }
            for (kind, rule) in rules() {
                if let Rule::Cluster(check) = rule {
                    out.for_kind(kind, |out| check(cluster, known, now, out));
                }
            }
        }
        Scope::Workload(workload) => out.on(
            || Subjects::All,
            |out| {
                all_listed(cluster, ObjectKind::Node)?;
                audit_workload(&refused.judge(known.probes, workload, now), out)
            },
        ),
    }
    // What is present is confirmed by a fresh read. What is absent would rest on the stale cache alone.
    out.if_read(cache_is_live(cluster));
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
    view: &Read<NodeView<'_>>,
    known: &Knowledge<'_>,
    now: Timestamp,
    out: &mut RuleOutput,
) {
    note_gaps(cluster, node, view, now, out);
    for pod in cluster.pods.on(&node.name) {
        note_misspelt_kinds(pod.annotation(IGNORE_ANNOTATION), pod, Some(&node.name), out);
    }
    let pods = || cluster.pods.active_on(&node.name).map(|pod| pod.uid.to_string()).collect();
    for (kind, rule) in rules() {
        let with_view = |out: &mut RuleOutput, check: &dyn Fn(&NodeView<'_>, &mut RuleOutput) -> Checked| match view {
            Ok(view) => out.for_kind(kind, |out| check(view, out)),
            Err(gap) => out.for_kind(kind, |out| {
                out.on(|| Subjects::Scanned { pods: pods() }, |_| Err(gap.clone().into()));
                Ok(())
            }),
        };
        match (rule, known.baseline) {
            (Rule::Node(check), _) => out.for_kind(kind, |out| check(cluster, node, now, out)),
            (Rule::NodeWith(check), _) => out.for_kind(kind, |out| check(cluster, node, known, now, out)),
            (Rule::Scan(check), _) => with_view(out, check),
            (Rule::ScanWith(check), _) => with_view(out, &|view, out| check(view, known, out)),
            (Rule::Baseline(check), Some(baseline)) => with_view(out, &|view, out| check(view, baseline, out)),
            (Rule::Baseline(_), None) | (Rule::Workload(_) | Rule::Cluster(_), _) => {}
        }
    }
    for candidate in out.candidates.iter_mut().filter(|it| it.confirmation == Confirmation::Scan) {
        // The machine may be dead, and its report old.
        if node.ready.is_none() {
            candidate.confirmation = Confirmation::AnsweredScan;
        }
    }
}

fn note_misspelt_kinds(annotation: Option<&str>, object: &impl Display, node: Option<&str>, out: &mut RuleOutput) {
    for word in annotation.into_iter().flat_map(misspelt_kinds) {
        let reason = format!("{IGNORE_ANNOTATION} of {object} names {word:?}, which is no kind of finding");
        out.gap(gap(node, "api", &reason));
    }
}

fn audit_workload(waiting: &Waiting<'_>, out: &mut RuleOutput) -> Checked {
    out.cost = waiting.cost;
    for (kind, rule) in rules() {
        if let Rule::Workload(check) = rule {
            out.for_kind(kind, |out| check(waiting, out));
        }
    }
    let Some((pod, why)) = waiting.unjudged else { return Ok(()) };
    let gap = gap(None, "scheduler", &format!("a waiting pod of {} is not judged, because {why}", pod.workload));
    // Another scheduler's pods have a gap of their own, and a workload with a finding has its answer.
    let is_ours = !pod.requirements.ports.is_empty() && waiting.cluster.other_scheduler(pod).is_none();
    Err(Unknown::listed_if(is_ours && out.candidates.is_empty(), gap))
}
