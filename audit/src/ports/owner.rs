//! Whose a port is, and what the inventory calls each sort of owner.

use portdrift_cluster::{Pod, Service};
use portdrift_model::{
    Mapping, Origin, Process, Sandbox, Socket,
    ports::{Holder, HolderKind},
    printable,
};

use crate::{
    node::{MappingOwner, NodeView, SocketOwner},
    words::short_id,
};

const SANDBOX_OF: &str = "sandbox of ";

/// Whether `holder` is a sandbox whose pod the API server does not know.
pub(crate) fn is_bare_sandbox(holder: &Holder) -> bool {
    holder.kind == HolderKind::Pod && holder.workload.starts_with(SANDBOX_OF)
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner<'a> {
    Pod(&'a Pod),
    /// Its pod is one that the API server does not know.
    Sandbox(&'a Sandbox),
    Service(&'a Service),
    /// By the `namespace/name` that its rule gives, if any.
    UnknownService(Option<&'a str>),
    Process(&'a Process),
    /// A hidden process in this cgroup.
    Cgroup(&'a str),
    /// The maker of a rule that Kubernetes did not ask for.
    Foreign(&'a str),
    Leaked,
    /// A pod that was just deleted, and has time left to stop.
    Leaving,
    /// Only the scheduler believes that the port is held.
    Ghost,
    UnknownProcess,
    UnknownPod,
}

impl<'a> Owner<'a> {
    pub fn of_socket(view: &NodeView<'a>, socket: &'a Socket) -> Self {
        if let Some(service) = view.health_checked_service(socket) {
            return Self::Service(service);
        }
        match (view.owner(socket), &socket.process) {
            (Ok(SocketOwner::Pod(pod)), _) => Self::Pod(pod),
            (Ok(SocketOwner::Leaving), _) => Self::Leaving,
            (_, Some(process)) => view.sandbox_of_process(process).map_or(Self::Process(process), Self::Sandbox),
            (_, None) => socket.host_cgroup.as_deref().map_or(Self::UnknownProcess, Self::Cgroup),
        }
    }

    pub fn of_sandbox(view: &NodeView<'a>, sandbox: &'a Sandbox) -> Self {
        match view.pod_with_uid(&sandbox.uid) {
            Some(pod) => Self::Pod(pod),
            None if view.cluster.pods.is_departing(&sandbox.uid, view.now) => Self::Leaving,
            None => Self::Sandbox(sandbox),
        }
    }

    pub fn of_mapping(view: &NodeView<'a>, mapping: &'a Mapping) -> Self {
        match (view.mapping_owner(mapping), &mapping.origin) {
            (Ok(MappingOwner::Pod(pod)), _) => Self::Pod(pod),
            (Ok(MappingOwner::Sandbox(sandbox)), _) => Self::Sandbox(sandbox),
            (Ok(MappingOwner::Service(Some(service))), _) => Self::Service(service),
            (Ok(MappingOwner::Leaked), _) => Self::Leaked,
            (Ok(MappingOwner::Leaving), _) => Self::Leaving,
            (_, Origin::NodePort { service } | Origin::ExternalIp { service }) => {
                Self::UnknownService(service.as_deref())
            }
            (_, Origin::Other { name }) => Self::Foreign(name),
            (Ok(MappingOwner::Foreign), _) => Self::Foreign("another container engine"),
            _ => Self::UnknownPod,
        }
    }

    pub fn namespace(self) -> Option<&'a str> {
        match self {
            Self::Pod(pod) => Some(pod.namespace()),
            Self::Sandbox(sandbox) => Some(&sandbox.namespace),
            Self::Service(service) => Some(&service.namespace),
            Self::UnknownService(name) => name?.split('/').next(),
            _ => None,
        }
    }

    pub fn kind(self) -> HolderKind {
        match self {
            Self::Pod(_) | Self::Sandbox(_) => HolderKind::Pod,
            Self::Service(_) | Self::UnknownService(_) => HolderKind::Service,
            Self::Process(_) | Self::Cgroup(_) => HolderKind::Process,
            Self::Foreign(_) => HolderKind::Rule,
            Self::Leaked => HolderKind::LeakedRule,
            Self::Leaving | Self::Ghost | Self::UnknownProcess | Self::UnknownPod => HolderKind::Unknown,
        }
    }

    /// With no pid, so that a daemon is the same holder on every node and after a restart.
    pub fn name(self) -> String {
        printable(&match self {
            Self::Pod(pod) => pod.to_string(),
            Self::Sandbox(sandbox) => format!("{}/{}", sandbox.namespace, sandbox.name),
            Self::Service(service) => format!("{}/{}", service.namespace, service.name),
            Self::UnknownService(name) => name.unwrap_or("a Service").to_owned(),
            Self::Process(Process { name, container_id: Some(id), .. }) => {
                format!("{name} (container {})", short_id(id))
            }
            Self::Process(Process { name, unit: Some(unit), .. }) => format!("{name} ({unit})"),
            Self::Process(process) => process.name.clone(),
            Self::Cgroup(cgroup) => format!("a process in the cgroup {cgroup}"),
            Self::Foreign(maker) => format!("a rule of {maker}"),
            Self::Leaked => "a leaked rule".to_owned(),
            Self::Leaving => "a pod that is stopping".to_owned(),
            Self::Ghost => "the scheduler's stale cache".to_owned(),
            Self::UnknownProcess => "an unknown process".to_owned(),
            Self::UnknownPod => "an unknown pod".to_owned(),
        })
    }

    pub fn workload(self) -> String {
        match self {
            Self::Pod(pod) => printable(&pod.workload.to_string()),
            Self::Sandbox(_) => format!("{SANDBOX_OF}{}", self.name()),
            Self::Service(_) | Self::UnknownService(Some(_)) => format!("Service {}", self.name()),
            Self::Process(process) => format!("host: {}", printable(&process.name)),
            Self::Cgroup(_) | Self::UnknownProcess => "host: an unknown process".to_owned(),
            Self::Foreign(_) => "outside Kubernetes".to_owned(),
            _ => self.name(),
        }
    }

    pub fn holder(self) -> Holder {
        Holder { kind: self.kind(), name: self.name(), workload: self.workload() }
    }
}
