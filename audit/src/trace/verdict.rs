//! The one verdict on a connection. `trace` and the column REACHABLE both read it.

use std::cmp::Reverse;

use portdrift_model::trace::{Hop, HopState, HopStep};

use super::{
    journey::{self, Outcome},
    teller::{End, Teller},
};
use crate::{remedy::Remedy, words::some_of};

/// So many endpoints get a hop, besides the one whose whole way is told.
const MOST_OTHER_ENDPOINTS: usize = 4;

impl Teller<'_> {
    /// The hops are those of the endpoint that fares worst, with one more for each of a few others.
    pub fn tell(&self) -> (Vec<Hop>, End) {
        let address = self.address();
        if address.state != HopState::Ok {
            let end = End::of(&address, Remedy::default());
            return (vec![address], end);
        }
        let mut outcomes: Vec<_> = self.path.legs.iter().map(|leg| journey::follow(self, leg)).collect();
        outcomes.sort_by_key(|outcome| Reverse(outcome.end.state));
        let Some((worst, others)) = outcomes.split_first() else {
            let end = End::of(&Hop { state: HopState::Unknown, ..address.clone() }, Remedy::default());
            return (vec![address], end);
        };
        let end = self.conclude(worst, &outcomes);
        let mut hops = vec![address];
        hops.extend(worst.hops.iter().map(|hop| Hop { state: hop.state.min(end.state), ..hop.clone() }));
        let after_socket = hops.iter().position(|hop| hop.step == HopStep::Socket).map_or(hops.len(), |at| at + 1);
        let summaries = others.iter().filter_map(summary).filter(|hop| !hops.contains(hop));
        let summaries = summaries.map(|hop| Hop { state: hop.state.min(end.state), ..hop });
        let summaries: Vec<_> = summaries.take(MOST_OTHER_ENDPOINTS).collect();
        hops.splice(after_socket..after_socket, summaries);
        (hops, end)
    }

    fn conclude(&self, worst: &Outcome, outcomes: &[Outcome]) -> End {
        let (broken, others): (Vec<_>, Vec<_>) = outcomes.iter().partition(|it| it.end.state == HopState::Broken);
        let mut receivers: Vec<_> = outcomes.iter().map(|outcome| &outcome.receiver).collect();
        receivers.dedup();
        let (receivers, detail) = (some_of(receivers), &worst.end.detail);
        // Each endpoint of a Service gets its share. Of other ways, only one is the real one.
        let has_two_ways = broken.iter().any(|dead| others.iter().any(|other| other.target == dead.target));
        match worst.end.state {
            HopState::Ok => End::delivered(&receivers),
            _ if broken.is_empty() || others.is_empty() => worst.end.clone(),
            _ if has_two_ways || !self.path.is_for_service() => {
                let words = format!("may or may not answer: it goes to one of {receivers}, and {detail}");
                End { state: HopState::Unknown, words, ..worst.end.clone() }
            }
            _ => {
                let words = format!("fails at {} of {} endpoints: {detail}", broken.len(), outcomes.len());
                End { words, is_partial: true, ..worst.end.clone() }
            }
        }
    }

    fn address(&self) -> Hop {
        let (address, node) = (self.connection.address, self.view.name());
        let holder = self.view.links().map(|links| links.iter().find(|link| link.addresses.contains(&address)));
        let (state, detail) = match holder {
            Err(gap) => (HopState::Unknown, gap.reason),
            Ok(Some(link)) => (HopState::Ok, format!("{address} is on {}", link.name)),
            Ok(None) if address.is_loopback() => (HopState::Ok, format!("{address} is on lo")),
            Ok(None) => (HopState::Broken, format!("no link of {node} has the address {address}")),
        };
        Hop { node: node.to_owned(), step: HopStep::Address, state, detail }
    }
}

/// The one hop that tells most of an endpoint: what is wrong with it, or else its socket.
fn summary(outcome: &Outcome) -> Option<Hop> {
    outcome.hops.iter().max_by_key(|hop| (hop.state, hop.step == HopStep::Socket)).cloned()
}
