//! The findings, one module each. To add one, write its module and list it below.

pub(crate) mod agent_silent;
mod ephemeral_overlap;
mod kubelet_rejected_pod;
pub(crate) mod kubelet_silent;
mod leaked_mapping;
mod listener_shadowed;
mod missing_mapping;
pub(crate) mod node_annotation_stale;
mod orphan_sandbox;
mod port_claimed_twice;
mod port_squatted;
mod ports_exhausted;
pub(crate) mod rollout_deadlock;
mod scheduler_stale_cache;
mod scheduler_stale_ports;
mod stale_scheduler;
mod stale_udp_flow;
mod undeclared_port;

use jiff::Timestamp;

pub(crate) use self::stale_scheduler::{confirmed_ghosts, restart_scheduler};
use crate::{
    Outcome, Suspicion,
    cluster::{Cluster, Node},
    node_view::NodeView,
    scheduling::Judgement,
};

/// Rules that hold a node's scan against the API.
pub(crate) const SCAN_RULES: &[fn(&NodeView<'_>, &mut Outcome)] = &[
    leaked_mapping::check,
    missing_mapping::check,
    port_squatted::check,
    listener_shadowed::check,
    port_claimed_twice::check,
    orphan_sandbox::check,
    stale_udp_flow::check,
    node_annotation_stale::check,
    undeclared_port::check,
    ephemeral_overlap::check,
];

/// Rules about a node that need no scan.
pub(crate) const NODE_RULES: &[fn(&Cluster, &Node, Timestamp, &mut Outcome)] =
    &[kubelet_rejected_pod::check, node_annotation_stale::check_ttl];

type RefusalRule = fn(&Cluster, &Judgement<'_>, Timestamp) -> Option<Suspicion>;

/// Rules about a pod that the scheduler refused. One stuck workload is one finding: the first that applies.
pub(crate) const REFUSAL_RULES: &[RefusalRule] =
    &[scheduler_stale_ports::check, scheduler_stale_cache::check, rollout_deadlock::check, ports_exhausted::check];
