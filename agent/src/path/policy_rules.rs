//! The rules of `ip rule`, as far as they tell clients apart or refuse packets. The kernel applies them.

use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use netlink_packet_core::Parseable;
use netlink_packet_route::rule::{RuleAction, RuleAttribute, RuleFlags, RuleMessage};
use portdrift_model::Family;

use crate::bytes;

pub struct PolicyRule {
    pub family: Family,
    pub from: Option<IpNet>,
    to: Option<IpNet>,
    mark: Option<(u32, u32)>,
    pub ports: Option<(u16, u16)>,
    is_inverted: bool,
    pub priority: u32,
    /// Its word, if it refuses packets.
    refusal: Option<&'static str>,
}

impl PolicyRule {
    pub fn refuses(&self, source: Option<IpAddr>, destination: SocketAddr, packet_mark: u32) -> bool {
        let selects = self.from.is_none_or(|net| source.is_some_and(|source| net.contains(&source)))
            && self.to.is_none_or(|net| net.contains(&destination.ip()))
            && self.mark.is_none_or(|(mark, mask)| (packet_mark ^ mark) & mask == 0)
            && self.ports.is_none_or(|(first, last)| (first..=last).contains(&destination.port()));
        self.refusal.is_some() && self.family == Family::of(destination.ip()) && selects != self.is_inverted
    }

    pub fn text(&self) -> String {
        let mark = |(mark, mask)| {
            format!("fwmark {mark:#x}") + &if mask == u32::MAX { String::new() } else { format!("/{mask:#x}") }
        };
        let ports =
            |(first, last)| if first == last { format!("dport {first}") } else { format!("dport {first}-{last}") };
        let words = [
            self.is_inverted.then(|| "not".to_owned()),
            Some(format!("from {}", self.from.as_ref().map_or_else(|| "all".into(), prefix_text))),
            self.to.map(|net| format!("to {}", prefix_text(&net))),
            self.mark.map(mark),
            self.ports.map(ports),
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
            RuleAttribute::Priority(priority) => rule.priority = priority,
            _ => {}
        }
    }
    Some(rule)
}
