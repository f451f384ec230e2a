//! A container that has ended, or that keeps ending.

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{ContainerExit, Event, LogQuery, Pod};
use portdrift_model::{Port, READER_ROLE, Socket};

use super::problem::{Problem, kubectl};
use crate::{
    coverage::{reports::read_node, unknown::Read},
    node::NodeView,
    why::inputs::Inputs,
    words::{count, some_of},
};

/// After a run of this length, the kubelet also stops counting the earlier ones as a crash loop.
const STABLE_RUN: SignedDuration = SignedDuration::from_mins(10);
/// The kubelet stops a container at its last failed probe, and by default gives it 30 seconds to end.
const STOP_TIME: SignedDuration = SignedDuration::from_secs(60);

/// The ends that explain why the pod is not ready now. One restart is no loop.
fn exits(now: Timestamp, pod: &Pod) -> impl Iterator<Item = &ContainerExit> {
    let is_recent = move |exit: &ContainerExit| exit.at.is_some_and(|at| now.duration_since(at) < STABLE_RUN);
    let all = pod.trouble().into_iter().flat_map(|trouble| &trouble.exits);
    all.filter(move |exit| !exit.runs_again || (exit.restarts > 1 && is_recent(exit)))
}

fn log_query(pod: &Pod, exit: &ContainerExit) -> LogQuery {
    LogQuery { pod: pod.reference(), container: exit.container.clone(), is_previous: exit.runs_again }
}

/// The logs that may name a port.
pub(in crate::why) fn log_queries(pod: &Pod, now: Timestamp) -> impl Iterator<Item = LogQuery> {
    exits(now, pod)
        .filter(|exit| exit.reason == "Error" && exit.taken_ports.is_empty())
        .map(|exit| log_query(pod, exit))
}

pub(super) fn problems(inputs: Inputs<'_>, pod: &Pod) -> impl Iterator<Item = Problem> {
    let mut problems: Vec<_> = exits(inputs.now, pod).map(|exit| of_exit(inputs, pod, exit)).collect();
    if problems.is_empty() && pod.stalls().iter().any(|stall| stall.reason == "CrashLoopBackOff") {
        let logs = kubectl(pod, &["logs", &pod.name, "--all-containers"]);
        let problem = Problem::state("it does not run: the kubelet says CrashLoopBackOff");
        problems.push(problem.advise(format!("See why it ends: {logs}")));
    }
    problems.sort_by_key(|problem| !problem.is_cause);
    problems.into_iter()
}

fn of_exit(inputs: Inputs<'_>, pod: &Pod, exit: &ContainerExit) -> Problem {
    let container = &exit.container;
    let subject = format!("its container {container} {}", if exit.restarts > 0 { "keeps ending" } else { "has ended" });
    let log = log_query(pod, exit);
    let ports = [Some(&exit.taken_ports), inputs.symptoms.ports_in_logs.get(&log.key())];
    if exit.reason == "OOMKilled" {
        return Problem::cause(format!("{subject}, because it runs out of memory (OOMKilled)"))
            .advise(format!("Raise the memory limit of {container}, or find out why it uses more than before."));
    }
    if let Some(event) = failed_probe(inputs, pod, exit) {
        let problem = Problem::cause(format!("{subject}, and its probe fails"));
        let advice =
            "The kubelet stops a container whose probe keeps failing. Correct the probe, or give it more time.";
        return problem.quote(&event.message, pod).shown_by(event).advise(advice);
    }
    if let Some(ports) = ports.into_iter().flatten().find(|ports| !ports.is_empty()) {
        return of_taken_port(inputs, pod, &subject, ports);
    }
    let mut events = inputs.symptoms.events.of_pod(pod);
    if let Some(event) = events.find(|event| event.reason == "Failed" && exit.reason == "StartError") {
        return Problem::cause(format!("its container {container} cannot start"))
            .quote(&event.message, pod)
            .shown_by(event);
    }
    if let Some(event) = stopping_event(inputs, pod, exit, |event| event.reason == "FailedPostStartHook") {
        let problem = Problem::cause(format!("{subject}, because its postStart hook fails"));
        let advice = "The kubelet stops a container whose postStart hook fails. Correct the hook.";
        return problem.quote(&event.message, pod).shown_by(event).advise(advice);
    }
    let code = exit.code.map(|code| format!(" with exit code {code}")).unwrap_or_default();
    let restarts =
        if exit.restarts > 0 { format!(", after {}", count(exit.restarts as usize, "restart")) } else { String::new() };
    let mut logs = vec!["logs", &pod.name, "-c", container];
    logs.extend(log.is_previous.then_some("--previous"));
    let problem = Problem::state(format!("{subject}{code}")).detail(format!(" ({}){restarts}", exit.reason));
    let mut problem = problem.advise(format!("See why it ends: {}", kubectl(pod, &logs)));
    if let Some(event) = stopping_event(inputs, pod, exit, is_fatal_probe) {
        problem = problem.shown_by(event).advise(format!(
            "Check its probe first. The kubelet stops writing an Event that keeps repeating, and {} ago it wrote: {}",
            inputs.since(event.at),
            event.message
        ));
    }
    let is_unread = pod.requirements.host_network && !inputs.symptoms.ports_in_logs.contains_key(&log.key());
    match inputs.symptoms.unread_logs.as_ref().filter(|_| is_unread && exit.reason == "Error") {
        Some(reason) => problem.advise(format!("Its log may name a port that is in use, and was not read: {reason}.")),
        None => problem,
    }
}

