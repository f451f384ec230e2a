//! Tells each way as hops, and gives the verdict.

pub(super) mod advice;
pub(super) mod builder;
pub(super) mod journey;
pub(super) mod node_health;
pub(super) mod packet_size;
pub(super) mod policy;
pub(super) mod service;
pub(super) mod sockets;
pub(super) mod steps;
pub(super) mod translation;
pub(super) mod unchecked;
pub(super) mod verdict;
pub(super) mod without_report;
