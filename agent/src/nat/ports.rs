//! Sets of ports, so that one walk through the rules stands for a packet to every port.

use portdrift_model::{Port, Protocol};

use super::rule::{Field, Match, Span};
use crate::bytes::protocol_number;

const PROTOCOLS: [Protocol; 3] = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp];
const PER_PROTOCOL: u32 = 1 << 16;
const END: u32 = PER_PROTOCOL * PROTOCOLS.len() as u32;

/// Ports of all protocols on one line, as sorted half-open ranges that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ports(Vec<(u32, u32)>);

impl Ports {
    pub fn all() -> Self {
        Self(vec![(0, END)])
    }

    /// The ports that pass the protocol and port conditions among `matches`.
    pub fn passing(matches: &[Match]) -> Self {
        matches.iter().fold(Self::all(), |ports, test| {
            let Match::In { field, spans, negated } = test else { return ports };
            let named = match field {
                Field::Protocol => Self::of_protocols(spans),
                Field::Port | Field::Multiport => Self::of_numbers(spans),
                _ => return ports,
            };
            if *negated { ports.without(&named) } else { ports.and(&named) }
        })
    }

    fn of_protocols(spans: &[Span]) -> Self {
        let named = |protocol| spans.iter().any(|&(first, last)| (first..=last).contains(&protocol));
        let starts = starts().filter(|&(protocol, _)| named(protocol_number(protocol).into()));
        Self::merged(starts.map(|(_, start)| (start, start + PER_PROTOCOL)).collect())
    }

    fn of_numbers(spans: &[Span]) -> Self {
        let clamp = |number: u128| number.min(PER_PROTOCOL.into()) as u32;
        let shifted = |(_, start)| {
            spans.iter().map(move |&(first, last)| (start + clamp(first), start + clamp(last.saturating_add(1))))
        };
        Self::merged(starts().flat_map(shifted).collect())
    }

    fn merged(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.retain(|(start, end)| start < end);
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(ranges)
    }

    pub fn and(&self, other: &Self) -> Self {
        let overlaps = |&(start, end): &(u32, u32)| {
            let rest = &other.0[other.0.partition_point(|range| range.1 <= start)..];
            rest.iter().take_while(move |range| range.0 < end).map(move |range| (range.0.max(start), range.1.min(end)))
        };
        Self(self.0.iter().flat_map(overlaps).collect())
    }

    pub fn or(&self, other: &Self) -> Self {
        Self::merged([&self.0[..], &other.0].concat())
    }

    pub fn without(&self, other: &Self) -> Self {
        let starts = [0].into_iter().chain(other.0.iter().map(|range| range.1));
        let ends = other.0.iter().map(|range| range.0).chain([END]);
        self.and(&Self(starts.zip(ends).filter(|(start, end)| start < end).collect()))
    }

    pub fn contains(&self, port: Port) -> bool {
        let at =
            starts().find(|(protocol, _)| *protocol == port.protocol).map(|(_, start)| start + u32::from(port.number));
        at.is_some_and(|at| self.0.iter().any(|&(start, end)| (start..end).contains(&at)))
    }

    /// The port, if there is just one.
    pub fn only(&self) -> Option<Port> {
        self.iter().next().filter(|_| self.len() == 1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|(start, end)| (end - start) as usize).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = Port> + '_ {
        let port = |at: u32| Port { number: at as u16, protocol: PROTOCOLS[(at / PER_PROTOCOL) as usize] };
        self.0.iter().flat_map(|&(start, end)| start..end).map(port)
    }
}

fn starts() -> impl Iterator<Item = (Protocol, u32)> {
    PROTOCOLS.into_iter().zip((0..END).step_by(PER_PROTOCOL as usize))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn ports() -> impl Strategy<Value = Ports> {
        prop::collection::vec((0..40u128, 0..40u128), 0..5).prop_map(|spans| Ports::of_numbers(&spans))
    }

    proptest! {
        #[test]
        fn agrees_with_a_plain_set(a in ports(), b in ports()) {
            let plain = |ports: &Ports| ports.iter().collect::<BTreeSet<_>>();
            prop_assert_eq!(plain(&a.and(&b)), &plain(&a) & &plain(&b));
            prop_assert_eq!(plain(&a.or(&b)), &plain(&a) | &plain(&b));
            prop_assert_eq!(plain(&a.without(&b)), &plain(&a) - &plain(&b));
            prop_assert_eq!(a.len(), plain(&a).len());
        }
    }
}
