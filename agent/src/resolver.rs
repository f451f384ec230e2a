//! Reads the `resolv.conf` and the `hosts` of a pod, or of the node.

use std::{
    fs::{self, File},
    io::Read,
    net::IpAddr,
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use portdrift_model::Resolver;

use crate::{host::Host, sockets::cgroup};

const MOST_BYTES: u64 = 1 << 20;
const MOST_ADDRESSES: usize = 16;
/// The C libraries use no more.
const MOST_NAMESERVERS: usize = 3;
/// Kubernetes allows no more.
const MOST_DOMAINS: usize = 32;

/// `pod` is a UID, or empty for the node itself. `None` if the file cannot be read.
pub fn read(host: &Host, pod: &str, name: &str) -> Option<Resolver> {
    let read_in = |root: &Host| {
        let resolver = parse(pod, &read_file(&root.path("/etc/resolv.conf"))?);
        let hosts = read_file(&root.path("/etc/hosts")).unwrap_or_default();
        Some(Resolver { hosts: addresses_of(name, &String::from_utf8_lossy(&hosts)), ..resolver })
    };
    if pod.is_empty() { read_in(host) } else { processes_of(pod).find_map(|root| read_in(&root)) }
}

/// Each line of `hosts` has an address, and then its names.
pub fn addresses_of(name: &str, hosts: &str) -> Vec<IpAddr> {
    let address = |line: &str| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?.parse().ok();
        address.filter(|_| words.any(|word| word.eq_ignore_ascii_case(name)))
    };
    hosts.lines().filter_map(address).take(MOST_ADDRESSES).collect()
}

/// The root directory of each of the pod's processes, the newest first. The oldest is the sandbox's, which no
/// application uses.
fn processes_of(pod: &str) -> impl Iterator<Item = Host> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let is_in_pod = move |pid: &u32| {
        let groups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap_or_default();
        cgroup::membership(groups.lines()).pod_uid.as_deref() == Some(pod)
    };
    pids.into_iter().rev().filter(is_in_pod).map(|pid| Host::new(format!("/proc/{pid}/root").into()))
}

/// A pod controls this file, so it may be a pipe that never ends.
fn read_file(path: &Path) -> Option<Vec<u8>> {
    fs::symlink_metadata(path).ok().filter(|file| file.is_file())?;
    let file =
        File::options().read(true).custom_flags(nix::libc::O_NONBLOCK | nix::libc::O_NOFOLLOW).open(path).ok()?;
    let mut text = Vec::new();
    file.take(MOST_BYTES).read_to_end(&mut text).ok()?;
    Some(text)
}

/// A line that is not understood is passed over, as resolvers do.
pub fn parse(pod: &str, text: &[u8]) -> Resolver {
    let (config, _) = resolv_conf::Config::parse_with_errors(text);
    let domains = config.get_last_search_or_domain().map(|domain| domain.trim_end_matches('.').to_ascii_lowercase());
    Resolver {
        pod: pod.to_owned(),
        nameservers: config.nameservers.iter().take(MOST_NAMESERVERS).map(Into::into).collect(),
        search: domains.filter(|domain| !domain.is_empty()).take(MOST_DOMAINS).collect(),
        ndots: config.ndots,
        hosts: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_with_odd_lines_gives_what_a_resolver_would_use() {
        let text = b"# \xff\r\nsearch old\nsearch Shop.svc.cluster.local. .\r\nnameserver 10.96.0.10\r\nnonsense\noptions ndots:5\n";
        let resolver = parse("uid", text);
        assert_eq!(resolver.nameservers, ["10.96.0.10".parse::<IpAddr>().unwrap()]);
        assert_eq!((resolver.search, resolver.ndots), (vec!["shop.svc.cluster.local".to_owned()], 5));
    }

    #[test]
    fn only_a_whole_name_outside_a_comment_gives_an_address() {
        let hosts = "10.0.0.1\tapi.shop API\r\n10.0.0.2 apis # api\n#10.0.0.3 api\n";
        assert_eq!(addresses_of("api", hosts), ["10.0.0.1".parse::<IpAddr>().unwrap()]);
    }

    #[test]
    fn a_pipe_is_not_read() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("etc")).unwrap();
        nix::unistd::mkfifo(&root.path().join("etc/resolv.conf"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert_eq!(read(&Host::new(root.path().into()), "", ""), None);
    }
}
