//! Puts the steps that a packet passes into words.

use portdrift_model::{
    Block, Cause, Step,
    trace::{HopState, HopStep},
};

use super::builder::HopBuilder;

pub(crate) fn step_of(block: &Block) -> HopStep {
    match block.cause {
        Cause::Dropped | Cause::Rejected | Cause::Other => HopStep::Firewall,
        Cause::Untracked | Cause::Diverted | Cause::NotMasqueraded | Cause::SentToLoopback => HopStep::Nat,
        Cause::ForwardingOff | Cause::NoRoute => HopStep::Route,
        Cause::Link => HopStep::Link,
        Cause::Tunnel => HopStep::Tunnel,
        Cause::NotLocal => HopStep::Address,
        Cause::NoEndpoint | Cause::NoLocalEndpoint => HopStep::Service,
    }
}

fn in_bridge(bridge: Option<&String>) -> String {
    bridge.map(|bridge| format!(", in {bridge}")).unwrap_or_default()
}

/// The hop for the step at `position` among a first packet's `steps`, if it deserves one.
pub(crate) fn describe(steps: &[Step], position: usize, is_from_node: bool) -> Option<(HopStep, String)> {
    let is_wrapped = || steps.iter().any(|step| matches!(step, Step::Unwrap { .. }));
    // IPVS takes a packet that was routed to the node itself, and routes it again.
    let is_last_route = || !steps.iter().skip(position + 1).any(|step| matches!(step, Step::Route { .. }));
    Some(match steps.get(position)? {
        Step::Send { source } => (HopStep::Route, format!("the node connects from {source}")),
        Step::Detach { link, bridge } => {
            (HopStep::Link, format!("it leaves its pod by {link}{}", in_bridge(bridge.as_ref())))
        }
        Step::Enter { link } if is_from_node && !is_wrapped() => (HopStep::Link, format!("it comes in by {link}")),
        Step::Unwrap { link } => (HopStep::Tunnel, format!("{link} takes it out of the tunnel")),
        Step::Switch { bridge } => (HopStep::Link, format!("{bridge} hands it to another of its ports")),
        Step::Route { link: None, .. } if is_last_route() => {
            (HopStep::Route, "delivered to the node itself".to_owned())
        }
        Step::Route { link: Some(link), gateway } if is_last_route() => {
            let via = gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
            (HopStep::Route, format!("forwarded to {link}{via}"))
        }
        Step::Filter {} => (HopStep::Firewall, "no rule stops it".to_owned()),
        Step::Masquerade { source } => (HopStep::Nat, format!("its source becomes {source}")),
        Step::Attach { link, bridge } => {
            (HopStep::Link, format!("the pod's link {link} is up{}", in_bridge(bridge.as_ref())))
        }
        _ => return None,
    })
}

/// The hop for a route or filter that no agent has just followed. A report says only that the agent found nothing
/// wrong, and that counts only where it looked.
pub(crate) fn describe_stored(
    builder: &HopBuilder<'_, '_>,
    step: &Step,
    is_local: bool,
) -> (HopStep, HopState, String) {
    let step = if matches!(step, Step::Route { .. }) { HopStep::Route } else { HopStep::Firewall };
    let unknown = |text: &str| (HopState::Unknown, text.to_owned());
    let (state, detail) = match builder.view.followed_addresses() {
        _ if step == HopStep::Route && is_local => (HopState::Ok, "delivered to the node itself".to_owned()),
        Err(gap) => (HopState::Unknown, gap.reason),
        Ok(_) if !builder.connection.is_to_node() => {
            unknown("the rules and routes on the way are not in a report. Only a live trace follows them")
        }
        Ok(_) if step == HopStep::Route => (HopState::Ok, "forwarded".to_owned()),
        Ok(_) if builder.is_cilium() => unknown("Cilium takes it before netfilter, and its policies are not read"),
        Ok(_) if !builder.path.is_followed => unknown("the report does not cover this address and port"),
        Ok(_) => (HopState::Ok, "no rule stops it".to_owned()),
    };
    (step, state, detail)
}
