//! What each expression but a lookup does to a rule and its registers (`linux/netfilter/nf_tables.h`).
//!
//! Each expression's attributes are numbered from 1, in the order that the comment on its function gives.

use portdrift_model::Family;

use super::{
    registers::{Registers, Value, host_order},
    sets::{self, Data},
    values,
};
use crate::{
    bytes::{self, Fields},
    nat::{
        rule::{Action, Change, Field, Match, Rule, Uncertainty},
        xtables::{Extension, source_translation},
    },
    netlink::Attributes,
};

pub const NFTA_EXPR_NAME: u16 = 1;
const NFT_NAT_SNAT: u32 = 0;

/// A rule as far as it has been run.
#[derive(Clone)]
pub struct State {
    pub family: Family,
    pub registers: Registers,
    pub rule: Rule,
    pub lookups: usize,
    pub tests_before_change: Option<usize>,
}

impl State {
    /// `None` if the expression is not understood.
    pub fn apply(&mut self, name: &[u8], arguments: Attributes) -> Option<()> {
        match name {
            b"counter" | b"log" | b"last" | b"dup" | b"flow_offload" => {}
            b"notrack" => self.change(Change::NoTrack("notrack")),
            b"limit" | b"quota" | b"connlimit" => self.rule.matches.push(rate_limit()),
            b"dynset" => self.rule.matches.extend(is_meter(arguments).then(rate_limit)),
            // Quotas and limits on connections or on a rate. The other objects only count or label.
            b"objref" => self.rule.matches.extend(matches!(arguments.be32(1), Some(2 | 4 | 5)).then(rate_limit)),
            // Without a destination register these write to the packet or its marks.
            b"meta" if arguments.get(1).is_none() => {
                self.set_mark((arguments.be32(2)? == values::META_MARK).then_some(Field::Mark), arguments.be32(3)?);
            }
            b"ct" if arguments.get(1).is_none() && arguments.be32(2) == Some(values::CT_ZONE) => {
                self.change(Change::Track)
            }
            b"ct" if arguments.get(1).is_none() => {
                let mark = (arguments.be32(2)? == values::CT_MARK).then_some(Field::ConnectionMark);
                self.set_mark(mark, arguments.be32(4)?);
            }
            b"payload" if arguments.get(1).is_none() => {
                if values::holds_address_or_port(arguments, self.family)? {
                    self.rule.action = Action::Opaque("a header rewrite".into());
                }
            }
            b"payload" => self.registers.store(arguments.be32(1)?, values::payload(arguments, self.family)?)?,
            b"meta" => self.registers.store(arguments.be32(1)?, values::meta(arguments.be32(2)?, self.family))?,
            b"ct" => self.registers.store(arguments.be32(1)?, values::connection(arguments, self.family)?)?,
            b"fib" => self.registers.store(arguments.be32(1)?, values::route(arguments)?)?,
            b"numgen" => self.registers.store(arguments.be32(1)?, Value::Unknown(Uncertainty::Chance, "chance"))?,
            b"immediate" => self.store(arguments.be32(1)?, sets::data(arguments, 2)?),
            b"bitwise" => self.bitwise(arguments)?,
            b"cmp" => self.compare(arguments)?,
            b"range" => self.range(arguments)?,
            b"match" => self.rule.matches.extend(extension(arguments)?.to_matches(self.family)),
            b"target" => {
                let target = extension(arguments)?;
                self.rule.changes.extend(target.to_change());
                self.rule.action = target.to_action(self.family);
            }
            // Type, family, and the registers of the lowest address, the highest, and the lowest port.
            b"nat" if self.is_other_family(arguments.be32(2)) => {}
            b"nat" if arguments.be32(1) == Some(NFT_NAT_SNAT) => self.translate_source(arguments.be32(3)),
            b"masq" => self.rule.action = Action::TranslateSource(None),
            b"nat" => self.translate(arguments.be32(3), arguments.be32(5)),
            b"redir" => self.translate(None, arguments.be32(1)),
            b"reject" => self.rule.action = Action::Reject(rejection(arguments)),
            b"queue" | b"tproxy" | b"synproxy" | b"fwd" => self.rule.action = Action::Opaque(bytes::text(name)),
            _ => return None,
        }
        Some(())
    }

    /// An expression that is not understood may have ended the rule, or written to any register.
    pub fn give_up(&mut self, what: String) {
        self.rule.matches.push(Match::unknown(what));
        self.registers = Registers::default();
    }

    pub fn store(&mut self, register: u32, data: Data) {
        match data {
            Data::Verdict(action) => self.rule.action = action,
            Data::Value(bytes) => drop(self.registers.store(register, Value::Known(bytes))),
        }
    }

