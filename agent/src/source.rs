//! Why a source could not be read, and how to fix that.

use std::io;

use nix::unistd::geteuid;
use portdrift_model::{Source, SourceName, SourceState};

/// The result of reading one source.
pub type SourceResult<T> = Result<T, SourceError>;

/// Why a source gave no data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SourceError {
    /// The node has no such thing.
    Absent(String),
    /// It may exist, and could not be read.
    Failed(String),
}

/// The access that a read needs beyond being root.
#[derive(Clone, Copy)]
pub enum Access {
    Netlink,
    NetAdmin,
    HostFiles,
}

impl Access {
    fn advice(self) -> &'static str {
        match self {
            Self::Netlink => "under SELinux, set the chart's agent.seLinuxOptions",
            Self::NetAdmin => "it needs the NET_ADMIN capability, and under SELinux the chart's agent.seLinuxOptions",
            Self::HostFiles => {
                "it needs hostPID and the SYS_PTRACE and DAC_READ_SEARCH capabilities; under AppArmor set the \
                 chart's agent.appArmorProfile.type to Unconfined, and under SELinux set agent.seLinuxOptions"
            }
        }
    }
}

impl SourceError {
    /// The failure to read `what`.
    pub fn failed(what: &str, error: &io::Error, access: Access) -> Self {
        Self::Failed(match error.kind() {
            io::ErrorKind::PermissionDenied if !geteuid().is_root() => format!("reading {what} needs root"),
            io::ErrorKind::PermissionDenied => format!("reading {what} was denied: {}", access.advice()),
            _ => format!("cannot read {what}: {error}"),
        })
    }
}

/// The report's entry for the source `name`.
pub fn source_entry<T>(name: SourceName, result: &SourceResult<T>) -> Source {
    let (state, reason) = match result {
        Ok(_) => (SourceState::Ok, None),
        Err(SourceError::Absent(reason)) => (SourceState::Absent, Some(reason.clone())),
        Err(SourceError::Failed(reason)) => (SourceState::Failed, Some(reason.clone())),
    };
    Source { name, state, reason, unread_part: None }
}
