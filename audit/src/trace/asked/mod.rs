//! What is asked: the target and the client as they are typed, and the connections that they stand for.

pub(super) mod clients;
pub(super) mod error;
pub(super) mod node_address;
pub(super) mod plan;
pub(super) mod ports;
pub(super) mod question;
