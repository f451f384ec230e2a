//! What one handshake proves. A failure is enough for `Blocked`. A success speaks only for one client, one endpoint
//! and no name server.

use portdrift_model::trace::{Agreement, HopState, HopStep, Trace, TraceGroup, TraceVerdict};

/// Compares the real result with what the trace foresaw for the endpoint `reached`, or else for any endpoint.
pub(super) fn agreement(trace: &Trace, reached: Option<usize>, real: TraceVerdict) -> Agreement {
    let whole = verdict_without_dns(trace);
    let foreseen: Vec<_> = match reached.and_then(|at| trace.endpoints.get(at)) {
        // There is one way, or the doubt comes before the ways part.
        _ if trace.endpoints.iter().all(|endpoint| endpoint.verdict < whole) => vec![whole],
        Some(endpoint) => vec![endpoint.verdict],
        None => trace.endpoints.iter().map(|endpoint| endpoint.verdict).collect(),
    };
    if foreseen.contains(&real) {
        Agreement::Agrees
    } else if foreseen.contains(&TraceVerdict::Unknown) {
        Agreement::Settles
    } else {
        Agreement::Disagrees
    }
}

/// The handshake goes to an address, so a fault in looking up the name does not touch it.
fn verdict_without_dns(trace: &Trace) -> TraceVerdict {
    if dns_verdict(trace) == TraceVerdict::Delivered {
        return trace.verdict;
    }
    let states = trace.hops.iter().filter(|hop| hop.step != HopStep::Dns).map(|hop| hop.state);
    states.max().map_or(TraceVerdict::Unknown, verdict_of)
}

pub(super) fn dns_verdict(trace: &Trace) -> TraceVerdict {
    let states = trace.hops.iter().filter(|hop| hop.step == HopStep::Dns).map(|hop| hop.state);
    states.max().map_or(TraceVerdict::Delivered, verdict_of)
}

fn verdict_of(state: HopState) -> TraceVerdict {
    match state {
        HopState::Ok => TraceVerdict::Delivered,
        HopState::Unknown => TraceVerdict::Unknown,
        HopState::Broken => TraceVerdict::Blocked,
    }
}

/// Corrects the endpoints by a result that the trace did not foresee, and gives the verdict for this client.
pub(super) fn correct_endpoints(
    trace: &mut Trace,
    reached: Option<usize>,
    real: TraceVerdict,
    cause: &str,
) -> TraceVerdict {
    let reached = reached.and_then(|at| trace.endpoints.get(at)).cloned();
    let none_should_work = trace.endpoints.iter().all(|endpoint| endpoint.verdict == TraceVerdict::Blocked);
    for endpoint in &mut trace.endpoints {
        let shares_disproved_cause = reached.as_ref().map_or(none_should_work, |it| it.cause == endpoint.cause);
        if reached.as_ref().is_some_and(|it| it.address == endpoint.address) {
            endpoint.verdict = real;
            endpoint.cause = cause.to_owned();
        } else if real == TraceVerdict::Delivered && endpoint.verdict == TraceVerdict::Blocked && shares_disproved_cause
        {
            endpoint.verdict = TraceVerdict::Unknown;
        }
    }
    trace.endpoints.sort_by_key(|endpoint| std::cmp::Reverse(endpoint.verdict));
    let endpoints = trace.endpoints.iter().map(|endpoint| endpoint.verdict);
    endpoints.fold(real.max(dns_verdict(trace)), Ord::max)
}

/// Moves the nodes that were `tried` into a group of their own, and gives the verdict for all nodes.
pub(super) fn correct_groups(
    trace: &mut Trace,
    tried: Vec<String>,
    verdict: TraceVerdict,
    conclusion: &str,
) -> TraceVerdict {
    if trace.groups.is_empty() {
        return verdict;
    }
    for group in &mut trace.groups {
        group.nodes.retain(|node| !tried.contains(node));
    }
    trace.groups.retain(|group| !group.nodes.is_empty());
    // A group that is worse than the trace's verdict did not count for it, such as the nodes that do not use the port.
    let others = trace.groups.iter().map(|group| group.verdict).filter(|other| *other <= trace.verdict);
    let worst = others.fold(verdict, Ord::max);
    let at = trace.groups.iter().take_while(|group| verdict < group.verdict && group.verdict <= trace.verdict).count();
    trace.groups.insert(at, TraceGroup { nodes: tried, verdict, conclusion: conclusion.to_owned() });
    worst
}
