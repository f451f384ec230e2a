//! Decodes iptables' extensions (`linux/netfilter/xt_*.h`). Both back ends store the same structs.

use std::net::IpAddr;

use portdrift_model::Family;

use super::{
    rule::{Action, Change, Field, Match},
    xt_matches,
};
use crate::bytes::{self, Fields};

/// Targets that let the packet go on to the next rule.
const PASSIVE_TARGETS: &str = "AUDIT CHECKSUM CLASSIFY CONNMARK CONNSECMARK CT DSCP ECN HL HMARK IDLETIMER LED LOG MARK \
                               NFLOG NOTRACK RATEEST SECMARK SET TCPMSS TCPOPTSTRIP TEE TOS TRACE TTL";
const IPV4_REJECTIONS: [&str; 9] = [
    "icmp-net-unreachable",
    "icmp-host-unreachable",
    "icmp-proto-unreachable",
    "icmp-port-unreachable",
    "echo-reply",
    "icmp-net-prohibited",
    "icmp-host-prohibited",
    "tcp-reset",
    "icmp-admin-prohibited",
];
const IPV6_REJECTIONS: [&str; 9] = [
    "icmp6-no-route",
    "icmp6-adm-prohibited",
    "icmp6-not-neighbour",
    "icmp6-addr-unreachable",
    "icmp6-port-unreachable",
    "echo-reply",
    "tcp-reset",
    "icmp6-policy-fail",
    "icmp6-reject-route",
];
const NAT_MAPS_ADDRESS: u32 = 1;
const NAT_MAPS_PORT: u32 = 2;

/// A match or target, as the kernel stores it.
#[derive(Clone, Copy)]
pub struct Extension<'a> {
    pub name: &'a [u8],
    pub revision: u8,
    pub data: &'a [u8],
}

impl Extension<'_> {
    pub fn to_matches(self, family: Family) -> Vec<Match> {
        xt_matches::decode(self.name, self.revision, self.data, family)
            .unwrap_or_else(|| vec![Match::unknown(format!("-m {}", bytes::text(self.name)))])
    }

    pub fn to_action(self, family: Family) -> Action {
        let name = bytes::text(self.name);
        let action = match name.as_str() {
            "DNAT" | "REDIRECT" => self.translation(family),
            "MASQUERADE" => Some(Action::TranslateSource(None)),
            "SNAT" => self.translation(family).map(|action| match action {
                Action::Translate { address, .. } => source_translation(address),
                other => other,
            }),
            "REJECT" => {
                let answers = if family == Family::IPv4 { IPV4_REJECTIONS } else { IPV6_REJECTIONS };
                self.data.u32_at(0).and_then(|with| answers.get(with as usize).copied()).map(Action::Reject)
            }
            // The mode, of which 0 sets and 2 lowers the value, and that value. The packet may expire on its way.
            "TTL" | "HL" if matches!(self.data.array_at(0), Some([0, ..=8] | [2, _])) => None,
            _ => PASSIVE_TARGETS.split(' ').any(|passive| passive == name).then_some(Action::Continue),
        };
        action.unwrap_or_else(|| Action::Opaque(format!("-j {name}")))
    }

    pub fn to_change(self) -> Option<Change> {
        let word = |at: usize| self.data.u32_at(4 * at);
        match (self.name, self.revision) {
            (b"MARK", 2) => Some(Change::Mark { field: Field::Mark, keep: !word(1)?, take: 0, xor: word(0)? }),
            (b"MARK" | b"HMARK", _) => Some(Change::UnknownMark(Field::Mark)),
            (b"CONNMARK", _) => self.connection_mark(),
            (b"NOTRACK", _) => Some(Change::NoTrack("NOTRACK")),
            (b"CT", _) if self.data.u16_at(0)? & 2 != 0 => Some(Change::NoTrack("NOTRACK")),
            (b"CT", _) if self.data.u16_at(0)? & 1 != 0 => Some(Change::NoTrack("CT --notrack")),
            (b"CT", _) => Some(Change::Track),
            _ => None,
        }
    }

    /// Three masks, from revision 2 a shift, and the mode: set, save or restore.
    fn connection_mark(self) -> Option<Change> {
        let [value, connection, packet] = [self.data.u32_at(0)?, self.data.u32_at(4)?, self.data.u32_at(8)?];
        let [_, shift, mode] = if self.revision < 2 { [0, 0, self.data.u8_at(12)?] } else { self.data.array_at(12)? };
        let (field, keep, take, xor) = match mode {
            0 => (Field::ConnectionMark, !connection, 0, value),
            1 => (Field::ConnectionMark, !connection, packet, 0),
            _ => (Field::Mark, !packet, connection, 0),
        };
        Some(if shift == 0 { Change::Mark { field, keep, take, xor } } else { Change::UnknownMark(field) })
    }

    /// `nf_nat_ipv4_multi_range_compat` in IPv4's revision 0, otherwise `nf_nat_range`.
    fn translation(self, family: Family) -> Option<Action> {
        let (flags_at, address_at, port_at) =
            if self.revision == 0 && family == Family::IPv4 { (4, 8, 16) } else { (0, 4, 36) };
        let flags = self.data.u32_at(flags_at)?;
        Some(Action::Translate {
            address: Some(self.data.address_at(address_at, family)?).filter(|_| flags & NAT_MAPS_ADDRESS != 0),
            port: Some(self.data.be16_at(port_at)?).filter(|_| flags & NAT_MAPS_PORT != 0),
        })
    }
}

/// SNAT that names no address changes only the port, which decides nothing.
pub fn source_translation(address: Option<IpAddr>) -> Action {
    if address.is_some() { Action::TranslateSource(address) } else { Action::Accept }
}
