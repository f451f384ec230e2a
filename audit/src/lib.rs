//! The rules of portdrift, the engine that turns their output into findings, and the answers `why` and `ports`.
//!
//! Everything here is a pure function of a cluster's cache and a time. There is no client and no clock.

pub mod engine;
pub mod probe;
pub mod words;

mod agent_health;
mod candidate;
mod coverage;
mod drift;
mod ghosts;
mod group;
mod ignore;
mod mapping_owner;
mod node_gaps;
mod node_view;
mod output;
mod ports;
mod remedy;
mod result;
mod rules;
mod scope;
mod waiting;
mod why;

pub use coverage::cluster_gaps;
pub use drift::DriftQuery;
pub use group::Listed;
pub use ignore::IgnoreRules;
pub use ports::ports;
pub use result::AuditResult;
pub use why::{why, why_template};
