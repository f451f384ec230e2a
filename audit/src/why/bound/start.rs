//! A pod that has not started: its volumes, its sandbox, its images and its containers' settings.

use portdrift_cluster::{Event, Phase, Pod, Stall};

use super::{
    problem::{Problem, describe_pod, kubectl},
    spec,
};
use crate::{remedy::command, why::inputs::Inputs};

/// With these reasons, the container only waits for an earlier step.
const WAITING: &[&str] = &["ContainerCreating", "PodInitializing"];
const VOLUME_FAILURES: &[&str] = &["FailedMount", "FailedAttachVolume", "FailedMapVolume"];
const NETWORK_FAILURES: &[&str] = &["FailedCreatePodSandBox", "NetworkNotReady"];

/// The containers that the kubelet cannot start. Those with the same reason are one problem.
pub(super) fn container_problems(inputs: Inputs<'_>, pod: &Pod) -> impl Iterator<Item = Problem> {
    let fails = |stall: &&Stall| !WAITING.contains(&stall.reason.as_str()) && stall.reason != "CrashLoopBackOff";
    let mut problems: Vec<_> = pod.stalls().iter().filter(fails).map(|stall| of_stall(inputs, pod, stall)).collect();
    problems.dedup_by(|next, earlier| next.headline == earlier.headline);
    problems.into_iter()
}

fn of_stall(inputs: Inputs<'_>, pod: &Pod, Stall { container, reason, message }: &Stall) -> Problem {
    let of_pod = pod.trouble().and_then(|trouble| trouble.message.as_ref()).filter(|_| container.is_none());
    let message = of_pod.unwrap_or(message);
    let problem = Problem::cause(format!("it does not run: the kubelet says {reason}"));
    if reason.contains("Image") {
        // While the kubelet backs off, only an Event has the registry's answer.
        let mut events = inputs.symptoms.events.of_pod(pod);
        let failure = events.find(|event| event.reason == "Failed" && event.message.starts_with("Failed to pull"));
        let error = failure.filter(|_| reason == "ImagePullBackOff").map_or(message, |event| &event.message);
        let advice = "Check the image's name and tag, and the pod's imagePullSecrets and imagePullPolicy.";
        return Problem {
            headline: "its image cannot be pulled".to_owned(),
            ..problem.quote(error, pod).advise(advice)
        };
    }
    let problem = problem.quote(message, pod);
    match reason.as_str() {
        "CreateContainerConfigError" if message.contains("not found") || message.contains("couldn't find key") => {
            problem.advise(
                "Create the ConfigMap, Secret or key that it needs, or correct the name. It then starts by itself.",
            )
        }
        _ if message.is_empty() => problem.advise(format!("See the whole error: {}", describe_pod(pod))),
        _ => problem,
    }
}

/// `None` for a pod whose containers have all started.
pub(super) fn problem(inputs: Inputs<'_>, pod: &Pod) -> Option<Problem> {
    if let Some(container) = pod.trouble().and_then(|trouble| trouble.running_init_container.as_ref()) {
        let logs = kubectl(pod, &["logs", &pod.name, "-c", container]);
        let problem = Problem::cause(format!("its init container {container} has not finished"));
        return Some(problem.advise(format!("See what it waits for: {logs}")));
    }
    if pod.phase != Phase::Pending && pod.stalls().is_empty() {
        return None;
    }
    Some(from_events(inputs, pod).or_else(|| of_sidecar(inputs, pod)).unwrap_or_else(|| unexplained(inputs, pod)))
}

/// Only a sidecar is probed while its pod is Pending.
fn of_sidecar(inputs: Inputs<'_>, pod: &Pod) -> Option<Problem> {
    let mut events = inputs.symptoms.events.of_pod(pod).filter(|_| pod.phase == Phase::Pending);
    let event = events.find(|event| event.reason == "Unhealthy" && event.message.starts_with("Startup"))?;
    if event.message.contains("strconv.Atoi") {
        return spec::unresolved_probe(pod);
    }
    let advice = "The pod's other containers start only after that probe has passed. Correct the probe or the sidecar.";
    Some(
        Problem::cause("the startup probe of a sidecar fails")
            .quote(&event.message, pod)
            .shown_by(event)
            .advise(advice),
    )
}

