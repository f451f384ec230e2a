//! Judges one node's way to one range, from the packet that its agent has followed there.

use std::net::IpAddr;

use ipnet::IpNet;
use portdrift_model::{Block, Cause, Crossing, Exit, Extent, FollowedRange, trace::HopState, typical_address};

use super::{holdings::Holder, ranges::PodRange};
use crate::{
    node::NodeView,
    trace::legs::between::{self, Host, Passage},
};

/// What is wrong with a way.
pub(crate) struct WayFault<'a> {
    /// The packets are shown not to arrive. Otherwise the way only differs from that of other nodes.
    pub is_dead: bool,
    pub text: String,
    /// What stops them on the node itself, if anything does.
    pub block: Option<&'a Block>,
    /// Another route or table takes the packets, so writing the range's own route again would not help.
    pub is_diverted: bool,
    /// The part of the range that it concerns, if not all of it.
    pub part: Option<IpNet>,
}

impl WayFault<'_> {
    fn new(is_dead: bool, text: String) -> Self {
        Self { is_dead, text, block: None, is_diverted: false, part: None }
    }
}

/// What a node is asked to follow a packet to: the range, and the address that its replies and tunnels use.
pub(crate) fn questions(range: &PodRange<'_>) -> [IpNet; 2] {
    [range.range, range.receiver.value.into()]
}

/// `None` if the way is in order after all.
pub(crate) fn judge<'a>(view: &NodeView<'_>, holder: &Holder<'a>, range: &PodRange<'_>) -> Option<WayFault<'a>> {
    let followed = |asked: IpNet| holder.report.routes.followed.iter().find(|it| it.range == asked);
    let [Some(to_pods), to_node] = questions(range).map(followed) else {
        let text = format!(
            "no route of {} sends {} to {} at {}{}",
            view.name(),
            range.range,
            range.node.name,
            range.receiver.value,
            range.mac.as_ref().map(|mac| format!(" with the MAC address {}", mac.value)).unwrap_or_default()
        );
        return Some(WayFault::new(false, text));
    };
    let is_detour = || to_node?.crossing.as_ref().filter(|it| it.frame.exit == Exit::Detour);
    let of_address = || judge_followed(view, holder, range, to_node?).filter(|it| it.is_dead || is_detour().is_some());
    judge_followed(view, holder, range, to_pods).or_else(of_address)
}

pub(crate) fn judge_followed<'a>(
    view: &NodeView<'_>,
    holder: &Holder<'_>,
    range: &PodRange<'_>,
    followed: &'a FollowedRange,
) -> Option<WayFault<'a>> {
    match &followed.block {
        Some(block) if block.extent == Extent::Everyone => return blocked(holder, block),
        Some(block) if block.depends_on.is_some() || block.cause == Cause::Link => return None,
        _ => {}
    }
    let (crossing, destination) = (followed.crossing.as_ref()?, typical_address(followed.range));
    let far_view = NodeView::of_last_report(view.cluster, range.node, view.now).ok();
    let host = Host { node: range.node, view: far_view.as_ref() };
    let Passage { state, detail, .. } = between::to_node(view, host, crossing, destination);
    let (is_dead, text) = match state {
        HopState::Ok => misaddressed(host, range, crossing, destination)?,
        state => (state == HopState::Broken, detail),
    };
    Some(match &followed.diverted {
        Some(why) => WayFault { is_diverted: true, ..WayFault::new(is_dead, format!("{text} ({why})")) },
        None => WayFault::new(is_dead, text),
    })
}

/// `None` for what stops the node's pods on other ways too. That is a fault of its own pod network.
fn blocked<'a>(holder: &Holder<'_>, block: &'a Block) -> Option<WayFault<'a>> {
    let network = holder.report.network;
    let of_egress = network.egress.iter().filter_map(|egress| egress.block.as_ref());
    let mut known = network.faults.iter().map(|fault| &fault.block).chain(of_egress);
    let is_told = block.cause == Cause::ForwardingOff || known.any(|known| known.text == block.text);
    (!is_told).then(|| WayFault { block: Some(block), ..WayFault::new(true, block.text.clone()) })
}

/// For a packet that a trace would let pass: whether it is dead after all, and what is odd about it.
fn misaddressed(
    host: Host<'_>,
    range: &PodRange<'_>,
    crossing: &Crossing,
    destination: IpAddr,
) -> Option<(bool, String)> {
    let (name, frame) = (&range.node.name, &crossing.frame);
    if let Some(sent) = &crossing.tunnel {
        let real = range.tunnel.map(|tunnel| &tunnel.mac).or(range.mac.as_ref().map(|mac| &mac.value))?;
        let text =
            format!("ip neighbour: {} has {} for {name}, but {name} has {real}", sent.link, sent.destination_mac);
        return (sent.destination_mac != *real).then_some((range.tunnel.is_some(), text));
    }
    let gateway = frame.gateway.filter(|gateway| !host.is_at(*gateway) && !host.is_at(destination))?;
    let text = format!("ip route: {} is routed via {gateway} on {}, and not to {name}", range.range, frame.link);
    Some((false, text))
}
