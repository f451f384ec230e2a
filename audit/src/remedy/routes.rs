//! How to repair the way between nodes. The network plugin owns it, so the lasting fix is always the plugin's.

use portdrift_cluster::Node;

use super::{Remedy, command, say};
use crate::routes::{holdings::Holder, ranges::PodRange, suspects::Comparison, way::WayFault};

fn list_pods(node: &Node) -> String {
    let on_node = format!("spec.nodeName={}", node.name);
    command(["kubectl", "get", "pods", "--all-namespaces", "--field-selector", &on_node])
}

fn restart_plugin(node: &Node, why: &str) -> Remedy {
    say(format!("Restart the network plugin's pod on {}, {why}. To find that pod:", node.name)).run(list_pods(node))
}

/// For the ways of `holder` that are `wrong`.
pub(crate) fn restore(
    holder: &Holder<'_>,
    comparison: &Comparison<'_, '_>,
    wrong: &[(&PodRange<'_>, WayFault<'_>)],
) -> Remedy {
    let remedy = match wrong.iter().all(|(_, fault)| fault.is_diverted) {
        true => say("Remove the route or policy rule that the evidence names, or stop the program that has made it.")
            .look_on_node(&holder.node.name, "List them", ["ip rule; ip route show table all".to_owned()]),
        false => restart_plugin(holder.node, "so that it writes its routes again"),
    };
    let mut lines = Vec::new();
    for (range, fault) in wrong {
        let undo = fault.block.map(|block| &block.undo).filter(|undo| !undo.is_empty());
        lines.extend(undo.map(command));
        // Taking a refusal away may leave no route at all.
        let is_whole_range =
            fault.block.is_none_or(|block| block.undo.is_empty() || block.undo.contains(&range.range.to_string()));
        if is_whole_range && !fault.is_diverted {
            lines.extend(entries_for(holder, comparison, range).unwrap_or_default());
        }
    }
    lines.dedup();
    if lines.is_empty() {
        return remedy;
    }
    remedy.on_node(holder.node, "To repair these ways at once, until the next boot", lines)
}

/// The entries that lead to `range`, in the way that its own node reaches `holder`. `None` if that way is not known.
fn entries_for(holder: &Holder<'_>, comparison: &Comparison<'_, '_>, range: &PodRange<'_>) -> Option<Vec<String>> {
    let (net, receiver) = (range.range.to_string(), range.receiver.value);
    if !range.report?.has_address(receiver) {
        return None;
    }
    let Some(far_end) = range.tunnel else {
        let is_near = holder.report.routes.subnets.iter().any(|subnet| subnet.contains(&receiver));
        let has_tunnel =
            range.mac.is_some() || holder.report.routes.has_other_tunnel || range.report?.routes.has_other_tunnel;
        let is_direct = is_near && !has_tunnel;
        return is_direct.then(|| vec![command(["ip", "route", "replace", &net, "via", &receiver.to_string()])]);
    };
    let mut own = comparison.ranges[holder.own.clone()].iter().filter(|own| own.family() == range.family());
    let link = &own.find_map(|own| own.tunnel).filter(|tunnel| tunnel.is_up)?.link;
    let (gateway, mac, receiver) = (far_end.address?.to_string(), &far_end.mac, receiver.to_string());
    Some(vec![
        command(["ip", "neighbour", "replace", &gateway, "lladdr", mac, "dev", link, "nud", "permanent"]),
        command(["bridge", "fdb", "replace", mac, "dev", link, "dst", &receiver, "self", "permanent"]),
        command(["ip", "route", "replace", &net, "via", &gateway, "dev", link, "onlink"]),
    ])
}

pub(crate) fn announce_again(node: &Node) -> Remedy {
    restart_plugin(node, "so that it tells other nodes of its pods again")
        .say("If that does not help, read its log. With BGP, check that the node's sessions are up on 179/TCP.")
}

pub(crate) fn remake_tunnel(node: &Node) -> Remedy {
    say(format!("Check that the network plugin on {} has the same settings as on other nodes.", node.name))
        .say("A machine that was cloned also needs a /etc/machine-id of its own, as MAC addresses are made from it.")
        .then(restart_plugin(node, "after deleting its tunnel device"))
}

/// A Node's `spec.podCIDRs` cannot be changed.
pub(crate) fn register_again(node: &Node) -> Remedy {
    let name = &node.name;
    say(format!("A Node keeps its range for life, so {name} has to register again. This stops its pods."))
        .say(format!("First: {}", command(["kubectl", "drain", name, "--ignore-daemonsets"])))
        .say(format!("Then: {}", command(["kubectl", "delete", "node", name])))
        .say(format!("Then reboot {name}, so that its links lose the old range too."))
}

pub(crate) fn renumber(node: &Node) -> Remedy {
    let name = &node.name;
    say(format!("{name} still hands out addresses of an earlier range. Drain it, and reboot it:")).say(command([
        "kubectl",
        "drain",
        name,
        "--ignore-daemonsets",
    ]))
}
