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

use super::{advice, bound, conclusion::Conclusion, describe, inputs::Inputs, nearest::is_repeat};
use crate::{
    AuditResult, coverage::reports::read_node, node::describe_mapping, scheduler::ghosts::ProbeReading, words::count,
};

const NODES_NAMED: usize = 5;

pub(super) fn document(inputs: Inputs<'_>, pod: &Pod, fits: &Placement<'_>, conclusion: Conclusion) -> Why {
    let Inputs { cluster, audit, now, .. } = inputs;
    let verdict = |fit: &Fit<'_>| NodeVerdict {
        node: fit.node.name.clone(),
        fits: fit.fits(),
        reasons: fit.failures.iter().map(|failure| describe::reason(failure, fit.node)).collect(),
        kernel: kernel_evidence(cluster, pod, fit.node, now),
    };
    let nodes: Vec<_> = fits.iter().map(verdict).collect();
    let is_placed_here = pod.node.is_none() && cluster.hidden_nodes().is_none();
    let doubt = cluster.missing(ObjectKind::Pod).filter(|_| is_placed_here);
    let doubt = doubt.map(|doubt| format!("Some pods were not seen, so this answer may be incomplete: {doubt}."));
    let advice = doubt.into_iter().chain(advice::deprecated_labels(cluster, pod)).chain(conclusion.advice);
    // Where else such a pod would fit says nothing about why it does not run.
    let is_stuck_on_node = pod.node.is_some() && !pod.uid.is_empty() && !bound::problems(inputs, pod).is_empty();
    Why {
        api_version: API_VERSION.to_owned(),
        pod: pod.reference(),
        verdict: conclusion.verdict,
        conclusion: printable(&conclusion.text),
        advice: advice.map(|line| printable(&line)).collect(),
        findings: bound_findings(cluster, audit, pod),
        kubelet: bound::kubelet_reasons(pod),
        events: bound::other_events(inputs, pod),
        scheduler_message: pod.refusal().map(|refusal| refusal.message.clone()),
        gates: pod.requirements.gates.clone(),
        not_checked: not_checked(inputs, pod, fits),
        probe: ProbeReading::of(cluster, &audit.probes, pod, fits).map(probe_lines).unwrap_or_default(),
        groups: if is_stuck_on_node { Vec::new() } else { groups(fits, &nodes) },
        nodes,
    }
}

fn groups(fits: &[Fit<'_>], verdicts: &[NodeVerdict]) -> Vec<Group> {
    let mut groups: BTreeMap<Vec<(Filter, String)>, Group> = BTreeMap::new();
    // A few nodes fit on a screen with each one's own details.
    let is_small = fits.len() <= NODES_NAMED;
    for (fit, verdict) in fits.iter().zip(verdicts) {
        let told = || fit.failures.iter().zip(&verdict.reasons).filter(|(failure, _)| !is_repeat(fit, failure));
        let mut key: Vec<_> = told()
            .map(|(failure, reason)| {
                (failure.filter(), if is_small { reason.detail.clone() } else { describe::gist(failure, fit.node) })
            })
            .collect();
        key.dedup();
        // What else is wrong with a node that the pod can never have is noise.
        let shown =
            if fit.failures.first().is_some_and(|first| first.cause() == Cause::NotPinned) { 1 } else { usize::MAX };
        key.truncate(shown);
        let reasons = || told().take(shown).map(|(_, reason)| reason.clone()).collect();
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

fn not_checked(inputs: Inputs<'_>, pod: &Pod, fits: &Placement<'_>) -> Vec<String> {
    let cluster = inputs.cluster;
    let mut items = match cluster.hidden_nodes() {
        Some(reason) if pod.node.is_some() => {
            vec![format!("the state of its node, and portdrift's findings there: {reason}")]
        }
        Some(reason) => {
            vec![format!("which nodes refuse the pod and why, and whether the scheduler runs and is right: {reason}")]
        }
        None => unchecked_placement(cluster, pod, fits),
    };
    let needs_events = !pod.ready && pod.refusal().is_none();
    items.extend(
        inputs.symptoms.unread_events.iter().filter(|_| needs_events).map(|reason| format!("its Events: {reason}")),
    );
    items.iter().map(|item| printable(item)).collect()
}

fn unchecked_placement(cluster: &Cluster, pod: &Pod, fits: &Placement<'_>) -> Vec<String> {
    let requirements = &pod.requirements;
    let lacks_namespaces = cluster.namespaces.is_empty() && selects_namespaces(cluster, pod);
    let of_the_pod = [
        (requirements.has_device_claims, "dynamic resource allocation: the pod's resourceClaims"),
        (lacks_namespaces, "namespace selectors, because the namespaces' labels are not known"),
    ];
    let mut items: Vec<_> =
        of_the_pod.into_iter().filter(|(applies, _)| *applies).map(|(_, item)| item.to_owned()).collect();
    items.extend(
        cluster
            .other_scheduler(pod)
            .map(|name| format!("the filters of the scheduler {name}; portdrift applied the default ones")),
    );
    items.extend(unchecked_volumes(cluster, pod));
    items.extend(unmodelled(cluster, pod, fits));
    items
        .extend(device_class_resource(cluster, pod, fits).map(|name| format!("whether a DeviceClass provides {name}")));
    let message = pod.refusal().and_then(|refusal| Message::parse(&refusal.message)).unwrap_or_default();
    let others = unexplained(&message, fits).map(|(cause, _)| cause);
    items.extend(others.map(|cause| format!("the scheduler's reason \"{}\"", cause.words())));
    items
}

fn probe_lines(reading: ProbeReading<'_>) -> Vec<String> {
    let mut lines: Vec<_> = reading.ghosts.iter().map(|ghost| ghost.describe()).chain(reading.doubts).collect();
    if lines.is_empty() {
        lines.push("its cache agrees with the API server on nodes, ports and resources".to_owned());
    }
    let asked = format!("The scheduler was asked with {}", count(reading.probes, "probe"));
    lines.iter().map(|line| printable(&format!("{asked}: {line}."))).collect()
}
