//! Mistakes in a pod's spec that the API server accepts, and that keep the pod from working.

use std::fmt;

use crate::object::{Container, ContainerStatus, PodObject, PodSpec, Quantity, Resources};

/// No runtime starts a container in less than 256 KiB.
const LEAST_MEMORY: Quantity = Quantity(256 * 1024 * 1000);

/// A probe that names a port which its own container does not declare. The kubelet looks in no other container.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UnresolvedProbe {
    pub container: String,
    /// `startup`, `readiness` or `liveness`.
    pub purpose: &'static str,
    pub port_name: String,
}

impl UnresolvedProbe {
    pub(crate) fn all_of(spec: &PodSpec) -> Box<[Self]> {
        spec.containers.iter().chain(&spec.init_containers).flat_map(Self::of_container).collect()
    }

    fn of_container(container: &Container) -> impl Iterator<Item = Self> {
        let probes = [
            ("startup", &container.startup_probe),
            ("readiness", &container.readiness_probe),
            ("liveness", &container.liveness_probe),
        ];
        probes.into_iter().filter_map(|(purpose, probe)| {
            let name = probe.as_ref()?.target()?.port.as_str()?;
            let is_declared = container.ports.iter().any(|port| port.name == name);
            (!is_declared).then(|| Self { container: container.name.clone(), purpose, port_name: name.to_owned() })
        })
    }

    /// The kubelet ignores a probe that it cannot run, so the probe never passes and never fails.
    pub fn blocks_readiness(&self) -> bool {
        self.purpose != "liveness"
    }

    pub fn fix(&self) -> String {
        let Self { container, port_name, .. } = self;
        format!("Give the probe the port's number, or declare a port named {port_name:?} in the container {container}.")
    }
}

impl fmt::Display for UnresolvedProbe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { container, purpose, port_name } = self;
        write!(
            f,
            "the {purpose} probe of the container {container} uses a port named {port_name:?}, which that container does not declare"
        )
    }
}

/// A memory limit that has the wrong unit, such as `128m`, on a container that does not run.
#[derive(Clone, Debug, PartialEq)]
pub struct TinyMemoryLimit {
    /// `None` for the limit of the whole pod.
    pub container: Option<String>,
    pub limit: Quantity,
}

impl TinyMemoryLimit {
    /// `has_worked` tells the containers that show that this node does not enforce their limit.
    pub(crate) fn of(pod: &PodObject, has_worked: impl Fn(&ContainerStatus) -> bool) -> Option<Self> {
        let statuses = || pod.status.container_statuses.iter().chain(&pod.status.init_container_statuses);
        let of_container = |container: &Container| {
            let limit = tiny_limit(&container.resources)?;
            let works = statuses().any(|status| status.name == container.name && has_worked(status));
            (!works).then(|| Self { container: Some(container.name.clone()), limit })
        };
        let of_pod = pod.spec.resources.as_ref().and_then(tiny_limit).filter(|_| !statuses().any(&has_worked));
        let of_pod = of_pod.map(|limit| Self { container: None, limit });
        of_pod.or_else(|| pod.spec.init_containers.iter().chain(&pod.spec.containers).find_map(of_container))
    }
}

/// A limit of zero means no limit.
fn tiny_limit(resources: &Resources) -> Option<Quantity> {
    resources.limits.get("memory").copied().filter(|limit| limit.0 > 0 && *limit < LEAST_MEMORY)
}
