//! `PortsExhausted`: a pod is Pending because the port really is taken on every node that it could use.

use std::fmt;

use portdrift_cluster::Pod;
use portdrift_model::{Kind, Severity, View};
use portdrift_scheduling::{HeldBy, Judgement};

use super::{
    port_wait::{check_port_wait, waiting_for_port},
    rollout::{is_moving, is_predecessor},
};
use crate::{
    coverage::unknown::Checked,
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    remedy::{command, on_pod, on_workload, say},
    scheduler::waiting::Waiting,
    words::some_of,
};

pub(super) fn check(waiting: &Waiting<'_>, out: &mut RuleOutput) -> Checked {
    check_port_wait(waiting, out, exhausted)
}

fn exhausted(waiting: &Waiting<'_>, judgement: &Judgement<'_>) -> Option<Candidate> {
    let (cluster, pod, now) = (waiting.cluster, judgement.pod, waiting.now);
    let fits = &*judgement.fits;
    let comes_free = fits.held_by(HeldBy::TerminatingPod).any(|fit| fit.is_freed_by(|other| other.is_leaving(now)));
    let holders = &fits.holders;
    let rolls_on = || {
        let stops_old_pods = cluster
            .rollouts
            .get(&pod.workload)
            .is_some_and(|rollout| !rollout.surges_first && rollout.min_ready_seconds > 0);
        let of_own_pods = fits.held_by(HeldBy::Workload(&pod.workload)).filter(|fit| fit.is_blocked_by_ports());
        let waits_for_old_pod =
            of_own_pods.flat_map(|fit| fit.holders()).any(|(_, holder)| is_predecessor(holder, pod));
        waits_for_old_pod && (stops_old_pods || is_moving(cluster, pod, fits, now))
    };
    // A Job's pod ends by itself, and then the next one gets the port.
    let is_job = |pod: &Pod| pod.workload.kind == "Job" && pod.deadline.is_none();
    let takes_turns = is_job(pod) && fits.held_by(HeldBy::Job).any(|fit| fit.is_freed_by(is_job));
    if comes_free || takes_turns || rolls_on() {
        return None;
    }
    let overdue = holders.first_terminating.as_ref();
    let &(wanted, holder) =
        overdue.or_else(|| holders.iter().find(|(_, holder)| holder.workload != pod.workload)).or(holders.first())?;
    let node = |holder: &Pod| holder.node.as_deref().or(holder.nominated()).unwrap_or_default().to_owned();

    let (cause, remedy) = if overdue.is_some() {
        // The pod can be gone and made again between the two, so each has its own guard.
        let on_holder = |verb, flags: &[&str]| {
            on_pod(
                holder,
                [command(["kubectl", "-n", holder.namespace(), verb, "pod", &holder.name].iter().chain(flags))],
            )
        };
        let unblock = on_holder("patch", &["--type=merge", "-p", r#"{"metadata":{"finalizers":null}}"#]);
        let force = on_holder("delete", &["--force", "--grace-period=0", "--ignore-not-found"]);
        let remedy = say(
            "Find out why the pod still exists. It may have a finalizer, or its kubelet may be down. When you are sure that its containers have stopped, run:",
        );
        (format!("{holder} holds it, and is Terminating past its deadline"), remedy.run(unblock).run(force))
    } else if holder.workload == pod.workload {
        let remedy = say(
            "With a host port, each node can run only one replica. Add nodes, use a Service instead, or run fewer replicas.",
        );
        let placed = cluster.nodes.keys().flat_map(|node| cluster.pods.active_on(node));
        let replicas = placed.filter(|other| other.workload == pod.workload && other.deadline.is_none()).count();
        // kubectl refuses if somebody has scaled it since.
        let current = cluster.rollouts.get(&pod.workload).and_then(|rollout| rollout.replicas);
        let current = current.map(|current| format!("--current-replicas={current}"));
        let wanted = format!("--replicas={replicas}");
        let scale =
            on_workload("scale", &pod.workload, &Vec::from_iter(current.as_deref().into_iter().chain([&*wanted])));
        let can_scale = matches!(pod.workload.kind.as_str(), "Deployment" | "StatefulSet" | "ReplicaSet");
        (
            "its own replicas hold it on every eligible node".to_owned(),
            if can_scale { remedy.run(scale) } else { remedy },
        )
    } else {
        let advice = format!(
            "Give {} or {} another host port, keep them on different nodes, or remove one of them.",
            pod.workload, holder.workload
        );
        (format!("{} holds it", holder.workload), say(advice))
    };
    // After a drain, the node that was drained is the one that is missing.
    let drained = fits.only_cordoned.filter(|_| overdue.is_none());
    let remedy = drained.map_or(remedy, |drained| {
        say(format!("The port is free on {}, which is cordoned. When its maintenance is done, run:", drained.name))
            .run(command(["kubectl", "uncordon", &drained.name]))
    });
    let summary = format!("{pod} is Pending because {wanted} is taken: {cause}");
    let candidate = Candidate::new(Kind::PortsExhausted, Severity::Warning, &[&pod.workload], summary);
    let held =
        some_of(holders.iter().map(|(_, holder)| fmt::from_fn(move |f| write!(f, "{holder} on {}", node(holder)))));
    Some(
        waiting_for_port(candidate, waiting, judgement, holders)
            .not_before(holder.deadline)
            .evidence(View::Api, format!("the scheduler is right: {wanted} is held by {held}"))
            .remedy(remedy),
    )
}
