//! `LeakedAddress`: a node's IPAM holds addresses for sandboxes that are gone.
//!
//! The `host-local` plugin frees a lease only when the runtime tears that sandbox down, and never looks again.

use portdrift_model::{AddressPool, Family, Kind, LeakedLeases, Severity, View};

use super::{
    lease_remedy::free_leases,
    stuck_pods::{StuckPod, ask_for_events, stuck_pods},
};
use crate::{
    coverage::unknown::{Checked, Unknown},
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    node::NodeView,
    words::{count, some_of},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    let Some(leaks) = view.leaked_leases().map_err(Unknown::unlisted)? else { return Ok(()) };
    let stuck = stuck_pods(view.cluster, view.node, Some(view), view.now);
    ask_for_events(&stuck, view.now, out);
    let starved = starved_pods(view, leaks, &stuck);
    let room = leaks.pools.iter().filter_map(|pool| room(view, pool)).min();
    let pod_limit = view.node.allocatable.get("pods").copied().unwrap_or(0);

    let (severity, harm) = match (starved.first(), room) {
        (Some(first), _) => (Severity::Critical, format!("{} gets no address", first.pod)),
        (None, Some(room)) if room < pod_limit => {
            (Severity::Warning, format!("it has addresses for only {room} of the {pod_limit} pods that it may run"))
        }
        (None, _) => (Severity::Info, "no pod is affected yet".to_owned()),
    };
    let leaked = count(leaks.pools.iter().map(|pool| pool.leaked as usize).sum(), "address lease");
    let summary = format!("{} holds {leaked} for sandboxes that are gone, and {harm}", view.name());
    let mut candidate = Candidate::new(Kind::LeakedAddress, severity, &[&view.name()], summary)
        .node(view.name())
        .affected_pod(starved.first().map(|first| first.pod))
        .hurts_pods(starved.iter().map(|it| it.pod));
    for pool in &leaks.pools {
        let share = pool_size(view, pool).map(|size| format!(" of the pool's {size} addresses")).unwrap_or_default();
        let (directory, examples) = (&leaks.directory, some_of(&pool.examples));
        let detail = format!("{directory} has leases of no sandbox for {}{share}, such as {examples}", pool.leaked);
        candidate = candidate.conflict(View::Runtime, detail);
    }
    let error = starved.iter().find_map(|it| it.error()).map(|error| format!("FailedCreatePodSandBox: {error}"));
    out.present(candidate.evidence(View::Api, error).remedy(free_leases(view.node, view.runtime()?, leaks)));
    Ok(())
}

/// Whether leaked leases are the reason why `stuck` pods of this node get no sandbox.
pub(super) fn starves_pods(view: &NodeView<'_>, stuck: &[StuckPod<'_>]) -> bool {
    view.leaked_leases().is_ok_and(|leaks| leaks.is_some_and(|leaks| !starved_pods(view, leaks, stuck).is_empty()))
}

/// A pod's Events prove that it gets no address. Where they are not read, a pool with no free address does.
fn starved_pods<'s, 'a>(view: &NodeView<'_>, leaks: &LeakedLeases, stuck: &'s [StuckPod<'a>]) -> Vec<&'s StuckPod<'a>> {
    // A lease of an earlier range takes no room.
    let takes_room = |pool: &AddressPool| pool_size(view, pool).is_some() || view.node.pod_ranges.is_empty();
    let is_proven = stuck.iter().any(StuckPod::lacks_address) && leaks.pools.iter().any(takes_room);
    let is_exhausted = is_proven || leaks.pools.iter().any(|pool| is_used_up(view, pool));
    stuck.iter().filter(|it| is_exhausted && (it.lacks_address() || it.outcome.is_none())).collect()
}

fn is_used_up(view: &NodeView<'_>, pool: &AddressPool) -> bool {
    let family = pool.examples.first().map(|address| Family::of(*address));
    let sandboxes = view.sandboxes().unwrap_or_default().iter().filter(|sandbox| !sandbox.host_network);
    let in_use = sandboxes.filter(|sandbox| sandbox.addresses.iter().any(|it| Some(Family::of(*it)) == family)).count();
    room(view, pool).is_some_and(|room| room <= in_use as u64)
}

/// How many pods the pool can still serve at once.
fn room(view: &NodeView<'_>, pool: &AddressPool) -> Option<u64> {
    Some(pool_size(view, pool)?.saturating_sub(pool.leaked.into()))
}

/// Where the CNI configuration names no range, the plugin gets the node's `podCIDR`.
fn pool_size(view: &NodeView<'_>, pool: &AddressPool) -> Option<u64> {
    pool.size.map(u64::from).or_else(|| {
        let range = view.node.pod_ranges.iter().find(|range| pool.examples.iter().any(|it| range.contains(it)))?;
        let addresses = 1u64 << (range.max_prefix_len() - range.prefix_len()).min(31);
        // The network's own address, the gateway, and IPv4's broadcast address.
        Some(addresses.saturating_sub(if range.network().is_ipv4() { 3 } else { 2 }))
    })
}
