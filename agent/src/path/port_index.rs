//! Finds the rules of a long chain that a packet for one port can match, so that its cost does not grow with the
//! number of other ports.

use std::{collections::HashMap, rc::Rc};

use crate::nat::{
    rule::{Field, Match, Rule},
    ruleset::Chain,
};

const SHORT_CHAIN: usize = 32;
/// As many as `-m multiport` takes.
const MOST_PORTS: usize = 15;

/// The positions of a chain's rules.
#[derive(Default)]
struct Positions {
    for_any_port: Vec<usize>,
    by_port: HashMap<u128, Vec<usize>>,
}

/// By table and chain.
#[derive(Default)]
pub struct PortIndex(HashMap<(usize, Rc<str>), Positions>);

impl PortIndex {
    /// The rules that may match, in their order. With no `port`, the packet is a reply, and goes to a client's.
    pub fn rules(&mut self, table: usize, name: &Rc<str>, chain: &Chain, port: Option<u16>) -> Chain {
        if chain.len() <= SHORT_CHAIN {
            return chain.clone();
        }
        let index = self.0.entry((table, name.clone())).or_insert_with(|| Positions::of(chain));
        let own = port.and_then(|port| index.by_port.get(&port.into())).into_iter().flatten();
        let mut positions: Vec<_> = index.for_any_port.iter().chain(own).collect();
        positions.sort_unstable();
        positions.dedup();
        positions.into_iter().map(|at| chain[*at].clone()).collect()
    }
}

impl Positions {
    fn of(chain: &Chain) -> Self {
        let mut positions = Self::default();
        for (at, rule) in chain.iter().enumerate() {
            match single_ports(rule) {
                Some(ports) => ports.for_each(|port| positions.by_port.entry(port).or_default().push(at)),
                None => positions.for_any_port.push(at),
            }
        }
        positions
    }
}

fn single_ports(rule: &Rule) -> Option<impl Iterator<Item = u128>> {
    rule.matches.iter().find_map(|test| match test {
        Match::In { field: Field::Port | Field::Multiport, spans, negated: false } => {
            let are_single = spans.len() <= MOST_PORTS && spans.iter().all(|(first, last)| first == last);
            are_single.then(|| spans.iter().map(|(port, _)| *port))
        }
        _ => None,
    })
}
