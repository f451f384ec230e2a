//! Each rule where it fires and where it must stay quiet, on small clusters. The lab shows the same on real ones.

#![allow(clippy::unwrap_used)]

mod agents;
mod agreement;
mod crash_loops;
mod crossings;
mod declared_ports;
mod endpoint_slices;
mod firewalls;
mod groups;
mod guards;
mod handshakes;
mod inventory;
mod inventory_shortcuts;
mod kubelet;
mod limits;
mod load_balancers;
mod mappings;
#[path = "../objects/mod.rs"]
mod objects;
mod pod_network;
mod pod_sockets;
mod policies;
mod policy_oracle;
mod policy_remedies;
mod proxy;
mod questions;
mod remedies;
mod routes;
mod sandboxes;
mod scheduler;
mod shared_placements;
mod sockets;
mod trace;
mod victims;
mod why;
mod why_bound;
mod why_workloads;
mod world;
