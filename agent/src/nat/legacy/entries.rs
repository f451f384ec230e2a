//! Decodes the one block of bytes that is a legacy table (`ipt_entry` and `ip6t_entry`).

use std::{collections::HashMap, io};

use portdrift_model::Family;

use crate::{
    bytes::{self, Fields},
    nat::{
        rule::{Action, Chains, Field, LINK_NAME_LENGTH, Match, Rule},
        xtables::Extension,
    },
    netlink::malformed,
};

const EXTENSION_HEADER: usize = 32;
const VERDICT_DROP: i32 = -1;
const VERDICT_ACCEPT: i32 = -2;
const VERDICT_RETURN: i32 = -5;

/// Where the two families' entries differ.
struct Layout {
    flags: usize,
    goto_flag: u8,
    target_offset: usize,
    matches: usize,
}

const IPV4: Layout = Layout { flags: 82, goto_flag: 2, target_offset: 88, matches: 112 };
const IPV6: Layout = Layout { flags: 131, goto_flag: 4, target_offset: 140, matches: 168 };

/// A table's entries, indexed by chain. Rules are decoded only when their chain is read.
pub struct Entries<'a> {
    family: Family,
    layout: Layout,
    bytes: &'a [u8],
    /// Each chain's name and the offset of its first rule, in the table's order.
    chains: Vec<(usize, &'a [u8])>,
    by_name: HashMap<&'a [u8], usize>,
    /// The offsets of the built-in chains, whose last entry is their policy.
    builtin: Vec<usize>,
}

impl<'a> Entries<'a> {
    /// `builtin` has the offsets of the built-in chains, which the block does not name.
    pub fn index(family: Family, bytes: &'a [u8], builtin: &[(usize, &'static str)]) -> Option<Self> {
        let layout = if family == Family::IPv4 { IPV4 } else { IPV6 };
        let chains = builtin.iter().map(|&(offset, name)| (offset, name.as_bytes())).collect();
        let builtin = builtin.iter().map(|&(offset, _)| offset).collect();
        let mut table = Self { family, layout, bytes, chains, by_name: HashMap::new(), builtin };
        let mut offset = 0;
        while offset < bytes.len() {
            let (entry, target) = table.entry(offset)?;
            offset += entry.len();
            // An entry with this target heads each user chain, and one more ends the table.
            if target.name == b"ERROR" {
                table.chains.push((offset, bytes::until_nul(target.data)));
            }
        }
        table.chains.sort_unstable();
        table.by_name = table.chains.iter().enumerate().map(|(at, &(_, name))| (name, at)).collect();
        Some(table)
    }

    fn entry(&self, offset: usize) -> Option<(&'a [u8], Extension<'a>)> {
        let rest = self.bytes.get(offset..)?;
        let entry = rest.get(..rest.u16_at(self.layout.target_offset + 2)?.into())?;
        let (target, _) = extension(entry.get(entry.u16_at(self.layout.target_offset)?.into()..)?)?;
        Some((entry, target))
    }

    pub fn policy(&self, chain: &str) -> Option<Action> {
        let mut last = None;
        self.read_entries(*self.by_name.get(chain.as_bytes())?, &mut |rule| last = Some(rule.action))?;
        last
    }

    fn read_chain(&self, at: usize, each: &mut dyn FnMut(Rule)) -> Option<()> {
        let mut held = None;
        self.read_entries(at, &mut |rule| held.replace(rule).into_iter().for_each(&mut *each))?;
        held.filter(|_| !self.builtin.contains(&self.chains[at].0)).into_iter().for_each(each);
        Some(())
    }

    fn read_entries(&self, at: usize, each: &mut dyn FnMut(Rule)) -> Option<()> {
        let mut offset = self.chains.get(at)?.0;
        while offset < self.chains.get(at + 1).map_or(self.bytes.len(), |next| next.0) {
            let (entry, target) = self.entry(offset)?;
            offset += entry.len();
            if target.name != b"ERROR" {
                each(Rule {
                    matches: self.matches(entry)?,
                    changes: target.to_change().into_iter().collect(),
                    action: self.action(entry, target, offset)?,
                    ..Rule::default()
                });
            }
        }
        Some(())
    }

    fn matches(&self, entry: &[u8]) -> Option<Vec<Match>> {
        let (address, name) = (bytes::address_length(self.family), LINK_NAME_LENGTH);
        let (links, inverted) = (4 * address, entry.u8_at(self.layout.flags + 1)?);
        let mut matches = Vec::new();
        for (field, at, length, inverse_bit) in [
            (Field::Source, 0, address, 0x08),
            (Field::Destination, address, address, 0x10),
            (Field::InLink, links, name, 0x01),
            (Field::OutLink, links + name, name, 0x02),
        ] {
            let (value, mask) = (entry.slice_at(at, length)?, entry.slice_at(at + 2 * length, length)?);
            if mask.iter().any(|&byte| byte != 0) || inverted & inverse_bit != 0 {
                matches.push(Match::masked(field, value, mask, inverted & inverse_bit != 0));
            }
        }
        match entry.u16_at(links + 4 * name)? {
            0 => {}
            protocol => matches.push(Match::between(Field::Protocol, protocol, protocol, inverted & 0x40 != 0)),
        }
        // `-f` takes only the later fragments of a packet, which carry no ports.
        if self.family == Family::IPv4 && entry.u8_at(self.layout.flags)? & 1 != 0 {
            matches.push(Match::Ordinary("-f", inverted & 0x20 != 0));
        }
        let mut rest = entry.get(self.layout.matches..entry.u16_at(self.layout.target_offset)?.into())?;
        while !rest.is_empty() {
            let (test, following) = extension(rest)?;
            matches.extend(test.to_matches(self.family));
            rest = following;
        }
        Some(matches)
    }

    fn action(&self, entry: &[u8], target: Extension, next_offset: usize) -> Option<Action> {
        if !target.name.is_empty() {
            return Some(target.to_action(self.family));
        }
        Some(match target.data.u32_at(0)?.cast_signed() {
            VERDICT_ACCEPT => Action::Accept,
            VERDICT_RETURN => Action::Return,
            VERDICT_DROP => Action::Drop,
            ..0 => Action::Opaque("a queue".into()),
            offset if offset as usize == next_offset => Action::Continue,
            offset => {
                let at = self.chains.binary_search_by_key(&(offset as usize), |chain| chain.0).ok()?;
                let chain = bytes::text(self.chains[at].1);
                let is_goto = entry.u8_at(self.layout.flags)? & self.layout.goto_flag != 0;
                if is_goto { Action::Goto(chain) } else { Action::Jump(chain) }
            }
        })
    }
}

impl Chains for Entries<'_> {
    fn read(&mut self, chain: &str, each: &mut dyn FnMut(Rule)) -> io::Result<()> {
        let Some(&at) = self.by_name.get(chain.as_bytes()) else { return Ok(()) };
        self.read_chain(at, each).ok_or_else(|| malformed("iptables entry"))
    }
}

/// The match or target that `bytes` begin with, and what follows it.
fn extension(bytes: &[u8]) -> Option<(Extension<'_>, &[u8])> {
    let (own, rest) = bytes.split_at_checked(bytes.u16_at(0)?.into())?;
    let (name, revision) = (bytes::until_nul(own.get(2..31)?), own.u8_at(31)?);
    Some((Extension { name, revision, data: own.get(EXTENSION_HEADER..)? }, rest))
}
