//! Puts the problems of a bound pod in order: the one that stops it now comes first.

use jiff::SignedDuration;
use portdrift_cluster::{Event, Node, Pod, Stall};
use portdrift_model::printable;

use super::{
    crash,
    problem::{Problem, describe_pod},
    readiness, rejection, spec, start, termination,
};
use crate::{remedy::command, why::inputs::Inputs};

/// The kubelet repeats the Event of a lasting problem at least every 5 minutes.
const RECENT: SignedDuration = SignedDuration::from_mins(15);
/// These say again what the status of the pod or its node says.
const REPEATED_REASONS: &[&str] = &["BackOff", "NodeNotReady"];
const MOST_EVENTS: usize = 5;

/// Empty for a pod that is ready, on a node that reports.
pub(in crate::why) fn problems(inputs: Inputs<'_>, pod: &Pod) -> Vec<Problem> {
    let node = pod.node.as_ref().and_then(|name| inputs.cluster.nodes.get(&**name));
    if pod.deadline.is_some() {
        return termination::problems(inputs, pod, node);
    }
    if let Some(rejection) = rejection::problem(inputs, pod).filter(|_| !pod.is_active()) {
        return vec![rejection];
    }
    if !pod.is_active() {
        let mut problems = vec![of_ended(inputs, pod)];
        spec::blame_memory_limit(pod, &mut problems);
        return problems;
    }
    let not_ready = node.and_then(node_problem);
    // What the pod's status says is as old as the kubelet's last report.
    if node.is_some_and(|node| node.ready.is_none()) {
        return Vec::from_iter(not_ready);
    }
    if pod.ready {
        return Vec::new();
    }
    let mut problems = match start::failed_restart(inputs, pod) {
        Some(problem) => vec![problem],
        None => start::container_problems(inputs, pod).chain(crash::problems(inputs, pod)).collect(),
    };
    if problems.is_empty() {
        problems.push(start::problem(inputs, pod).unwrap_or_else(|| readiness::problem(inputs, pod)));
    }
    spec::blame_memory_limit(pod, &mut problems);
    // A node that is NotReady still runs its pods, so it is the cause only where nothing more exact is known.
    let place = problems.iter().take_while(|problem| problem.is_cause).count();
    problems.splice(place..place, not_ready);
    problems
}

fn node_problem(node: &Node) -> Option<Problem> {
    let problem =
        Problem::cause(format!("the node {} is NotReady", node.name)).detail(format!(": {}", node.why_not_ready()?));
    Some(problem.advise(format!("See the node's conditions: {}", command(["kubectl", "describe", "node", &node.name]))))
}

fn of_ended(inputs: Inputs<'_>, pod: &Pod) -> Problem {
    if let Some(problem) = crash::problems(inputs, pod).next() {
        return problem;
    }
    match pod.trouble().filter(|trouble| trouble.has_failed) {
        Some(_) => Problem::state("it has failed").advise(format!("See its status: {}", describe_pod(pod))),
        None => Problem::cause("it has completed, so it does not run any more"),
    }
}

pub(in crate::why) fn kubelet_reasons(pod: &Pod) -> Vec<String> {
    // The messages are left to the problems, which quote them.
    let describe = |Stall { container, reason, .. }: &Stall| {
        let container = container.as_ref().map(|name| format!(" for the container {name}")).unwrap_or_default();
        printable(&format!("{reason}{container}"))
    };
    pod.stalls().iter().map(describe).collect()
}

/// The warnings that may still hold, and that no problem quotes. A pod with a known cause needs none.
pub(in crate::why) fn other_events(inputs: Inputs<'_>, pod: &Pod) -> Vec<String> {
    let problems = if pod.node.is_some() { problems(inputs, pod) } else { Vec::new() };
    if problems.first().is_some_and(|problem| problem.is_cause) || pod.ready {
        return Vec::new();
    }
    let is_news = |event: &&Event| {
        let is_repeated = REPEATED_REASONS.contains(&event.reason.as_str())
            || problems.iter().any(|problem| problem.event.as_ref() == Some(*event));
        let is_over = event.reason == "FailedScheduling" && (pod.node.is_some() || pod.is_tried);
        !is_repeated && !is_over && inputs.now.duration_since(event.at) < RECENT
    };
    let since_progress = inputs.symptoms.events.of_pod(pod).take_while(|event| !event.is_progress());
    let describe = |event: &Event| format!("{}, {} ago: {}", event.reason, inputs.since(event.at), event.message);
    since_progress
        .filter(is_news)
        .take(MOST_EVENTS)
        .map(|event| printable(describe(event).trim_end_matches(": ")))
        .collect()
}
