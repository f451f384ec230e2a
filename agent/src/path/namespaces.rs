//! Finds the network namespace that has an address, through `/proc/PID/net`. That takes no `setns`, and no runtime.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    net::{IpAddr, Ipv6Addr},
    os::unix::fs::MetadataExt,
    path::PathBuf,
};

use portdrift_model::Family;

use crate::{
    bytes::FAMILIES,
    proc_file,
    throttle::{CpuTime, Freshness, Throttle},
};

/// A network namespace, as one of its processes shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Namespace {
    pub pid: u32,
    id: u64,
}

/// The namespace that has an address, or that had it last.
#[derive(Clone, Copy)]
pub struct Found {
    pub namespace: Namespace,
    pub has_address: bool,
}

#[derive(Default)]
pub struct Namespaces {
    /// `None` for an address that no namespace has, or more than one.
    by_address: HashMap<IpAddr, Option<Namespace>>,
    /// Every namespace's addresses, if they were searched in this scan.
    searched: Option<HashMap<IpAddr, Option<Namespace>>>,
    /// The processes of each namespace when they were last listed, and whether that was in this scan.
    processes: HashMap<u64, Vec<u32>>,
    has_listed_processes: bool,
    throttle: Throttle,
}

impl Namespace {
    #[cfg(test)]
    pub fn of(pid: u32) -> Option<Self> {
        Some(Self { pid, id: identity(&pid.to_string())? })
    }

    pub fn file(self, name: &str) -> PathBuf {
        format!("/proc/{}/net/{name}", self.pid).into()
    }

    pub fn read(self, name: &str) -> Option<String> {
        proc_file::read(self.file(name)).ok()
    }

    pub fn is_alive(self) -> bool {
        self.has_process(self.pid)
    }

    pub fn has_process(self, pid: u32) -> bool {
        identity(&pid.to_string()) == Some(self.id)
    }

    /// The number by which the kernel names it, as in `net:[4026531840]`.
    pub fn inode(self) -> Option<u64> {
        let inode = fs::metadata(format!("/proc/{}/ns/net", self.pid)).ok()?.ino();
        self.is_alive().then_some(inode)
    }

    fn has_address(self, address: IpAddr) -> bool {
        self.addresses(Family::of(address)).contains(&address)
    }

    fn addresses(self, family: Family) -> BTreeSet<IpAddr> {
        let table = if family == Family::IPv4 { "fib_trie" } else { "if_inet6" };
        parse_addresses(&self.read(table).unwrap_or_default(), family)
    }
}

/// From a namespace's `fib_trie`, or from its list of IPv6 addresses.
pub fn parse_addresses(table: &str, family: Family) -> BTreeSet<IpAddr> {
    if family == Family::IPv6 {
        let numbers = table.lines().filter_map(|line| u128::from_str_radix(line.get(..32)?, 16).ok());
        return numbers.map(|bits| Ipv6Addr::from_bits(bits).into()).collect();
    }
    // Each of its own addresses stands in the line before `/32 host LOCAL`.
    let pairs = table.lines().zip(table.lines().skip(1)).filter(|(_, next)| next.trim() == "/32 host LOCAL");
    pairs.filter_map(|(line, _)| line.rsplit(' ').next()?.parse().ok()).collect()
}

/// Each namespace has files of its own there. Unlike `ns/net`, they need no right to trace the process.
fn identity(process: &str) -> Option<u64> {
    fs::metadata(format!("/proc/{process}/net/sockstat")).ok().map(|file| file.ino())
}

impl Namespaces {
    /// Forgets the namespaces that are gone, and from time to time that an address was not found.
    pub fn begin_scan(&mut self, freshness: Freshness) {
        let is_due = self.throttle.is_due(freshness);
        self.by_address.retain(|_, found| found.map_or(!is_due, Namespace::is_alive));
        (self.searched, self.has_listed_processes) = (None, false);
    }

    pub fn find(&mut self, address: IpAddr) -> Option<Namespace> {
        if let Some(known) = self.by_address.get(&address) {
            return *known;
        }
        let found = self.search(address);
        self.by_address.insert(address, found);
        found
    }

    /// The same, after checking that the address has not moved. A namespace that has only lost it is kept.
    pub fn find_current(&mut self, address: IpAddr) -> Option<Found> {
        let known = self.find(address)?;
        if known.has_address(address) {
            return Some(Found { namespace: known, has_address: true });
        }
        let namespace = self.search(address).unwrap_or(known);
        self.by_address.insert(address, Some(namespace));
        Some(Found { namespace, has_address: namespace.has_address(address) })
    }

    /// The processes that it had when they were last listed. Some may have ended since, and their ids be in use again.
    pub fn known_processes(&self, namespace: Namespace) -> Vec<u32> {
        self.processes.get(&namespace.id).cloned().unwrap_or_default()
    }

    /// The processes that it has in this scan.
    pub fn current_processes(&mut self, namespace: Namespace) -> Vec<u32> {
        self.list_processes();
        self.known_processes(namespace)
    }

    fn list_processes(&mut self) {
        if std::mem::replace(&mut self.has_listed_processes, true) {
            return;
        }
        self.processes.clear();
        for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = process.file_name().to_str().and_then(|name| name.parse::<u32>().ok()) else { continue };
            if let Some(id) = identity(&pid.to_string()) {
                self.processes.entry(id).or_default().push(pid);
            }
        }
    }

    fn search(&mut self, address: IpAddr) -> Option<Namespace> {
        if self.searched.is_none() {
            let started = CpuTime::now();
            self.list_processes();
            self.searched = Some(self.holders());
            self.throttle.record_read(started);
        }
        self.searched.as_ref()?.get(&address).copied().flatten()
    }

    /// By address, the one namespace that has it, or `None` if several do.
    fn holders(&self) -> HashMap<IpAddr, Option<Namespace>> {
        let own = identity("thread-self");
        let others = self.processes.iter().filter(|(id, _)| Some(**id) != own);
        let mut holders = HashMap::new();
        for namespace in others.filter_map(|(&id, pids)| Some(Namespace { pid: *pids.first()?, id })) {
            for address in FAMILIES.into_iter().flat_map(|family| namespace.addresses(family)) {
                holders.entry(address).and_modify(|holder| *holder = None).or_insert(Some(namespace));
            }
        }
        holders
    }
}
