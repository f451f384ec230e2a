//! The leases of the `host-local` IPAM plugin whose sandboxes are gone.
//!
//! A lease is a file that is named after its address. Its first line is the id of its sandbox.

mod config;

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    io::{self, Read},
    net::IpAddr,
    path::Path,
};

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{AddressPool, LeakedLeases, Sandbox};

pub use self::config::HostLocal;
use self::config::Range;
use crate::{
    host::Host,
    runtime::Cri,
    source::{Access, SourceError, SourceResult},
    throttle::{CpuTime, Freshness, Throttle},
};

/// A runtime may list a new sandbox only some time after the sandbox got its lease.
const START_TIME: SignedDuration = SignedDuration::from_secs(30);
const SANDBOX_ID_LENGTH: usize = 64;
const MOST_EXAMPLES: usize = 3;

type Leaks = Option<Box<LeakedLeases>>;

#[derive(Debug)]
pub struct Lease {
    address: IpAddr,
    /// Empty if the plugin died before it wrote the id.
    sandbox: String,
    written: Timestamp,
}

/// Keeps its last result, as a folder with many leaked leases is costly to read.
#[derive(Default)]
pub struct Ipam {
    last: Leaks,
    throttle: Throttle,
}

impl Ipam {
    /// `ready` has all ready sandboxes of the runtime.
    pub async fn read(
        &mut self,
        host: &Host,
        config: &HostLocal,
        cri: &mut Cri,
        ready: &[Sandbox],
        freshness: Freshness,
    ) -> SourceResult<Leaks> {
        if !self.throttle.is_due(freshness) {
            return Ok(self.last.clone());
        }
        let started = CpuTime::now();
        let failed = |what: &str, error: io::Error| SourceError::failed(what, &error, Access::HostFiles);
        let leases = unused_leases(&host.path(&config.directory), ready, Timestamp::now());
        let mut leases = leases.map_err(|error| failed("the address leases", error))?;
        if !leases.is_empty() {
            // A stopped sandbox keeps its lease until the kubelet tears its network down.
            let known = cri.all_sandbox_ids().await.map_err(|error| failed("the stopped sandboxes", error))?;
            leases.retain(|lease| !known.contains(&lease.sandbox));
        }
        self.last = summarise(config, leases);
        self.throttle.record_read(started);
        Ok(self.last.clone())
    }
}

/// The leases of sandboxes that are neither ready nor just starting. On a healthy node, no file is opened.
fn unused_leases(directory: &Path, ready: &[Sandbox], now: Timestamp) -> io::Result<Vec<Lease>> {
    let in_use: HashSet<_> = ready.iter().flat_map(|sandbox| &sandbox.addresses).collect();
    let mut leases = Vec::new();
    for entry in unless_missing(fs::read_dir(directory))?.into_iter().flatten() {
        let entry = entry?;
        let address = entry.file_name().to_str().and_then(|name| name.parse().ok());
        let Some(address) = address.filter(|address| !in_use.contains(address)) else { continue };
        if entry.file_type()?.is_file() {
            leases.extend(unless_missing(Lease::read(&entry.path(), address))?);
        }
    }
    leases.retain(|lease| lease.is_of_a_sandbox() && now.duration_since(lease.written).abs() >= START_TIME);
    Ok(leases)
}

/// The folder is made for the first pod, and a lease may be released at any moment.
fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Lease {
    fn read(path: &Path, address: IpAddr) -> io::Result<Self> {
        let (file, mut start) = (File::open(path)?, Vec::new());
        let written = Timestamp::try_from(file.metadata()?.modified()?).map_err(io::Error::other)?;
        file.take(2 * SANDBOX_ID_LENGTH as u64).read_to_end(&mut start)?;
        Ok(Self::parse(address, &start, written))
    }

    pub fn parse(address: IpAddr, content: &[u8], written: Timestamp) -> Self {
        let sandbox = String::from_utf8_lossy(content).lines().next().unwrap_or_default().to_owned();
        Self { address, sandbox, written }
    }

    /// nerdctl, and people who reserve an address by hand, write ids of other forms.
    fn is_of_a_sandbox(&self) -> bool {
        let is_hex = self.sandbox.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        is_hex && [0, SANDBOX_ID_LENGTH].contains(&self.sandbox.len())
    }
}

pub fn summarise(config: &HostLocal, mut leaked: Vec<Lease>) -> Leaks {
    let newest = leaked.iter().map(|lease| lease.written).max()?;
    leaked.sort_by_key(|lease| lease.address);
    let size = |set: &[Range]| {
        let total = set.iter().map(Range::size).fold(0, u128::saturating_add);
        // The API server takes no larger number in this field.
        total.min(i32::MAX as u128) as u32
    };
    let mut pools = BTreeMap::new();
    for Lease { address, .. } in leaked {
        let set = config.range_sets.iter().position(|set| set.iter().any(|range| range.contains(address)));
        let pool = pools.entry((address.is_ipv6(), set)).or_insert_with(|| AddressPool {
            size: set.map(|index| size(&config.range_sets[index])),
            leaked: 0,
            examples: Vec::new(),
        });
        pool.leaked += 1;
        if pool.examples.len() < MOST_EXAMPLES {
            pool.examples.push(address);
        }
    }
    let directory = config.directory.display().to_string();
    Some(Box::new(LeakedLeases { directory, newest, pools: pools.into_values().collect() }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The leases among `files` that are unused `age` seconds later, while a ready sandbox has 10.1.0.2.
    fn unused(files: &[(&str, &str)], age: i64) -> Vec<Lease> {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, content)| fs::write(folder.path().join(name), content).unwrap());
        let ready = [Sandbox { addresses: vec![[10, 1, 0, 2].into()], ..Sandbox::default() }];
        unused_leases(folder.path(), &ready, Timestamp::now() + SignedDuration::from_secs(age)).unwrap()
    }

    fn lease() -> String {
        format!("{}\r\neth0", "ab".repeat(32))
    }

    #[test]
    fn only_an_old_lease_of_a_sandbox_that_is_not_ready_is_unused() {
        let lease = lease();
        let files = [
            ("10.1.0.2", &*lease),
            ("10.1.0.3", &lease),
            ("10.1.0.4", ""),
            ("10.1.0.5", "default-abab\r\neth0"),
            ("last_reserved_ip.0", "10.1.0.5"),
            ("lock", ""),
        ];
        let mut found: Vec<_> =
            unused(&files, 60).iter().map(|it| (it.address.to_string(), it.sandbox.len())).collect();
        found.sort();
        assert_eq!(found, [("10.1.0.3".to_owned(), 64), ("10.1.0.4".to_owned(), 0)]);
        assert!(unused(&files, 5).is_empty());
    }

    #[test]
    fn leaks_are_counted_for_each_pool_and_apart_for_an_old_range() {
        let ranges = json!([[{"subnet": "10.1.0.0/24"}], [{"subnet": "fd00::/64"}]]);
        let config = HostLocal::of("pods", "bridge", &json!({"type": "host-local", "ranges": ranges})).unwrap();
        let lease = lease();
        let files = ["10.1.0.3", "10.1.0.4", "10.9.0.3", "fd00::3"].map(|name| (name, &*lease));
        let pools = summarise(&config, unused(&files, 60)).unwrap().pools;
        let counts: Vec<_> = pools.iter().map(|pool| (pool.size, pool.leaked)).collect();
        assert_eq!(counts, [(None, 1), (Some(253), 2), (Some(2_147_483_647), 1)]);
        assert_eq!(summarise(&config, Vec::new()), None);
    }
}
