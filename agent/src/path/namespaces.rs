//! Finds the network namespace that has an address, through `/proc/PID/net`. That takes no `setns`, and no runtime.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    net::{IpAddr, Ipv6Addr},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use crate::throttle::{CpuTime, Freshness, Throttle};

/// A network namespace, as one of its processes shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Namespace {
    pid: u32,
    id: u64,
}

#[derive(Default)]
pub struct Namespaces {
    /// `None` for an address that no namespace has, or more than one.
    by_address: HashMap<IpAddr, Option<Namespace>>,
    throttle: Throttle,
}

impl Namespace {
    pub fn file(self, name: &str) -> PathBuf {
        format!("/proc/{}/net/{name}", self.pid).into()
    }

    pub fn read(self, name: &str) -> Option<String> {
        fs::read_to_string(self.file(name)).ok()
    }

    pub fn is_alive(self) -> bool {
        identity(&self.pid.to_string()) == Some(self.id)
    }

    fn addresses(self) -> BTreeSet<IpAddr> {
        // Each of its own addresses stands in the line before `/32 host LOCAL`.
        let trie = self.read("fib_trie").unwrap_or_default();
        let pairs = trie.lines().zip(trie.lines().skip(1)).filter(|(_, next)| next.trim() == "/32 host LOCAL");
        let v4 = pairs.filter_map(|(line, _)| line.rsplit(' ').next()?.parse().ok());
        let list = self.read("if_inet6").unwrap_or_default();
        let v6 = list.lines().filter_map(|line| u128::from_str_radix(line.get(..32)?, 16).ok());
        v4.chain(v6.map(|bits| Ipv6Addr::from_bits(bits).into())).collect()
    }
}

/// Each namespace has files of its own there. Unlike `ns/net`, they need no right to trace the process.
fn identity(process: &str) -> Option<u64> {
    fs::metadata(format!("/proc/{process}/net/sockstat")).ok().map(|file| file.ino())
}

impl Namespaces {
    /// Makes `get` current for `wanted`.
    pub fn update(&mut self, wanted: &BTreeSet<IpAddr>, freshness: Freshness) {
        self.by_address.retain(|address, found| wanted.contains(address) && found.is_none_or(Namespace::is_alive));
        let is_settled = |address| {
            self.by_address.get(address).is_some_and(|found| found.is_some() || !self.throttle.is_due(freshness))
        };
        if wanted.iter().all(is_settled) {
            return;
        }
        let (started, own) = (CpuTime::now(), identity("thread-self"));
        let mut namespaces = HashMap::new();
        for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = process.file_name().to_str().and_then(|name| name.parse::<u32>().ok()) else { continue };
            if let Some(id) = identity(&pid.to_string()).filter(|id| Some(*id) != own) {
                namespaces.entry(id).or_insert(Namespace { pid, id });
            }
        }
        let mut holders: HashMap<_, Vec<_>> = wanted.iter().map(|address| (*address, Vec::new())).collect();
        for namespace in namespaces.into_values() {
            for address in namespace.addresses() {
                holders.entry(address).and_modify(|holders| holders.push(namespace));
            }
        }
        let only = |holders: Vec<Namespace>| holders.first().copied().filter(|_| holders.len() == 1);
        self.by_address = holders.into_iter().map(|(address, holders)| (address, only(holders))).collect();
        self.throttle.record_read(started);
    }

    pub fn get(&self, address: IpAddr) -> Option<Namespace> {
        self.by_address.get(&address).copied().flatten()
    }
}
