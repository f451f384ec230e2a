//! The pods that wait for the scheduler, and the probes of its cache.

pub mod ghosts;
pub mod pod_query;
pub mod probe;
pub mod sweep;
pub mod waiting;
