//! Reads the chains of nf_tables and the sets that they look in, and decodes only what has changed.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io,
};

use portdrift_model::Family;

use super::{
    dumps::{self, Dumped, TableId},
    expressions,
    memo::{Decoded, Key, KnownChain, Memo, Part},
    sets::{Collector, Form, Set},
};
use crate::{
    nat::rule::{Chain, Chains, Rule},
    netlink::Netlink,
};

/// One attempt at a read.
pub struct Reader<'m> {
    pub rules: Netlink,
    /// Sets have their own socket, since they are asked for in the middle of a dump of rules.
    sets: Netlink,
    memo: &'m mut Memo,
    /// Takes each rule as decoded: with its sets' elements, and without its counters.
    pub content: DefaultHasher,
    /// How many rules were decoded.
    pub decoded: usize,
}

/// Which chains of a table decide so much that a change to them must show at once.
pub enum Near {
    All,
    Only(Vec<String>),
}

impl<'m> Reader<'m> {
    pub fn open(memo: &'m mut Memo) -> io::Result<Self> {
        Ok(Self { rules: dumps::open()?, sets: dumps::open()?, memo, content: DefaultHasher::new(), decoded: 0 })
    }

    pub fn chains<'a>(
        &'a mut self,
        table: &'a TableId,
        handle: Option<u64>,
        family: Family,
        near: Near,
    ) -> TableChains<'a, 'm> {
        TableChains { reader: self, table, handle, family, near, last_read: Default::default() }
    }

    /// Whether a chain or a set that is watched has changed.
    pub fn sees_change(&mut self) -> io::Result<bool> {
        self.memo.sees_change(&mut |key| dump(&mut self.rules, key))
    }
}

/// One table's chains.
pub struct TableChains<'a, 'm> {
    reader: &'a mut Reader<'m>,
    table: &'a TableId,
    handle: Option<u64>,
    family: Family,
    near: Near,
    last_read: LastRead,
}

/// What the memo needs to know of the chain that was just decoded.
#[derive(Default)]
struct LastRead {
    dumped: Dumped,
    content: u64,
    sets: Vec<(Key, u64)>,
}

impl TableChains<'_, '_> {
    fn key(&self, name: &str, part: Part) -> Key {
        Key { table: self.table.clone(), table_handle: self.handle, name: name.into(), part }
    }

    fn is_near(&self, chain: &str) -> bool {
        match &self.near {
            Near::All => true,
            Near::Only(names) => names.iter().any(|name| name == chain),
        }
    }
}

impl Chains for TableChains<'_, '_> {
    fn read(&mut self, chain: &str, each: &mut dyn FnMut(Rule)) -> io::Result<()> {
        let (table, table_handle, is_near) = (self.table, self.handle, self.is_near(chain));
        let Reader { rules, sets, memo, decoded, .. } = &mut *self.reader;
        let (mut content, mut used_sets) = (DefaultHasher::new(), Vec::new());
        let mut sets = |name: &str, form| {
            let key = Key { table: table.clone(), table_handle, name: name.into(), part: Part::Set(form) };
            let (set, digest) = read_set(sets, memo, &key, form, is_near)?;
            used_sets.push((key, digest));
            Ok(set)
        };
        let mut each = |rule: Rule| {
            rule.hash(&mut content);
            *decoded += 1;
            each(rule);
        };
        let decode = |message: &[u8]| expressions::decode(message, self.family, &mut sets, &mut each);
        let dumped = dumps::rules(rules, table, chain, decode)?;
        (chain, content.finish()).hash(&mut self.reader.content);
        self.last_read = LastRead { dumped, content: content.finish(), sets: used_sets };
        Ok(())
    }

    fn recall(&mut self, chain: &str) -> io::Result<Option<Chain>> {
        let (key, is_near) = (self.key(chain, Part::Chain(self.family)), self.is_near(chain));
        let Reader { rules, memo, content, .. } = &mut *self.reader;
        let Some((Decoded::Chain(known), _)) = memo.recall(&key, is_near, &mut |key| dump(rules, key))? else {
            return Ok(None);
        };
        (chain, known.content).hash(content);
        Ok(Some(known.rules))
    }

    fn remember(&mut self, chain: &str, rules: &Chain) {
        let (key, is_near) = (self.key(chain, Part::Chain(self.family)), self.is_near(chain));
        let LastRead { dumped, content, sets } = std::mem::take(&mut self.last_read);
        let known = KnownChain { rules: rules.clone(), content, sets };
        self.reader.memo.remember(key, dumped, Decoded::Chain(known), is_near);
    }

    fn generation(&self) -> io::Result<Option<u32>> {
        dumps::generation()
    }
}

fn dump(netlink: &mut Netlink, key: &Key) -> io::Result<Dumped> {
    match key.part {
        Part::Chain(_) => dumps::rules(netlink, &key.table, &key.name, |_| Ok(())),
        Part::Set(form) => dumps::elements(netlink, &key.table, &key.name, form.most_elements(), |_| ()).map(|it| it.0),
    }
}

/// The set and its digest.
fn read_set(netlink: &mut Netlink, memo: &mut Memo, key: &Key, form: Form, is_near: bool) -> io::Result<(Set, u64)> {
    if form != Form::Elements
        && let Some((decoded, digest)) = memo.recall(key, is_near, &mut |key| dump(netlink, key))?
    {
        return Ok((if let Decoded::Addresses(spans) = decoded { Set::Addresses(spans) } else { Set::Unread }, digest));
    }
    let mut collector = Collector::new(form);
    let (dumped, has_intervals) =
        dumps::elements(netlink, &key.table, &key.name, form.most_elements(), |element| collector.add(element))?;
    let set = if dumped.count > form.most_elements() { Set::Unread } else { collector.finish(has_intervals) };
    let decoded = if let Set::Addresses(spans) = &set { Decoded::Addresses(spans.clone()) } else { Decoded::Nothing };
    memo.remember(key.clone(), dumped, decoded, is_near);
    Ok((set, dumped.digest))
}
