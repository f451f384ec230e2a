//! The readers against the real kernel, each test in a network namespace of its own.
//!
//! These tests need root, `ip`, `ss`, `nft` and both iptables back ends, and fail without them. So plain
//! `cargo test` lists them as ignored, and `tests/run` includes them.

// Helpers may panic like the tests that call them.
#![allow(clippy::unwrap_used)]

mod cilium;
mod differential;
mod firewall_differential;
mod firewalls;
mod fix_differential;
mod fixes;
mod front_ends;
mod heavy_firewalls;
mod inspections;
mod iptables;
mod links;
mod neighbours;
mod nftables;
mod node;
mod pod;
mod proxy;
mod random_blocks;
mod random_firewall;
mod runtime;
mod site;
mod sockets;
mod tcp_flows;
mod untracked;
mod ways;
