//! Sets of ports, so that one walk through the rules stands for a packet to every port.

use std::iter;

use portdrift_model::{Port, Protocol};
use rangemap::RangeSet;

use super::rule::{Field, Match, Spans};
use crate::bytes::protocol_number;

const PROTOCOLS: [Protocol; 3] = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp];
const PER_PROTOCOL: u32 = 1 << 16;
const END: u32 = PER_PROTOCOL * PROTOCOLS.len() as u32;

/// Ports of all protocols on one line, one protocol after the other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PortRanges(RangeSet<u32>);

impl PortRanges {
    pub fn all() -> Self {
        Self(iter::once(0..END).collect())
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

    fn of_protocols(spans: &Spans) -> Self {
        let named = starts().filter(|&(protocol, _)| spans.holds(protocol_number(protocol).into()));
        Self(named.map(|(_, start)| start..start + PER_PROTOCOL).collect())
    }

    fn of_numbers(spans: &Spans) -> Self {
        let clamp = |number: u128| number.min(PER_PROTOCOL.into()) as u32;
        let shifted = |(_, start)| {
            spans.iter().map(move |(first, last)| start + clamp(first)..start + clamp(last.saturating_add(1)))
        };
        Self(starts().flat_map(shifted).filter(|range| !range.is_empty()).collect())
    }

    pub fn and(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub fn or(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    pub fn without(&self, other: &Self) -> Self {
        let mut rest = self.0.clone();
        other.0.iter().for_each(|range| rest.remove(range.clone()));
        Self(rest)
    }

    pub fn contains(&self, port: Port) -> bool {
        starts()
            .any(|(protocol, start)| protocol == port.protocol && self.0.contains(&(start + u32::from(port.number))))
    }

    /// The port, if there is just one.
    pub fn only(&self) -> Option<Port> {
        self.iter().next().filter(|_| self.len() == 1)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(ExactSizeIterator::len).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = Port> + '_ {
        let port = |at: u32| Port { number: at as u16, protocol: PROTOCOLS[(at / PER_PROTOCOL) as usize] };
        self.0.iter().cloned().flatten().map(port)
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

    fn ports() -> impl Strategy<Value = PortRanges> {
        prop::collection::vec((0..40u128, 0..40u128), 0..5)
            .prop_map(|spans| PortRanges::of_numbers(&spans.into_iter().collect()))
    }

    proptest! {
        #[test]
        fn agrees_with_a_plain_set(a in ports(), b in ports()) {
            let plain = |ports: &PortRanges| ports.iter().collect::<BTreeSet<_>>();
            prop_assert_eq!(plain(&a.and(&b)), &plain(&a) & &plain(&b));
            prop_assert_eq!(plain(&a.or(&b)), &plain(&a) | &plain(&b));
            prop_assert_eq!(plain(&a.without(&b)), &plain(&a) - &plain(&b));
            prop_assert_eq!(a.len(), plain(&a).len());
        }
    }
}