fn is_fatal_probe(event: &Event) -> bool {
    event.reason == "Unhealthy" && !event.message.starts_with("Readiness")
}

/// The latest `wanted` Event. Only a container that ended on a signal, or that obeyed one, can have been stopped by
/// the kubelet.
fn stopping_event<'a>(
    inputs: Inputs<'a>,
    pod: &'a Pod,
    exit: &ContainerExit,
    wanted: fn(&Event) -> bool,
) -> Option<&'a Event> {
    let ended = exit.at.filter(|_| matches!(exit.code, Some(0 | 137 | 143)))?;
    inputs.symptoms.events.of_pod(pod).find(|event| wanted(event) && ended.duration_since(event.at) < STABLE_RUN)
}

fn failed_probe<'a>(inputs: Inputs<'a>, pod: &'a Pod, exit: &ContainerExit) -> Option<&'a Event> {
    let event = stopping_event(inputs, pod, exit, is_fatal_probe)?;
    (exit.at?.duration_since(event.at) < STOP_TIME).then_some(event)
}

fn of_taken_port(inputs: Inputs<'_>, pod: &Pod, subject: &str, ports: &[Port]) -> Problem {
    let mut numbers: Vec<_> = ports.iter().map(|port| port.number).collect();
    numbers.dedup();
    let problem =
        Problem::cause(format!("{subject}, and its last output says that port {} is in use", some_of(numbers)));
    if !pod.requirements.host_network {
        return problem
            .advise("The pod has its own network, so another of its containers or processes holds the port.");
    }
    let name = pod.node.as_deref().unwrap_or_default();
    let view = inputs.cluster.nodes.get(name).map(|node| read_node(inputs.cluster, node, inputs.now));
    let free_it = "Give the pod another port, or stop the holder if the node does not need it.";
    match view.map(|view| view.and_then(|view| holder(&view, pod, ports))) {
        Some(Ok(Some(holder))) => problem.detail(format!(": on {name}, {holder}")).advise(free_it),
        Some(Ok(None)) => {
            problem.advise(format!("Nothing listens on that port of {name} now, so its next start may work."))
        }
        Some(Err(_)) | None => {
            let declares = |other: &&Pod| {
                other.uid != pod.uid
                    && other.requirements.host_network
                    && ports.iter().any(|port| other.declares(*port))
            };
            let known = inputs.cluster.pods.active_on(name).find(declares);
            let problem =
                known.iter().fold(problem, |problem, other| problem.detail(format!(", which {other} declares")));
            problem.advise(format!(
                "The sockets of {name} were not read, so the holder is not known. That needs portdrift's agents and the \
                 ClusterRole {READER_ROLE}. Or run `ss -lntup` on {name}."
            ))
        }
    }
}

fn holder(view: &NodeView<'_>, pod: &Pod, ports: &[Port]) -> Read<Option<String>> {
    let is_foreign = |socket: &&Socket| view.is_socket_of(socket, pod) != Ok(true);
    for &port in ports {
        if let Some(socket) = view.sockets(port)?.iter().find(is_foreign) {
            return Ok(Some(view.describe_socket(socket)));
        }
    }
    Ok(None)
}
