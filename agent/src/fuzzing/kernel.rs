//! The entries for netlink itself, and for the kernel's sockets, links, connections and rules.

use std::io;

use portdrift_model::{Datapath, Family, Protocol, SocketState};

use crate::{
    bytes::FAMILIES,
    nat::{
        self, Node,
        nftables::{self, expressions},
        rule::{BaseChain, ChainHook, Chains, Rule},
        ruleset::TableRules,
        xtables::Extension,
    },
    netlink::{Attributes, read_datagram},
};

/// A datagram of netlink messages and their attributes.
pub fn netlink(bytes: &[u8]) -> bool {
    let mut attributes = 0;
    let mut count = |payload: &[u8]| {
        attributes += Attributes(payload).count();
        Ok(())
    };
    read_datagram(bytes, 1, true, &mut false, &mut count).is_ok() && attributes > 0
}

/// A sock_diag message.
pub fn socket(bytes: &[u8]) -> bool {
    crate::sockets::diag::decode(bytes, Protocol::Tcp, SocketState::Listening).is_some()
}

/// A link or an address.
pub fn link(bytes: &[u8]) -> bool {
    crate::links::device::decode_link(bytes).is_some() | crate::links::device::decode_address(bytes).is_some()
}

/// A tracked connection.
pub fn conntrack(bytes: &[u8]) -> bool {
    crate::conntrack::decode(bytes, portdrift_model::Protocol::Udp).is_some()
}

/// The struct of an iptables match or target, read as each that the agent knows.
pub fn xtables(data: &[u8]) -> bool {
    let names = "comment tcp udp sctp multiport addrtype iprange state conntrack mark connmark set pkttype rpfilter \
                 physdev policy statistic recent DNAT REJECT MARK CONNMARK CT";
    let names = names.split(' ').map(str::as_bytes);
    let extensions = names.flat_map(|name| (0..4).map(move |revision| Extension { name, revision, data }));
    let actions =
        extensions.flat_map(|it| FAMILIES.map(|family| (it.to_matches(family), it.to_change(), it.to_action(family))));
    actions.filter(|(.., action)| matches!(action, nat::rule::Action::Translate { .. })).count() > 0
}

/// A legacy table's entries, which are then walked.
pub fn legacy(bytes: &[u8]) -> bool {
    let read = |family| {
        let (mut rules, mut entries) = nat::legacy::open_block(family, "nat", bytes, &[(0, "PREROUTING")])?;
        nat::mappings::find_mappings(&mut rules, &mut entries, &Node::default())
    };
    FAMILIES.map(read).into_iter().flatten().any(|found| !found.mappings.is_empty())
}

/// An nftables message, read as a table, a chain, and a rule that is then walked. Its attribute 100 holds the
/// elements of every set.
pub fn nftables(message: &[u8]) -> bool {
    struct OneRule<'a>(&'a [u8], Family);

    impl Chains for OneRule<'_> {
        fn read(&mut self, chain: &str, each: &mut dyn FnMut(Rule)) -> io::Result<()> {
            let mut sets = |name: &str, form| {
                let mut collector = nftables::sets::Collector::new(form);
                let elements = nftables::sets::listed(Attributes::after(4, self.0).get(100).unwrap_or_default());
                elements.take(4).for_each(|element| collector.add(element));
                Ok(collector.finish(name == "i"))
            };
            if chain == "hostports" { expressions::decode(self.0, self.1, &mut sets, each) } else { Ok(()) }
        }
    }

    let _ = (nftables::dumps::decode_table(message), nftables::dumps::decode_base_chain(message));
    let base =
        |hook| BaseChain { name: "hostports".into(), hook, priority: 0, is_nat: true, drops: false, links: vec![] };
    let bases = [ChainHook::Prerouting, ChainHook::Output].map(base);
    let read = |family| {
        let table = nat::dialect::Table { datapath: Datapath::Nftables, family, name: "crio-hostports".into() };
        let mut rules = TableRules::new(table, "ip", bases.to_vec());
        nat::mappings::find_mappings(&mut rules, &mut OneRule(message, family), &Node::default())
    };
    FAMILIES.map(read).into_iter().flatten().any(|found| !found.mappings.is_empty())
}
