//! A cheap test of whether a commit has changed anything but kube-proxy's chains.
//!
//! On a node with thousands of Services those are nearly all of the rules, and they change every second.

use std::{
    hash::{Hash, Hasher},
    io,
};

use portdrift_model::Family;

use super::dumps::{self, IPTABLES_CHAINS, Reader, TableId};
use crate::nat::{dialect, rule::Chains, ruleset::TableRules};

/// The chains that were read last time, by table, without kube-proxy's.
#[derive(Default)]
pub struct Outline(Vec<(TableId, Family, Vec<String>)>);

impl Outline {
    pub fn of<'a>(tables: impl Iterator<Item = (&'a TableId, &'a TableRules)>) -> Self {
        let outline = |(id, rules): (&TableId, &TableRules)| {
            let names = rules.chains.keys().filter(|name| !dialect::is_kube_proxys(&rules.table, name));
            let mut names: Vec<_> = names.map(|name| name.to_string()).collect();
            names.sort();
            (id.clone(), rules.table.family, names)
        };
        Self(tables.map(outline).collect())
    }

    /// A hash of the tables, their base chains, and the rules of those chains as they are now.
    pub fn hash_now(&self) -> io::Result<u64> {
        let mut reader = Reader::open()?;
        for (id, flags_and_handle, objects) in dumps::table_headers(&mut reader.rules)? {
            // A new base chain shows in the count of objects, except where kube-proxy's chains come and go.
            let objects = (id.1 != "nat" && id.1 != "kube-proxy").then_some(objects);
            (id, flags_and_handle, objects).hash(&mut reader.content);
        }
        for (id, family, names) in &self.0 {
            for name in names.iter().map(String::as_str).chain(IPTABLES_CHAINS) {
                dumps::base_chain(&mut reader.rules, id, name)?.hash(&mut reader.content);
            }
            for name in names {
                reader.chains(id, *family).read(name, &mut drop)?;
            }
        }
        Ok(reader.content.finish())
    }
}
