//! Finds the process behind each socket in `/proc`, and remembers it for as long as it holds the socket.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    mem::MaybeUninit,
    ops::Range,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use portdrift_model::Process;
use rustix::{
    fs::{CWD, RawDir, readlinkat},
    io::Errno,
};

use super::cgroup;
use crate::source::{Access, SourceError, SourceResult};

/// Servers open their listeners early. Looking at every process's first descriptors before anyone's later ones
/// usually ends the search without reading those of 100,000 connections.
const EARLY_DESCRIPTORS: usize = 128;
/// Room for little more than those. The kernel makes an inode for each descriptor that it lists, and `fs::read_dir`
/// asks for over a thousand at once.
const LISTING_BYTES: usize = 4096;
/// The kernel's own sockets, such as VXLAN's, have no process, and each search for one reads all of `/proc`.
const SEARCHES: u8 = 2;

/// The owners of the sockets of the last scan, by inode.
#[derive(Default)]
pub struct Owners {
    found: HashMap<u32, Holder>,
    failed_searches: HashMap<u32, u8>,
    denial: Option<SourceError>,
}

struct Holder {
    descriptor: PathBuf,
    process: Process,
    /// Of the processes that share a socket the oldest is named, since workers come and go. PID 1 is last: it
    /// holds sockets for the services that it activates.
    precedence: (bool, u64, u32),
}

impl Owners {
    pub fn of(&self, inode: u32) -> Option<&Process> {
        self.found.get(&inode).map(|holder| &holder.process)
    }

    /// When the owner of `inode` started, in clock ticks since boot.
    pub fn start_time(&self, inode: u32) -> Option<u64> {
        self.found.get(&inode).map(|holder| holder.precedence.1)
    }

    /// Looks for the owner of `inode` again, even if earlier searches gave up.
    pub fn search_again(&mut self, inode: u32) {
        self.failed_searches.remove(&inode);
    }

    /// Finds the owners of `inodes` and forgets all others. Fails if access to a possible owner was denied.
    pub fn find(&mut self, inodes: &HashSet<u32>) -> SourceResult<()> {
        self.found.retain(|inode, holder| {
            inodes.contains(inode) && socket_behind(&holder.descriptor).is_ok_and(|held| held == Some(*inode))
        });
        self.failed_searches.retain(|inode, _| inodes.contains(inode));
        let is_worth_searching = |inode: &u32| self.failed_searches.get(inode).is_none_or(|&count| count < SEARCHES);
        let unknown = inodes.iter().copied().filter(|inode| *inode != 0 && !self.found.contains_key(inode));
        let wanted: HashSet<_> = unknown.filter(is_worth_searching).collect();
        if !wanted.is_empty() {
            self.denial =
                self.search(wanted).err().map(|error| SourceError::failed("/proc/PID/fd", &error, Access::HostFiles));
        }
        self.denial.clone().filter(|_| !self.failed_searches.is_empty()).map_or(Ok(()), Err)
    }

    fn search(&mut self, mut wanted: HashSet<u32>) -> io::Result<()> {
        let mut pids: Vec<u32> =
            fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
        let mut denial = None;
        for descriptors in [0..EARLY_DESCRIPTORS, EARLY_DESCRIPTORS..usize::MAX] {
            pids.retain(|&pid| match self.search_process(pid, descriptors.clone(), &wanted) {
                Ok(has_more) => has_more,
                Err(error) => {
                    if error.kind() == io::ErrorKind::PermissionDenied && is_running(pid) {
                        denial = Some(error);
                    }
                    false
                }
            });
            wanted.retain(|inode| !self.found.contains_key(inode));
            if wanted.is_empty() {
                break;
            }
        }
        self.failed_searches.retain(|inode, _| !self.found.contains_key(inode));
        for inode in wanted {
            *self.failed_searches.entry(inode).or_default() += 1;
        }
        denial.map_or(Ok(()), Err)
    }

