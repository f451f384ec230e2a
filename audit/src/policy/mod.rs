//! What the NetworkPolicies of the API say about one connection. `docs/policies.md` has the rules.
//!
//! Nothing here knows whether a node enforces them.

mod connection;
mod labels;
mod matching;
mod neighbours;
mod remedy;
mod ruling;

pub use connection::{Direction, Party};
pub use ruling::{Judge, Ruling};
