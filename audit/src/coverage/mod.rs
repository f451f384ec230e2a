//! What could be read, and how a rule passes on what could not.

pub mod agent_health;
pub mod api_objects;
pub mod reports;
pub mod topics;
pub mod unknown;
