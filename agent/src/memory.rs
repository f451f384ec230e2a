//! Keeps the agent under its own memory limit. A read that does not fit fails, and is reported as a gap.

use std::{
    cell::Cell,
    fs, io,
    path::{Path, PathBuf},
};

const MIB: usize = 1 << 20;
/// The limit also counts the binary's pages and the kubelet's probes. They get a fifth of it, up to this much.
const MOST_RESERVED: usize = 32 * MIB;
/// The memory is measured each time that so many more bytes have been read.
const MEASURED_EVERY: usize = 256 * 1024;
/// Rules leave this much free, for the other sources and for the walks through them.
const ROOM_BESIDE_RULES: usize = 8 * MIB;

thread_local! {
    static UNMEASURED: Cell<usize> = const { Cell::new(0) };
}

/// Notes that `bytes` were read from the kernel. Fails if the memory has run out meanwhile.
pub fn note_read(bytes: usize) -> io::Result<()> {
    if is_time_to_measure(bytes) { ensure_room(0) } else { Ok(()) }
}

/// Fails unless there is room for another `bytes` of rules.
pub fn ensure_room_for_rules(bytes: usize) -> io::Result<()> {
    if is_time_to_measure(bytes) { ensure_room(bytes + ROOM_BESIDE_RULES) } else { Ok(()) }
}

/// Hands freed memory back to the kernel, which glibc does by itself only for the top of its heap.
#[allow(unsafe_code)]
pub fn release() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and may be called at any time from any thread.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}

fn is_time_to_measure(bytes: usize) -> bool {
    let unmeasured = UNMEASURED.get() + bytes;
    UNMEASURED.set(unmeasured % MEASURED_EVERY);
    unmeasured >= MEASURED_EVERY
}

fn ensure_room(bytes: usize) -> io::Result<()> {
    // It is read each time, because a pod can be resized while it runs.
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let Some(limit) = limit(&cgroups, Path::new("/sys/fs/cgroup")) else { return Ok(()) };
    judge(in_use()?, bytes, limit).or_else(|_| {
        release();
        judge(in_use()?, bytes, limit)
    })
}

/// The message names no measured amount, so that it stays the same from one report to the next.
fn judge(in_use: usize, wanted: usize, limit: usize) -> io::Result<()> {
    if in_use + wanted + (limit / 5).min(MOST_RESERVED) <= limit {
        return Ok(());
    }
    let enough = (2 * limit).max(wanted + 2 * MOST_RESERVED).next_power_of_two();
    let message = format!(
        "the agent's memory limit of {} MiB is too small for this node. Raise the chart's \
         agent.resources.limits.memory, for example to {}Mi",
        limit / MIB,
        enough / MIB
    );
    Err(io::Error::new(io::ErrorKind::OutOfMemory, message))
}

/// What the kernel cannot take back: the resident pages, without those of files.
fn in_use() -> io::Result<usize> {
    let pages = procfs::process::Process::myself().and_then(|own| own.statm()).map_err(io::Error::other)?;
    Ok((pages.resident.saturating_sub(pages.shared) * procfs::page_size()) as usize)
}

/// The lowest limit of this process's cgroup and of those above it. A container sees its own cgroup as `root`.
fn limit(cgroups: &str, root: &Path) -> Option<usize> {
    let files = |line: &str| -> Option<Vec<PathBuf>> {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        Some(Path::new(path).ancestors().map(|cgroup| mount.join(cgroup).join(file)).collect())
    };
    let values = cgroups.lines().filter_map(files).flatten().filter_map(|file| fs::read_to_string(file).ok());
    values.filter_map(|value| value.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_among(cgroups: &str, files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        for (file, value) in files {
            fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
            fs::write(root.path().join(file), format!("{value}\n")).unwrap();
        }
        limit(cgroups, root.path())
    }

    #[test]
    fn the_limit_is_found_in_a_container_and_on_a_host_under_both_cgroup_versions() {
        assert_eq!(limit_among("0::/\n", &[("memory.max", "4096")]), Some(4096));
        assert_eq!(limit_among("0::/\n", &[("memory.max", "max")]), None);
        assert_eq!(limit_among("0::/a/b\n", &[("a/b/memory.max", "max"), ("a/memory.max", "8192")]), Some(8192));
        let version_1 = "5:cpu,cpuacct:/kubepods/x\n4:memory:/kubepods/x\n0::/\n";
        assert_eq!(limit_among(version_1, &[("memory/memory.limit_in_bytes", "4096")]), Some(4096));
    }

    #[test]
    fn what_does_not_fit_names_a_limit_under_which_it_would() {
        assert!(judge(4 * MIB, 90 * MIB, 128 * MIB).is_ok());
        for (wanted, advised) in [(100, 256), (600, 1024)] {
            let message = judge(4 * MIB, wanted * MIB, 128 * MIB).unwrap_err().to_string();
            assert!(message.ends_with(&format!("agent.resources.limits.memory, for example to {advised}Mi")));
            assert!(judge(4 * MIB, wanted * MIB, advised * MIB).is_ok());
        }
    }
}
