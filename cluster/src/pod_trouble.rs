//! What the status of a pod that is not ready says about the cause. A ready or completed pod keeps none of it.

use jiff::Timestamp;
use portdrift_model::Port;

use crate::{
    TinyMemoryLimit,
    object::{Condition, ContainerStatus, PodObject},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodTrouble {
    /// The error with which the scheduler's last attempt ended, such as a failed bind.
    pub scheduler_error: Option<String>,
    /// Why the kubelet rejected or evicted the pod.
    pub message: Option<String>,
    pub has_failed: bool,
    /// The containers whose last run ended badly, or that have been restarted.
    pub exits: Vec<ContainerExit>,
    /// The init container that runs now, and that the others wait for.
    pub running_init_container: Option<String>,
    pub tiny_memory_limit: Option<TinyMemoryLimit>,
    pub are_containers_ready: bool,
    /// The message of the `Ready` condition, if a readiness gate is the reason.
    pub closed_gates: Option<String>,
    /// The message of the `Ready` condition, for any other reason.
    pub unready_message: Option<String>,
}

/// How a container's last run ended.
#[derive(Clone, Debug, PartialEq)]
pub struct ContainerExit {
    pub container: String,
    pub reason: String,
    pub code: Option<i32>,
    pub at: Option<Timestamp>,
    /// The ports that its termination message says are in use.
    pub taken_ports: Vec<Port>,
    pub restarts: u32,
    pub runs_again: bool,
}

impl PodTrouble {
    pub(crate) fn of(pod: &PodObject) -> Option<Box<Self>> {
        let PodObject { spec, status, .. } = pod;
        let condition = |name: &str| status.conditions.iter().find(|condition| condition.r#type == name);
        let is_true = |name: &str| condition(name).is_some_and(|condition| condition.status == "True");
        let message_if = |name: &str, has_reason: &dyn Fn(&str) -> bool| {
            let is_meant =
                |it: &&Condition| it.status == "False" && has_reason(it.reason.as_deref().unwrap_or_default());
            condition(name).filter(is_meant).and_then(|condition| condition.message.clone())
        };
        if is_true("Ready") || status.phase == "Succeeded" {
            return None;
        }
        let is_sidecar = |name: &str| spec.init_containers.iter().any(|it| it.name == name && it.is_sidecar());
        let is_init = |status: &&ContainerStatus| !is_sidecar(&status.name);
        let init_containers = status.init_container_statuses.iter().filter(is_init);
        let sidecars = status.init_container_statuses.iter().filter(|status| !is_init(status));
        let unfinished = init_containers.clone().filter(|status| !has_succeeded(status));
        let trouble = Self {
            scheduler_error: message_if("PodScheduled", &|reason| reason == "SchedulerError"),
            message: status.message.clone(),
            has_failed: status.phase == "Failed",
            exits: unfinished.chain(sidecars).chain(&status.container_statuses).filter_map(ContainerExit::of).collect(),
            running_init_container: init_containers.filter(|it| is_running(it)).map(|it| it.name.clone()).next(),
            tiny_memory_limit: TinyMemoryLimit::of(pod, |status| is_running(status) || has_succeeded(status)),
            are_containers_ready: is_true("ContainersReady"),
            closed_gates: message_if("Ready", &|reason| reason == "ReadinessGatesNotReady"),
            unready_message: message_if("Ready", &|reason| reason != "ReadinessGatesNotReady"),
        };
        (trouble != Self::default()).then(|| Box::new(trouble))
    }
}

fn is_running(status: &ContainerStatus) -> bool {
    status.state.as_ref().is_some_and(|state| state.running.is_some())
}

fn has_succeeded(status: &ContainerStatus) -> bool {
    let end = status.state.as_ref().and_then(|state| state.terminated.as_ref());
    end.is_some_and(|end| end.reason.as_deref() == Some("Completed"))
}

impl ContainerExit {
    fn of(status: &ContainerStatus) -> Option<Self> {
        // With any other reason to wait, the container's last run is not what holds it back.
        let waiting = status.state.as_ref().and_then(|state| state.waiting.as_ref());
        let waits_for_more = waiting.is_some_and(|waiting| waiting.reason != "CrashLoopBackOff");
        if status.ready || waits_for_more || (has_succeeded(status) && status.restart_count == 0) {
            return None;
        }
        let end =
            [&status.state, &status.last_state].into_iter().flatten().find_map(|state| state.terminated.as_ref())?;
        Some(Self {
            container: status.name.clone(),
            reason: end.reason.clone().unwrap_or_default(),
            code: end.exit_code,
            at: end.finished_at,
            taken_ports: end.message.0.clone(),
            restarts: status.restart_count,
            runs_again: is_running(status),
        })
    }
}
