//! What keeps a pod off a node.

use portdrift_cluster::{
    HostPort, Pod,
    object::{PodTerm, Requirement, SpreadConstraint, Taint},
};
use portdrift_model::why::Filter;

use crate::{Cause, message::UNBOUND_CLAIMS};

#[derive(Clone, Debug)]
pub enum FilterFailure<'a> {
    /// `matchFields` pins the pod to other nodes. The scheduler applies this before any filter.
    NotPinned,
    /// This too holds for every node.
    Claim {
        claim: &'a str,
        problem: ClaimProblem<'a>,
    },
    Cordoned,
    OtherNodeNamed(&'a str),
    Taint(&'a Taint),
    /// Requirements that the node fails: of the node selector, or one of each affinity term.
    Selector(Vec<Requirement>),
    Port {
        wanted: &'a HostPort,
        holder: &'a Pod,
    },
    Resource {
        name: &'a str,
        wanted: u64,
        used: u64,
        allocatable: u64,
        neighbours: Neighbours<'a>,
    },
    /// The volume of `claim` requires `failed` of a node, by its affinity or by its zone labels.
    Volume {
        filter: Filter,
        claim: &'a str,
        failed: Vec<&'a Requirement>,
    },
    SpreadLabel(&'a SpreadConstraint),
    Skew {
        constraint: &'a SpreadConstraint,
        here: u32,
        least: u32,
    },
    /// `elsewhere` is a pod that would do, and its domain.
    NoPartner {
        term: &'a PodTerm,
        elsewhere: Option<(&'a Pod, &'a str)>,
    },
    /// The pod's own anti-affinity keeps it from `other`.
    Avoids {
        term: &'a PodTerm,
        other: &'a Pod,
    },
    /// The anti-affinity of `other` keeps the pod away.
    Repelled {
        term: &'a PodTerm,
        other: &'a Pod,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimProblem<'a> {
    Missing,
    Terminating,
    /// The volume of this name has gone.
    Lost(&'a str),
    /// With its StorageClass, if it has one.
    Unbound(Option<&'a str>),
}

/// The other pods that count on a node. It borrows the node's list, so a verdict is small however many they are.
#[derive(Clone, Debug)]
pub struct Neighbours<'a> {
    of: &'a Pod,
    bound: &'a [Pod],
    arriving: Box<[&'a Pod]>,
}

impl<'a> Neighbours<'a> {
    pub fn new(of: &'a Pod, bound: &'a [Pod], arriving: Vec<&'a Pod>) -> Self {
        Self { of, bound, arriving: arriving.into() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a Pod> {
        let bound = self.bound.iter().filter(|other| other.is_active() && !std::ptr::eq(*other, self.of));
        bound.chain(self.arriving.iter().copied())
    }

    /// How much of `resource` is taken by those that `counts` picks.
    pub fn take(&self, resource: &str, counts: impl Fn(&Pod) -> bool) -> u64 {
        self.iter().filter(|other| counts(other)).map(|it| it.requirements.takes(resource)).fold(0, u64::saturating_add)
    }
}

impl<'a> FilterFailure<'a> {
    pub fn filter(&self) -> Filter {
        match self {
            Self::Cordoned => Filter::NodeUnschedulable,
            Self::OtherNodeNamed(_) => Filter::NodeName,
            Self::Taint(_) => Filter::TaintToleration,
            Self::NotPinned | Self::Selector(_) => Filter::NodeAffinity,
            Self::Port { .. } => Filter::NodePorts,
            Self::Resource { .. } => Filter::NodeResourcesFit,
            Self::Claim { .. } => Filter::VolumeBinding,
            Self::Volume { filter, .. } => *filter,
            Self::SpreadLabel(_) | Self::Skew { .. } => Filter::PodTopologySpread,
            Self::NoPartner { .. } | Self::Avoids { .. } | Self::Repelled { .. } => Filter::InterPodAffinity,
        }
    }

    pub fn cause(&self) -> Cause {
        match self {
            Self::NotPinned => Cause::NotPinned,
            Self::Cordoned => Cause::Cordoned,
            Self::OtherNodeNamed(_) => Cause::NodeName,
            Self::Taint(_) => Cause::Taint,
            Self::Selector(_) => Cause::NodeAffinity,
            Self::Port { .. } => Cause::Ports,
            Self::Resource { name, .. } => Cause::Insufficient((*name).to_owned()),
            Self::Claim { claim, problem } => Cause::Other(match problem {
                ClaimProblem::Missing => format!("persistentvolumeclaim {claim:?} not found"),
                ClaimProblem::Terminating => format!("persistentvolumeclaim {claim:?} is being deleted"),
                ClaimProblem::Lost(volume) => {
                    format!("persistentvolumeclaim {claim:?} bound to non-existent persistentvolume {volume:?}")
                }
                ClaimProblem::Unbound(_) => UNBOUND_CLAIMS.to_owned(),
            }),
            Self::Volume { filter: Filter::VolumeZone, .. } => Cause::VolumeZone,
            Self::Volume { .. } => Cause::VolumeAffinity,
            Self::SpreadLabel(_) => Cause::SpreadLabel,
            Self::Skew { .. } => Cause::Spread,
            Self::NoPartner { .. } => Cause::PodAffinity,
            Self::Avoids { .. } => Cause::PodAntiAffinity,
            Self::Repelled { .. } => Cause::ExistingAntiAffinity,
        }
    }

    /// Whether it would end once the pods that `goes` picks had left.
    pub fn ends_with(&self, goes: impl Fn(&Pod) -> bool) -> bool {
        match self {
            Self::Port { holder: other, .. } | Self::Avoids { other, .. } | Self::Repelled { other, .. } => goes(other),
            Self::Resource { name, wanted, allocatable, neighbours, .. } => {
                neighbours.take(name, |other| !goes(other)).saturating_add(*wanted) <= *allocatable
            }
            _ => false,
        }
    }

    /// For a port conflict, the port and the pod that has it.
    pub fn port_holder(&self) -> Option<(&'a HostPort, &'a Pod)> {
        if let Self::Port { wanted, holder } = self { Some((wanted, holder)) } else { None }
    }
}
