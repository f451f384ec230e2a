//! What keeps a pod off a node.

use portdrift_cluster::{
    HostPort, Pod,
    object::{PodTerm, Requirement, SpreadConstraint, Taint},
};
use portdrift_model::why::Filter;

use crate::Cause;

#[derive(Clone, Debug)]
pub enum FilterFailure<'a> {
    /// `matchFields` pins the pod to other nodes. The scheduler applies this before any filter.
    NotPinned,
    Cordoned,
    OtherNodeNamed(&'a str),
    Taint(&'a Taint),
    /// Requirements that the node fails: of the node selector, or one of each affinity term.
    Selector(Vec<Requirement>),
    Port {
        wanted: &'a HostPort,
        holder: &'a Pod,
    },
    /// `users` stand in order of what they take, most first.
    Resource {
        name: &'a str,
        wanted: u64,
        used: u64,
        allocatable: u64,
        users: Vec<&'a Pod>,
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

impl<'a> FilterFailure<'a> {
    pub fn filter(&self) -> Filter {
        match self {
            Self::Cordoned => Filter::NodeUnschedulable,
            Self::OtherNodeNamed(_) => Filter::NodeName,
            Self::Taint(_) => Filter::TaintToleration,
            Self::NotPinned | Self::Selector(_) => Filter::NodeAffinity,
            Self::Port { .. } => Filter::NodePorts,
            Self::Resource { .. } => Filter::NodeResourcesFit,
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
            Self::SpreadLabel(_) => Cause::SpreadLabel,
            Self::Skew { .. } => Cause::Spread,
            Self::NoPartner { .. } => Cause::PodAffinity,
            Self::Avoids { .. } => Cause::PodAntiAffinity,
            Self::Repelled { .. } => Cause::ExistingAntiAffinity,
        }
    }

    /// For a port conflict, the port and the pod that has it.
    pub fn port_holder(&self) -> Option<(&'a HostPort, &'a Pod)> {
        if let Self::Port { wanted, holder } = self { Some((wanted, holder)) } else { None }
    }
}
