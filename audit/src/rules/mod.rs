//! The findings, one module each. To add one, add its `Kind`: the compiler then asks for its rule below.
//!
//! A rule presents what it finds, and names what it used. It passes on each gap that it meets with `?`, which makes its
//! subjects unknown. All else is absent.

mod agent_silent;
mod conntrack_full;
mod declared_port;
mod endpoints_stale;
mod ephemeral_overlap;
mod failed_sandbox;
mod ghost_port;
mod health_check_port;
pub(crate) mod knowledge;
mod kubelet_rejected_pod;
mod kubelet_silent;
mod kubelet_stale;
mod leak_remedy;
mod leaked_address;
mod leaked_mapping;
mod lease_remedy;
mod listener_shadowed;
mod mirror_pod_missing;
mod missing_mapping;
mod missing_rule;
mod no_endpoint;
mod no_sandbox_starts;
mod node_annotation_stale;
mod nothing_listening;
mod orphan_sandbox;
mod pod_network_broken;
mod port_blocked;
mod port_claimed_twice;
mod port_holder;
mod port_squatted;
mod port_wait;
mod ports_exhausted;
mod proxy_stale;
mod rollout;
mod rollout_deadlock;
mod route_stale;
mod scheduler_stale_cache;
mod scheduler_stale_ports;
pub(crate) mod scope;
mod shared_address;
mod sidecar_ports;
mod stale_scheduler;
mod stale_service_flow;
mod stale_udp_flow;
mod stuck_pods;
mod traffic_captured;
mod undeclared_port;
mod undeclared_port_squatted;
mod unexpected_listener;
mod untried_pod;
mod waiting_victims;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node};
use portdrift_model::Kind;

pub(crate) use self::{
    declared_port::{has_usable_host_ip, host_ip_fault},
    port_squatted::binds_own_address,
    proxy_stale::{describe_mismatch, restart_proxy},
    rollout::{deadlocked, stop_old_pods_first},
    shared_address::shared_address,
    stale_scheduler::restart_scheduler,
};
use crate::{
    baseline::Baseline, coverage::unknown::Checked, findings::output::RuleOutput, node::NodeView,
    rules::knowledge::Knowledge, scheduler::waiting::Waiting,
};

/// A rule, by what it reads.
pub(crate) enum Rule {
    /// A node's objects in the API.
    Node(fn(&Cluster, &Node, Timestamp, &mut RuleOutput) -> Checked),
    /// Those and its scan. While there is no scan to use, its subjects are unknown.
    Scan(fn(&NodeView<'_>, &mut RuleOutput) -> Checked),
    /// Those and the ports that are expected. It runs only with a baseline.
    Baseline(fn(&NodeView<'_>, &Baseline, &mut RuleOutput) -> Checked),
    /// As `Node`, with what the engine knows besides.
    NodeWith(fn(&Cluster, &Node, &Knowledge<'_>, Timestamp, &mut RuleOutput) -> Checked),
    /// As `Scan`, with the same.
    ScanWith(fn(&NodeView<'_>, &Knowledge<'_>, &mut RuleOutput) -> Checked),
    /// Objects that belong to no one node.
    Cluster(fn(&Cluster, &Knowledge<'_>, Timestamp, &mut RuleOutput) -> Checked),
    /// A workload's pods that have no node.
    Workload(fn(&Waiting<'_>, &mut RuleOutput) -> Checked),
}

/// Rules run in the order of their kinds, so a later one can leave a fault to an earlier one.
pub(crate) fn rules_of(kind: Kind) -> &'static [Rule] {
    match kind {
        Kind::SchedulerStalePorts => &[Rule::Workload(scheduler_stale_ports::check), Rule::NodeWith(ghost_port::check)],
        Kind::SchedulerStaleCache => {
            &[Rule::Workload(scheduler_stale_cache::check), Rule::Workload(untried_pod::check)]
        }
        Kind::LeakedMapping => &[Rule::Scan(leaked_mapping::check)],
        Kind::MissingMapping => &[Rule::Scan(missing_mapping::check), Rule::Node(failed_sandbox::check)],
        Kind::PortSquatted => &[
            Rule::Scan(port_squatted::check),
            Rule::Scan(undeclared_port_squatted::check),
            Rule::Scan(health_check_port::check_sockets),
        ],
        Kind::ListenerShadowed => &[Rule::Scan(listener_shadowed::check)],
        Kind::PortClaimedTwice => &[
            Rule::Scan(port_claimed_twice::check),
            Rule::Node(sidecar_ports::check),
            Rule::Scan(health_check_port::check_mappings),
            Rule::Cluster(shared_address::check),
        ],
        Kind::OrphanSandbox => &[Rule::Scan(orphan_sandbox::check)],
        Kind::StaleUdpFlow => &[Rule::Scan(stale_udp_flow::check), Rule::ScanWith(stale_service_flow::check)],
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
        Kind::PortBlocked => &[Rule::ScanWith(port_blocked::check)],
        Kind::NothingListening => &[
            Rule::Scan(nothing_listening::check),
            Rule::Scan(no_endpoint::check_rules),
            Rule::Cluster(no_endpoint::check),
        ],
        Kind::TrafficCaptured => &[Rule::Scan(traffic_captured::check)],
        Kind::ProxyStale => &[Rule::ScanWith(proxy_stale::check)],
        Kind::KubeletStale => &[
            Rule::NodeWith(kubelet_stale::check_unstarted),
            Rule::NodeWith(kubelet_stale::check_readiness),
            Rule::ScanWith(kubelet_stale::check_sandboxes),
            Rule::Cluster(kubelet_stale::check_addresses),
        ],
        Kind::MirrorPodMissing => &[Rule::Scan(mirror_pod_missing::check)],
        Kind::UnexpectedListener => &[Rule::Baseline(unexpected_listener::check)],
        Kind::RouteStale => &[Rule::Cluster(route_stale::check)],
        Kind::PodNetworkBroken => &[Rule::ScanWith(pod_network_broken::check), Rule::Node(no_sandbox_starts::check)],
        Kind::LeakedAddress => &[Rule::Scan(leaked_address::check)],
        Kind::EndpointsStale => &[Rule::Cluster(endpoints_stale::check)],
        Kind::ConntrackFull => &[Rule::Scan(conntrack_full::check)],
    }
}
