//! Decides how much of nf_tables each scan reads, and keeps the result.

use std::{io, rc::Rc, time::Instant};

use portdrift_model::Frontend;

use super::{
    Found,
    consistent::{self, Attempt},
    dumps::generation,
    memo::Memo,
    outline, read_nat, read_rest,
    reader::Reader,
};
use crate::{
    host::Host,
    memory,
    nat::{Firewall, Translations, packet::Node, ruleset::Wanted},
    netlink,
    source::{Access, SourceError, SourceResult},
    throttle::{CpuTime, Freshness, MAX_AGE, Throttle},
};

const FIREWALL: &str = "the firewall's rules";
/// With more NAT rules than this, a routine scan reads kube-proxy's chains again only once a minute.
const MANY_RULES: usize = 1000;

/// What was last read well, and when it was last known to be current.
struct Kept<T> {
    /// The generation that all of it is from, if there is one.
    generation: Option<u32>,
    value: T,
    current_at: Instant,
}

/// How much one scan reads.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    /// What was kept will do.
    Nothing,
    /// The tables, kube-proxy's chains, and the watched chains. The others are taken from the memo.
    Outline,
    Everything,
}

/// Reads the rule set, and again only once its generation or the node's addresses have changed.
#[derive(Default)]
pub struct Nftables {
    node: Node,
    found: Option<Kept<Found>>,
    firewall: Option<Kept<Firewall>>,
    memo: Memo,
    /// The generation in which the outline was last looked at, and its hash.
    outline: Option<(u32, u64)>,
    full_read: Throttle,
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
        let generation = if host.would_load("nf_tables") { Ok(None) } else { generation() };
        let read = generation.and_then(|generation| match generation {
            Some(generation) => self.read_generation(generation, node, freshness, traced),
            None => Ok((Found::default(), Ok(Rc::default()))),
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

    /// All rules, as the last scan had them.
    pub fn last_read(&self) -> Firewall {
        self.firewall.as_ref().map_or_else(|| Ok(Rc::default()), |kept| kept.value.clone())
    }

    fn read_generation(
        &mut self,
        generation: u32,
        node: &Node,
        freshness: Freshness,
        traced: &[Frontend],
    ) -> io::Result<(Found, Firewall)> {
        if self.node != *node || self.memo.has_volatile_set() {
            self.found.iter_mut().for_each(|kept| kept.generation = None);
            self.firewall.iter_mut().for_each(|kept| kept.generation = None);
        }
        let depth = self.choose_depth(generation, node, freshness)?;
        self.node = node.clone();
        let began = Instant::now();
        if let (Depth::Nothing, Some(found), Some(firewall)) = (depth, &mut self.found, &mut self.firewall) {
            (found.current_at, firewall.current_at) = (began, began);
            return Ok((found.value.clone(), firewall.value.clone()));
        }
        let (started, is_full) = (CpuTime::now(), depth == Depth::Everything);
        // If this read fails, the next scan must not take the change as seen.
        let outline = self.outline.take();
        self.memo.begin_scan(!is_full);
        let pass = Pass { generation, is_full, freshness };
        let found = pass.refresh(&mut self.found, &mut self.memo, |memo| read_nat(memo, node))?;
        let firewall = self.read_firewall(&found, pass, traced);
        let read_at = [self.found.as_ref().map(|it| it.current_at), self.firewall.as_ref().map(|it| it.current_at)];
        self.outline = outline.filter(|_| read_at.iter().all(|at| *at >= Some(began)));
        self.memo.forget_unused();
        if is_full {
            self.full_read.record_rare_read(started);
        }
        if self.is_heavy() {
            memory::release();
        }
        Ok((found, firewall))
    }

    fn read_firewall(&mut self, found: &Found, pass: Pass, traced: &[Frontend]) -> Firewall {
        let Self { firewall: kept, memo, node, .. } = self;
        if let Some(did_not_fit) = kept.as_mut().filter(|kept| kept.value.is_err() && !pass.is_full) {
            did_not_fit.current_at = Instant::now();
            return did_not_fit.value.clone();
        }
        // There is no room for two copies of a large firewall.
        let takes_room = |kept: &Kept<Firewall>| memo.is_large() && kept.generation != Some(pass.generation);
        kept.take_if(|kept| kept.value.is_err() || !traced.is_empty() || takes_room(kept));
        let read = |memo: &mut Memo| match read_rest(memo, found, Wanted::new(node, traced)) {
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => Ok((Err(failed(FIREWALL, &error)), 0)),
            read => read.map(|(tables, content)| (Ok(tables), content)),
        };
        let firewall = pass.refresh(kept, memo, read).unwrap_or_else(|error| Err(failed(FIREWALL, &error)));
        if let Some(kept) = kept.as_mut().filter(|_| !traced.is_empty()) {
            kept.generation = None;
        }
        firewall
    }

    /// A routine scan of a heavy rule set looks only at the outline, until the next full read is due.
    fn choose_depth(&mut self, generation: u32, node: &Node, freshness: Freshness) -> io::Result<Depth> {
        let (Some(found), Some(firewall), true) = (&self.found, &self.firewall, self.is_heavy()) else {
            self.outline = None;
            return Ok(Depth::Everything);
        };
        let is_current = [found.generation, firewall.generation] == [Some(generation); 2];
        let is_same_node = self.node == *node;
        let may_wait = (is_current && firewall.value.is_ok()) || !self.full_read.is_due(freshness);
        let has_looked = self.outline.is_some_and(|(seen, _)| seen == generation) && !self.memo.has_volatile_set();
        if may_wait && has_looked && is_same_node {
            return Ok(Depth::Nothing);
        }
        self.memo.begin_scan(true);
        self.memo.begin_attempt(generation);
        let mut reader = Reader::open(&mut self.memo)?;
        let hash = outline::hash(&mut reader.rules, &found.value.tables)?;
        let is_same_outline = self.outline.replace((generation, hash)).is_some_and(|(_, before)| before == hash);
        Ok(match may_wait {
            false => Depth::Everything,
            true if is_current || (is_same_node && is_same_outline && !reader.sees_change()?) => Depth::Nothing,
            true => Depth::Outline,
        })
    }

    fn is_heavy(&self) -> bool {
        self.memo.is_large()
            || self.found.as_ref().is_some_and(|found| found.value.decoded_rules > MANY_RULES)
            || self.firewall.as_ref().is_some_and(|firewall| firewall.value.is_err())
    }
}

fn failed(what: &str, error: &io::Error) -> SourceError {
    SourceError::failed(what, error, Access::NetAdmin)
}

/// One scan's read.
#[derive(Clone, Copy)]
struct Pass {
    generation: u32,
    is_full: bool,
    freshness: Freshness,
}

impl Pass {
    /// A burst of commits can fail every attempt. A routine scan then repeats the last read, and reports no gap that
    /// would be gone in the next.
    fn refresh<T: Clone>(
        self,
        kept: &mut Option<Kept<T>>,
        memo: &mut Memo,
        read: impl FnMut(&mut Memo) -> io::Result<(T, u64)>,
    ) -> io::Result<T> {
        if let Some(kept) = kept.as_mut().filter(|kept| kept.generation == Some(self.generation)) {
            kept.current_at = Instant::now();
            return Ok(kept.value.clone());
        }
        let generation = self.is_full.then_some(self.generation);
        match (read_consistently(memo, read), &kept) {
            (Ok(value), _) => Ok(kept.insert(Kept { generation, value, current_at: Instant::now() }).value.clone()),
            (Err(error), Some(last))
                if error.kind() == io::ErrorKind::Interrupted
                    && self.freshness == Freshness::Routine
                    && last.current_at.elapsed() < MAX_AGE =>
            {
                Ok(last.value.clone())
            }
            (Err(error), _) => Err(error),
        }
    }
}

pub(super) fn read_consistently<T>(
    memo: &mut Memo,
    mut read: impl FnMut(&mut Memo) -> io::Result<(T, u64)>,
) -> io::Result<T> {
    consistent::read(|| {
        let before = generation()?;
        memo.begin_attempt(before.unwrap_or_default());
        let result = read(memo);
        let was_quiet = generation()? == before;
        // A change between two dumps can also show as an error, such as a set that is gone.
        let is_real = |error: &io::Error| was_quiet || error.kind() == io::ErrorKind::OutOfMemory;
        let (value, content) = result.map_err(|error| if is_real(&error) { error } else { netlink::changed() })?;
        Ok(Attempt { value, content, was_quiet })
    })
}
