//! Joins a real handshake with its trace. Where the trace did not foresee the result, the result is the verdict.

use portdrift_model::{
    handshake::{Attempt, HandshakeResult},
    printable,
    trace::{Agreement, Connect, Hop, HopState, HopStep, Trace, TraceVerdict},
};

use super::{
    evidence::{Evidence, Record, Seen},
    loss::Loss,
    verdict,
};
use crate::words::count;

/// The account of a handshake that could not be made. The trace stands as it is.
pub fn not_tried(trace: &Trace, reason: &str) -> Connect {
    Connect {
        result: HandshakeResult::NotTried,
        agreement: None,
        traced_verdict: trace.verdict,
        source: None,
        sent_to: None,
        lost_between: None,
        details: vec![printable(&format!("The trace was not checked with a real handshake: {reason}."))],
        left_behind: None,
    }
}

/// Corrects `trace` by the handshake, and gives the account of it.
pub fn join(trace: &mut Trace, evidence: &Evidence) -> Connect {
    let attempt = &evidence.attempt;
    let real = match attempt.result {
        HandshakeResult::NotTried => {
            return not_tried(trace, attempt.error.as_deref().unwrap_or("its client gave no reason"));
        }
        HandshakeResult::Connected => TraceVerdict::Delivered,
        HandshakeResult::Refused | HandshakeResult::TimedOut | HandshakeResult::Unreachable => TraceVerdict::Blocked,
    };
    let reached = reached_endpoint(trace, evidence);
    let is_doubtful = real == TraceVerdict::Delivered && evidence.may_be_proxied && evidence.sent_to().is_none();
    let agreement = if is_doubtful { Agreement::Inconclusive } else { verdict::agreement(trace, reached, real) };
    let mut connect = Connect {
        result: attempt.result,
        agreement: Some(agreement),
        traced_verdict: trace.verdict,
        source: attempt.source,
        sent_to: evidence.sent_to(),
        lost_between: None,
        details: vec![describe_handshake(evidence), describe_agreement(trace, agreement)],
        left_behind: None,
    };
    let limits = describe_limits(trace, evidence, reached, real);
    match (agreement, real) {
        (Agreement::Inconclusive, _) | (Agreement::Agrees, TraceVerdict::Delivered) => {}
        (Agreement::Agrees, _) => add_earlier_loss(trace, evidence, &mut connect),
        (_, TraceVerdict::Delivered) => correct_by_success(trace, evidence, reached),
        _ => correct_by_failure(trace, evidence, reached, &mut connect),
    }
    connect.details.extend(limits);
    connect.details = connect.details.iter().map(|sentence| printable(sentence)).collect();
    connect
}

fn reached_endpoint(trace: &Trace, evidence: &Evidence) -> Option<usize> {
    if trace.endpoints.len() == 1 {
        return Some(0);
    }
    // The address of a headless Service is an endpoint's own.
    let destination = evidence.sent_to().unwrap_or(evidence.plan.target);
    trace.endpoints.iter().position(|endpoint| endpoint.address == destination)
}

fn correct_by_success(trace: &mut Trace, evidence: &Evidence, reached: Option<usize>) {
    let for_client = verdict::correct_endpoints(trace, reached, TraceVerdict::Delivered, "");
    let answers = printable(&format!("{} answers a real handshake from {}", target_name(trace), evidence.plan.place));
    let tried = evidence.tried_nodes(trace);
    trace.verdict = verdict::correct_groups(trace, tried, for_client, &answers);
    trace.hops.extend(evidence.records.iter().filter_map(hop_of));
    if trace.verdict == TraceVerdict::Delivered {
        trace.conclusion = answers;
        trace.remedy.clear();
    } else {
        let doubt = if trace.verdict == TraceVerdict::Blocked { "fail" } else { "may fail" };
        let is_of_dns = verdict::dns_verdict(trace) == trace.verdict;
        let untried = if is_of_dns { "lookups of its name" } else { "other connections" };
        trace.conclusion = format!("{answers}, but {untried} {doubt}");
    }
}

fn correct_by_failure(trace: &mut Trace, evidence: &Evidence, reached: Option<usize>, connect: &mut Connect) {
    let place = &evidence.plan.place;
    let (cause, hop_detail, node, advice) = if evidence.attempt.source.is_none() {
        let cause = format!("{place} has no route to {}", evidence.plan.target.ip());
        (cause.clone(), cause, trace.node.clone(), format!("Check the routes of {place}."))
    } else {
        let loss = Loss::of(trace, evidence);
        add_loss(trace, evidence, &loss, connect);
        (loss.summary.clone(), format!("{}: {}", loss.summary, loss.proof), loss.node, loss.advice)
    };
    let ending = ending(&evidence.attempt);
    let conclusion =
        printable(&format!("{} does not answer {place}: a real handshake {ending}, and {cause}", target_name(trace)));
    let for_client = verdict::correct_endpoints(trace, reached, TraceVerdict::Blocked, &printable(&cause));
    let tried = evidence.tried_nodes(trace);
    trace.verdict = verdict::correct_groups(trace, tried, for_client, &conclusion);
    trace.conclusion = conclusion;
    trace.hops.extend(evidence.records.iter().filter_map(hop_of));
    let step = if evidence.attempt.source.is_none() { HopStep::Route } else { HopStep::Conntrack };
    trace.hops.push(Hop { node, step, state: HopState::Broken, detail: printable(&hop_detail) });
    trace.remedy = format!("# {}\n{}", printable(&advice), trace.remedy).trim_end().to_owned();
}

