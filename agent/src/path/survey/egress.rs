//! Says how a pod's connection leaves the cluster. Only a comparison with other nodes shows whether that is meant.

use portdrift_model::{Block, Cause, Crossing, Egress, EgressWay, Exit, Extent, Family};

use crate::{links::default_route::far_away, path::outcomes::Outcomes};

/// `block` is the verdict of `outcomes`. `None` if the packet does not even leave its pod.
pub fn of(outcomes: &Outcomes, block: Option<Block>, family: Family) -> Option<Egress> {
    let (way, _) = outcomes.ends.iter().find(|(way, _)| way.has_come_to_routes())?;
    let block = block.map(|block| in_general_words(block, family)).or_else(|| dead_end(way.onward.as_deref()?));
    let is_masqueraded = outcomes.ends.iter().any(|(way, _)| way.packet.innermost().masquerade.is_some());
    let is_untracked = way.packet.earlier_exemption.is_some();
    let is_taken = outcomes.ends.iter().any(|(way, _)| way.packet.innermost().translation.is_some());
    let way = match &block {
        // A rule keeps this connection from NAT, which says nothing of others.
        None if is_untracked => EgressWay::Filtered,
        // A transparent proxy takes it, and then makes a connection of its own.
        None if is_taken && !is_masqueraded => EgressWay::Filtered,
        None if is_masqueraded => EgressWay::Masqueraded,
        None => EgressWay::Unchanged,
        // An egress firewall stops the request, and not only its reply.
        Some(block) if stops_only_reply(block) => EgressWay::Stopped,
        Some(block) if block.rule.is_some() => EgressWay::Filtered,
        Some(block) if block.not_judged || block.depends_on.is_some() => EgressWay::Unknown,
        Some(_) => EgressWay::Stopped,
    };
    Some(Egress { family, way, block: block.filter(|_| way == EgressWay::Stopped) })
}

/// The address that was followed means nothing to the reader.
fn in_general_words(block: Block, family: Family) -> Block {
    match block.rule.is_none() && block.text.contains(&format!("route get {}", far_away(family))) {
        true => Block { text: format!("ip route: the node has no {family} default route"), ..block },
        false => block,
    }
}

fn stops_only_reply(block: &Block) -> bool {
    block.extent == Extent::Everyone && !block.is_intended() && block.rule.as_ref().is_some_and(|rule| rule.reply)
}

/// What is wrong with the default route, though the kernel takes it.
fn dead_end(Crossing { frame, .. }: &Crossing) -> Option<Block> {
    let link = &frame.link;
    let (extent, text) = match frame.gateway {
        _ if frame.exit == Exit::Containers => {
            (Extent::Everyone, format!("the default route uses {link}, which leads only to this node's containers"))
        }
        Some(gateway) if frame.is_unanswered => {
            (Extent::Everyone, format!("the default gateway {gateway} does not answer on {link}"))
        }
        Some(gateway) if let Some(mac) = &frame.fixed_mac => {
            (Extent::Unknown, format!("a permanent neighbour entry gives {mac} for the default gateway {gateway}"))
        }
        None if frame.exit == Exit::OffSubnet => {
            (Extent::Unknown, format!("the default route uses {link}, and has no gateway"))
        }
        _ => return None,
    };
    Some(Block::new(extent, Cause::NoRoute, format!("ip route: {text}")))
}
