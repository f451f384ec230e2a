//! The chains in nf_tables, whether iptables-nft or `nft` wrote them, read one by one over netlink.
//!
//! The NAT chains are read first and on their own, so that no change or size of the others can cost the mappings.

pub mod consistent;
pub mod dumps;
mod effects;
pub mod expressions;
mod memo;
mod outline;
mod reader;
mod refresh;
mod registers;
pub mod sets;
#[cfg(test)]
mod tests;
mod values;

use std::{
    hash::{Hash, Hasher},
    io,
    rc::Rc,
};

use portdrift_model::{Datapath, Family};

pub use self::refresh::Nftables;
use self::{
    dumps::{IPTABLES_CHAINS, ListedTable, NFPROTO_ARP, NFPROTO_BRIDGE, NFPROTO_INET, NFPROTO_NETDEV, TableId},
    memo::Memo,
    reader::{Near, Reader},
};
use super::{
    Translations,
    dialect::{self, Table},
    mappings::find_mappings,
    packet::Node,
    rule::{BaseChain, Chains},
    ruleset::{TableRules, Wanted},
};
use crate::bytes::{self, FAMILIES};

const IPTABLES_TABLES: [&str; 5] = ["nat", "raw", "mangle", "filter", "security"];

/// The translations in the tables, by who wrote them. `None` where there is no table of that kind.
#[derive(Clone, Default)]
struct Found {
    iptables: Option<Translations>,
    native: Option<Translations>,
    /// Every table with a base chain, and the NAT chains that were read.
    tables: Rc<[(TableId, TableRules)]>,
    decoded_rules: usize,
}

/// Hands the chains of `table` to `read`. In a table that does not exist, they are all empty.
pub fn visit<T>(table: &Table, read: impl FnOnce(&mut dyn Chains) -> io::Result<T>) -> io::Result<T> {
    let id = (bytes::family_number(table.family), table.name.clone());
    read(&mut Reader::open(&mut Memo::default())?.chains(&id, None, table.family, Near::All))
}

pub fn is_dormant(table: &Table) -> io::Result<bool> {
    dumps::is_dormant(&mut dumps::open()?, &(bytes::family_number(table.family), table.name.clone()))
}

/// The translations, and a hash of the tables, base chains and rules that they were worked out from.
fn read_nat(memo: &mut Memo, node: &Node) -> io::Result<(Found, u64)> {
    let (mut reader, mut found, mut tables) = (Reader::open(memo)?, Found::default(), Vec::new());
    for ListedTable { id, handle, bases } in consistent::read(|| dumps::list_tables(&mut reader.rules))? {
        let nat_bases: Vec<_> = bases.iter().filter(|base| base.nat_hook().is_some()).collect();
        for mut rules in by_family(&id, &bases) {
            rules.handle = handle.map(u64::from_be_bytes);
            if !nat_bases.is_empty() || !dialect::host_port_chains(&rules.table).is_empty() {
                (&id, handle, &nat_bases).hash(&mut reader.content);
                let is_native = rules.table.datapath == Datapath::Nftables;
                let all = if is_native { &mut found.native } else { &mut found.iptables };
                let mut chains = reader.chains(&id, rules.handle, rules.table.family, Near::All);
                all.get_or_insert_default().extend(find_mappings(&mut rules, &mut chains, node)?);
            }
            tables.extend((!bases.is_empty()).then(|| (id.clone(), rules)));
        }
    }
    Ok((Found { tables: tables.into(), decoded_rules: reader.decoded, ..found }, reader.content.finish()))
}

/// All other chains, and a hash of their rules.
fn read_rest(memo: &mut Memo, found: &Found, mut wanted: Wanted) -> io::Result<(Rc<[TableRules]>, u64)> {
    let (mut reader, mut tables) = (Reader::open(memo)?, Vec::new());
    for (id, mut rules) in found.tables.iter().cloned() {
        let bases = Near::Only(rules.bases.iter().map(|base| base.name.clone()).collect());
        rules.complete(&mut reader.chains(&id, rules.handle, rules.table.family, bases), &mut wanted)?;
        tables.push(rules);
    }
    Ok((tables.into(), reader.content.finish()))
}

/// The table, once for each family of packets that it sees.
fn by_family((number, name): &TableId, bases: &[BaseChain]) -> impl Iterator<Item = TableRules> {
    FAMILIES.into_iter().filter_map(move |family| {
        let family_name = match *number {
            NFPROTO_INET => "inet",
            NFPROTO_NETDEV => "netdev",
            NFPROTO_BRIDGE => "bridge",
            NFPROTO_ARP if family == Family::IPv4 => "arp",
            own if own != bytes::family_number(family) => return None,
            _ if family == Family::IPv4 => "ip",
            _ => "ip6",
        };
        let is_iptables = family_name.starts_with("ip")
            && IPTABLES_TABLES.contains(&name.as_str())
            && (bases.is_empty() || bases.iter().any(|base| IPTABLES_CHAINS.contains(&base.name.as_str())));
        let datapath = if is_iptables { Datapath::IptablesNft } else { Datapath::Nftables };
        Some(TableRules::new(Table { datapath, family, name: name.clone() }, family_name, bases.to_vec()))
    })
}
