//! Remembers the chains and sets that were decoded, so that one which has not changed costs no decoding and no memory.
//!
//! The kernel has one generation number for all tables, so only a new dump tells whether a commit has changed a chain.
//! It could send each change, as it does to `nft monitor`. But while anyone listens, it allocates a page for each rule
//! in each commit of every program, which on a large node is gigabytes.

use std::{
    collections::{HashMap, HashSet},
    io,
    rc::Rc,
};

use portdrift_model::Family;

use super::{
    dumps::{Dumped, TableId},
    sets::Form,
};
use crate::nat::{rule::Chain, spans::Spans};

/// Up to so many rules are all dumped again after each commit. Eight elements of a set cost as much as one rule.
const MANY_RULES: usize = 5000;
const ELEMENTS_FOR_A_RULE: usize = 8;
/// A longer chain is too costly to be watched.
const LONG_CHAIN: usize = 2000;

/// A chain as one family sees it, or a set in one form.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Key {
    pub table: TableId,
    /// A table that is deleted and added again is another table.
    pub table_handle: Option<u64>,
    pub name: String,
    pub part: Part,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Chain(Family),
    Set(Form),
}

#[derive(Clone)]
pub struct KnownChain {
    pub rules: Chain,
    /// A hash of the rules as decoded.
    pub content: u64,
    /// The sets that they look in, each with its digest at the time.
    pub sets: Vec<(Key, u64)>,
}

#[derive(Clone)]
pub enum Decoded {
    Chain(KnownChain),
    Addresses(Spans),
    /// Any other set is kept only in the rules that were made from it.
    Nothing,
}

struct Entry {
    dumped: Dumped,
    decoded: Decoded,
    /// The generation and the scan in which it was last dumped.
    seen: (u32, u64),
    /// It is a base chain or leads to mappings, or it is a set of such a chain.
    is_near: bool,
}

/// Dumps a chain or a set without decoding it.
pub type Dump<'a> = &'a mut dyn FnMut(&Key) -> io::Result<Dumped>;

#[derive(Default)]
pub struct Memo {
    entries: HashMap<Key, Entry>,
    /// The present generation and scan.
    now: (u32, u64),
    is_large: bool,
    /// What is not watched is taken to be as an earlier scan saw it.
    trusts_earlier_scans: bool,
}

impl Memo {
    pub fn begin_scan(&mut self, trusts_earlier_scans: bool) {
        self.now.1 += 1;
        self.trusts_earlier_scans = trusts_earlier_scans;
    }

    /// Call it before each attempt at a read, with the generation that was read just before.
    pub fn begin_attempt(&mut self, generation: u32) {
        (self.now.0, self.is_large) = (generation, self.is_large());
    }

    pub fn is_large(&self) -> bool {
        self.entries.iter().map(|(key, entry)| entry.cost(key)).sum::<usize>() > MANY_RULES
    }

    pub fn has_volatile_set(&self) -> bool {
        self.entries.values().any(|entry| entry.dumped.is_volatile)
    }

    pub fn remember(&mut self, key: Key, dumped: Dumped, decoded: Decoded, is_near: bool) {
        self.entries.insert(key, Entry { dumped, decoded, seen: self.now, is_near });
    }

    /// What was decoded of `key` and its digest, if neither it nor a set of it has changed.
    pub fn recall(&mut self, key: &Key, is_near: bool, dump: Dump) -> io::Result<Option<(Decoded, u64)>> {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.is_near |= is_near;
        }
        if !self.is_unchanged(key, dump)? {
            return Ok(None);
        }
        let known = self.entries.get(key).map(|entry| (entry.decoded.clone(), entry.dumped.digest));
        if let Some((Decoded::Chain(chain), _)) = &known {
            for (set, digest) in &chain.sets {
                if self.recall(set, is_near, dump)?.is_none_or(|(_, now)| now != *digest) {
                    self.entries.remove(key);
                    return Ok(None);
                }
            }
        }
        Ok(known)
    }

    /// Whether a watched chain or set has changed.
    pub fn sees_change(&mut self, dump: Dump) -> io::Result<bool> {
        let watched = self.entries.iter().filter(|(key, entry)| self.is_watched(key, entry));
        for key in Vec::from_iter(watched.map(|(key, _)| key.clone())) {
            if !self.is_unchanged(&key, dump)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Forgets the chains that no table holds any more, and their sets.
    pub fn forget_unused(&mut self) {
        let is_unused =
            |entry: &Entry| matches!(&entry.decoded, Decoded::Chain(it) if Rc::strong_count(&it.rules) == 1);
        self.entries.retain(|_, entry| !is_unused(entry));
        let mut used_sets = HashSet::new();
        for entry in self.entries.values() {
            if let Decoded::Chain(chain) = &entry.decoded {
                used_sets.extend(chain.sets.iter().map(|(set, _)| set.clone()));
            }
        }
        self.entries.retain(|key, _| matches!(key.part, Part::Chain(_)) || used_sets.contains(key));
    }

    /// What has changed is forgotten, so that its memory is free before it is decoded again.
    fn is_unchanged(&mut self, key: &Key, dump: Dump) -> io::Result<bool> {
        match self.entries.get(key) {
            None => return Ok(false),
            Some(entry) if self.is_trusted(key, entry) => return Ok(true),
            Some(_) => {}
        }
        let digest = match dump(key) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            dumped => Some(dumped?.digest),
        };
        let Some(entry) = self.entries.get_mut(key).filter(|entry| Some(entry.dumped.digest) == digest) else {
            self.entries.remove(key);
            return Ok(false);
        };
        // Two equal dumps are whole, whatever came between them.
        (entry.seen, entry.dumped.was_interrupted) = (self.now, false);
        Ok(true)
    }

    /// Of a large rule set, one scan dumps each far chain once. It could never read them all between two commits.
    fn is_trusted(&self, key: &Key, entry: &Entry) -> bool {
        let (is_of_this_generation, is_of_this_scan) = (entry.seen.0 == self.now.0, entry.seen.1 == self.now.1);
        let is_current = is_of_this_generation && (is_of_this_scan || !entry.dumped.is_volatile);
        let may_be_older = !self.is_watched(key, entry) && (is_of_this_scan || self.trusts_earlier_scans);
        !entry.dumped.was_interrupted && (is_current || may_be_older)
    }

    fn is_watched(&self, key: &Key, entry: &Entry) -> bool {
        !self.is_large || (entry.is_near && entry.cost(key) <= LONG_CHAIN)
    }
}

impl Entry {
    /// In rules.
    fn cost(&self, key: &Key) -> usize {
        1 + if matches!(key.part, Part::Chain(_)) { self.dumped.count } else { self.dumped.count / ELEMENTS_FOR_A_RULE }
    }
}
