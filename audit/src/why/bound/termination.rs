//! A pod that has been deleted and is still there. It goes when its containers have stopped and it has no finalizer.

use portdrift_cluster::{Node, Pod};

use super::problem::{Problem, describe_pod, kubectl};
use crate::{remedy::command, why::inputs::Inputs, words::some_of};

/// `node` is `None` if it is gone, or may not be read.
pub(super) fn problems(inputs: Inputs<'_>, pod: &Pod, node: Option<&Node>) -> Vec<Problem> {
    if let Some(finalizer) = finalizer_problem(pod).filter(|_| !pod.is_active()) {
        return vec![finalizer];
    }
    let silent_node = node.filter(|node| node.ready.is_none());
    if silent_node.is_none() && pod.is_leaving(inputs.now) {
        return vec![Problem::cause("it is being deleted")];
    }
    let first = silent_node.map_or_else(|| of_kubelet(inputs, pod, node), of_silent_node);
    [first].into_iter().chain(finalizer_problem(pod)).collect()
}

fn of_silent_node(node: &Node) -> Problem {
    let name = &node.name;
    let taint = command(["kubectl", "taint", "node", name, "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"]);
    Problem::cause(format!("it stays Terminating, because the node {name} is NotReady"))
        .detail(": its kubelet has stopped posting its status")
        .advise(format!("Its containers may still run. Bring the kubelet of {name} back, and it will stop them."))
        .advise(format!(
            "Only if that machine is switched off, you can have Kubernetes give up all its pods and volumes: {taint}"
        ))
}

fn of_kubelet(inputs: Inputs<'_>, pod: &Pod, node: Option<&Node>) -> Problem {
    if let Some(event) = inputs.symptoms.events.of_pod(pod).find(|event| event.reason == "FailedKillPod") {
        return Problem::cause("the kubelet cannot stop it").quote(&event.message, pod).shown_by(event);
    }
    let overdue = pod.deadline.map(|deadline| format!(", {} after its grace period ended", inputs.since(deadline)));
    let problem = Problem::state("it is still Terminating").detail(overdue.unwrap_or_default());
    let name = pod.node.as_deref().unwrap_or_default();
    match node.map(Node::why_not_ready) {
        Some(Some(reason)) => problem.detail(format!(". The node {name} is NotReady: {reason}")).advise(format!(
            "Repair that node first. See its conditions: {}",
            command(["kubectl", "describe", "node", name])
        )),
        None if pod.is_active() => problem.advise(format!(
            "The kubelet has not reported that its containers stopped, so they may still run. Ask an administrator \
             whether the node {name} is Ready."
        )),
        _ => problem.advise(format!("See its Events, and then the kubelet's log on {name}: {}", describe_pod(pod))),
    }
}

/// `None` for a pod that is not being deleted, or has no finalizer.
pub(in crate::why) fn finalizer_problem(pod: &Pod) -> Option<Problem> {
    let first = pod.finalizers().first()?;
    let problem = Problem::cause(format!("the finalizer {} keeps it from being deleted", some_of(pod.finalizers())));
    if pod.is_active() && pod.node.is_some() {
        return Some(problem.advise("Do not remove a finalizer while the pod's containers may still run."));
    }
    // The tests make the patch fail on a new pod of the same name, and on another finalizer.
    let patch = serde_json::json!([
        {"op": "test", "path": "/metadata/uid", "value": &*pod.uid},
        {"op": "test", "path": "/metadata/finalizers/0", "value": first},
        {"op": "remove", "path": "/metadata/finalizers/0"},
    ]);
    let remove = kubectl(pod, &["patch", "pod", &pod.name, "--type=json", "-p", &patch.to_string()]);
    Some(
        problem
            .advise("The controller that added a finalizer must remove it. Check that it runs, and read its log.")
            .advise(format!("If that controller is gone for good, remove {first}, which skips its cleanup: {remove}")),
    )
}