/// A closed socket refuses. If the handshake did not get as far as its node, there is a second fault.
fn add_earlier_loss(trace: &mut Trace, evidence: &Evidence, connect: &mut Connect) {
    let mut broken = trace.hops.iter().filter(|hop| hop.state == HopState::Broken).peekable();
    let blames_socket = broken.peek().is_some() && broken.all(|hop| hop.step == HopStep::Socket);
    let loss = Loss::of(trace, evidence);
    if blames_socket && loss.is_before_node && trace.endpoints.len() <= 1 {
        connect.details.push(format!("But there is a second fault, because {}: {}.", loss.summary, loss.proof));
        add_loss(trace, evidence, &loss, connect);
    }
}

fn add_loss(trace: &mut Trace, evidence: &Evidence, loss: &Loss, connect: &mut Connect) {
    connect.lost_between = Some(loss.between.each_ref().map(|point| printable(point)));
    for record in &evidence.records {
        if let Seen::Unread(reason) = &record.seen {
            connect.details.push(format!("The conntrack table of {} proves nothing: {reason}.", record.node));
        }
    }
    if loss.is_before_node {
        let note = "leaves no record either if it drops the packet as it arrives, or passes it without tracking it";
        trace.not_checked.push(printable(&format!("the inside of {}, which {note}", loss.node)));
    }
}

fn hop_of(record: &Record) -> Option<Hop> {
    let entry = record.entry()?;
    let reply = if entry.has_reply { "saw the reply" } else { "saw no reply" };
    let detail = format!("sent the real handshake on from {} to {}, and {reply}", entry.client, entry.server);
    Some(Hop { node: record.node.clone(), step: HopStep::Conntrack, state: HopState::Ok, detail })
}

fn target_name(trace: &Trace) -> String {
    trace.target.as_ref().map(|target| format!("{}:{}", target.name, target.port.number)).unwrap_or_default()
}

fn ending(attempt: &Attempt) -> String {
    match attempt.result {
        HandshakeResult::Connected => "succeeded".to_owned(),
        HandshakeResult::Refused => "was refused".to_owned(),
        HandshakeResult::TimedOut => format!("timed out after {} s", Attempt::SECONDS),
        HandshakeResult::Unreachable | HandshakeResult::NotTried => "failed".to_owned(),
    }
}

fn describe_handshake(Evidence { plan, attempt, .. }: &Evidence) -> String {
    let source = attempt.source.map(|source| format!(" ({source})")).unwrap_or_default();
    let error = attempt.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
    format!("A real handshake from {}{source} to {} {}{error}.", plan.place, plan.target, ending(attempt))
}

fn describe_agreement(trace: &Trace, agreement: Agreement) -> String {
    match agreement {
        Agreement::Agrees => "This agrees with the trace.".to_owned(),
        Agreement::Disagrees => format!("This disagrees with the trace, which said: {}.", trace.conclusion),
        Agreement::Settles => format!("The trace alone could not tell. It said: {}.", trace.conclusion),
        Agreement::Inconclusive => {
            "A load balancer may have answered it by itself or used another node, so the trace stands.".to_owned()
        }
    }
}

/// What the handshake did not try.
fn describe_limits(trace: &Trace, evidence: &Evidence, reached: Option<usize>, real: TraceVerdict) -> Vec<String> {
    let mut limits = Vec::new();
    if trace.endpoints.len() > 1 {
        let all = count(trace.endpoints.len(), "endpoint");
        limits.push(match reached.and_then(|at| trace.endpoints.get(at)) {
            Some(endpoint) => format!("It tried only {}, which is one of {all}.", endpoint.name),
            None => format!("It tried only one of {all}, and no node showed which."),
        });
    } else if trace.verdict == TraceVerdict::Unknown && trace.hops.iter().any(|hop| hop.step == HopStep::Service) {
        limits.push("If the Service has further endpoints, it did not try them.".to_owned());
    }
    if trace.groups.iter().map(|group| group.nodes.len()).sum::<usize>() > 1 {
        limits.push("Only the connection whose hops are given was tried.".to_owned());
    }
    if let Some(external) = evidence.untried_address
        && real == TraceVerdict::Blocked
    {
        limits.push(format!("From outside the nodes' network, trace the external address {external} instead."));
    }
    if real == TraceVerdict::Delivered && verdict::dns_verdict(trace) != TraceVerdict::Delivered {
        limits.push(format!("It went straight to {}, so it says nothing about DNS.", evidence.plan.target.ip()));
    }
    limits
}
