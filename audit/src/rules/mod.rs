//! The findings, one module each. To add one, add its `Kind`: the compiler then asks for its rule below.
//!
//! A rule says of each subject that it is present or unknown, and names what it used. All else is absent.

mod agent_silent;
mod declared_port;
mod ephemeral_overlap;
mod failed_sandbox;
mod kubelet_rejected_pod;
mod kubelet_silent;
mod leaked_mapping;
mod listener_shadowed;
mod missing_mapping;
mod missing_rule;
mod node_annotation_stale;
mod nothing_listening;
mod orphan_sandbox;
mod port_blocked;
mod port_claimed_twice;
mod port_holder;
mod port_squatted;
mod port_wait;
mod ports_exhausted;
mod rollout;
mod rollout_deadlock;
mod scheduler_stale_cache;
mod scheduler_stale_ports;
mod stale_scheduler;
mod stale_udp_flow;
mod traffic_captured;
mod undeclared_port;
mod undeclared_port_squatted;
mod unexpected_listener;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node};
use portdrift_model::Kind;

pub(crate) use self::{
    rollout::{deadlocked, stop_old_pods_first},
    stale_scheduler::restart_scheduler,
};
use crate::{baseline::Baseline, node_view::NodeView, output::RuleOutput, waiting::Waiting};

/// A rule, by what it reads.
pub(crate) enum Rule {
    /// A node's objects in the API.
    Node(fn(&Cluster, &Node, Timestamp, &mut RuleOutput)),
    /// Those and its scan. While there is no scan to use, its subjects are unknown.
    Scan(fn(&NodeView<'_>, &mut RuleOutput)),
    /// Those and the ports that are expected. It runs only with a baseline.
    Baseline(fn(&NodeView<'_>, &Baseline, &mut RuleOutput)),
    /// A workload's pods that the scheduler refused.
    Workload(fn(&Waiting<'_>, &mut RuleOutput)),
}

/// Rules run in the order of their kinds, so a later one can leave a fault to an earlier one.
pub(crate) fn rules_of(kind: Kind) -> &'static [Rule] {
    match kind {
        Kind::SchedulerStalePorts => &[Rule::Workload(scheduler_stale_ports::check)],
        Kind::SchedulerStaleCache => &[Rule::Workload(scheduler_stale_cache::check)],
        Kind::LeakedMapping => &[Rule::Scan(leaked_mapping::check)],
        Kind::MissingMapping => &[Rule::Scan(missing_mapping::check), Rule::Node(failed_sandbox::check)],
        Kind::PortSquatted => &[Rule::Scan(port_squatted::check), Rule::Scan(undeclared_port_squatted::check)],
        Kind::ListenerShadowed => &[Rule::Scan(listener_shadowed::check)],
        Kind::PortClaimedTwice => &[Rule::Scan(port_claimed_twice::check)],
        Kind::OrphanSandbox => &[Rule::Scan(orphan_sandbox::check)],
        Kind::StaleUdpFlow => &[Rule::Scan(stale_udp_flow::check)],
        Kind::RolloutDeadlock => &[Rule::Workload(rollout_deadlock::check)],
        Kind::PortsExhausted => &[Rule::Workload(ports_exhausted::check)],
        Kind::KubeletRejectedPod => &[Rule::Node(kubelet_rejected_pod::check)],
        Kind::NodeAnnotationStale => {
            &[Rule::Scan(node_annotation_stale::check), Rule::Node(node_annotation_stale::check_ttl)]
        }
        Kind::AgentSilent => &[Rule::Node(agent_silent::check)],
        Kind::KubeletSilent => &[Rule::Node(kubelet_silent::check)],
        Kind::UndeclaredPort => &[Rule::Scan(undeclared_port::check)],
        Kind::EphemeralOverlap => &[Rule::Scan(ephemeral_overlap::check)],
        Kind::PortBlocked => &[Rule::Scan(port_blocked::check)],
        Kind::NothingListening => &[Rule::Scan(nothing_listening::check)],
        Kind::TrafficCaptured => &[Rule::Scan(traffic_captured::check)],
        Kind::ProxyStale | Kind::KubeletStale | Kind::MirrorPodMissing => &[],
        Kind::UnexpectedListener => &[Rule::Baseline(unexpected_listener::check)],
    }
}
