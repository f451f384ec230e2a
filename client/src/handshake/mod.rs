//! The calls of `trace --connect`: a container that makes the handshake in a pod or on a node, and the questions to
//! the agents afterwards. All are made with the caller's own rights, and the controller makes none of them.

mod container;
mod flows;
mod image;
mod manifests;
mod status;

pub use self::{container::Container, flows::look_up_flows};
