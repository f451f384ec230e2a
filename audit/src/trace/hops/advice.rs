//! What to do about a block on a connection's way.

use std::net::{IpAddr, SocketAddr};

use portdrift_cluster::Service;
use portdrift_model::{Block, Cause, trace::HopStep};

use super::builder::HopBuilder;
use crate::{
    node::NodeView,
    remedy::{
        Remedy, command,
        firewall::{self, Opening},
        pod_network, say,
    },
    rules::restart_proxy,
};

/// For `block`, which stops the way to `target` on the node of `view`.
pub(crate) fn for_block(
    builder: &HopBuilder<'_, '_>,
    view: &NodeView<'_>,
    block: &Block,
    target: SocketAddr,
) -> Remedy {
    let connection = builder.connection;
    let is_port_of_node = connection.is_to_node() && view.name() == connection.node;
    let is_plain_rule = !block.is_intended() && block.rule.as_ref().is_some_and(|rule| rule.tunnel_port.is_none());
    let is_cluster_ip = |(service, _): (&Service, _)| service.cluster_addresses().contains(&connection.address);
    match block.cause {
        Cause::NoEndpoint => say("See that the Service's selector matches pods, and that they are ready."),
        Cause::NoLocalEndpoint if connection.service(view.cluster).is_some_and(is_cluster_ip) => {
            say(format!("Run one of its pods on {}, or set internalTrafficPolicy to Cluster.", view.name()))
        }
        Cause::NoLocalEndpoint => {
            say("Connect to a node that runs one of its pods, or set externalTrafficPolicy to Cluster.")
        }
        Cause::NotMasqueraded if block.rule.is_some() => pod_network::keep_masquerade_mark(view.node),
        Cause::NotMasqueraded => restart_proxy(view),
        Cause::Untracked if is_left_by_cache(view, connection.address) => pod_network::restart_cache(view.node),
        Cause::SentToLoopback => pod_network::avoid_loopback(view.node),
        _ if is_plain_rule && !is_port_of_node && block.rule.as_ref().is_some_and(|rule| rule.is_policy) => {
            say(format!(
                "On {}, add a rule to that chain that accepts this connection to {target} and its replies.",
                view.name()
            ))
        }
        _ if is_plain_rule && !is_port_of_node => {
            say(format!("Narrow that rule on {} by hand, so that this connection can reach {target}.", view.name()))
        }
        _ => firewall::open(view.node, &[Opening { port: connection.port, address: connection.address, block }]),
    }
}

/// IPVS too gives the node every Service's address, on a link of its own.
pub(super) fn is_left_by_cache(view: &NodeView<'_>, address: IpAddr) -> bool {
    let mut links = view.links().unwrap_or_default().iter().filter(|link| link.name != "kube-ipvs0");
    links.any(|link| link.addresses.contains(&address))
        && view.cluster.all_services().any(|service| service.cluster_addresses().contains(&address))
}

/// For a packet that the node of `view` hands to the wrong host, at `step`.
pub(crate) fn for_passage(view: &NodeView<'_>, step: HopStep) -> Remedy {
    let (what, listing): (_, &[&str]) = match step {
        HopStep::Link => ("neighbour entry", &["ip", "neighbour", "show", "nud", "permanent"]),
        HopStep::Tunnel => ("FDB entry", &["bridge", "fdb", "show"]),
        _ => ("route", &["ip", "route", "show", "table", "all"]),
    };
    say(format!("If the network plugin did not make that {what}, delete it."))
        .say(format!("If the plugin's own is wrong or missing, restart the plugin's pod on {}.", view.name()))
        .look_on_node(view.name(), "List them", [command(listing)])
}
