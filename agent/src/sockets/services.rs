//! Finds the host service that made a socket from the socket's cgroup, for processes that `/proc` does not show.

use std::{
    collections::{HashMap, HashSet},
    fs,
    os::unix::fs::MetadataExt,
    path::Path,
};

use super::cgroup;
use crate::host::Host;

const MAX_DEPTH: usize = 8;

/// The path of each cgroup that was asked for, if it is a host service's.
#[derive(Default)]
pub struct HostServices(HashMap<u64, Option<String>>);

impl HostServices {
    pub fn of(&self, id: u64) -> Option<&String> {
        self.0.get(&id)?.as_ref()
    }

    /// Looks for the cgroups in `ids` that are new, and forgets all others.
    pub fn find(&mut self, host: &Host, ids: &HashSet<u64>) {
        self.0.retain(|id, _| ids.contains(id));
        if ids.len() == self.0.len() {
            return;
        }
        self.0.extend(ids.iter().map(|&id| (id, None)));
        let root = host.path("/sys/fs/cgroup");
        // Beside cgroup v1, a pod's processes may stay in their runtime's v2 cgroup, and would pass for the host's.
        if root.join("cgroup.controllers").exists() {
            self.search(&root, "", MAX_DEPTH);
        }
    }

    /// The root is never a result: the kernel's own sockets are there, and it may have made one for a pod.
    fn search(&mut self, directory: &Path, path: &str, depth: usize) {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            let path = format!("{path}/{}", entry.file_name().to_string_lossy());
            if may_be_a_pods(&path) {
                continue;
            }
            // A cgroup's id is its directory's inode number.
            if let Some(found) = entry.metadata().ok().and_then(|metadata| self.0.get_mut(&metadata.ino())) {
                *found = Some(path.clone());
            }
            if depth > 1 {
                self.search(&entry.path(), &path, depth - 1);
            }
        }
    }
}

/// Talos can keep pods under `/workloads`.
fn may_be_a_pods(path: &str) -> bool {
    let member = cgroup::membership([path].into_iter());
    member.pod_uid.is_some() || member.container_id.is_some() || path.contains("kubepods") || path == "/workloads"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_service_under_cgroup_v2_is_named() {
        let root = tempfile::tempdir().unwrap();
        let pod = format!("custom/pod{}/app", "5f".repeat(16));
        let ids = ["system/apid", "", "kubepods/burstable", "workloads/guaranteed/web", &pod].map(|path| {
            let directory = root.path().join("sys/fs/cgroup").join(path);
            fs::create_dir_all(&directory).unwrap();
            directory.metadata().unwrap().ino()
        });
        let named = || {
            let mut services = HostServices::default();
            services.find(&Host::new(root.path().into()), &ids.into());
            ids.iter().filter_map(|&id| services.of(id).cloned()).collect::<Vec<_>>()
        };
        assert_eq!(named(), [""; 0]);
        fs::write(root.path().join("sys/fs/cgroup/cgroup.controllers"), "").unwrap();
        assert_eq!(named(), ["/system/apid"]);
    }
}
