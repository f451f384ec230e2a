//! Volumes and claims, reduced to what decides where a pod can run.

use crate::object::{CLASS_ANNOTATION, ClaimObject, NodeTerm, Operator, Requirement, VolumeObject};

/// The labels that tie a volume to a zone or region, each with the node's label that may stand in for it.
pub const ZONE_LABELS: [(&str, &str); 4] = [
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("topology.kubernetes.io/zone", "topology.kubernetes.io/zone"),
    ("topology.kubernetes.io/region", "topology.kubernetes.io/region"),
];

#[derive(Clone, Debug)]
pub struct Volume {
    /// What its zone and region labels ask of a node.
    pub zones: Box<[Requirement]>,
    pub node_terms: Option<Box<[NodeTerm]>>,
}

impl Volume {
    pub fn of(VolumeObject { metadata, spec }: VolumeObject) -> Self {
        let zone = |(key, _): (&str, &str)| {
            // A regional disk joins its zones with two underscores.
            let values: Vec<_> = metadata.labels.get(key)?.split("__").map(str::to_owned).collect();
            let is_valid = !values.iter().any(String::is_empty);
            is_valid.then(|| Requirement { key: key.to_owned(), operator: Operator::In, values })
        };
        let required = spec.node_affinity.and_then(|affinity| affinity.required);
        Self {
            zones: ZONE_LABELS.into_iter().filter_map(zone).collect(),
            node_terms: required.map(|terms| terms.node_selector_terms.into()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum VolumeClaim {
    /// To the volume of this name.
    Bound(Box<str>),
    /// Its volume has gone.
    Lost(Box<str>),
    Terminating,
    /// With a StorageClass, that may wait for the claim's first pod. Without one, it must be bound first.
    Unbound(Option<Box<str>>),
}

impl VolumeClaim {
    pub fn of(ClaimObject { metadata, spec, status }: ClaimObject) -> Self {
        let class = metadata.annotations.get(CLASS_ANNOTATION).map(str::to_owned).or(spec.storage_class_name);
        match status.phase.as_str() {
            "Lost" => Self::Lost(spec.volume_name.into()),
            _ if metadata.deletion_timestamp.is_some() => Self::Terminating,
            "Bound" => Self::Bound(spec.volume_name.into()),
            // A claim that names its volume waits for no pod.
            _ => Self::Unbound(class.filter(|class| !class.is_empty() && spec.volume_name.is_empty()).map(Into::into)),
        }
    }
}