    /// Looks at some of the descriptors of `pid`, and says whether it has more. They go by number, in which order
    /// the kernel lists them: their positions shift whenever the process closes one.
    fn search_process(&mut self, pid: u32, numbers: Range<usize>, wanted: &HashSet<u32>) -> io::Result<bool> {
        let (folder, mut identity) = (fs::File::open(format!("/proc/{pid}/fd"))?, None);
        let mut buffer = [MaybeUninit::uninit(); LISTING_BYTES];
        let mut entries = RawDir::new(&folder, &mut buffer);
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let number = match entry.file_name().to_str().ok().and_then(|name| name.parse::<usize>().ok()) {
                Some(number) if numbers.contains(&number) => number,
                Some(number) if number >= numbers.end => return Ok(true),
                _ => continue,
            };
            let Some(inode) = socket_at(&folder, entry.file_name())?.filter(|it| wanted.contains(it)) else { continue };
            let Some((process, started)) = identity.get_or_insert_with(|| identify(pid)) else { return Ok(false) };
            let precedence = (pid == 1, *started, pid);
            if self.found.get(&inode).is_none_or(|holder| precedence < holder.precedence) {
                let descriptor = format!("/proc/{pid}/fd/{number}").into();
                self.found.insert(inode, Holder { descriptor, process: process.clone(), precedence });
            }
        }
        Ok(false)
    }
}

/// The kernel also denies reading the descriptors of a process that has just ended.
fn is_running(pid: u32) -> bool {
    procfs::process::Process::new(pid.cast_signed()).and_then(|process| process.stat()).is_ok_and(|stat| stat.vsize > 0)
}

/// The inode of the socket that `descriptor` is open on, if it is one and still open.
pub fn socket_behind(descriptor: &Path) -> io::Result<Option<u32>> {
    socket_at(CWD, descriptor)
}

fn socket_at(folder: impl AsFd, descriptor: impl rustix::path::Arg) -> io::Result<Option<u32>> {
    let inode_in = |target: &str| target.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    match readlinkat(folder, descriptor, Vec::new()) {
        Ok(target) => Ok(target.to_str().ok().and_then(inode_in)),
        Err(Errno::NOENT) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// The process and its start time. Without its cgroups a pod would pass for the host, so they are required.
fn identify(pid: u32) -> Option<(Process, u64)> {
    let process = procfs::process::Process::new(pid.try_into().ok()?).ok()?;
    let (stat, cgroups) = (process.stat().ok()?, process.cgroups().ok()?);
    let membership = cgroup::membership(cgroups.0.iter().map(|cgroup| cgroup.pathname.as_str()));
    Some((Process { pid, name: stat.comm, ..membership }, stat.starttime))
}

#[cfg(test)]
mod tests {
    use std::{net::TcpListener, os::fd::AsRawFd, process::Command};

    use nix::sys::wait::{Id, WaitPidFlag, waitid};

    use super::*;

    #[test]
    fn a_socket_is_found_by_its_descriptors_number_however_many_before_it_are_closed() {
        let earlier: Vec<_> = (0..EARLY_DESCRIPTORS).map(|_| fs::File::open("/dev/null").unwrap()).collect();
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let number = usize::try_from(socket.as_raw_fd()).unwrap();
        let inode = socket_behind(Path::new(&format!("/proc/self/fd/{number}"))).unwrap().unwrap();
        drop(earlier);

        let mut owners = Owners::default();
        owners.search_process(std::process::id(), number..usize::MAX, &HashSet::from([inode])).unwrap();
        assert_eq!(owners.of(inode).map(|process| process.pid), Some(std::process::id()));
    }

    #[test]
    fn a_process_that_has_ended_is_not_running_even_before_it_is_reaped() {
        assert!(is_running(std::process::id()));
        let mut child = Command::new("true").spawn().unwrap();
        let pid = nix::unistd::Pid::from_raw(child.id().cast_signed());
        waitid(Id::Pid(pid), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT).unwrap();
        assert!(!is_running(child.id()));
        child.wait().unwrap();
        assert!(!is_running(child.id()));
    }
}
