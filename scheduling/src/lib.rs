//! A model of kube-scheduler's filters and messages. It knows no rule.
//!
//! Unlike the scheduler, it names every filter that fails on every node.

#![allow(missing_docs, reason = "the names are kube-scheduler's own")]

pub mod node_filters;

mod affinity;
mod failure;
mod fit;
mod headroom;
mod holders;
mod judgement;
mod message;
mod placement;
mod reservation;
mod spread;
mod unmodelled;
mod volumes;

pub use affinity::selects_namespaces;
pub use failure::{ClaimProblem, FilterFailure, Neighbours};
pub use fit::{Fit, Placer};
pub use holders::{HeldBy, Holders};
pub use judgement::{Dispute, Judgement, RETRY_TIME, Retry, SWEEP};
pub use message::{Cause, Message};
pub use placement::{Needs, NodeSet, Placement, Placements};
pub use reservation::Reservations;
pub use unmodelled::{device_class_resource, unexplained, unmodelled};
pub use volumes::unchecked_volumes;
