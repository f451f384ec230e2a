//! Between which two points a failed handshake was lost, by the nodes' records.

use portdrift_model::{
    handshake::HandshakeResult,
    trace::{HopStep, Trace},
};

use super::evidence::{Evidence, Record, Seen};

pub(super) struct Loss {
    /// The last point that the packet is known to have passed, and the first that it is known not to have passed.
    pub between: [String; 2],
    /// Such as "the reply was lost between n2 and n1".
    pub summary: String,
    /// What shows it, or else which stretches were not read.
    pub proof: String,
    /// The node that is nearest to it.
    pub node: String,
    /// A node's table shows that the first packet never passed that node.
    pub is_before_node: bool,
    /// What to look at.
    pub advice: String,
}

impl Loss {
    pub fn of(trace: &Trace, evidence: &Evidence) -> Self {
        let records = &evidence.records;
        if let Some(at) = records.iter().position(|record| record.entry().is_some_and(|entry| entry.has_reply)) {
            return Self::of_reply(evidence, &records[at], &records[..at]);
        }
        let passed = records.iter().rposition(|record| record.entry().is_some());
        let later = &records[passed.map_or(0, |at| at + 1)..];
        let sender = passed.map(|at| records[at].node.as_str());
        match later.first() {
            Some(Record { node, seen: Seen::Nothing }) => Self::before_node(evidence, sender, node),
            _ => Self::before_server(trace, evidence, sender),
        }
    }

    /// `last` is the node nearest to the client that saw the reply.
    fn of_reply(evidence: &Evidence, last: &Record, nearer: &[Record]) -> Self {
        let from = last.node.clone();
        let waiting = nearer.iter().rfind(|record| record.entry().is_some());
        let to = waiting.map_or_else(|| evidence.plan.place.to_string(), |record| record.node.clone());
        Self {
            summary: format!("the reply was lost between {from} and {to}"),
            proof: format!("{from} saw the reply, and {to} did not"),
            node: from.clone(),
            is_before_node: false,
            advice: format!("Check the routes from {from} back to {to}, and any firewall on that way."),
            between: [from, to],
        }
    }

    fn before_node(evidence: &Evidence, sender: Option<&str>, node: &str) -> Self {
        let from = sender.map_or_else(|| evidence.plan.place.to_string(), str::to_owned);
        let sent = if sender.is_some() { "sent it on" } else { "sent it" };
        Self {
            summary: format!("the packet was {} between {from} and {node}", fate(evidence)),
            proof: format!("{from} {sent}, and {node} has no record of it"),
            node: node.to_owned(),
            is_before_node: true,
            advice: format!(
                "Check what lies between {from} and {node}, such as a firewall, a security group or a route."
            ),
            between: [from, node.to_owned()],
        }
    }

    /// No node after `sender` has said anything, so only the server ends the stretch.
    fn before_server(trace: &Trace, evidence: &Evidence, sender: Option<&str>) -> Self {
        let from = sender.map_or_else(|| evidence.plan.place.to_string(), str::to_owned);
        let to = evidence.server.name.clone();
        let unread = unread_nodes(trace, evidence, sender);
        let (proof, advice) = if !unread.is_empty() {
            let points: Vec<&str> = [from.as_str()].into_iter().chain(unread).chain([to.as_str()]).collect();
            let stretches: Vec<_> = points.windows(2).map(|ends| format!("from {} to {}", ends[0], ends[1])).collect();
            let advice = "Check the firewalls and routes on those stretches, and a pod's own firewall.";
            (format!("these stretches were not read: {}", stretches.join(", ")), advice.to_owned())
        } else if evidence.server.is_pod {
            let advice = format!("Check the firewall and the policy rules inside {to}, which the agent cannot read.");
            (format!("{from} sent it on, and saw no reply"), advice)
        } else {
            let advice = format!("Check the server at {to}, and any firewall between {from} and that server.");
            (format!("{from} sent it on, and saw no reply"), advice)
        };
        Self {
            summary: format!("the packet was {} between {from} and {to}", fate(evidence)),
            proof,
            node: sender.unwrap_or(&trace.node).to_owned(),
            is_before_node: false,
            advice,
            between: [from, to],
        }
    }
}

/// The nodes that the packet had still to pass after `sender`. With no sender, they are the ones that the trace names.
fn unread_nodes<'a>(trace: &'a Trace, evidence: &'a Evidence, sender: Option<&str>) -> Vec<&'a str> {
    let server_node = evidence.server.node.as_deref();
    if sender.is_some() {
        return server_node.filter(|node| Some(*node) != sender).into_iter().collect();
    }
    let mut nodes = vec![trace.node.as_str()];
    for hop in trace.hops.iter().filter(|hop| hop.step != HopStep::Dns && !hop.node.is_empty()) {
        if !nodes.contains(&hop.node.as_str()) {
            nodes.push(&hop.node);
        }
    }
    nodes
}

fn fate(evidence: &Evidence) -> &'static str {
    match evidence.attempt.result {
        HandshakeResult::Refused => "refused",
        HandshakeResult::Unreachable => "turned back",
        _ => "lost",
    }
}
