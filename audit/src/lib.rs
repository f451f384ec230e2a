//! The rules of portdrift, as pure functions of a [`Cluster`] and a time. There is no client and no clock here.
//!
//! [`audit`] gives [`Suspicion`]s, not findings: whoever calls it decides when one has lasted and is proven.

pub mod object;
pub mod probe;
pub mod words;

mod cluster;
mod ignore;
mod node_view;
mod once;
mod ports;
mod remedy;
mod rules;
mod scheduling;
mod scope;
mod suspicion;
mod why;

pub use cluster::{Cluster, PodQuery, Template, WorkloadName};
pub use ignore::IgnoreRules;
pub use once::{Survey, worst_first};
pub use ports::ports;
pub use scope::{Scope, audit};
pub use suspicion::{Outcome, Proof, Suspicion};
pub use why::{why, why_template};
