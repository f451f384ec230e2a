//! The rules of `ip rule`, as far as they tell clients apart or refuse packets. The kernel applies them.

use std::net::SocketAddr;

use ipnet::IpNet;
use netlink_packet_core::Parseable;
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleFlags, RuleMessage};
use portdrift_model::{Family, Protocol};

use crate::bytes;

/// What the route of a packet can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lookup {
    pub destination: SocketAddr,
    pub protocol: Protocol,
    pub source: Option<SocketAddr>,
    /// `None` for the node's own packet.
    pub in_link: Option<u32>,
    pub mark: u32,
}

impl Lookup {
    /// For a packet that the node itself sends.
    pub fn toward(destination: SocketAddr) -> Self {
        Self { destination, protocol: Protocol::Tcp, source: None, in_link: None, mark: 0 }
    }
}

pub struct PolicyRule {
    pub family: Family,
    pub from: Option<IpNet>,
    to: Option<IpNet>,
    mark: Option<(u32, u32)>,
    pub ports: Option<(u16, u16)>,
    pub source_ports: Option<(u16, u16)>,
    in_link: Option<String>,
    is_inverted: bool,
    pub priority: u32,
    /// Its word, if it refuses packets.
    refusal: Option<&'static str>,
}

impl PolicyRule {
    /// `in_link` is the name of the lookup's. The node's own packets come in by `lo`.
    pub fn refuses(&self, lookup: Lookup, in_link: Option<&str>) -> bool {
        let Lookup { source, destination, mark: packet_mark, .. } = lookup;
        let source_port = source.map_or(0, |source| source.port());
        let selects = self.from.is_none_or(|net| source.is_some_and(|source| net.contains(&source.ip())))
            && self.in_link.as_deref().is_none_or(|link| link == in_link.unwrap_or("lo"))
            && self.source_ports.is_none_or(|(first, last)| (first..=last).contains(&source_port))
            && self.to.is_none_or(|net| net.contains(&destination.ip()))
            && self.mark.is_none_or(|(mark, mask)| (packet_mark ^ mark) & mask == 0)
            && self.ports.is_none_or(|(first, last)| (first..=last).contains(&destination.port()));
        self.refusal.is_some() && self.family == Family::of(destination.ip()) && selects != self.is_inverted
    }

    pub fn text(&self) -> String {
        let mark = |(mark, mask)| {
            format!("fwmark {mark:#x}") + &if mask == u32::MAX { String::new() } else { format!("/{mask:#x}") }
        };
        let range = |(first, last)| if first == last { format!("{first}") } else { format!("{first}-{last}") };
        let words = [
            self.is_inverted.then(|| "not".to_owned()),
            Some(format!("from {}", self.from.as_ref().map_or_else(|| "all".into(), prefix_text))),
            self.to.map(|net| format!("to {}", prefix_text(&net))),
            self.mark.map(mark),
            self.in_link.as_ref().map(|link| format!("iif {link}")),
            self.source_ports.map(|ports| format!("sport {}", range(ports))),
            self.ports.map(|ports| format!("dport {}", range(ports))),
            self.refusal.map(str::to_owned),
        ];
        words.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

pub fn prefix_text(net: &IpNet) -> String {
    if net.prefix_len() == net.max_prefix_len() { net.addr().to_string() } else { net.to_string() }
}

pub fn decode_rule(message: &[u8]) -> Option<PolicyRule> {
    let RuleMessage { header, attributes, .. } = RuleMessage::parse(message).ok()?;
    let mut rule = PolicyRule {
        family: bytes::family_of(header.family.into())?,
        from: None,
        to: None,
        mark: None,
        ports: None,
        source_ports: None,
        in_link: None,
        is_inverted: header.flags.contains(RuleFlags::Invert),
        priority: 0,
        refusal: match header.action {
            RuleAction::Blackhole => Some("blackhole"),
            RuleAction::Prohibit => Some("prohibit"),
            RuleAction::Unreachable => Some("unreachable"),
            _ => None,
        },
    };
    for attribute in attributes {
        match attribute {
            RuleAttribute::Source(address) => rule.from = IpNet::new(address, header.src_len).ok(),
            RuleAttribute::Destination(address) => rule.to = IpNet::new(address, header.dst_len).ok(),
            RuleAttribute::FwMark(mark) => rule.mark.get_or_insert((0, u32::MAX)).0 = mark,
            RuleAttribute::FwMask(mask) => rule.mark.get_or_insert((0, u32::MAX)).1 = mask,
            RuleAttribute::DestinationPortRange(range) => rule.ports = Some((range.start, range.end)),
            RuleAttribute::SourcePortRange(range) => rule.source_ports = Some((range.start, range.end)),
            RuleAttribute::Iifname(link) => rule.in_link = Some(link),
            RuleAttribute::Priority(priority) => rule.priority = priority,
            _ => {}
        }
    }
    Some(rule)
}
