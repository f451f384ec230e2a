//! The values that a match names. They are kept small, because a firewall can name millions.

use std::rc::Rc;

/// The values from the first to the second, both included. Addresses and link names count as big-endian numbers.
pub type Span = (u128, u128);

/// Up to so many spans keep their order, which quoting a rule has to repeat. More are sorted, and do not overlap.
const SHORT_LIST: usize = 16;

/// A list of spans. A clone shares it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spans(Stored);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Stored {
    One((u32, u32)),
    Narrow(Rc<[(u32, u32)]>),
    Wide(Rc<[Span]>),
}

impl Spans {
    pub fn one(span: Span) -> Self {
        Self(narrow(&span).map_or_else(|| Stored::Wide([span].into()), Stored::One))
    }

    pub fn len(&self) -> usize {
        match &self.0 {
            Stored::One(_) => 1,
            Stored::Narrow(spans) => spans.len(),
            Stored::Wide(spans) => spans.len(),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Span> + '_ {
        (0..self.len()).map(|at| self.get(at))
    }

    /// The value, if there is just one.
    pub fn only(&self) -> Option<u128> {
        self.iter().next().filter(|(first, last)| first == last && self.len() == 1).map(|(value, _)| value)
    }

    pub fn holds(&self, value: u128) -> bool {
        self.overlapping((value, value)).next().is_some()
    }

    /// The spans that have a value in common with the given one.
    pub fn overlapping(&self, (first, last): Span) -> impl Iterator<Item = Span> + '_ {
        let candidates = match &self.0 {
            Stored::Narrow(spans) if spans.len() > SHORT_LIST => {
                spans.partition_point(|it| u128::from(it.1) < first)
                    ..spans.partition_point(|it| u128::from(it.0) <= last)
            }
            Stored::Wide(spans) if spans.len() > SHORT_LIST => {
                spans.partition_point(|it| it.1 < first)..spans.partition_point(|it| it.0 <= last)
            }
            _ => 0..self.len(),
        };
        candidates.map(|at| self.get(at)).filter(move |span| span.0.max(first) <= span.1.min(last))
    }

    fn get(&self, at: usize) -> Span {
        let widen = |(first, last): (u32, u32)| (first.into(), last.into());
        match &self.0 {
            Stored::One(span) => widen(*span),
            Stored::Narrow(spans) => widen(spans[at]),
            Stored::Wide(spans) => spans[at],
        }
    }
}

impl FromIterator<Span> for Spans {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        let mut spans = Vec::from_iter(spans);
        if spans.len() > SHORT_LIST {
            spans.retain(|(first, last)| first <= last);
            spans.sort_unstable();
            spans.dedup_by(|later, earlier| {
                let overlaps = later.0 <= earlier.1;
                if overlaps {
                    earlier.1 = earlier.1.max(later.1);
                }
                overlaps
            });
        }
        if let [only] = spans[..] {
            return Self::one(only);
        }
        Self(spans.iter().map(narrow).collect::<Option<_>>().map_or_else(|| Stored::Wide(spans.into()), Stored::Narrow))
    }
}

fn narrow(&(first, last): &Span) -> Option<(u32, u32)> {
    first.try_into().ok().zip(last.try_into().ok())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn agrees_with_a_plain_list(
            starts_and_lengths in prop::collection::vec((0..200u128, 0..6u128), 0..40),
            base in prop::sample::select(vec![0, u128::from(u32::MAX) - 100, u128::MAX - 300]),
        ) {
            // A length of 0 gives a span that ends before it begins.
            let plain: Vec<Span> =
                starts_and_lengths.iter().map(|(start, length)| (base + start + 1, base + start + length)).collect();
            let spans: Spans = plain.iter().copied().collect();
            for value in base..base + 210 {
                prop_assert_eq!(spans.holds(value), plain.iter().any(|(first, last)| (*first..=*last).contains(&value)));
            }
            if plain.len() <= SHORT_LIST {
                prop_assert_eq!(Vec::from_iter(spans.iter()), plain);
            }
        }
    }
}
