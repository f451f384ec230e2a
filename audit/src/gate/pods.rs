//! What the pods of one manifest would run into.

use jiff::Timestamp;
use portdrift_cluster::Cluster;
use portdrift_model::{Kind, Severity, View};

use super::{
    change::Workload,
    clash::{Clash, of_host_port, unexpected},
    placing::Placing,
    probes, rollout,
};
use crate::{
    baseline::Baseline,
    coverage::reports::read_node,
    findings::candidate::{Candidate, Reach},
    findings::output::RuleOutput,
    remedy::say,
    words::{count, some_of},
};

pub(super) fn check(
    cluster: &Cluster,
    workload: &Workload<'_>,
    placing: &Placing,
    baseline: Option<&Baseline>,
    now: Timestamp,
    out: &mut RuleOutput,
) {
    let pod = workload.pod();
    probes::check_port_names(workload, out);
    probes::check_moved_ports(workload, out);
    if !rollout::check(workload, placing, out) {
        check_shortage(workload, placing, out);
    }
    let would = if placing.is_sure() { "would" } else { "may" };
    for node in placing.open.iter().filter(|_| placing.taken > 0).filter_map(|name| cluster.nodes.get(name)) {
        let view = read_node(cluster, node, now);
        // A node that cannot be read is a gap already.
        if let Ok(view) = &view {
            probes::check(workload, node, view, would, out);
        }
        for declared in pod.requirements.ports.iter().filter(|it| !workload.had(it, node, placing.is_sure())) {
            let clash = of_host_port(cluster, node, &view, pod, declared, out);
            let Some(clash) =
                clash.or_else(|| unexpected(baseline?, node, declared.port, declared.host_ip.parse().ok()))
            else {
                continue;
            };
            let claim = format!(
                "the manifest of {} declares {declared}, and its pod {would} run on {}",
                pod.workload, node.name
            );
            let candidate = Clash::candidate(clash, &pod.workload.to_string(), would, &node.name, declared.port);
            out.present(candidate.declared_port(Some(declared)).affected_pod(Some(pod)).evidence(View::Api, claim));
        }
    }
}

fn check_shortage(workload: &Workload<'_>, placing: &Placing, out: &mut RuleOutput) {
    let (pod, name) = (workload.pod(), &workload.pod().workload);
    let waiting_now = workload.old.iter().filter(|old| old.node.is_none() && workload.has_ports_of(old)).count();
    let Some(first) = pod.requirements.ports.first().filter(|_| placing.left > waiting_now) else { return };
    let (wanted, cause, advice) = match placing.blocked.first() {
        Some((_, wanted, holder)) => (
            wanted,
            format!("{} holds it", holder.workload),
            format!("Give {name} or {} another host port, or keep them on different nodes.", holder.workload),
        ),
        None => (
            first,
            format!("each replica needs a node of its own, and only {} can take one", count(placing.taken, "node")),
            format!("Ask for at most {}, add nodes, or use a Service instead.", count(placing.taken, "replica")),
        ),
    };
    let mut candidate = match &pod.node {
        Some(node) => {
            let summary =
                format!("the kubelet of {node} would refuse a pod of {name}, because {wanted} is taken: {cause}");
            Candidate::new(Kind::KubeletRejectedPod, Severity::Warning, &[node, name], summary).node(node)
        }
        None => {
            let summary = format!(
                "{} of {name} would stay Pending, because {wanted} is taken: {cause}",
                count(placing.left, "pod")
            );
            Candidate::new(Kind::PortsExhausted, Severity::Warning, &[name], summary)
        }
    };
    if let [(only, ..)] = &placing.blocked[..] {
        candidate = candidate.node(only);
    }
    candidate.reach = Reach { pods: placing.left, nodes: placing.blocked.len() };
    let held = some_of(placing.blocked.iter().map(|(node, _, holder)| format!("{holder} on {node}")));
    out.present(
        candidate
            .declared_port(Some(wanted))
            .affected_pod(Some(pod))
            .conflict(
                View::Api,
                format!("the manifest asks for {} with {wanted}", count(placing.taken + placing.left, "pod")),
            )
            .evidence(View::Api, (!held.is_empty()).then(|| format!("{wanted} is held by {held}")))
            .remedy(say(advice)),
    );
}
