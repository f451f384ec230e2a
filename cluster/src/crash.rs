//! A hostNetwork pod's crash loop, and what the pod itself shows of the ports that it needs.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{Port, Protocol};

use crate::object::{Container, ContainerStatus, PodObject, ProbeTarget};

/// A run that has lasted this much longer than the one before has got past what ended that one.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);
/// A program binds its ports when it starts, so a longer run did not end over one.
const LONGEST_RUN: SignedDuration = SignedDuration::from_mins(5);

/// One container that ends again and again.
#[derive(Clone, Debug, PartialEq)]
pub struct CrashLoop {
    pub container: String,
    /// The ports that its probes connect to, each with the address if they name one.
    pub probed: Vec<(Port, Option<IpAddr>)>,
    /// The ports that its termination message says are taken.
    pub taken: Vec<Port>,
    /// While it runs: when the loop is over, unless it ends again.
    pub(crate) over_at: Option<Timestamp>,
}

impl CrashLoop {
    /// Any other pod has its ports to itself, and pays nothing.
    pub(crate) fn all_of(PodObject { spec, status, .. }: &PodObject) -> Vec<Self> {
        let containers = spec.containers.iter().chain(spec.init_containers.iter().filter(|it| it.is_sidecar()));
        let statuses = || status.container_statuses.iter().chain(&status.init_container_statuses);
        let of = |container: &Container| Self::of(container, statuses().find(|it| it.name == container.name)?);
        containers.filter(|_| spec.host_network).filter_map(of).collect()
    }

    fn of(container: &Container, status: &ContainerStatus) -> Option<Self> {
        let state = status.state.as_ref()?;
        let before = status.last_state.as_ref().and_then(|last| last.terminated.as_deref());
        let end = state.terminated.as_deref().or(before);
        let run = end.and_then(|end| Some(end.finished_at?.duration_since(end.started_at?))).unwrap_or_default();
        let over_at = match (&state.waiting, &state.running) {
            (Some(waiting), _) if waiting.reason == "CrashLoopBackOff" => None,
            (Some(_), _) => return None,
            _ if status.restart_count == 0 || end.is_none() => return None,
            // One restart is no loop.
            (_, Some(_)) if status.restart_count < 2 => return None,
            (_, Some(running)) => Some(running.started_at?.checked_add(run.min(LONGEST_RUN) + MARGIN).ok()?),
            (None, None) => None,
        };
        // These have a cause of their own.
        let reason = end.and_then(|end| end.reason.as_deref());
        if run > LONGEST_RUN || matches!(reason, Some("OOMKilled" | "StartError" | "ContainerCannotRun")) {
            return None;
        }
        Some(Self {
            container: container.name.clone(),
            probed: probed_ports(container).collect(),
            taken: end.map(|end| end.message.0.clone()).unwrap_or_default(),
            over_at,
        })
    }
}

pub(crate) fn probed_ports(container: &Container) -> impl Iterator<Item = (Port, Option<IpAddr>)> {
    let probes = [&container.startup_probe, &container.liveness_probe, &container.readiness_probe];
    probes.into_iter().flatten().filter_map(|probe| probed(probe.target()?))
}

/// `None` for a named port, which is declared, and for another machine's name.
fn probed(target: &ProbeTarget) -> Option<(Port, Option<IpAddr>)> {
    let port = Port { number: target.port.as_u64()?.try_into().ok()?, protocol: Protocol::Tcp };
    match target.host.as_deref().unwrap_or_default() {
        "" => Some((port, None)),
        "localhost" => Some((port, Some([127, 0, 0, 1].into()))),
        host => Some((port, Some(host.parse().ok()?))),
    }
}
