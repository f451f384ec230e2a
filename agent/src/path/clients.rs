//! A set of client addresses, so that one walk through the rules stands for them all.

use std::{net::IpAddr, rc::Rc};

use portdrift_model::Family;

use crate::nat::rule::{Span, address_number};

/// A set is cut into no more pieces than this. Past it, a set may keep clients that a rule took from it, which can
/// only make a block look smaller than it is.
const MOST_SPANS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clients(Rc<[Span]>);

impl Clients {
    pub fn one(address: IpAddr) -> Self {
        Self([(address_number(address), address_number(address))].into())
    }

    /// All but unspecified, loopback, link-local and multicast addresses.
    pub fn routable(family: Family) -> Self {
        Self(match family {
            Family::IPv4 => {
                [(1 << 24, (127 << 24) - 1), (128 << 24, 0xa9fd_ffff), (0xa9ff_0000, (224 << 24) - 1)].into()
            }
            // 6to4 is left out, as firewalls rightly refuse parts of it.
            Family::IPv6 => [(0x2000 << 112, (0x2002 << 112) - 1), (0x2003 << 112, (0xfe00 << 112) - 1)].into(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The one client, if it is no more.
    pub fn only(&self) -> Option<u128> {
        if let [(first, last)] = self.0[..] { (first == last).then_some(first) } else { None }
    }

    pub fn first(&self) -> Option<Span> {
        self.0.first().copied()
    }

    /// Those that lie in `spans`, and the others.
    pub fn split(&self, spans: impl Iterator<Item = Span>) -> (Self, Self) {
        let overlaps = |(first, last): Span| {
            self.0.iter().map(move |own| (own.0.max(first), own.1.min(last))).filter(|(first, last)| first <= last)
        };
        let inside: Vec<_> = spans.flat_map(overlaps).take(MOST_SPANS).collect();
        if inside.is_empty() {
            return (Self(Rc::default()), self.clone());
        }
        let mut outside = self.0.to_vec();
        for &(first, last) in &inside {
            let rest = outside.iter().flat_map(|&(start, end)| {
                let before = (start < first).then(|| (start, end.min(first - 1)));
                before.into_iter().chain((end > last).then(|| (start.max(last + 1), end)))
            });
            let rest: Vec<_> = rest.collect();
            if rest.len() <= MOST_SPANS {
                outside = rest;
            }
        }
        (Self(inside.into()), Self(outside.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_split_agrees_with_a_plain_set(spans in prop::collection::vec((0..40u128, 0..40u128), 0..6)) {
            let clients = Clients([(3, 12), (20, 35)].into());
            let has = |spans: &[Span], value| spans.iter().any(|&(first, last)| (first..=last).contains(&value));
            let (inside, outside) = clients.split(spans.iter().copied());
            for value in 0..40 {
                let (is_client, is_named) = (has(&clients.0, value), has(&spans, value));
                prop_assert_eq!((has(&inside.0, value), has(&outside.0, value)), (is_client && is_named, is_client && !is_named));
            }
        }
    }
}
