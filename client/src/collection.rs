//! Where objects live in the API, and what RBAC calls them.

use portdrift_cluster::object::ObjectKind;

/// A collection of objects, in one namespace or in all.
#[derive(Clone, Debug)]
pub struct Collection {
    group_version: &'static str,
    plural: &'static str,
    namespace: Option<String>,
}

impl Collection {
    /// `group_version` is such as `v1` or `apps/v1`.
    pub fn new(group_version: &'static str, plural: &'static str) -> Self {
        Self { group_version, plural, namespace: None }
    }

    /// The objects of a kind that the audit reads.
    pub fn of(kind: ObjectKind) -> Self {
        match kind {
            ObjectKind::Node => Self::new("v1", "nodes"),
            ObjectKind::Namespace => Self::new("v1", "namespaces"),
            ObjectKind::Service => Self::new("v1", "services"),
            ObjectKind::EndpointSlice => Self::new("discovery.k8s.io/v1", "endpointslices"),
            ObjectKind::PersistentVolume => Self::new("v1", "persistentvolumes"),
            ObjectKind::PersistentVolumeClaim => Self::new("v1", "persistentvolumeclaims"),
            ObjectKind::NetworkPolicy => Self::new("networking.k8s.io/v1", "networkpolicies"),
            ObjectKind::Pod => Self::new("v1", "pods"),
            ObjectKind::Deployment => Self::new("apps/v1", "deployments"),
            ObjectKind::DaemonSet => Self::new("apps/v1", "daemonsets"),
            ObjectKind::PortReport => Self::new(portdrift_model::API_VERSION, "portreports"),
        }
    }

    /// The objects of a kind that creates pods.
    pub(crate) fn of_workload(kind: &str) -> Option<Self> {
        Some(match kind {
            "Deployment" => Self::of(ObjectKind::Deployment),
            "DaemonSet" => Self::of(ObjectKind::DaemonSet),
            "StatefulSet" => Self::new("apps/v1", "statefulsets"),
            "ReplicaSet" => Self::new("apps/v1", "replicasets"),
            "ReplicationController" => Self::new("v1", "replicationcontrollers"),
            "Job" => Self::new("batch/v1", "jobs"),
            "CronJob" => Self::new("batch/v1", "cronjobs"),
            _ => return None,
        })
    }

    /// The Leases of a namespace.
    pub fn leases(namespace: &str) -> Self {
        Self::new("coordination.k8s.io/v1", "leases").within(namespace)
    }

    /// The ConfigMaps of a namespace.
    pub fn config_maps(namespace: &str) -> Self {
        Self::new("v1", "configmaps").within(namespace)
    }

    /// Only those in `namespace`, unless that is empty.
    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()).filter(|name| !name.is_empty()), ..self }
    }

    pub(crate) fn path(&self) -> String {
        let root = if self.group_version == "v1" { "api" } else { "apis" };
        let namespace = self.namespace.as_ref().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        format!("/{root}/{}{namespace}/{}", self.group_version, self.plural)
    }

    /// As RBAC names it, such as `list deployments.apps cluster-wide`.
    pub(crate) fn action(&self, verb: &str) -> String {
        let group = self.group_version.split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
        let place = self
            .namespace
            .as_ref()
            .map_or_else(|| "cluster-wide".to_owned(), |name| format!("in the namespace {name}"));
        format!("{verb} {}{group} {place}", self.plural)
    }
}
