//! The way to the API server, which the agent, the controller and the commands share.
//!
//! It obeys `Retry-After`, replaces connections that have gone silent, and goes around a ClusterIP that has stopped
//! working. It repeats no request: each caller does that with a [`Backoff`], and so knows that it is failing.

mod backoff;
mod connection;
mod endpoints;
mod holds;
mod pool;

pub use backoff::Backoff;
pub use connection::Connection;
pub use endpoints::{follow_endpoints, uses_cluster_ip};
pub use holds::retry_after;
