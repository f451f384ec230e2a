//! The rules of portdrift, the engine that turns their output into findings, and answers such as `why` and `ports`.
//!
//! Everything here is a pure function of a cluster's cache and a time. There is no client and no clock.

pub mod baseline;
pub mod csv;
pub mod engine;
pub mod gate;
pub mod handshake;
pub mod history;
pub mod policy;
pub mod ports;
pub mod trace;
pub mod why;
pub mod words;

mod coverage;
mod findings;
mod ignore;
mod names;
mod node;
mod port_list;
mod remedy;
mod routes;
mod rules;
mod scheduler;
mod services;

pub use coverage::{agent_health::scan_timed_out, reports::cluster_gaps};
pub use findings::{
    drift::DriftQuery,
    group::Listed,
    result::{AuditResult, Cause},
};
pub use ignore::IgnoreRules;
pub use names::{near_namespaces, unknown_namespaces};
pub use ports::ports;
pub use scheduler::{probe, sweep};
pub use trace::reachable::reachable_on_machine;
pub use why::{why, why_manifests};
