//! How to remove the rules that a deleted pod left behind, and never those of the pod that has the port by now.

use portdrift_model::{Datapath, Mapping, Origin};

use crate::{
    node::NodeView,
    remedy::shell::Guard,
    remedy::{Remedy, command, say},
};

pub(super) fn remove(view: &NodeView<'_>, rules: &[&Mapping]) -> Remedy {
    if rules.iter().any(|rule| rule.datapath == Datapath::Cilium) {
        return restart_cilium(view);
    }
    let (mut guards, mut lines) = (Vec::new(), Vec::new());
    for rule in rules.iter().filter(|rule| !rule.removal.is_empty()) {
        // iptables finds the rule by its text or its chain, which name the sandbox.
        if rule.datapath == Datapath::Nftables {
            let Some(guard) = unless_same_sandbox(rule) else { continue };
            guards.push(guard);
        }
        lines.push(command([rule.program()].into_iter().chain(rule.removal.iter().map(String::as_str))));
    }
    guards.dedup();
    lines.dedup();
    if lines.is_empty() {
        return say("Delete the rule that the evidence names, or drain and reboot the node.");
    }
    Remedy::default()
        .on_node_unless(view.node, "Delete the rule", guards, lines)
        .say("You can also drain and reboot the node, which removes the rule too.")
}

/// nft finds a rule by its handle and an element by its port, either of which a later pod may have.
fn unless_same_sandbox(rule: &Mapping) -> Option<Guard> {
    let Origin::HostPort(hint) = &rule.origin else { return None };
    let comment = hint.sandbox_hash.as_ref().or(hint.sandbox.as_ref())?;
    comment.chars().all(|it| it.is_ascii_alphanumeric()).then_some(())?;
    let words: Vec<_> = rule.removal.iter().map(String::as_str).collect();
    let (listing, pattern) = match words[..] {
        ["delete", "rule", family, table, chain, "handle", handle] => {
            (command(["nft", "-a", "list", "chain", family, table, chain]), format!("{comment}. # handle {handle}$"))
        }
        ["delete", "element", family, table, map, key] => {
            (command(["nft", "get", "element", family, table, map, key]), comment.clone())
        }
        _ => return None,
    };
    Some(Guard::unless_printed(&listing, &pattern, "the rule is gone, or now belongs to another pod"))
}

fn restart_cilium(view: &NodeView<'_>) -> Remedy {
    let advice = say(format!("Restart Cilium's agent on {}, which rebuilds its service table.", view.name()));
    match view.pod_of_program("cilium-agent", "cilium") {
        Some(pod) => advice.recreate(pod),
        None => advice,
    }
}
