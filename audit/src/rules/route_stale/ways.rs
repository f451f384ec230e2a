//! A node's routes do not lead to other nodes' pods, or no node's routes lead to its own.

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node, Query, object::ObjectKind};
use portdrift_model::{Kind, MOST_FOLLOWED_RANGES, Severity, View};

use crate::{
    coverage::unknown::{Unknown, gap},
    findings::{candidate::Candidate, output::RuleOutput},
    node::NodeView,
    remedy::routes,
    routes::{
        holdings::{Held, Holder},
        ranges::{PodRange, networked_pods, pods_in},
        suspects::{Comparison, Suspects},
        way::{self, WayFault},
    },
    rules::knowledge::Knowledge,
    words::{count, some_of},
};

/// So many of a node's ways are followed, and so many of the nodes that cannot reach a range are asked.
const MOST_WAYS: usize = MOST_FOLLOWED_RANGES / 2;
const WITNESSES: usize = 2;

/// One node's way to one range, with what is wrong with it.
type Wrong<'c, 'a> = (&'c PodRange<'a>, WayFault<'a>);

struct Judge<'c, 'a> {
    cluster: &'a Cluster,
    comparison: &'c Comparison<'c, 'a>,
    now: Timestamp,
}

pub(super) fn check<'a>(
    cluster: &'a Cluster,
    comparison: &Comparison<'_, 'a>,
    suspects: &Suspects,
    known: &Knowledge<'_>,
    now: Timestamp,
    out: &mut RuleOutput,
) {
    let judge = Judge { cluster, comparison, now };
    for (range, lacking) in &suspects.of_ranges {
        if let Some(candidate) = judge.unreachable_node(*range, lacking, out) {
            out.present(candidate);
        }
    }
    for (position, holder) in comparison.holders.iter().enumerate() {
        // Which routes such a node lacks is a guess, until its agent has followed them.
        let is_guess = matches!(holder.held, Held::Unclear(_));
        let lacking = suspects.of_holders.get(&position).filter(|_| known.can_scan || !is_guess);
        if let Some(candidate) = judge.stale_node(holder, lacking.map_or(&[], Vec::as_slice), out) {
            out.present(candidate);
        }
        let reason = match suspects.too_early.binary_search(&position) {
            Ok(_) => "the routes to a node that joined or changed in the last minutes",
            Err(_) if is_guess => "some routes of a node that differs from the API in very many",
            Err(_) => continue,
        };
        out.coverage.not_judged.insert(reason.to_owned());
        let gap = gap(Some(&holder.node.name), "pod-network", &format!("portdrift has not judged {reason}"));
        out.on_finding(&[&holder.node.name], |_| Err(Unknown::passing(gap)));
    }
}

impl<'c, 'a> Judge<'c, 'a> {
    /// Has the next scan of `holder` follow these ranges, and judges what the last one has.
    fn follow(&self, holder: &Holder<'a>, ranges: &[&'c PodRange<'a>], out: &mut RuleOutput) -> Vec<Wrong<'c, 'a>> {
        let Ok(view) = NodeView::of_last_report(self.cluster, holder.node, self.now) else { return Vec::new() };
        let asked = out.coverage.ranges_in_question.entry(holder.node.name.clone()).or_default();
        let mut wrong = Vec::new();
        for &range in ranges.iter().take(MOST_WAYS.saturating_sub(asked.len() / 2)) {
            asked.extend(way::questions(range));
            wrong.extend(way::judge(&view, holder, range).map(|fault| (range, fault)));
        }
        wrong
    }

    /// The narrower routes that take some pods' packets elsewhere, though the route to its node is right.
    fn hidden_pods(&self, holder: &Holder<'a>) -> Vec<Wrong<'c, 'a>> {
        let hidden = holder.report.routes.followed.iter().filter_map(|followed| {
            let mut around = self.comparison.ranges.iter().filter(|it| it.range != followed.range);
            let range = around.find(|it| it.range.contains(&followed.range) && it.node.name != holder.node.name)?;
            pods_in(self.cluster, range.node, followed.range).next()?;
            let view = NodeView::of_last_report(self.cluster, holder.node, self.now).ok()?;
            let fault = way::judge_followed(&view, holder, range, followed)?;
            Some((range, WayFault { is_diverted: true, part: Some(followed.range), ..fault }))
        });
        hidden.collect()
    }

