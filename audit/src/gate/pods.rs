//! What the pods of one manifest would run into.

use jiff::Timestamp;
use portdrift_cluster::{Cluster, HostPort};
use portdrift_model::{Kind, Severity, View};

use super::{
    change::Workload,
    clash::{Clash, of_host_port, unexpected},
    placing::Placing,
};
use crate::{
    baseline::Baseline,
    coverage::reports::read_node,
    coverage::unknown::gap,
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
    if !check_rollout(workload, placing, out) {
        check_shortage(workload, placing, out);
    }
    for node in placing.open.iter().filter(|_| placing.taken > 0).filter_map(|name| cluster.nodes.get(name)) {
        let view = read_node(cluster, node, now);
        for declared in pod.requirements.ports.iter().filter(|it| !workload.had(it, node, placing.is_sure())) {
            let clash = of_host_port(cluster, node, &view, pod, declared, out);
            let Some(clash) =
                clash.or_else(|| unexpected(baseline?, node, declared.port, declared.host_ip.parse().ok()))
            else {
                continue;
            };
            let would = if placing.is_sure() { "would" } else { "may" };
            let claim = format!(
                "the manifest of {} declares {declared}, and its pod {would} run on {}",
                pod.workload, node.name
            );
            let candidate = Clash::candidate(clash, &pod.workload.to_string(), would, &node.name, declared.port);
            out.present(candidate.declared_port(Some(declared)).affected_pod(Some(pod)).evidence(View::Api, claim));
        }
    }
}

/// Says whether the rollout would stall.
fn check_rollout(workload: &Workload<'_>, placing: &Placing, out: &mut RuleOutput) -> bool {
    let (pod, name) = (workload.pod(), &workload.pod().workload);
    let kept = |node: &String| -> Option<&HostPort> {
        let old = workload.holders().filter(|old| old.node.as_deref() == Some(node));
        let mut held = old.flat_map(|old| &old.requirements.ports);
        held.find_map(|held| pod.requirements.ports.iter().find(|wanted| wanted.conflicts(held)))
    };
    if !workload.rollout.surges_first || workload.rolls == Some(false) || workload.replicas == 0 {
        return false;
    }
    let stuck: Vec<_> = placing.open.iter().filter_map(|node| Some((node, kept(node)?))).collect();
    // With one free node, a Deployment moves its pods along one by one, unless a new replica stays on that node.
    let has_room = !workload.is_daemon_set() && placing.open.len() > workload.replicas;
    let Some(&(_, wanted)) = stuck.first().filter(|_| !has_room) else { return false };
    if workload.rolls.is_none() {
        let reason = format!(
            "if the manifest changes the pod template of {name}, its rollout will stall over {wanted}. The file \
             does not show that template: take a new snapshot, or dump Deployments and DaemonSets too"
        );
        out.gap(gap(None, "api", &reason));
        return false;
    }
    let field = if workload.is_daemon_set() { "updateStrategy" } else { "strategy" };
    let summary = format!(
        "the rollout of {name} would stall: a new pod needs {wanted}, which an old one keeps until a new one is ready"
    );
    out.present(
        Candidate::new(Kind::RolloutDeadlock, Severity::Warning, &[name], summary)
            .declared_port(Some(wanted))
            .affected_pod(Some(pod))
            .evidence(View::Api, format!("old pods hold {wanted} on {}", some_of(stuck.iter().map(|(node, _)| node))))
            .conflict(View::Api, "its maxUnavailable comes to 0, so no old pod stops first".to_owned())
            .remedy(say(format!(
                "Let an old pod stop first: set spec.{field}.rollingUpdate to {{maxSurge: 0, maxUnavailable: 1}}."
            ))),
    );
    true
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
            format!("a node takes one replica, and {} can take one", count(placing.taken, "node")),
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