    /// Sets a mark to what `register` holds. Nothing else that can be set decides a packet's way.
    fn set_mark(&mut self, mark: Option<Field>, register: u32) {
        let Some(field) = mark else { return };
        self.change(match self.registers.load(register) {
            Value::Known(bytes) => Change::Mark { field, keep: 0, take: 0, xor: host_order(&bytes) },
            Value::Bits { field: from, mask, xor, .. } if from == field => {
                Change::Mark { field, keep: mask, take: 0, xor }
            }
            Value::Bits { field: Field::Mark | Field::ConnectionMark, mask, xor, .. } => {
                Change::Mark { field, keep: 0, take: mask, xor }
            }
            _ => Change::UnknownMark(field),
        });
    }

    fn change(&mut self, change: Change) {
        self.tests_before_change.get_or_insert(self.rule.matches.len());
        self.rule.changes.push(change);
    }

    /// Source register, destination register, length, mask, xor. Shifts have no mask.
    fn bitwise(&mut self, arguments: Attributes) -> Option<()> {
        let value =
            self.registers.load(arguments.be32(1)?).bitwise(sets::value(arguments, 4)?, sets::value(arguments, 5)?);
        self.registers.store(arguments.be32(2)?, value)
    }

    /// Register, operator (`==`, `!=`, `<`, `<=`, `>`, `>=`), value.
    fn compare(&mut self, arguments: Attributes) -> Option<()> {
        let value = sets::value(arguments, 3)?;
        let (lowest, highest) = (vec![0; value.len()], vec![u8::MAX; value.len()]);
        let (first, last, negated) = match arguments.be32(2)? {
            operator @ (0 | 1) => (value, value, operator == 1),
            operator @ (2 | 5) => (value, &highest[..], operator == 2),
            operator @ (3 | 4) => (&lowest[..], value, operator == 4),
            _ => return None,
        };
        self.rule.matches.push(self.registers.load(arguments.be32(1)?).between(first, last, negated, self.family));
        Some(())
    }

    /// Register, operator (inside, outside), first, last.
    fn range(&mut self, arguments: Attributes) -> Option<()> {
        let (first, last, negated) = (sets::value(arguments, 3)?, sets::value(arguments, 4)?, arguments.be32(2)? != 0);
        self.rule.matches.push(self.registers.load(arguments.be32(1)?).between(first, last, negated, self.family));
        Some(())
    }

    /// In an `inet` table, the kernel skips `dnat ip` for an IPv6 packet, though the rule has no test for that.
    fn is_other_family(&self, number: Option<u32>) -> bool {
        number.and_then(|number| bytes::family_of(number.try_into().ok()?)).is_some_and(|family| family != self.family)
    }

    fn translate_source(&mut self, address: Option<u32>) {
        self.translate(address, None);
        if let Action::Translate { address, .. } = self.rule.action {
            self.rule.action = source_translation(address);
        }
    }

    fn translate(&mut self, address: Option<u32>, port: Option<u32>) {
        let known = |register| if let Value::Known(bytes) = self.registers.load(register) { bytes } else { Vec::new() };
        let address = address.map(|register| known(register).address_at(0, self.family));
        let port = port.map(|register| known(register).be16_at(0));
        self.rule.action = match (address, port) {
            (Some(None), _) | (_, Some(None)) => Action::Opaque("a translation to a computed address".into()),
            _ => Action::Translate { address: address.flatten(), port: port.flatten() },
        };
    }
}

fn rate_limit() -> Match {
    Match::Unknown(Uncertainty::Rate, "a rate limit".into())
}

/// Whether a set's update can end the rule: it has a limit for each element, in attribute 7 or 10.
fn is_meter(arguments: Attributes) -> bool {
    let several = arguments.nested(10).map(|(_, expression)| Attributes(expression));
    let mut names = several.chain([arguments.nested(7)]).filter_map(|expression| expression.text(NFTA_EXPR_NAME));
    names.any(|name| !matches!(name.as_str(), "counter" | "last"))
}

/// Type, ICMP code.
fn rejection(arguments: Attributes) -> &'static str {
    match (arguments.be32(1), arguments.get(2)) {
        (Some(1), _) => "reject with tcp reset",
        (Some(2), Some([3])) => "reject with icmpx admin-prohibited",
        (Some(2), Some([2])) => "reject with icmpx host-unreachable",
        _ => "reject",
    }
}

/// Name, revision, the iptables struct.
fn extension(arguments: Attributes<'_>) -> Option<Extension<'_>> {
    let (name, revision) = (bytes::until_nul(arguments.get(1)?), arguments.be32(2)?.try_into().ok()?);
    Some(Extension { name, revision, data: arguments.get(3)? })
}