/// What keeps the kubelet from starting a pod again whose containers have all ended, as they do when a node reboots.
pub(super) fn failed_restart(inputs: Inputs<'_>, pod: &Pod) -> Option<Problem> {
    let exits = &pod.trouble()?.exits;
    let last_exit = exits.iter().map(|exit| exit.at).max().filter(|_| !exits.iter().any(|exit| exit.runs_again))?;
    // A volume that is mounted already can fail to refresh, while the kubelet goes on restarting the containers.
    let still_restarts = pod.stalls().iter().any(|stall| stall.reason == "CrashLoopBackOff");
    let blocks =
        |event: &Event| Some(event.at) > last_exit && !(still_restarts && VOLUME_FAILURES.contains(&&*event.reason));
    from_events(inputs, pod).filter(|problem| problem.event.as_ref().is_some_and(blocks))
}

/// The kubelet takes its steps in order, so its latest Event shows where it stands. Earlier failures are over.
fn from_events(inputs: Inputs<'_>, pod: &Pod) -> Option<Problem> {
    let mut events = inputs.symptoms.events.of_pod(pod);
    let is_of_volume = |event: &Event| VOLUME_FAILURES.contains(&event.reason.as_str());
    let is_step =
        |event: &&Event| event.is_progress() || is_of_volume(event) || NETWORK_FAILURES.contains(&&*event.reason);
    let latest = events.clone().find(is_step)?;
    let (problem, event) = match latest.reason.as_str() {
        "Pulling" => {
            let problem = Problem::cause("the kubelet is still pulling its image");
            return Some(problem.detail(format!(", which began {} ago", inputs.since(latest.at))));
        }
        "FailedCreatePodSandBox" => (of_sandbox(pod, &latest.message), latest),
        "NetworkNotReady" => {
            let problem = Problem::cause("the network of its node is not ready").quote(&latest.message, pod);
            (problem.advise("Check that the network plugin's pod runs on that node."), latest)
        }
        _ if is_of_volume(latest) => {
            let exact = events.find(|event| is_of_volume(event) && !event.is_mount_timeout()).unwrap_or(latest);
            (of_volume(pod, &exact.message), exact)
        }
        _ => return None,
    };
    Some(problem.detail(format!(" ({}, {} ago)", event.reason, inputs.since(event.at))).shown_by(event))
}

fn of_sandbox(pod: &Pod, message: &str) -> Problem {
    // Before the plugin's own error stand the layers that passed it on, and the id of each new sandbox.
    let error = [r#"plugin type=""#, "desc = "].into_iter().find_map(|start| {
        let rest = message.get(message.rfind(start)?..)?;
        Some(rest.trim_start_matches("desc = "))
    });
    let problem = Problem::cause("its sandbox cannot be created").quote(error.unwrap_or(message), pod);
    let node = pod.node.as_deref().unwrap_or_default();
    let others = command(["kubectl", "get", "pods", "-A", "--field-selector", &format!("spec.nodeName={node}")]);
    problem.advise(match message.contains("no IP addresses available") {
        true => format!(
            "{node} has no free pod address. If it runs fewer pods than its range has addresses, some addresses have \
             leaked. Count its pods: {others}"
        ),
        false => format!(
            "The error comes from the container runtime or the network plugin on {node}. The kubelet keeps trying."
        ),
    })
}

fn of_volume(pod: &Pod, message: &str) -> Problem {
    let problem = Problem::cause("one of its volumes cannot be mounted").quote(message, pod);
    let lacks_object =
        message.ends_with("not found") && ["configmap \"", "secret \""].iter().any(|it| message.contains(it));
    match lacks_object {
        true => problem.advise("Create that ConfigMap or Secret, or correct the name. The pod then starts by itself."),
        false => problem,
    }
}

fn unexplained(inputs: Inputs<'_>, pod: &Pod) -> Problem {
    let waited = format!(" after {}", inputs.since(pod.since));
    let problem = match pod.stalls().first() {
        Some(stall) => {
            Problem::state("it has not started").detail(format!("{waited}: the kubelet says {}", stall.reason))
        }
        None if pod.is_acknowledged => Problem::state("it has not started").detail(waited),
        None => Problem::state("the kubelet has not reported on it").detail(waited),
    };
    problem.advise(match &inputs.symptoms.unread_events {
        Some(_) => format!("Its Events may name the cause, and were not read: {}", describe_pod(pod)),
        None => "No Event names the cause. If the pod still waits in a minute, read the kubelet's log on that node."
            .to_owned(),
    })
}
