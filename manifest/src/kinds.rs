//! The kinds that every cluster serves, and their schemas.

use std::sync::{LazyLock, OnceLock};

use k8s_openapi::{
    Resource,
    api::{apps, autoscaling, batch, core::v1 as core, networking, policy, rbac, scheduling, storage},
};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::Value;

use crate::{
    error::{Fault, shorten},
    spelling::nearest,
};

pub(crate) struct BuiltIn {
    api_version: &'static str,
    kind: &'static str,
    make_schema: fn() -> Schema,
    schema: OnceLock<Schema>,
}

pub(crate) fn schema_of<T: JsonSchema>() -> Schema {
    SchemaGenerator::default().into_root_schema_for::<T>()
}

impl BuiltIn {
    fn of<T: Resource + JsonSchema>() -> Self {
        Self { api_version: T::API_VERSION, kind: T::KIND, make_schema: schema_of::<T>, schema: OnceLock::new() }
    }

    pub fn schema(&self) -> &Value {
        self.schema.get_or_init(self.make_schema).as_value()
    }
}

/// All that can be applied in the groups whose name has no dot, and the common kinds of the other groups.
static BUILT_IN: LazyLock<Vec<BuiltIn>> = LazyLock::new(|| {
    vec![
        BuiltIn::of::<core::Binding>(),
        BuiltIn::of::<core::ConfigMap>(),
        BuiltIn::of::<core::Endpoints>(),
        BuiltIn::of::<core::Event>(),
        BuiltIn::of::<core::LimitRange>(),
        BuiltIn::of::<core::Namespace>(),
        BuiltIn::of::<core::Node>(),
        BuiltIn::of::<core::PersistentVolume>(),
        BuiltIn::of::<core::PersistentVolumeClaim>(),
        BuiltIn::of::<core::Pod>(),
        BuiltIn::of::<core::PodTemplate>(),
        BuiltIn::of::<core::ReplicationController>(),
        BuiltIn::of::<core::ResourceQuota>(),
        BuiltIn::of::<core::Secret>(),
        BuiltIn::of::<core::Service>(),
        BuiltIn::of::<core::ServiceAccount>(),
        BuiltIn::of::<apps::v1::ControllerRevision>(),
        BuiltIn::of::<apps::v1::DaemonSet>(),
        BuiltIn::of::<apps::v1::Deployment>(),
        BuiltIn::of::<apps::v1::ReplicaSet>(),
        BuiltIn::of::<apps::v1::StatefulSet>(),
        BuiltIn::of::<autoscaling::v2::HorizontalPodAutoscaler>(),
        BuiltIn::of::<autoscaling::v1::HorizontalPodAutoscaler>(),
        BuiltIn::of::<batch::v1::CronJob>(),
        BuiltIn::of::<batch::v1::Job>(),
        BuiltIn::of::<policy::v1::PodDisruptionBudget>(),
        BuiltIn::of::<networking::v1::Ingress>(),
        BuiltIn::of::<networking::v1::IngressClass>(),
        BuiltIn::of::<networking::v1::NetworkPolicy>(),
        BuiltIn::of::<rbac::v1::ClusterRole>(),
        BuiltIn::of::<rbac::v1::ClusterRoleBinding>(),
        BuiltIn::of::<rbac::v1::Role>(),
        BuiltIn::of::<rbac::v1::RoleBinding>(),
        BuiltIn::of::<scheduling::v1::PriorityClass>(),
        BuiltIn::of::<storage::v1::StorageClass>(),
    ]
});

fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// `None` for a kind that only a cluster can confirm, such as a custom resource.
pub(crate) fn find(api_version: &str, kind: &str) -> Result<Option<&'static BuiltIn>, Fault> {
    if let Some(known) = BUILT_IN.iter().find(|known| (known.api_version, known.kind) == (api_version, kind)) {
        return Ok(Some(known));
    }
    // The group of a custom resource must have a dot.
    let may_be_custom = group(api_version).contains('.');
    let related = || BUILT_IN.iter().filter(|known| !may_be_custom || group(known.api_version) == group(api_version));
    let resembled = nearest(kind, related().map(|known| known.kind));
    let (api_version, kind) = (shorten(api_version), shorten(kind));
    let cause = match related().find(|known| Some(known.kind) == resembled) {
        Some(known) if known.kind == kind => {
            format!("Kubernetes has no kind {kind} in {api_version:?}. Write `apiVersion: {}`", known.api_version)
        }
        Some(known) => format!("Kubernetes has no kind {kind:?}. Did you mean {}?", known.kind),
        None if may_be_custom => return Ok(None),
        None => format!("Kubernetes has no kind {kind:?} in {api_version:?}. Check the spelling of both"),
    };
    Err(Fault::new(cause))
}
