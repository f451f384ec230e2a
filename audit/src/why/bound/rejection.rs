//! A pod that the kubelet rejected or evicted.
//!
//! The kubelet repeats the scheduler's checks with the pods that it runs. Those include static pods, which the scheduler
//! counts only if they have a mirror pod.

use portdrift_cluster::{
    Pod,
    object::{ObjectKind, Quantity},
};
use portdrift_model::{READER_ROLE, Sandbox};
use portdrift_scheduling::{FilterFailure, Placer};

use super::problem::Problem;
use crate::{
    coverage::reports::read_node,
    why::{describe::reason, inputs::Inputs},
    words::some_of,
};

const ADMISSION_PREFIXES: &[&str] = &["Pod was rejected: ", "Pod Node didn't", "Pod Predicate"];

/// The reason of a pod that the kubelet or the control plane has failed as a whole.
fn failure_reason(pod: &Pod) -> Option<&str> {
    let of_pod = pod.stalls().iter().find(|stall| stall.container.is_none());
    of_pod.filter(|_| !pod.is_active()).map(|stall| stall.reason.as_str())
}

fn message(pod: &Pod) -> &str {
    pod.trouble().and_then(|trouble| trouble.message.as_deref()).unwrap_or_default()
}

/// Whether the kubelet refused to start it.
pub(in crate::why) fn is_rejected(pod: &Pod) -> bool {
    let is_of_admission = |reason: &str| {
        reason.starts_with("OutOf")
            || matches!(reason, "NodePorts" | "PodFitsHostPorts" | "NodeAffinity" | "UnexpectedAdmissionError")
            || ADMISSION_PREFIXES.iter().any(|prefix| message(pod).starts_with(prefix))
    };
    failure_reason(pod).is_some_and(is_of_admission)
}

pub(super) fn problem(inputs: Inputs<'_>, pod: &Pod) -> Option<Problem> {
    let (reason, message) = (failure_reason(pod)?, message(pod).trim_start_matches(ADMISSION_PREFIXES[0]));
    if !is_rejected(pod) {
        return Some(Problem::cause(format!("it has failed with the reason {reason}")).quote(message, pod));
    }
    let problem = Problem::cause(format!("the kubelet rejected it with {reason}")).quote(message, pod);
    let problem = match reason {
        "NodePorts" | "PodFitsHostPorts" => explain(inputs, pod, problem, &Shortage::Ports),
        _ => match reason.strip_prefix("OutOf") {
            Some(resource) => explain(inputs, pod, problem, &Shortage::Resource(resource)),
            None => problem,
        },
    };
    Some(problem.advise(match pod.workload.kind.as_str() {
        "Pod" => "A rejected pod never starts. Delete it, and create it again.",
        _ => "A rejected pod never starts. Its controller creates another, which may be rejected too.",
    }))
}

enum Shortage<'a> {
    Ports,
    Resource(&'a str),
}

impl Shortage<'_> {
    fn is(&self, failure: &FilterFailure<'_>) -> bool {
        match (self, failure) {
            (Self::Ports, FilterFailure::Port { .. }) => true,
            (Self::Resource(short), FilterFailure::Resource { name, .. }) => short == name,
            _ => false,
        }
    }

    /// A report has a sandbox's ports, and not its requests.
    fn may_come_from(&self, sandbox: &Sandbox, pod: &Pod) -> bool {
        let has_port = sandbox.host_network || sandbox.ports.iter().any(|mapping| pod.declares(mapping.port));
        matches!(self, Self::Resource(_)) || has_port
    }
}

fn explain(inputs: Inputs<'_>, pod: &Pod, problem: Problem, shortage: &Shortage<'_>) -> Problem {
    let (cluster, name) = (inputs.cluster, pod.node.as_deref().unwrap_or_default());
    let Some(node) = cluster.nodes.get(name).filter(|_| cluster.missing(ObjectKind::Pod).is_none()) else {
        return problem.advise(format!("To see what else runs on {name}, ask for the ClusterRole {READER_ROLE}."));
    };
    let fit = Placer::new(cluster, pod).fit(node);
    if let Some(failure) = fit.failures.iter().find(|failure| shortage.is(failure)) {
        return problem
            .detail(format!(". On {name}, {}", reason(failure, node).detail))
            .advise("If the pod's spec sets nodeName, leave that out, so that the scheduler finds a node with room.");
    }
    let counted = match shortage {
        Shortage::Ports => format!("No pod that the API server has on {name} holds the port now"),
        Shortage::Resource(resource) => {
            let used = cluster.pods.active_on(name).map(|other| other.requirements.takes(resource)).sum();
            format!(
                "The pods that the API server has on {name} now take {} of {resource}",
                Quantity::text(resource, used)
            )
        }
    };
    let unmirrored = read_node(cluster, node, inputs.now).and_then(|view| {
        let lacks_mirror = |it: &&Sandbox| it.is_static && view.pod_with_uid(&it.uid).is_none();
        let sandboxes = view.sandboxes()?.iter().filter(lacks_mirror).filter(|it| shortage.may_come_from(it, pod));
        Ok(some_of(sandboxes.map(|sandbox| format!("{}/{}", sandbox.namespace, sandbox.name))))
    });
    match unmirrored {
        Ok(none) if none.is_empty() => {
            problem.advise(format!("{counted}, so the pod fits there now. No static pod on {name} lacks its mirror pod."))
        }
        Ok(names) => problem
            .detail(format!(". {name} also runs the static pod {names}, which has no mirror pod, so the scheduler does not count it"))
            .advise(format!(
                "{counted}. Let the kubelet create the mirror pod: its namespace must exist, and admission must allow it. \
                 The kubelet's log on {name} has the error."
            )),
        Err(gap) => problem.advise(format!(
            "{counted}, so the scheduler sees room there. Whether {name} runs a static pod with no mirror pod is not \
             known: {}.",
            gap.reason
        )),
    }
}
