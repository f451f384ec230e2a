//! Lays out the answer about one pod.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node, Pod, object::ObjectKind};
use portdrift_model::{
    API_VERSION, Finding, VictimFilter, printable,
    why::{Filter, Group, NodeVerdict, Why},
};
use portdrift_scheduling::{
    Cause, Fit, Message, Placement, device_class_resource, selects_namespaces, unchecked_volumes, unexplained,
    unmodelled,
};

use super::{advice, bound, conclusion::Conclusion, describe};
use crate::{
    AuditResult, coverage::reports::read_node, node::describe_mapping, scheduler::ghosts::ProbeReading, words::count,
};

const NODES_NAMED: usize = 5;

pub(super) fn document(
    cluster: &Cluster,
    audit: &AuditResult,
    pod: &Pod,
    fits: &Placement<'_>,
    conclusion: Conclusion,
    now: Timestamp,
) -> Why {
    let verdict = |fit: &Fit<'_>| NodeVerdict {
        node: fit.node.name.clone(),
        fits: fit.fits(),
        reasons: fit.failures.iter().map(|failure| describe::reason(failure, fit.node)).collect(),
        kernel: kernel_evidence(cluster, pod, fit.node, now),
    };
    let nodes: Vec<_> = fits.iter().map(verdict).collect();
    let doubt = cluster.missing(ObjectKind::Pod).map(|doubt| format!("Before you act on this: {doubt}."));
    let advice = doubt.into_iter().chain(advice::deprecated_labels(cluster, pod)).chain(conclusion.advice);
    Why {
        api_version: API_VERSION.to_owned(),
        pod: pod.reference(),
        verdict: conclusion.verdict,
        conclusion: printable(&conclusion.text),
        advice: advice.map(|line| printable(&line)).collect(),
        findings: bound_findings(cluster, audit, pod),
        kubelet: bound::kubelet_reasons(pod),
        scheduler_message: pod.refusal().map(|refusal| refusal.message.clone()),
        gates: pod.requirements.gates.clone(),
        not_checked: not_checked(cluster, pod, fits),
        probe: ProbeReading::of(cluster, &audit.probes, pod, fits).map(probe_lines).unwrap_or_default(),
        groups: groups(fits, &nodes),
        nodes,
    }
}

fn groups(fits: &[Fit<'_>], verdicts: &[NodeVerdict]) -> Vec<Group> {
    let mut groups: BTreeMap<Vec<(Filter, String)>, Group> = BTreeMap::new();
    // A few nodes fit on a screen with each one's own details.
    let is_small = fits.len() <= NODES_NAMED;
    for (fit, verdict) in fits.iter().zip(verdicts) {
        let mut key: Vec<_> = fit
            .failures
            .iter()
            .zip(&verdict.reasons)
            .map(|(failure, reason)| {
                (failure.filter(), if is_small { reason.detail.clone() } else { describe::gist(failure, fit.node) })
            })
            .collect();
        key.dedup();
        // What else is wrong with a node that the pod can never have is noise.
        let shown =
            if fit.failures.first().is_some_and(|first| first.cause() == Cause::NotPinned) { 1 } else { usize::MAX };
        key.truncate(shown);
        let reasons = || verdict.reasons.iter().take(shown).cloned().collect();
        let group = groups.entry(key).or_insert_with(|| Group { count: 0, nodes: Vec::new(), reasons: reasons() });
        group.count += 1;
        group.nodes.extend((group.count <= NODES_NAMED).then(|| verdict.node.clone()));
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.count));
    groups
}

fn bound_findings(cluster: &Cluster, audit: &AuditResult, pod: &Pod) -> Vec<Finding> {
    if pod.node.is_none() {
        return Vec::new();
    }
    let of_its_team = VictimFilter { namespaces: vec![pod.namespace().to_owned()], ..VictimFilter::default() };
    bound::findings(cluster, audit, pod).into_iter().map(|listed| listed.shown_for(&of_its_team)).collect()
}

fn kernel_evidence(cluster: &Cluster, pod: &Pod, node: &Node, now: Timestamp) -> Vec<String> {
    let Some(Ok(view)) = (!pod.requirements.ports.is_empty()).then(|| read_node(cluster, node, now)) else {
        return Vec::new();
    };
    let mut lines = Vec::new();
    for port in pod.requirements.ports.iter().map(|declared| declared.port).collect::<BTreeSet<_>>() {
        lines.extend(view.sockets_in_part(port).into_evidence().iter().map(|socket| view.describe_socket(socket)));
        lines.extend(view.mappings_in_part(port).into_evidence().iter().map(describe_mapping));
    }
    lines.iter().map(|line| printable(line)).collect()
}

fn not_checked(cluster: &Cluster, pod: &Pod, fits: &Placement<'_>) -> Vec<String> {
    let requirements = &pod.requirements;
    let lacks_namespaces = cluster.namespaces.is_empty() && selects_namespaces(cluster, pod);
    let of_the_pod = [
        (requirements.has_device_claims, "dynamic resource allocation: the pod's resourceClaims"),
        (lacks_namespaces, "namespace selectors, since the namespaces' labels are not known"),
    ];
    let mut items: Vec<_> =
        of_the_pod.into_iter().filter(|(applies, _)| *applies).map(|(_, item)| item.to_owned()).collect();
    items.extend(
        cluster
            .other_scheduler(pod)
            .map(|name| format!("the profile of the scheduler {name}; the default one is modelled")),
    );
    items.extend(unchecked_volumes(cluster, pod));
    items.extend(unmodelled(cluster, pod, fits));
    items.extend(device_class_resource(cluster, pod, fits).map(|name| format!("whether a DeviceClass serves {name}")));
    let message = pod.refusal().and_then(|refusal| Message::parse(&refusal.message)).unwrap_or_default();
    let others = unexplained(&message, fits).map(|(cause, _)| cause);
    items.extend(others.map(|cause| format!("the scheduler's reason \"{}\"", cause.words())));
    items.iter().map(|item| printable(item)).collect()
}

fn probe_lines(reading: ProbeReading<'_>) -> Vec<String> {
    let mut lines: Vec<_> = reading.ghosts.iter().map(|ghost| ghost.describe()).chain(reading.doubts).collect();
    if lines.is_empty() {
        lines.push("its cache agrees with the API server on nodes, ports and resources".to_owned());
    }
    let asked = format!("The scheduler was asked with {}", count(reading.probes, "probe"));
    lines.iter().map(|line| printable(&format!("{asked}: {line}."))).collect()
}