    fn stale_node(&self, holder: &Holder<'a>, lacking: &[usize], out: &mut RuleOutput) -> Option<Candidate> {
        let mut ranges: Vec<_> = lacking.iter().map(|position| &self.comparison.ranges[*position]).collect();
        ranges.sort_by_key(|range| !range.has_pods);
        let mut wrong = if ranges.is_empty() { Vec::new() } else { self.follow(holder, &ranges, out) };
        let not_followed = ranges.get(MOST_WAYS..).filter(|_| !wrong.is_empty()).unwrap_or_default();
        wrong.extend(self.hidden_pods(holder));
        wrong.sort_by_key(|(range, fault)| !(fault.is_dead && range.has_pods));
        let (worst, fault) = wrong.first()?;

        let (node, is_dead) = (holder.node, fault.is_dead && worst.has_pods);
        let mut peers: Vec<_> = wrong.iter().map(|(range, _)| &range.node.name).collect();
        if !matches!(holder.held, Held::Unclear(_)) {
            peers.extend(not_followed.iter().map(|range| &range.node.name));
        }
        peers.sort();
        peers.dedup();
        let whom = if wrong.iter().all(|(_, fault)| fault.part.is_some()) { "some pods" } else { "the pods" };
        let summary = match is_dead {
            true => format!("{} cannot reach {whom} on {}: {}", node.name, some_of(peers), fault.text),
            false => format!("{} may not reach {whom} on {}: {}", node.name, some_of(peers), fault.text),
        };
        let severity = if is_dead { Severity::Critical } else { Severity::Warning };
        let mut candidate = Candidate::new(Kind::RouteStale, severity, &[&node.name], summary)
            .node(&node.name)
            .hurts_pods(networked_pods(self.cluster, node))
            .remedy(routes::restore(holder, self.comparison, &wrong));
        for (range, fault) in &wrong {
            candidate = candidate
                .evidence(View::Api, describe(range))
                .conflict(View::Kernel, fault.text.clone())
                .rests_on([node_query(range.node)])
                .hurts_pods(pods_in(self.cluster, range.node, fault.part.unwrap_or(range.range)));
        }
        Some(Candidate { is_inferred: !fault.is_dead, related_nodes: vec![node.name.clone()], ..candidate })
    }

    /// The fault is with the node of the range, whose plugin does not tell others of it.
    fn unreachable_node(&self, position: usize, lacking: &[usize], out: &mut RuleOutput) -> Option<Candidate> {
        let (holders, range) = (self.comparison.holders, &self.comparison.ranges[position]);
        let witnesses: Vec<_> = lacking.iter().take(WITNESSES).map(|holder| &holders[*holder]).collect();
        let mut faults = Vec::new();
        for witness in &witnesses {
            faults.extend(self.follow(witness, &[range], out).into_iter().map(|(_, fault)| (witness.node, fault)));
        }
        if faults.is_empty() {
            return None;
        }
        let (node, is_dead) = (range.node, faults.iter().all(|(_, fault)| fault.is_dead));
        let severity = if is_dead && range.has_pods { Severity::Critical } else { Severity::Warning };
        let summary = format!(
            "{} {} reach the pods on {}, because they have no working route to {}",
            count(lacking.len(), "node"),
            if is_dead { "cannot" } else { "may not" },
            node.name,
            range.range
        );
        let names = some_of(lacking.iter().map(|holder| &holders[*holder].node.name));
        let mut candidate = Candidate::new(Kind::RouteStale, severity, &[&node.name, &"from all"], summary)
            .node(&node.name)
            .hurts_pods(pods_in(self.cluster, node, range.range))
            .rests_on([node_query(node)])
            .evidence(View::Api, describe(range))
            .evidence(View::Kernel, format!("the route is missing or different on {names}"))
            .remedy(routes::announce_again(node));
        for (witness, fault) in faults {
            candidate = candidate.conflict(View::Kernel, format!("on {}, {}", witness.name, fault.text));
        }
        // A node that had the route is asked too. If it still has it, the fault is with those that do not.
        let reaching = holders.iter().find(|holder| holder.holds(position));
        let related_nodes = witnesses.into_iter().chain(reaching).map(|holder| holder.node.name.clone()).collect();
        Some(Candidate { is_inferred: !is_dead, related_nodes, ..candidate })
    }
}

fn node_query(node: &Node) -> Query {
    Query::object(ObjectKind::Node, "", &node.name)
}

fn describe(range: &PodRange<'_>) -> String {
    format!(
        "the pods in {} are on {}, which other nodes reach at {}",
        range.range, range.node.name, range.receiver.value
    )
}
