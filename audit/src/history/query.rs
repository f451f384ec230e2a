//! The document of `/history`.

use std::{cmp::Reverse, collections::BTreeSet, str::FromStr};

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, civil::DateTime, tz::Offset};
use portdrift_model::{
    API_VERSION, Port, VictimFilter,
    history::{BlindTime, HeldPort, History},
    ports::PortSelector,
};

use super::{
    blind::BlindTimes,
    limits::LIMITS,
    present::HeldPortRef,
    record::{EVERY_NODE, Record, named},
};
use crate::findings::drift::allows;

/// The start of a period, as people type it.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Since {
    Ago(SignedDuration),
    Time(Timestamp),
}

impl FromStr for Since {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let ago = || text.parse::<Span>()?.to_duration(SpanRelativeTo::days_are_24_hours());
        // The page shows times as `2027-01-31 03:00:00 UTC`.
        let without_zone = text.trim_end_matches("UTC").trim_end_matches("utc").trim_end();
        let in_utc = |_| Offset::UTC.to_timestamp(without_zone.parse::<DateTime>()?);
        let since = text.parse().or_else(in_utc).map(Self::Time).or_else(|_| ago().map(|ago| Self::Ago(ago.abs())));
        since.map_err(|_| format!("{text:?} is not an age such as 2h or 7d, or a time such as 2027-01-31T03:00:00Z"))
    }
}

/// Which part of the history to show. An empty list allows all.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct HistoryQuery {
    pub ports: Vec<PortSelector>,
    pub nodes: Vec<String>,
    pub namespaces: Vec<String>,
    /// Leave out what ended before this.
    pub since: Option<Since>,
    pub offset: usize,
    pub limit: Option<usize>,
}

impl HistoryQuery {
    fn page<T>(&self, all: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        all.skip(self.offset).take(self.limit.unwrap_or(usize::MAX))
    }

    fn wants_node(&self, node: &str) -> bool {
        allows(&self.nodes, |wanted| wanted == node)
    }

    fn wants(&self, port: Port, namespace: Option<&str>) -> bool {
        allows(&self.ports, |wanted| wanted.matches(port))
            && allows(&self.namespaces, |wanted| namespace == Some(wanted))
    }

    fn victims(&self) -> VictimFilter {
        VictimFilter { nodes: self.nodes.clone(), namespaces: self.namespaces.clone(), ports: self.ports.clone() }
    }
}

impl Record {
    /// The document for `query`. Its offset and limit page the holders, the findings and the blind times alike.
    pub fn document(&self, query: &HistoryQuery, now: Timestamp) -> History {
        let since = query.since.and_then(|since| match since {
            Since::Ago(ago) => now.checked_sub(ago).ok(),
            Since::Time(time) => Some(time),
        });
        let unknown_nodes = self.unknown_nodes(query);
        let has_nodes = query.nodes.is_empty() || unknown_nodes.len() < query.nodes.len();
        let open = self.open.iter().flat_map(|(node, holders)| holders.iter().map(move |held| (node.as_str(), held)));
        let ended = self.ended.iter().map(|held| (held.node.as_deref().unwrap_or(EVERY_NODE), HeldPortRef::of(held)));
        let covers_wanted_node = |node: &str| query.wants_node(node) || (node == EVERY_NODE && has_nodes);
        let is_wanted = |(node, held): &(&str, HeldPortRef<'_>)| {
            covers_wanted_node(node)
                && query.wants(held.port, held.details.holder.namespace())
                && (held.details.until.is_none() || held.details.until >= since)
        };
        let mut holders: Vec<_> = open.chain(ended).filter(is_wanted).collect();
        // What was there already when portdrift began to look is no news.
        holders.sort_by_key(|(node, held)| {
            let HeldPort { until, held_before, .. } = held.details;
            (Reverse(until.or((!held_before).then_some(*held.since))), until.is_some(), held.port, *node)
        });
        let victims = query.victims();
        let findings = self.findings.iter().filter(|it| it.concerns(&victims) && it.resolved_at >= since);
        let all_blind_times = || self.blind_now.values().chain(&self.past_blind_times);
        let is_relevant = |time: &&BlindTime| {
            covers_wanted_node(time.node.as_deref().unwrap_or(EVERY_NODE))
                && (time.until.is_none() || time.until >= since)
        };
        let blind_times = all_blind_times().filter(is_relevant);
        let trimmed = self.dropped_of_nodes.iter().filter(|(node, _)| covers_wanted_node(node));

        let (total_holders, total_findings) = (holders.len(), findings.clone().count());
        let total_blind_times = blind_times.clone().count();
        let longest_list = total_holders.max(total_findings).max(total_blind_times);
        let blindness = BlindTimes::new(all_blind_times(), self.began);
        let placed = |(node, held): (&str, HeldPortRef<'_>)| HeldPort { node: named(node), ..held.to_held_port() };
        let wanted_node = |node: &String| named(node).filter(|node| query.wants_node(node));
        History {
            api_version: API_VERSION.to_owned(),
            generated_at: now,
            recorded_since: trimmed.clone().map(|(_, end)| *end).fold(self.began.max(self.dropped_until), Ord::max),
            recorded_until: self.saved_at,
            trimmed_nodes: trimmed.filter_map(|(node, _)| named(node)).collect(),
            limits: LIMITS,
            unknown_nodes,
            unknown_namespaces: Vec::new(),
            unread_nodes: self.unread_nodes().into_iter().filter_map(wanted_node).collect(),
            unsaved_nodes: self.unsaved_nodes.iter().filter_map(wanted_node).collect(),
            blind_times: query.page(blind_times).cloned().collect(),
            total_blind_times,
            holders: query.page(holders.into_iter()).map(|held| blindness.widen_holder(placed(held))).collect(),
            total_holders,
            findings: query.page(findings).map(|finding| blindness.widen_finding(finding.clone())).collect(),
            total_findings,
            next: query.limit.map(|limit| query.offset.saturating_add(limit)).filter(|end| *end < longest_list),
        }
    }

    /// Whether some holder or victim was in `namespace`, which may have been deleted since.
    pub fn mentions_namespace(&self, namespace: &str) -> bool {
        let holders = self.open.values().flat_map(|holders| holders.iter().map(|held| held.details));
        let holders = holders.chain(&self.ended).map(|held| held.holder.namespace());
        let victims = self.findings.iter().flat_map(|finding| finding.affects.iter()).map(|victim| victim.namespace());
        holders.chain(victims).any(|it| it == Some(namespace))
    }

    /// While the cluster is out of sight, so is every node.
    fn unread_nodes(&self) -> BTreeSet<&String> {
        let mut nodes: BTreeSet<_> = self.blind_now.keys().collect();
        if self.blind_now.contains_key(EVERY_NODE) {
            nodes.extend(self.open.keys().chain(&self.unsaved_nodes));
        }
        nodes
    }

    /// A node that was deleted is known for as long as its entries are.
    fn unknown_nodes(&self, query: &HistoryQuery) -> Vec<String> {
        let is_known = |node: &String| {
            let of_victims = self.findings.iter().flat_map(|it| it.affects.iter()).map(|it| it.node.as_deref());
            let of_blind_times = self.past_blind_times.iter().map(|it| it.node.as_deref());
            let mut named = self.ended.iter().map(|it| it.node.as_deref()).chain(of_victims).chain(of_blind_times);
            self.open.contains_key(node) || self.unsaved_nodes.contains(node) || named.any(|it| it == Some(node))
        };
        query.nodes.iter().filter(|node| !is_known(node)).cloned().collect()
    }
}
