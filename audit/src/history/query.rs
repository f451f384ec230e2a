//! The document of `/history`.

use std::{cmp::Reverse, collections::BTreeSet, str::FromStr};

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, civil::DateTime, tz::Offset};
use portdrift_model::{
    API_VERSION, Finding, Port,
    history::{HeldPort, History},
    ports::PortSelector,
};

use super::record::{EVERY_NODE, LIMITS, Record};
use crate::drift::allows;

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
        let in_utc = |_| Offset::UTC.to_timestamp(text.parse::<DateTime>()?);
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
    fn wants_node(&self, node: &str) -> bool {
        allows(&self.nodes, |wanted| wanted == node)
    }

    fn wants(&self, port: Option<Port>, namespace: Option<&str>) -> bool {
        allows(&self.ports, |wanted| port.is_some_and(|port| wanted.matches(port)))
            && allows(&self.namespaces, |wanted| namespace == Some(wanted))
    }

    fn wants_finding(&self, Finding { node, port, pod, .. }: &Finding) -> bool {
        self.wants_node(node.as_deref().unwrap_or_default())
            && self.wants(port.as_ref().map(|it| it.port()), pod.as_ref().map(|pod| pod.namespace.as_str()))
    }
}

impl Record {
    /// The document for `query`. Its offset and limit page the holders and the findings alike.
    pub fn document(&self, query: &HistoryQuery, now: Timestamp) -> History {
        let since = query.since.and_then(|since| match since {
            Since::Ago(ago) => now.checked_sub(ago).ok(),
            Since::Time(time) => Some(time),
        });
        let unknown_nodes = self.unknown_nodes(query);
        let has_nodes = query.nodes.is_empty() || unknown_nodes.len() < query.nodes.len();
        let open = self.open.iter().flat_map(|(node, holders)| holders.iter().map(move |held| (node.as_str(), held)));
        let ended = self.ended.iter().map(|held| (held.node.as_deref().unwrap_or(EVERY_NODE), held));
        let is_wanted = |(node, held): &(&str, &HeldPort)| {
            (query.wants_node(node) || (*node == EVERY_NODE && has_nodes))
                && query.wants(Some(held.port), held.holder.namespace())
                && (held.until.is_none() || held.until >= since)
        };
        let mut holders: Vec<_> = open.chain(ended).filter(is_wanted).collect();
        // What was there already when portdrift began to look is no news.
        holders.sort_by_key(|(node, held)| {
            (Reverse(held.until.or((!held.held_before).then_some(held.since))), held.until.is_some(), held.port, *node)
        });
        let findings = self.findings.iter().filter(|it| query.wants_finding(it) && it.resolved_at >= since);

        let (total_holders, total_findings) = (holders.len(), findings.clone().count());
        let limit = query.limit.unwrap_or(usize::MAX);
        let placed = |(node, held): (&str, &HeldPort)| HeldPort {
            node: (node != EVERY_NODE).then(|| node.to_owned()),
            ..held.clone()
        };
        let wanted = |nodes: &BTreeSet<String>| nodes.iter().filter(|node| query.wants_node(node)).cloned().collect();
        History {
            api_version: API_VERSION.to_owned(),
            generated_at: now,
            recorded_since: self.began.max(self.dropped_until),
            limits: LIMITS,
            unknown_nodes,
            unread_nodes: wanted(&self.unread_nodes),
            unsaved_nodes: wanted(&self.unsaved_nodes),
            holders: holders.into_iter().skip(query.offset).take(limit).map(placed).collect(),
            total_holders,
            findings: findings.skip(query.offset).take(limit).cloned().collect(),
            total_findings,
            next: Some(query.offset.saturating_add(limit)).filter(|end| *end < total_holders.max(total_findings)),
        }
    }

    /// A node that was deleted is known for as long as its entries are.
    fn unknown_nodes(&self, query: &HistoryQuery) -> Vec<String> {
        let is_known = |node: &String| {
            let mut named = self.ended.iter().map(|it| &it.node).chain(self.findings.iter().map(|it| &it.node));
            self.open.contains_key(node)
                || self.unsaved_nodes.contains(node)
                || named.any(|it| it.as_ref() == Some(node))
        };
        query.nodes.iter().filter(|node| !is_known(node)).cloned().collect()
    }
}
