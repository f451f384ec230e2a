//! `PortsExhausted`: a pod is Pending because the port really is taken on every node that it could use.

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{Kind, Severity, View};

use super::rollout_deadlock::{is_moving, is_predecessor};
use crate::{
    Proof, Suspicion,
    cluster::{Cluster, HostPort, Pod},
    remedy::{command, on_workload, say},
    scheduling::{Cause, Fit, Judgement, node_filters},
    words::some_of,
};

/// How long an autoscaler or a drain may take to give the pod a node.
const NEW_NODE_TIME: SignedDuration = SignedDuration::from_mins(10);

/// The scheduler says so, the cluster agrees, and no preemption is under way.
pub(super) fn really_blocked(judgement: &Judgement<'_>) -> bool {
    judgement.message.count(&Cause::Ports) > 0
        && judgement.open_nodes().next().is_none()
        && judgement.pod.nominated().is_none()
}

/// Completes a finding about a pod that waits for `holders`.
pub(super) fn waiting_for_port(
    suspicion: Suspicion,
    judgement: &Judgement<'_>,
    holders: &[(&HostPort, &Pod)],
) -> Suspicion {
    let mut suspicion = suspicion
        .hurting(Some(judgement.pod))
        .declared_port(holders.first().map(|(wanted, _)| *wanted))
        .proof(Proof::Api)
        .seen(View::Scheduler, judgement.refusal.first_sentence().to_owned());
    suspicion.witnesses =
        holders.iter().filter_map(|(_, holder)| holder.node.as_deref()).take(3).map(str::to_owned).collect();
    if let [only] = &suspicion.witnesses[..] {
        suspicion.finding.node = Some(only.clone());
    }
    let is_pinned = node_filters::pinned_nodes(judgement.pod).is_some();
    let may_get_a_node =
        judgement.fits.iter().any(|fit| fit.node.in_cloud || fit.node.cordoned || fit.node.ready != Some(true));
    if may_get_a_node && !is_pinned { suspicion.patience(NEW_NODE_TIME) } else { suspicion }
}

pub(super) fn check(cluster: &Cluster, judgement: &Judgement<'_>, now: Timestamp) -> Option<Suspicion> {
    let pod = judgement.pod;
    let comes_free = judgement.fits.iter().any(|fit| fit.is_freed_by(|other| other.is_leaving(now)));
    let holders: Vec<_> = judgement.blocked_by_ports().flat_map(Fit::holders).collect();
    let rolls_on = || {
        let stops_old_pods = cluster
            .rollouts
            .get(&pod.workload)
            .is_some_and(|rollout| !rollout.surges_first && rollout.min_ready_seconds > 0);
        holders.iter().any(|(_, holder)| is_predecessor(holder, pod))
            && (stops_old_pods || is_moving(cluster, pod, &judgement.fits, now))
    };
    if !really_blocked(judgement) || comes_free || rolls_on() {
        return None;
    }
    let overdue = holders.iter().find(|(_, holder)| holder.deadline.is_some());
    let &(wanted, holder) =
        overdue.or_else(|| holders.iter().find(|(_, holder)| holder.workload != pod.workload)).or(holders.first())?;
    let node = |holder: &Pod| holder.node.as_deref().or(holder.nominated()).unwrap_or_default().to_owned();

    let (cause, remedy) = if overdue.is_some() {
        let unblock = command([
            "kubectl",
            "-n",
            holder.namespace(),
            "patch",
            "pod",
            &holder.name,
            "--type=merge",
            "-p",
            r#"{"metadata":{"finalizers":null}}"#,
        ]);
        let force = command([
            "kubectl",
            "-n",
            holder.namespace(),
            "delete",
            "pod",
            &holder.name,
            "--force",
            "--grace-period=0",
            "--ignore-not-found",
        ]);
        let remedy =
            say("See what keeps it: a finalizer, or a kubelet that is down. Once its containers are surely gone:");
        (format!("{holder} holds it, and is Terminating past its deadline"), remedy.run(unblock).run(force))
    } else if holder.workload == pod.workload {
        let remedy = say("A host port allows one replica on a node. Add nodes, use a Service instead, or scale down:");
        let placed = cluster.nodes.keys().flat_map(|node| cluster.pods.active_on(node));
        let replicas = placed.filter(|other| other.workload == pod.workload && other.deadline.is_none()).count();
        let scale = on_workload("scale", &pod.workload, &[&format!("--replicas={replicas}")]);
        let can_scale = matches!(pod.workload.kind.as_str(), "Deployment" | "StatefulSet" | "ReplicaSet");
        (
            "its own replicas hold it on every eligible node".to_owned(),
            if can_scale { remedy.run(scale) } else { remedy },
        )
    } else {
        let advice = format!(
            "Give {} or {} another host port, keep them on different nodes, or remove one.",
            pod.workload, holder.workload
        );
        (format!("{} holds it", holder.workload), say(advice))
    };
    let summary = format!("{pod} is Pending because {wanted} is taken: {cause}");
    let suspicion = Suspicion::new(Kind::PortsExhausted, Severity::Warning, &[&pod.workload], summary);
    let held = some_of(holders.iter().map(|(_, holder)| format!("{holder} on {}", node(holder))));
    Some(
        waiting_for_port(suspicion, judgement, &holders)
            .not_before(holder.deadline)
            .seen(View::Api, format!("the scheduler is right: {wanted} is held by {held}"))
            .remedy(remedy),
    )
}
