//! The rules of portdrift, the engine that turns their output into findings, and answers such as `why` and `ports`.
//!
//! Everything here is a pure function of a cluster's cache and a time. There is no client and no clock.

pub mod baseline;
pub mod engine;
pub mod gate;
pub mod history;
pub mod ports;
pub mod probe;
pub mod sweep;
pub mod trace;
pub mod why;
pub mod words;

mod agent_health;
mod api_objects;
mod candidate;
mod coverage;
mod drift;
mod firewall_remedy;
mod ghosts;
mod group;
mod ignore;
mod knowledge;
mod node;
mod output;
mod pod_socket;
mod proxy_diff;
mod reach;
mod remedy;
mod result;
mod rules;
mod scope;
mod service_fault;
mod shell;
mod unknown;
mod waiting;

pub use coverage::cluster_gaps;
pub use drift::DriftQuery;
pub use group::Listed;
pub use ignore::IgnoreRules;
pub use ports::ports;
pub use reach::reachable_on_machine;
pub use result::{AuditResult, Cause};
pub use why::{why, why_manifests};
