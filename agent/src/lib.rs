//! Reads one node's ports and publishes them as its `PortReport`.
//!
//! The agent judges nothing, runs no other program and changes nothing on the node. Each source is a module, a
//! [`Scanner`] puts them together, and [`run`] keeps the report current.

mod bytes;
mod cilium;
mod cni;
mod conntrack;
mod conntrack_table;
mod error;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod host;
mod ipam;
mod ipsets;
mod ipvs;
mod links;
mod memory;
mod nat;
mod netlink;
mod path;
mod proc_file;
mod proxy;
mod publish;
mod resolver;
mod runtime;
mod scanner;
mod sockets;
mod source;
mod sysctl;
mod tcp_flow;
mod throttle;
mod unix_http;

pub use error::Error;
pub use publish::{Settings, check_alive, run, status};
pub use runtime::CriSocket;
pub use scanner::{ScanOptions, Scanner};
