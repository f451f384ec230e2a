//! One cause of the finding, with the pods that it hurts.

use std::net::IpAddr;

use portdrift_cluster::Pod;
use portdrift_model::{PodFlow, Port, Severity};

use crate::{node::NodeView, remedy::Remedy, routes::ranges::networked_pods};

/// One thing that stops some pods.
pub(super) struct Harm<'a> {
    pub text: String,
    pub flows: Vec<PodFlow>,
    pub pods: Vec<&'a Pod>,
    pub severity: Severity,
    /// It is shown to stop them, and not only likely to.
    pub is_sure: bool,
    /// The only port that it stops, of those that were tried.
    pub port: Option<Port>,
    /// It is a firewall rule that sees the connection's own packets.
    pub is_rule: bool,
    pub remedy: Remedy,
}

pub(super) fn pods_at<'a>(view: &NodeView<'a>, is_meant: impl Fn(&IpAddr) -> bool) -> Vec<&'a Pod> {
    networked_pods(view.cluster, view.node).filter(|pod| pod.addresses.iter().any(&is_meant)).collect()
}
