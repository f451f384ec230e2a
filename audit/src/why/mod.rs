//! Explains where a pod fits, and whether the scheduler is right about it.

mod advice;
mod conclusion;
mod describe;

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use portdrift_model::{
    API_VERSION, PodRef, printable,
    why::{Filter, Group, NodeVerdict, Why},
};

use self::conclusion::Conclusion;
use crate::{
    cluster::{Cluster, Node, Pod, Template},
    node_view::{NodeView, describe_mapping},
    rules::confirmed_ghosts,
    scheduling::{Cause, Fit, Message, Placer, selects_namespaces},
    words::count,
};

const NODES_NAMED: usize = 5;

/// For a pod of the cluster. `None` when there is no such pod.
pub fn why(cluster: &Cluster, pod: &PodRef, now: Timestamp) -> Option<Why> {
    let pod = cluster.pod(pod, None)?;
    let fits = Placer::new(cluster, pod).all_nodes();
    let conclusion = match (&pod.node, pod.refusal()) {
        (Some(node), _) => conclusion::of_bound(pod, node, &fits),
        (None, Some(_)) => conclusion::of_refused(cluster, pod, &fits, now),
        (None, None) => conclusion::of_untried(cluster, pod, &fits),
    };
    Some(document(cluster, pod, &fits, conclusion, now))
}

/// For a manifest that has not been applied.
pub fn why_template(cluster: &Cluster, template: &Template, now: Timestamp) -> Why {
    let pod = &template.pod;
    let fits = Placer::new(cluster, pod).obeying_node_name().all_nodes();
    let mut conclusion = conclusion::of_untried(cluster, pod, &fits);
    let holders = || fits.iter().flat_map(|fit| &fit.obstacles).filter_map(|obstacle| obstacle.port_holder());
    let own = holders().filter(|(_, holder)| holder.workload == pod.workload).count();
    let room = fits.iter().filter(|fit| fit.fits()).count() + own;
    if !pod.needs.ports.is_empty() && (1..template.replicas as usize).contains(&room) {
        let shortfall = format!(
            "A host port allows one replica on a node, so only {room} of the {} replicas can run.",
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
    let mut why = document(cluster, pod, &fits, conclusion, now);
    why.not_checked.extend(template.unresolved.iter().cloned());
    why
}

fn document(cluster: &Cluster, pod: &Pod, fits: &[Fit<'_>], conclusion: Conclusion, now: Timestamp) -> Why {
    let verdict = |fit: &Fit<'_>| NodeVerdict {
        node: fit.node.name.clone(),
        fits: fit.fits(),
        reasons: fit.obstacles.iter().map(|obstacle| describe::reason(obstacle, fit.node)).collect(),
        kernel: kernel_evidence(cluster, pod, fit.node, now),
    };
    let nodes: Vec<_> = fits.iter().map(verdict).collect();
    let doubt = cluster.doubt_about_pods().map(|doubt| format!("Before you act on this: {doubt}."));
    let advice = doubt.into_iter().chain(advice::deprecated_labels(cluster, pod)).chain(conclusion.advice);
    Why {
        api_version: API_VERSION.to_owned(),
        pod: pod.reference(),
        verdict: conclusion.verdict,
        conclusion: printable(&conclusion.text),
        advice: advice.map(|line| printable(&line)).collect(),
        scheduler_message: pod.refusal().map(|refusal| refusal.message.clone()),
        gates: pod.needs.gates.clone(),
        not_checked: not_checked(cluster, pod),
        probe: probe_lines(cluster, pod, fits),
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
            .obstacles
            .iter()
            .zip(&verdict.reasons)
            .map(|(obstacle, reason)| {
                (obstacle.filter(), if is_small { reason.detail.clone() } else { describe::gist(obstacle, fit.node) })
            })
            .collect();
        key.dedup();
        // What else is wrong with a node that the pod can never have is noise.
        let shown =
            if fit.obstacles.first().is_some_and(|first| first.cause() == Cause::NotPinned) { 1 } else { usize::MAX };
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
    let Some(scan) = cluster.scan(&node.name).filter(|_| !pod.needs.ports.is_empty()) else { return Vec::new() };
    let view = NodeView::new(cluster, node, scan, now);
    let sockets =
        scan.listeners.iter().filter(|socket| pod.declares(socket.port)).map(|socket| view.describe_socket(socket));
    let mappings = scan.mappings.iter().filter(|mapping| pod.declares(mapping.port)).map(describe_mapping);
    sockets.chain(mappings).map(|line| printable(&line)).collect()
}

fn not_checked(cluster: &Cluster, pod: &Pod) -> Vec<String> {
    let needs = &pod.needs;
    let lacks_namespaces = cluster.namespaces.is_empty() && selects_namespaces(cluster, pod);
    let of_the_pod = [
        (needs.has_volumes, "volumes: their binding, zones and attachment limits"),
        (needs.has_device_claims, "dynamic resource allocation: the pod's resourceClaims"),
        (lacks_namespaces, "namespace selectors, since the namespaces' labels are not known"),
    ];
    let mut items: Vec<_> =
        of_the_pod.into_iter().filter(|(applies, _)| *applies).map(|(_, item)| item.to_owned()).collect();
    items.extend(
        needs
            .other_scheduler
            .iter()
            .map(|name| format!("the profile of the scheduler {name}; the default one is modelled")),
    );
    let message = pod.refusal().and_then(|refusal| Message::parse(&refusal.message)).unwrap_or_default();
    let others = message.counts.keys().filter(|cause| matches!(cause, Cause::Other(_)));
    items.extend(others.map(|cause| format!("the scheduler's reason \"{}\"", cause.words())));
    items.iter().map(|item| printable(item)).collect()
}

fn probe_lines(cluster: &Cluster, pod: &Pod, fits: &[Fit<'_>]) -> Vec<String> {
    let (Some(ghosts), Some(result)) = (confirmed_ghosts(cluster, pod, fits), cluster.probes.get(&pod.workload)) else {
        return Vec::new();
    };
    let asked = format!("The scheduler was asked with {}", count(result.probes, "probe"));
    match ghosts.is_empty() {
        true => vec![format!("{asked}: its cache agrees with the API server on nodes, ports and room.")],
        false => ghosts.iter().map(|ghost| format!("{asked}: {}.", ghost.describe())).collect(),
    }
}
