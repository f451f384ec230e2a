//! The chains in nf_tables, whether iptables-nft or `nft` wrote them, read one by one over netlink.
//!
//! The NAT chains are read first and on their own, so that no change or size of the others can cost the mappings.

pub mod consistent;
pub mod dumps;
mod effects;
pub mod expressions;
mod outline;
mod registers;
pub mod sets;
#[cfg(test)]
mod tests;
mod values;

use std::{
    hash::{Hash, Hasher},
    io,
    rc::Rc,
    time::Instant,
};

use portdrift_model::{Datapath, Family, Frontend};

use self::{
    consistent::Attempt,
    dumps::{
        IPTABLES_CHAINS, ListedTable, NFPROTO_ARP, NFPROTO_BRIDGE, NFPROTO_INET, NFPROTO_NETDEV, Reader, TableId,
        generation,
    },
    outline::Outline,
};
use super::{
    Firewall, Translations,
    dialect::{self, Table},
    mappings::find_mappings,
    packet::Node,
    rule::{BaseChain, Chains},
    ruleset::{TableRules, Wanted},
};
use crate::{
    bytes::{self, FAMILIES},
    host::Host,
    netlink,
    source::{Access, SourceError, SourceResult},
    throttle::{Freshness, MAX_AGE},
};

const IPTABLES_TABLES: [&str; 5] = ["nat", "raw", "mangle", "filter", "security"];
/// With more NAT rules than this, a routine scan reads kube-proxy's chains again only once a minute.
const MANY_RULES: usize = 1000;

/// The translations in the tables, by who wrote them. `None` where there is no table of that kind.
#[derive(Clone, Default)]
struct Found {
    iptables: Option<Translations>,
    native: Option<Translations>,
    /// Every table with a base chain, and the NAT chains that were read.
    tables: Rc<[(TableId, TableRules)]>,
    decoded_rules: usize,
}

/// What was last read well, and when it was last known to be current.
struct Kept<T> {
    /// The generation and the node that it was read for.
    key: (u32, Node),
    value: T,
    current_at: Instant,
}

/// Reads the rule set, and again only once its generation or the node's addresses have changed.
#[derive(Default)]
pub struct Nftables {
    found: Option<Kept<Found>>,
    firewall: Option<Kept<Rc<[TableRules]>>>,
    /// The hash of the outline, as it was just before the last full read.
    outline_hash: Option<u64>,
}

impl Nftables {
    /// The translations of iptables-nft, those of native tables, and all rules. The Services at `traced` are
    /// read whole.
    pub fn read(
        &mut self,
        host: &mut Host,
        node: &Node,
        freshness: Freshness,
        traced: &[Frontend],
    ) -> ([SourceResult<Translations>; 2], Firewall) {
        let failed = |what, error: &io::Error| SourceError::failed(what, error, Access::NetAdmin);
        let generation = if host.would_load("nf_tables") { Ok(None) } else { generation() };
        let read = generation.and_then(|generation| {
            let Some(key) = generation.map(|generation| (generation, node.clone())) else {
                return Ok((Found::default(), Ok(Rc::default())));
            };
            if let Some(unchanged) = self.unless_outline_changed(&key, freshness) {
                return Ok(unchanged);
            }
            let found = refresh(&mut self.found, &key, freshness, || read_nat(node))?;
            self.firewall.take_if(|_| !traced.is_empty());
            let firewall =
                refresh(&mut self.firewall, &key, freshness, || read_rest(&found, Wanted::new(node, traced)));
            self.firewall.take_if(|_| !traced.is_empty());
            Ok((found, firewall.map_err(|error| failed("the firewall's rules", &error))))
        });
        match read {
            Ok((Found { iptables, native, .. }, firewall)) => {
                let absent = |reason: &str| SourceError::Absent(reason.into());
                let iptables = iptables.ok_or_else(|| absent("iptables-nft has no nat table"));
                ([iptables, native.ok_or_else(|| absent("no native nftables table has a NAT chain"))], firewall)
            }
            Err(error) => {
                (["iptables-nft", "nftables"].map(|what| Err(failed(what, &error))), Err(failed("nftables", &error)))
            }
        }
    }

