//! The one verdict on a connection. `trace`, the column REACHABLE and the rules all read it.

use std::{cmp::Reverse, collections::BTreeSet};

use portdrift_model::trace::{Hop, HopState, HopStep, TraceEndpoint, TraceVerdict};

use super::{
    builder::{End, HopBuilder},
    journey::{self, Outcome},
};
use crate::{
    remedy::{Remedy, say},
    trace::{connection::Destination, legs::atlas::is_own},
    words::some_of,
};

/// All that is told of one connection.
#[derive(Clone)]
pub(crate) struct Story {
    /// Those of the endpoint that fares worst.
    pub hops: Vec<Hop>,
    pub end: End,
    /// Empty unless there are several.
    pub endpoints: Vec<TraceEndpoint>,
    pub warnings: Vec<String>,
}

impl Story {
    /// One that `hop` ends.
    pub fn of(hop: Hop, remedy: Remedy) -> Self {
        Self { end: End::of(&hop, remedy), hops: vec![hop], endpoints: Vec::new(), warnings: Vec::new() }
    }
}

pub(crate) fn verdict_of(state: HopState) -> TraceVerdict {
    match state {
        HopState::Ok => TraceVerdict::Delivered,
        HopState::Unknown => TraceVerdict::Unknown,
        HopState::Broken => TraceVerdict::Blocked,
    }
}

impl HopBuilder<'_, '_> {
    pub fn tell(&self) -> Story {
        let address = self.address();
        if address.state != HopState::Ok && self.connection.is_to_node() {
            return Story::of(address, Remedy::default());
        }
        let mut outcomes: Vec<_> =
            self.path.itineraries.iter().filter_map(|visits| journey::follow(self, visits)).collect();
        outcomes.sort_by_key(|outcome| Reverse((outcome.end.state, !outcome.end.detail.is_empty())));
        let Some(worst) = outcomes.first() else {
            return Story::of(Hop { state: HopState::Unknown, ..address }, Remedy::default());
        };
        let mut end = self.conclude(worst, &outcomes);
        if end.state == HopState::Ok && address.state == HopState::Unknown {
            let words = format!("{} if it gets to {}, but {}", end.words, address.node, address.detail);
            end = End { words, ..End::of(&address, say("To try it for real, add --connect.")) };
        }
        let hops = worst.hops.iter().map(|hop| Hop { state: hop.state.min(end.state), ..hop.clone() });
        let mut warnings: BTreeSet<_> = outcomes.iter().flat_map(|outcome| &outcome.warnings).cloned().collect();
        warnings.extend(self.loser().map(|finding| finding.summary));
        let hops = [address].into_iter().chain(hops).collect();
        Story { hops, end, endpoints: endpoints(&outcomes), warnings: warnings.into_iter().collect() }
    }

    fn conclude(&self, worst: &Outcome, outcomes: &[Outcome]) -> End {
        let (broken, others): (Vec<_>, Vec<_>) = outcomes.iter().partition(|it| it.end.state == HopState::Broken);
        let receivers = some_of(outcomes.iter().map(|outcome| &outcome.receiver).collect::<BTreeSet<_>>());
        let detail = &worst.end.detail;
        let targets = |outcomes: &[&Outcome]| outcomes.iter().map(|it| it.target).collect::<BTreeSet<_>>();
        let (dead, alive) = (targets(&broken), targets(&others));
        // Each endpoint of a Service gets its share. Of other ways, only one is the real one.
        let has_shares = dead.is_disjoint(&alive) && (self.path.is_for_service() || !self.connection.is_to_node());
        match worst.end.state {
            HopState::Ok if detail.is_empty() => End::delivered(&receivers),
            HopState::Ok => End { words: format!("is delivered to {receivers}, but {detail}"), ..worst.end.clone() },
            _ if broken.is_empty() || others.is_empty() => worst.end.clone(),
            _ if let Some(what) =
                self.path.itineraries.iter().flatten().find_map(|visit| visit.leg.depends_on.as_ref()) =>
            {
                let words =
                    format!("cannot be checked: it goes to one of {receivers}, which depends on {what}, and {detail}");
                End { state: HopState::Unknown, words, ..worst.end.clone() }
            }
            _ if !has_shares => {
                let words = format!("cannot be checked: it goes to one of {receivers}, and {detail}");
                End { state: HopState::Unknown, words, ..worst.end.clone() }
            }
            _ => {
                let (verb, all) = (if dead.len() == 1 { "is" } else { "are" }, dead.len() + alive.len());
                let words =
                    format!("fails some of the time, as {} of {all} endpoints {verb} dead: {detail}", dead.len());
                End { words, is_partial: true, ..worst.end.clone() }
            }
        }
    }

    fn address(&self) -> Hop {
        let (connection, node) = (self.connection, self.view.name());
        let (address, name) = (connection.address, connection.target_name());
        let is_from_outside = connection.client.node.is_none();
        let (state, detail) = match &connection.destination {
            Destination::Node => self.address_of_node(),
            _ if is_from_outside && !is_own(self.view, address) && !self.view.node.in_cloud => {
                let unseen = "Whether your network or a load balancer brings it to a node cannot be seen from here";
                (HopState::Unknown, format!("no link of {node} has {address}, the address of {name}. {unseen}"))
            }
            Destination::Pods { addresses, .. } if addresses.len() > 1 => {
                let addresses = some_of(addresses.iter().map(|address| address.ip()));
                (HopState::Ok, format!("the client chooses among the addresses of {name}: {addresses}"))
            }
            Destination::Pods { .. } | Destination::Service(_) => {
                (HopState::Ok, format!("{name} has the address {address}"))
            }
            Destination::Loopback => (HopState::Ok, format!("{address} is the pod's own loopback")),
            Destination::Elsewhere => (HopState::Ok, format!("no pod, Service or node has {address}")),
        };
        Hop { node: node.to_owned(), step: HopStep::Address, state, detail }
    }

    fn address_of_node(&self) -> (HopState, String) {
        let address = self.connection.address;
        match self.view.links().map(|links| links.iter().find(|link| link.addresses.contains(&address))) {
            Err(gap) => (HopState::Unknown, gap.reason),
            Ok(Some(link)) => (HopState::Ok, format!("{address} is on {}", link.name)),
            Ok(None) if address.is_loopback() => (HopState::Ok, format!("{address} is on lo")),
            Ok(None) if is_own(self.view, address) => (HopState::Ok, format!("{address} is on the links to its pods")),
            Ok(None) => (HopState::Broken, format!("no link of {} has the address {address}", self.view.name())),
        }
    }
}

/// `outcomes` has the worst first, and so has the result.
fn endpoints(outcomes: &[Outcome]) -> Vec<TraceEndpoint> {
    let mut seen = BTreeSet::new();
    let endpoint = |Outcome { target, end, receiver, .. }: &Outcome| TraceEndpoint {
        name: receiver.clone(),
        address: *target,
        verdict: verdict_of(end.state),
        cause: if end.state == HopState::Ok { String::new() } else { end.detail.clone() },
    };
    let all: Vec<_> = outcomes.iter().filter(|outcome| seen.insert(outcome.target)).map(endpoint).collect();
    if all.len() > 1 { all } else { Vec::new() }
}
