//! Whether clients get through to a port: past the firewall, by a route, and to a socket.

use std::net::{IpAddr, SocketAddr};

use portdrift_model::{
    Block, Cause, Datapath, Delivery, Extent, Family, Hook, Paths, Port, Scan, SourceName, drift::Gap, ports::Reachable,
};

use crate::{node_view::NodeView, pod_socket::PodSocket};

/// The source that gaps in the firewall, the routes and the pods' sockets name.
pub(crate) const SOURCE: &str = "firewall";

impl<'a> NodeView<'a> {
    pub fn paths(&self) -> Result<&'a Paths, Gap> {
        let too_old = "the agent that wrote the report reads no firewall, route or pod's socket: upgrade it";
        let paths = self.scan.paths.as_ref().ok_or_else(|| self.gap(SOURCE, too_old))?;
        paths.unread.as_ref().map_or(Ok(paths), |reason| Err(self.gap(SOURCE, reason)))
    }

    pub fn undecided_gap(&self, block: &Block) -> Gap {
        self.gap(SOURCE, &format!("it is not known whether some ports can be reached: {}", describe_block(block)))
    }
}

/// What the clients of something that serves `served` connect to, as far as the agent followed them.
pub(crate) fn entrances(paths: &Paths, served: IpAddr) -> Vec<IpAddr> {
    let of_family = paths.addresses.iter().copied().filter(|address| Family::of(*address) == Family::of(served));
    if served.is_unspecified() { of_family.collect() } else { vec![served] }
}

/// The block that counts for clients who may choose among `addresses`: the mildest, and none if one is open.
pub(crate) fn mildest_block<'a>(paths: &'a Paths, addresses: &[IpAddr], port: Port) -> Option<&'a Block> {
    let blocks: Option<Vec<_>> = addresses.iter().map(|address| paths.block(*address, port)).collect();
    blocks?.into_iter().min_by_key(|block| (!block.is_intended(), block.extent == Extent::Everyone))
}

/// Its text, and on what it depends.
pub(crate) fn describe_block(block: &Block) -> String {
    block
        .depends_on
        .as_ref()
        .map_or_else(|| block.text.clone(), |what| format!("{} (it depends on {what})", block.text))
}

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

/// Whether clients from outside get through to what serves `port` on `served`, and what is in their way.
pub fn reachable(scan: &Scan, served: IpAddr, port: Port) -> (Reachable, Option<String>) {
    let unknown = |why: &str| (Reachable::Unknown, Some(why.to_owned()));
    let Some(paths) = scan.paths.as_ref().filter(|paths| paths.unread.is_none()) else {
        return unknown("the firewall was not read");
    };
    if served.is_loopback() {
        return (Reachable::No, Some("it is served only on loopback".into()));
    }
    let addresses = entrances(paths, served);
    let Some(&address) = addresses.first() else { return (Reachable::No, Some("the node has no such address".into())) };
    let block = mildest_block(paths, &addresses, port);
    let without_socket = match scan.deliver(Hook::Prerouting, address, port) {
        _ if block.is_some_and(|block| block.extent == Extent::Everyone) => block.map(|block| block.text.clone()),
        _ if !scan.knows_mappings(port) => return unknown("not all NAT rules were read"),
        Delivery::Nobody if !scan.read(SourceName::Sockets) => return unknown("not all sockets were read"),
        Delivery::Nobody => Some("no rule or listener takes it".into()),
        Delivery::Listener(_) => paths.full_queues.contains(&port).then(|| "its accept queue is full".into()),
        Delivery::Mapped(mapping) if mapping.datapath == Datapath::Cilium => {
            return unknown("Cilium's policies are not read");
        }
        mapped => {
            let target = mapped.mappings().iter().find_map(|mapping| mapping.target);
            let is_local = |target: &SocketAddr| scan.addresses().any(|own| own == target.ip());
            match target
                .filter(|target| !is_local(target))
                .map(|target| PodSocket::at(paths, target, port.protocol, None))
            {
                Some(socket) if socket.is_broken() => Some(format!("the pod {}", socket.describe())),
                Some(socket) if !socket.is_served() => return unknown(&format!("the target {}", socket.describe())),
                _ => None,
            }
        }
    };
    match (without_socket, block) {
        (Some(why), _) => (Reachable::No, Some(why)),
        (None, None) => (Reachable::Yes, None),
        (None, Some(block)) if block.extent == Extent::Some => (Reachable::Some, Some(describe_block(block))),
        (None, Some(block)) => unknown(&describe_block(block)),
    }
}
