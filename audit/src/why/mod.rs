//! Explains where a pod fits, and whether the scheduler is right about it.

mod advice;
mod conclusion;
mod describe;

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node, Pod, Template, object::ObjectKind};
use portdrift_model::{
    API_VERSION, PodRef, printable,
    why::{Filter, Group, NodeVerdict, Why},
};
use portdrift_scheduling::{Cause, Fit, Message, Placer, device_class_resource, selects_namespaces, unmodelled};

use self::conclusion::Conclusion;
use crate::{AuditResult, coverage::read_node, ghosts::ProbeReading, mapping_owner::describe_mapping, words::count};

const NODES_NAMED: usize = 5;

/// For a pod of the cluster. `None` when there is no such pod.
pub fn why(cluster: &Cluster, audit: &AuditResult, pod: &PodRef, now: Timestamp) -> Option<Why> {
    let pod = cluster.pod(pod, None)?;
    let fits = Placer::new(cluster, pod).all_nodes();
    let conclusion = match (&pod.node, pod.refusal()) {
        (Some(node), _) => conclusion::of_bound(pod, node, &fits),
        (None, Some(_)) => conclusion::of_refused(cluster, audit, pod, &fits, now),
        (None, None) => conclusion::of_untried(cluster, pod, &fits),
    };
    Some(document(cluster, audit, pod, &fits, conclusion, now))
}

/// For a manifest that has not been applied.
pub fn why_template(cluster: &Cluster, audit: &AuditResult, template: &Template, now: Timestamp) -> Why {
    let pod = &template.pod;
    let fits = Placer::new(cluster, pod).obeying_node_name().all_nodes();
    let mut conclusion = conclusion::of_untried(cluster, pod, &fits);
    let holders = || fits.iter().flat_map(|fit| &fit.failures).filter_map(|failure| failure.port_holder());
    let own = holders().filter(|(_, holder)| holder.workload == pod.workload).count();
    let places = fits.iter().filter(|fit| fit.fits()).count() + own;
    if !pod.requirements.ports.is_empty() && (1..template.replicas as usize).contains(&places) {
        let shortfall = format!(
            "A host port allows one replica on a node, so only {places} of the {} replicas can run.",
            template.replicas
        );
        conclusion.advice.push(shortfall);
    }
    if own > 0 {
        conclusion.advice.push(format!(
            "{} already runs and holds its own ports. An update needs its old pods to stop first.",
            pod.workload
        ));
    }
    let mut why = document(cluster, audit, pod, &fits, conclusion, now);
    why.not_checked.extend(template.unresolved.iter().cloned());
    why
}

fn document(
    cluster: &Cluster,
    audit: &AuditResult,
    pod: &Pod,
    fits: &[Fit<'_>],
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

fn kernel_evidence(cluster: &Cluster, pod: &Pod, node: &Node, now: Timestamp) -> Vec<String> {
    let Some(Ok(view)) = (!pod.requirements.ports.is_empty()).then(|| read_node(cluster, node, now)) else {
        return Vec::new();
    };
    let scan = view.scan;
    let sockets =
        scan.listeners.iter().filter(|socket| pod.declares(socket.port)).map(|socket| view.describe_socket(socket));
    let mappings = scan.mappings.iter().filter(|mapping| pod.declares(mapping.port)).map(describe_mapping);
    sockets.chain(mappings).map(|line| printable(&line)).collect()
}

fn not_checked(cluster: &Cluster, pod: &Pod, fits: &[Fit<'_>]) -> Vec<String> {
    let requirements = &pod.requirements;
    let lacks_namespaces = cluster.namespaces.is_empty() && selects_namespaces(cluster, pod);
    let of_the_pod = [
        (requirements.has_volumes, "volumes: their binding, zones and attachment limits"),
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
    items.extend(unmodelled(cluster, pod, fits));
    items.extend(device_class_resource(cluster, pod, fits).map(|name| format!("whether a DeviceClass serves {name}")));
    let message = pod.refusal().and_then(|refusal| Message::parse(&refusal.message)).unwrap_or_default();
    let others = message.counts.keys().filter(|cause| matches!(cause, Cause::Other(_)));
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
