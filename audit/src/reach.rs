//! Whether clients get through to a port: past the firewall, by a route, and to a socket.

use std::net::IpAddr;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node};
use portdrift_model::{Block, Cause, Datapath, Extent, Hook, Port, Scan, ports::Reachable};

use crate::{
    node::{FIREWALL, NodeView, describe_block},
    unknown::Read,
};

/// What becomes of a connection, to follow "is" or "are".
pub(crate) fn fate(block: &Block) -> &'static str {
    let is_reply = block.rule.as_ref().is_some_and(|rule| rule.reply);
    match block.cause {
        Cause::Dropped | Cause::Rejected if is_reply => "left without a reply by a firewall rule",
        Cause::Dropped if block.text.ends_with(" policy drop") || block.text.contains(": -P ") => {
            "dropped by the firewall's default policy"
        }
        Cause::Dropped => "dropped by a firewall rule",
        Cause::Rejected => "refused by a firewall rule",
        Cause::Untracked => "kept from NAT by a rule that turns connection tracking off",
        Cause::ForwardingOff => "dropped because IP forwarding is off",
        Cause::NoRoute => "dropped for lack of a route",
        Cause::NoEndpoint => "refused because the Service has no ready endpoint",
        Cause::NoLocalEndpoint => "dropped because the Service's policy is Local and this node has no endpoint",
        Cause::Other => "stopped",
    }
}

/// Whether clients get through, and what is in their way.
type Reach = (Reachable, Option<String>);

/// [`reachable`] for a scan of one machine, with no cluster around it.
pub fn reachable_on_machine(scan: &Scan, served: IpAddr, port: Port) -> Reach {
    let (cluster, node) = (Cluster::default(), Node::default());
    reachable(&NodeView::of_scan(&cluster, &node, scan, Timestamp::UNIX_EPOCH), served, port)
}

/// Whether clients from outside get through to what serves `port` on `served`.
pub(crate) fn reachable(view: &NodeView<'_>, served: IpAddr, port: Port) -> Reach {
    follow(view, served, port).unwrap_or_else(|gap| (Reachable::Unknown, Some(gap.reason)))
}

fn follow(view: &NodeView<'_>, served: IpAddr, port: Port) -> Read<Reach> {
    let addresses = view.entrances(served)?;
    if served.is_loopback() {
        return Ok((Reachable::No, Some("it is served only on loopback".into())));
    }
    let Some(&address) = addresses.first() else {
        return Ok((Reachable::No, Some("the node has no such address".into())));
    };
    let block = view.mildest_block(&addresses, port)?;
    if let Some(block) = block.filter(|block| block.extent == Extent::Everyone) {
        return Ok((Reachable::No, Some(block.text.clone())));
    }
    Ok(match (dead_end(view, address, port)?, block) {
        (Some(why), _) => (Reachable::No, Some(why)),
        (None, None) => (Reachable::Yes, None),
        (None, Some(block)) if block.extent == Extent::Some => (Reachable::Some, Some(describe_block(block))),
        (None, Some(block)) => (Reachable::Unknown, Some(describe_block(block))),
    })
}

/// Why no socket takes a connection that the firewall lets in, if none does.
fn dead_end(view: &NodeView<'_>, address: IpAddr, port: Port) -> Read<Option<String>> {
    let mappings = view.mappings(port)?;
    let takers = mappings.takers_at(Hook::Prerouting, address);
    if takers.is_empty() {
        return Ok(match view.sockets(port)?.listener(address) {
            None => Some("no rule or listener takes it".into()),
            Some(_) => view.has_full_queue(port)?.then(|| "its accept queue is full".into()),
        });
    }
    if takers.iter().any(|mapping| mapping.datapath == Datapath::Cilium) {
        return Err(view.gap(FIREWALL, "Cilium's policies are not read"));
    }
    let Some(target) = takers.iter().find_map(|mapping| mapping.target) else { return Ok(None) };
    if view.has_address(target.ip())? {
        return Ok(None);
    }
    match view.pod_socket(target, port.protocol, view.pod_at(target.ip()))? {
        socket if socket.is_broken() => Ok(Some(format!("the pod {}", socket.describe()))),
        socket if socket.is_served() => Ok(None),
        socket => Err(view.gap(FIREWALL, &format!("the target {}", socket.describe()))),
    }
}
