//! Volumes and claims, reduced to what decides where a pod can run.

use crate::object::{ClaimObject, Labels, NodeTerm, VolumeObject};

#[derive(Clone, Debug)]
pub struct Volume {
    pub labels: Labels,
    pub node_terms: Option<Box<[NodeTerm]>>,
}

impl Volume {
    pub fn of(VolumeObject { metadata, spec }: VolumeObject) -> Self {
        let required = spec.node_affinity.and_then(|affinity| affinity.required);
        Self { labels: metadata.labels, node_terms: required.map(|terms| terms.node_selector_terms.into()) }
    }
}

#[derive(Clone, Debug)]
pub struct Claim {
    /// The volume that it is bound to.
    pub volume: Option<String>,
}

impl Claim {
    pub fn of(ClaimObject { spec, status, .. }: ClaimObject) -> Self {
        Self { volume: Some(spec.volume_name).filter(|_| status.phase == "Bound") }
    }
}
