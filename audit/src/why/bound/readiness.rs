//! A pod whose containers run, and that is not ready.

use portdrift_cluster::{Event, Pod};

use super::{
    problem::{Problem, describe_pod},
    spec,
};
use crate::why::inputs::Inputs;

pub(super) fn problem(inputs: Inputs<'_>, pod: &Pod) -> Problem {
    if let Some(problem) = spec::unresolved_probe(pod) {
        return problem;
    }
    let trouble = pod.trouble().cloned().unwrap_or_default();
    if let Some(gates) = &trouble.closed_gates {
        let advice = "A controller, such as that of a load balancer, must set this condition. Check that it runs.";
        return Problem::cause("a readiness gate keeps it from being ready").quote(gates, pod).advise(advice);
    }
    if trouble.are_containers_ready {
        return Problem::state("it is not Ready, though all its containers are").advise(
            "No probe or readiness gate holds it back. Kubernetes marks the pods of a NotReady node like this, and the \
             kubelet should undo that when the node returns. If it lasts, restart the kubelet or replace the pod.",
        );
    }
    // A probe that failed before the container's last start says nothing about this run.
    let events = inputs.symptoms.events.of_pod(pod);
    let last_start = events.clone().find(|event| event.is_progress()).map(|event| event.at);
    let mut since_start = events.filter(|event| Some(event.at) >= last_start);
    let is_failed_probe = |event: &Event| event.reason == "Unhealthy" && !event.message.starts_with("Liveness");
    if let Some(event) = since_start.find(|event| is_failed_probe(event)) {
        // This is no cause yet, because a finding about the pod's sockets or its node may say why the probe fails.
        return Problem::state("it is not ready")
            .quote(&event.message, pod)
            .detail(format!(" ({} ago)", inputs.since(event.at)))
            .shown_by(event)
            .advise(
                "Check that the probe asks for something that the container serves, and read the container's log.",
            );
    }
    let problem = Problem::state("it is not ready");
    let problem =
        trouble.unready_message.iter().fold(problem, |it, said| it.detail(format!(": Kubernetes says \"{said}\"")));
    problem.advise(match pod.requirements.has_readiness_probe {
        true => format!("It has a probe, and no Event shows that probe failing. See its state: {}", describe_pod(pod)),
        false => format!("See its state: {}", describe_pod(pod)),
    })
}
