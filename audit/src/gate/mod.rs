//! What applying manifests would break. Their pods and Services replace their namesakes, and are judged together.

mod addresses;
mod change;
mod clash;
mod endpoints;
mod placing;
mod pods;
mod probes;
mod rivals;
mod rollout;
mod services;

use std::collections::BTreeSet;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Template};
use portdrift_model::Finding;

pub use self::change::Change;
use self::{change::Workload, placing::Placing, rivals::Rivals};
use crate::{
    AuditResult, Listed, cluster_gaps,
    coverage::reports::{note_gaps, read_node},
    engine::Settings,
    findings::output::RuleOutput,
    findings::result::worst_first,
    ignore::Acceptance,
};

/// The findings that `change` would cause. `cluster` is left as it would be afterwards.
pub fn judge(cluster: &mut Cluster, change: &Change, settings: &Settings, now: Timestamp) -> AuditResult {
    apply(cluster, change, settings, now, |_, _, _| {})
}

/// The same. `visit` sees each template with its findings, in a cluster that has none of that workload's pods.
pub(crate) fn apply(
    cluster: &mut Cluster,
    change: &Change,
    settings: &Settings,
    now: Timestamp,
    mut visit: impl FnMut(&Cluster, &Template, Vec<Finding>),
) -> AuditResult {
    let (mut out, mut result) = (RuleOutput::default(), AuditResult::default());
    for node in cluster.nodes.values() {
        let (view, mut of_node) = (read_node(cluster, node, now), RuleOutput::default());
        note_gaps(cluster, node, &view, now, &mut of_node);
        result.read_in_part += usize::from(view.is_ok() && !of_node.coverage.gaps.is_empty());
        result.gaps.extend(of_node.coverage.gaps);
        result.audited += usize::from(view.is_ok());
    }

    let workloads = Workload::retire_namesakes(cluster, change, now);
    endpoints::check(cluster, change, &workloads, &mut out);
    let new_ports = services::apply(cluster, change, &mut out);
    let mut rivals = Rivals::among(&workloads);
    for workload in &workloads {
        let (placing, told) = (Placing::of(cluster, workload), out.candidates.len());
        pods::check(cluster, workload, &placing, settings.baseline.as_ref(), now, &mut out);
        rivals.check(workload, &placing, &mut out);
        let findings = out.candidates[told..].iter().map(|it| Finding { since: now, ..it.finding.clone() });
        visit(cluster, workload.template, findings.collect());
        placing.pods(workload).into_iter().for_each(|pod| cluster.assume(pod, now));
    }
    services::check_nodes(cluster, &new_ports, settings.baseline.as_ref(), now, &mut out);

    let acceptance = Acceptance::new(&settings.ignore, cluster, now);
    let listed = out.candidates.into_iter().map(|candidate| {
        let finding = acceptance.apply(Finding { since: now, ..candidate.finding });
        Listed { finding, cause: candidate.cause, reach: candidate.reach, workloads: Vec::new(), closed_ports: None }
    });
    result.findings = listed.collect();
    result.findings.sort_by_cached_key(|listed| worst_first(&listed.finding));
    let gaps: BTreeSet<_> = result.gaps.drain(..).chain(out.coverage.gaps).chain(cluster_gaps(cluster)).collect();
    AuditResult { gaps: gaps.into_iter().collect(), nodes: cluster.nodes.len(), ..result }
}
