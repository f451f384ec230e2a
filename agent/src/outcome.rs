//! Why a source gave nothing, in words that name the way out.

use std::io;

use nix::unistd::geteuid;
use portdrift_model::{Source, SourceName, SourceState};

/// The result of reading one source.
pub type Outcome<T> = Result<T, Unread>;

/// A source that gave nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unread {
    /// The node has no such thing.
    Absent(String),
    /// It may exist, and could not be read.
    Failed(String),
}

/// What a process that is already root lacks when it is denied.
#[derive(Clone, Copy)]
pub enum Needs {
    Netlink,
    NetAdmin,
    HostFiles,
}

impl Needs {
    fn advice(self) -> &'static str {
        match self {
            Self::Netlink => "under SELinux, set the chart's agent.seLinuxOptions",
            Self::NetAdmin => "it needs the NET_ADMIN capability, and under SELinux the chart's agent.seLinuxOptions",
            Self::HostFiles => {
                "it needs hostPID and the SYS_PTRACE and DAC_READ_SEARCH capabilities; under AppArmor set the \
                 chart's agent.appArmorProfile, and under SELinux agent.seLinuxOptions"
            }
        }
    }
}

impl Unread {
    /// The failure to read `what`.
    pub fn failed(what: &str, error: &io::Error, needs: Needs) -> Self {
        Self::Failed(match error.kind() {
            io::ErrorKind::PermissionDenied if !geteuid().is_root() => format!("reading {what} needs root"),
            io::ErrorKind::PermissionDenied => format!("reading {what} was denied: {}", needs.advice()),
            _ => format!("cannot read {what}: {error}"),
        })
    }
}

/// The report's entry for the source `name`.
pub fn source<T>(name: SourceName, outcome: &Outcome<T>) -> Source {
    let (state, reason) = match outcome {
        Ok(_) => (SourceState::Ok, None),
        Err(Unread::Absent(reason)) => (SourceState::Absent, Some(reason.clone())),
        Err(Unread::Failed(reason)) => (SourceState::Failed, Some(reason.clone())),
    };
    Source { name, state, reason }
}
