//! The findings that concern a bound pod.

use portdrift_cluster::{Cluster, Pod};
use portdrift_model::{Finding, Severity, Victim};

use crate::{AuditResult, Listed};

/// Those that hurt the pod or a Service in front of it, and those that it causes. Worst first.
pub(in crate::why) fn findings<'a>(cluster: &Cluster, audit: &'a AuditResult, pod: &Pod) -> Vec<&'a Listed> {
    let has_part = |victim: &Victim| names(victim, pod) || is_in_front(cluster, victim, pod);
    let active = audit.findings.iter().filter(|listed| listed.finding.ignored_because.is_none());
    active.filter(|listed| listed.finding.open_victims().any(has_part)).collect()
}

/// The worst finding above `info` that hurts the pod itself.
pub(in crate::why) fn worst_harm<'a>(audit: &'a AuditResult, pod: &Pod) -> Option<&'a Finding> {
    let is_hurt = |victim: &Victim| names(victim, pod) && !victim.is_cause && victim.severity > Severity::Info;
    audit.active().find(|finding| finding.open_victims().any(is_hurt))
}

fn names(victim: &Victim, pod: &Pod) -> bool {
    victim.pod.as_ref().is_some_and(|named| pod.is_named(&named.namespace, &named.name))
}

/// A victim that names a pod too is about that endpoint alone.
fn is_in_front(cluster: &Cluster, victim: &Victim, pod: &Pod) -> bool {
    let service = victim.service.as_ref().filter(|it| victim.pod.is_none() && it.namespace == pod.namespace());
    service.and_then(|it| cluster.any_service(&it.to_string())).is_some_and(|service| service.selects(pod))
}
