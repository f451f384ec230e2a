//! A set of client addresses, so that one walk through the rules stands for them all.

use std::{net::IpAddr, rc::Rc};

use portdrift_model::Family;
use rangemap::RangeInclusiveSet;

use crate::nat::rule::{Span, address_number};

/// A set is cut into no more pieces than this. Past it, a set may keep clients that a rule took from it, which can
/// only make a block look smaller than it is.
const MOST_SPANS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Clients(Rc<RangeInclusiveSet<u128>>);

impl Clients {
    fn of(spans: impl IntoIterator<Item = Span>) -> Self {
        Self(Rc::new(spans.into_iter().map(|(first, last)| first..=last).collect()))
    }

    pub fn one(address: IpAddr) -> Self {
        Self::of([(address_number(address), address_number(address))])
    }

    /// All but unspecified, loopback, link-local and multicast addresses.
    pub fn routable(family: Family) -> Self {
        match family {
            Family::IPv4 => {
                Self::of([(1 << 24, (127 << 24) - 1), (128 << 24, 0xa9fd_ffff), (0xa9ff_0000, (224 << 24) - 1)])
            }
            // 6to4 is left out, as firewalls rightly refuse parts of it.
            Family::IPv6 => Self::of([(0x2000 << 112, (0x2002 << 112) - 1), (0x2003 << 112, (0xfe00 << 112) - 1)]),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The one client, if it is no more.
    pub fn only(&self) -> Option<u128> {
        let (first, last) = self.first()?;
        (first == last && self.0.len() == 1).then_some(first)
    }

    pub fn first(&self) -> Option<Span> {
        self.0.first().map(|range| (*range.start(), *range.end()))
    }

    /// From the lowest client to the highest.
    pub fn hull(&self) -> Span {
        self.0.first().zip(self.0.last()).map_or((1, 0), |(lowest, highest)| (*lowest.start(), *highest.end()))
    }

    /// Those that lie in `spans`, and the others.
    pub fn split(&self, spans: impl Iterator<Item = Span>) -> (Self, Self) {
        let overlaps = |(first, last): Span| {
            self.0.overlapping(first..=last).map(move |own| (first.max(*own.start()), last.min(*own.end())))
        };
        let inside = Self::of(spans.filter(|(first, last)| first <= last).flat_map(overlaps).take(MOST_SPANS));
        let mut outside = self.0.clone();
        for range in inside.0.iter() {
            let outside = Rc::make_mut(&mut outside);
            outside.remove(range.clone());
            if outside.len() > MOST_SPANS {
                outside.insert(range.clone());
            }
        }
        (inside, Self(outside))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_split_agrees_with_a_plain_set(spans in prop::collection::vec((0..40u128, 0..40u128), 0..6)) {
            let clients = Clients::of([(0, 12), (20, u128::MAX)]);
            let spans = [&spans[..], &[(u128::MAX, u128::MAX)]].concat();
            let (inside, outside) = clients.split(spans.iter().copied());
            for value in (0..41).chain([u128::MAX]) {
                let (is_client, is_named) = (clients.0.contains(&value), spans.iter().any(|(first, last)| (*first..=*last).contains(&value)));
                prop_assert_eq!(inside.0.contains(&value), is_client && is_named);
                prop_assert_eq!(outside.0.contains(&value), is_client && !is_named);
            }
        }
    }
}
