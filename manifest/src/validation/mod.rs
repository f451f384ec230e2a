//! The API server's rules for the values of a new object. They follow Kubernetes 1.34.
//!
//! Where releases differ, the laxer rule is used, so that no valid manifest is refused.

mod container;
mod data;
mod environment;
mod ingress;
mod labels;
mod names;
mod network_policy;
mod placement;
mod pod;
mod probe;
pub(crate) mod quantity;
mod rbac;
mod resources;
mod scaling;
mod schedule;
mod security;
mod service;
mod volume;
mod workload;

use serde_json::Value;

use self::names::Format;
use crate::{error::Checked, field::Field};

/// For an object of a built-in kind.
pub(crate) fn validate(kind: &str, object: &Value) -> Checked {
    let object = Field::root(object);
    let name_format = match kind {
        "Namespace" | "Service" | "StatefulSet" => names::DNS_LABEL,
        "ClusterRole" | "ClusterRoleBinding" | "Role" | "RoleBinding" | "Event" | "PodDisruptionBudget" => {
            names::PATH_SEGMENT
        }
        _ => names::DNS_SUBDOMAIN,
    };
    metadata(object, name_format)?;
    match kind {
        "Pod" => pod::standalone(object.get("spec")),
        "Service" => service::validate(object),
        "ConfigMap" => data::config_map(object),
        "PersistentVolumeClaim" => volume::claim(object),
        "Secret" => data::secret(object),
        "Ingress" => ingress::ingress(object.get("spec")),
        "IngressClass" => ingress::class(object.get("spec")),
        "NetworkPolicy" => network_policy::validate(object.get("spec")),
        "HorizontalPodAutoscaler" => scaling::autoscaler(object.get("spec")),
        "PodDisruptionBudget" => scaling::disruption_budget(object.get("spec")),
        "Role" | "ClusterRole" => rbac::role(kind, object),
        "RoleBinding" | "ClusterRoleBinding" => rbac::binding(kind, object),
        _ => workload::validate(kind, object),
    }
}

/// For an object of any other kind.
pub(crate) fn validate_custom(object: &Value) -> Checked {
    metadata(Field::root(object), names::PATH_SEGMENT)
}

fn metadata(object: Field<'_>, name_format: Format) -> Checked {
    let [metadata, name, prefix] = ["metadata", "metadata.name", "metadata.generateName"].map(|path| object.get(path));
    if prefix.is_filled() {
        name_format.check_prefix(prefix)?;
    } else {
        name.required()?;
    }
    name_format.check_if_filled(name)?;
    names::DNS_LABEL.check_if_filled(metadata.get("namespace"))?;
    for finalizer in metadata.get("finalizers").items() {
        names::LABEL_KEY.check(finalizer)?;
    }
    for owner in metadata.get("ownerReferences").items() {
        ["apiVersion", "kind", "name", "uid"].into_iter().try_for_each(|key| owner.get(key).required())?;
    }
    labels::labels_and_annotations(metadata)
}