    /// The last read, if it was costly, is recent, and only kube-proxy has made commits since.
    fn unless_outline_changed(&mut self, key: &(u32, Node), freshness: Freshness) -> Option<(Found, Firewall)> {
        let (found, firewall) = (self.found.as_ref()?, self.firewall.as_ref()?);
        if found.key == *key && firewall.key == *key {
            return None;
        }
        let before = self.outline_hash.take();
        if found.value.decoded_rules <= MANY_RULES || freshness == Freshness::Exact {
            return None;
        }
        let ids = found.value.tables.iter().map(|(id, _)| id);
        self.outline_hash = Some(Outline::of(ids.zip(firewall.value.iter())).hash_now().ok()?);
        let is_recent = found.current_at.min(firewall.current_at).elapsed() < MAX_AGE;
        (before == self.outline_hash && found.key.1 == key.1 && is_recent)
            .then(|| (found.value.clone(), Ok(firewall.value.clone())))
    }
}

/// Hands the chains of `table` to `read`. In a table that does not exist, they are all empty.
pub fn visit<T>(table: &Table, read: impl FnOnce(&mut dyn Chains) -> io::Result<T>) -> io::Result<T> {
    let id = (bytes::family_number(table.family), table.name.clone());
    read(&mut Reader::open()?.chains(&id, table.family))
}

/// A burst of commits can fail every attempt. A routine scan then repeats the last read, and reports no gap that
/// would be gone in the next.
fn refresh<T: Clone>(
    kept: &mut Option<Kept<T>>,
    key: &(u32, Node),
    freshness: Freshness,
    read: impl FnMut() -> io::Result<(T, u64)>,
) -> io::Result<T> {
    if let Some(kept) = kept.as_mut().filter(|kept| kept.key == *key) {
        kept.current_at = Instant::now();
        return Ok(kept.value.clone());
    }
    match (read_consistently(read), &kept) {
        (Ok(value), _) => Ok(kept.insert(Kept { key: key.clone(), value, current_at: Instant::now() }).value.clone()),
        (Err(error), Some(last))
            if error.kind() == io::ErrorKind::Interrupted
                && freshness == Freshness::Routine
                && last.current_at.elapsed() < MAX_AGE =>
        {
            Ok(last.value.clone())
        }
        (Err(error), _) => Err(error),
    }
}

fn read_consistently<T>(mut read: impl FnMut() -> io::Result<(T, u64)>) -> io::Result<T> {
    consistent::read(|| {
        let (before, result) = (generation()?, read());
        let was_quiet = generation()? == before;
        // A change between two dumps can also show as an error, such as a set that is gone.
        let (value, content) = result.map_err(|error| if was_quiet { error } else { netlink::changed() })?;
        Ok(Attempt { value, content, was_quiet })
    })
}

/// The translations, and a hash of the tables, base chains and rules that they were worked out from.
fn read_nat(node: &Node) -> io::Result<(Found, u64)> {
    let (mut reader, mut found, mut tables) = (Reader::open()?, Found::default(), Vec::new());
    for ListedTable { id, handle, bases } in consistent::read(|| dumps::list_tables(&mut reader.rules))? {
        let nat_bases: Vec<_> = bases.iter().filter(|base| base.nat_hook().is_some()).collect();
        for mut rules in by_family(&id, &bases) {
            rules.handle = handle.map(u64::from_be_bytes);
            if !nat_bases.is_empty() || !dialect::host_port_chains(&rules.table).is_empty() {
                (&id, handle, &nat_bases).hash(&mut reader.content);
                let is_native = rules.table.datapath == Datapath::Nftables;
                let all = if is_native { &mut found.native } else { &mut found.iptables };
                let mut chains = reader.chains(&id, rules.table.family);
                all.get_or_insert_default().extend(find_mappings(&mut rules, &mut chains, node)?);
            }
            tables.extend((!bases.is_empty()).then(|| (id.clone(), rules)));
        }
    }
    Ok((Found { tables: tables.into(), decoded_rules: reader.decoded, ..found }, reader.content.finish()))
}

/// All other chains, and a hash of their rules.
fn read_rest(found: &Found, mut wanted: Wanted) -> io::Result<(Rc<[TableRules]>, u64)> {
    let (mut reader, mut tables) = (Reader::open()?, Vec::new());
    for (id, mut rules) in found.tables.iter().cloned() {
        rules.complete(&mut reader.chains(&id, rules.table.family), &mut wanted)?;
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
