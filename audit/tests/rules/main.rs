//! Each rule where it fires and where it must stay quiet, on hand-built clusters. The lab shows the same on real ones.

#![allow(clippy::unwrap_used)]

mod agents;
mod mappings;
mod scheduler;
mod sockets;
mod why;
mod world;
