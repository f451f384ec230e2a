//! Talks to the API server for the audit: reads and watches objects, and carries out the engine's actions.
//!
//! The controller and the commands share it. It decides nothing.

pub mod handshake;
pub mod prober;

mod actions;
mod api;
mod call;
mod collection;
mod discovery;
mod error;
mod events;
mod history;
mod installation;
mod lease;
mod permitted;
mod read;
mod roles;
mod symptoms;
mod trace;
mod watch;

pub use actions::{may_request_scans, perform};
pub use api::Api;
pub use collection::Collection;
pub use discovery::{KindName, UNKNOWN_POLICY_KINDS, other_policy_kinds, served_kinds};
pub use error::Error;
pub use history::PackedHistory;
pub use installation::{Installation, STATE_KEY, read_saved_state};
pub use permitted::load_permitted;
pub use read::{ClusterInfo, SharedCluster, load, read_control_plane, reread};
pub use symptoms::read_symptoms;
pub use trace::request_traces;
pub use watch::follow;
