//! What is wrong with a pod that has its node: its findings, and the kubelet's reasons.

use portdrift_cluster::{Cluster, Phase, Pod, Stall};
use portdrift_model::{Finding, Severity, Victim, printable};

use crate::{AuditResult, Listed, node::pod_socket::logs_of_last_run, remedy::command};

/// Those that hurt the pod or a Service in front of it, and those that it causes. Worst first.
pub(super) fn findings<'a>(cluster: &Cluster, audit: &'a AuditResult, pod: &Pod) -> Vec<&'a Listed> {
    let has_part = |victim: &Victim| names(victim, pod) || is_in_front(cluster, victim, pod);
    let active = audit.findings.iter().filter(|listed| listed.finding.ignored_because.is_none());
    active.filter(|listed| listed.finding.open_victims().any(has_part)).collect()
}

/// The worst finding above `info` that hurts the pod itself.
pub(super) fn worst_harm<'a>(audit: &'a AuditResult, pod: &Pod) -> Option<&'a Finding> {
    let is_hurt = |victim: &Victim| names(victim, pod) && !victim.is_cause && victim.severity > Severity::Info;
    audit.active().find(|finding| finding.open_victims().any(is_hurt))
}

fn names(victim: &Victim, pod: &Pod) -> bool {
    victim.pod.as_ref().is_some_and(|named| pod.is_named(&named.namespace, &named.name))
}

/// A victim that names a pod too is about that endpoint alone.
fn is_in_front(cluster: &Cluster, victim: &Victim, pod: &Pod) -> bool {
    let service = victim.service.as_ref().filter(|it| victim.pod.is_none() && it.namespace == pod.namespace());
    service.and_then(|it| cluster.any_service(&it.to_string())).is_some_and(|service| service.selects(pod))
}

pub(super) fn kubelet_reasons(pod: &Pod) -> Vec<String> {
    let describe = |Stall { container, reason, message }: &Stall| {
        let container = container.as_ref().map(|name| format!(" for the container {name}")).unwrap_or_default();
        printable(&format!("{reason}{container}{}{message}", if message.is_empty() { "" } else { ": " }))
    };
    pod.stalls().iter().map(describe).collect()
}

/// The reason that the others wait for.
pub(super) fn main_stall(pod: &Pod) -> Option<&Stall> {
    pod.stalls().iter().min_by_key(|stall| stall.reason == "PodInitializing")
}

/// To follow "but", with what to do. `None` for a pod that is ready.
pub(super) fn trouble(pod: &Pod) -> Option<(String, String)> {
    let describe = || command(["kubectl", "-n", pod.namespace(), "describe", "pod", &pod.name]);
    let Some(Stall { reason, .. }) = main_stall(pod) else {
        return match pod.phase {
            Phase::Running if pod.ready => None,
            Phase::Running => {
                Some(("it is not ready".to_owned(), format!("See which probe or readiness gate fails: {}", describe())))
            }
            Phase::Pending => Some(("it has not started".to_owned(), format!("See its Events: {}", describe()))),
            Phase::Finished | Phase::RejectedOverPorts => {
                Some(("it has ended".to_owned(), format!("See how: {}", describe())))
            }
        };
    };
    let advice = match reason.as_str() {
        "CrashLoopBackOff" => format!("See why it ends: {}", logs_of_last_run(pod)),
        "CreateContainerConfigError" => {
            "Create the ConfigMap or Secret that it needs, or correct the name. It then starts by itself.".to_owned()
        }
        image if image.contains("Image") => {
            "Check the image's name and tag, and the pod's imagePullSecrets and imagePullPolicy.".to_owned()
        }
        _ => format!("Its Events say what it waits for, such as a volume or a ConfigMap: {}", describe()),
    };
    Some((format!("it does not run: the kubelet says {reason}"), advice))
}
