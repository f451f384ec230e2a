//! The controller: it watches a cluster, drives the engine for ever, and serves the result.

mod alert_places;
mod audit_loop;
mod background;
mod context;
mod daemon;
mod error;
mod events;
mod history;
mod http;
mod leader;
mod metrics;
mod peers;
mod published;
mod state_store;

pub use context::Settings;
pub use daemon::run;
pub use error::Error;
pub use peers::Peers;
pub use state_store::StateStore;
