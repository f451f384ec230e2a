//! The container runtime's ready sandboxes, over CRI. It calls only methods that read.

mod grace;
mod grpc;
mod messages;
mod sandbox;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use data_encoding::BASE32;
use portdrift_model::{Mapping, Origin, Runtime, Sandbox};
use sha2::{Digest, Sha256};

use self::{grace::GraceLookup, grpc::Channel, messages::*};
use crate::{
    host::Host,
    source::{Access, SourceError, SourceResult},
    throttle::Freshness,
};

/// Plain containerd is late in the list, as Docker brings one along on nodes whose kubelet uses another runtime.
const USUAL_SOCKETS: [&str; 7] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/var/run/crio/crio.sock",
    "/var/run/cri-dockerd.sock",
    "/run/containerd/containerd.sock",
    "/run/dockershim.sock",
];
/// How long one scan waits for the statuses of new sandboxes. The next continues where it stopped.
const STATUS_TIME_LIMIT: Duration = Duration::from_secs(10);

/// Where the container runtime listens.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum CriSocket {
    /// At one of the usual paths.
    #[default]
    Find,
    /// At this path on the node, and so under [`ScanOptions::host_root`](crate::ScanOptions::host_root).
    At(PathBuf),
    /// The runtime is not asked.
    Off,
}

/// Finds the runtime, and keeps the connection to it.
pub struct Cri {
    socket: CriSocket,
    session: Option<Session>,
    has_answered: bool,
}

struct Session {
    channel: Channel,
    runtime: Runtime,
    /// A ready sandbox does not change, so each is asked about once.
    sandboxes: BTreeMap<String, Sandbox>,
    grace: GraceLookup,
}

impl Cri {
    pub fn new(socket: CriSocket) -> Self {
        Self { socket, session: None, has_answered: false }
    }

    pub async fn read(&mut self, host: &Host, freshness: Freshness) -> SourceResult<(Runtime, Vec<Sandbox>)> {
        // A runtime without sandboxes may be the wrong one of two, so the search is repeated.
        let kept = self.session.take().filter(|session| !session.channel.is_closed() && !session.sandboxes.is_empty());
        let session = match kept {
            Some(session) => self.session.insert(session),
            None => self.session.insert(Self::find(&self.socket, host, self.has_answered).await?),
        };
        self.has_answered = true;
        session.refresh().await.map_err(|error| source_error(Path::new(&session.runtime.socket), &error))?;
        session.read_grace_periods(freshness).await;
        Ok((session.runtime.clone(), session.sandboxes.values().cloned().collect()))
    }

    /// The CNI configuration that containerd has loaded. Other runtimes do not report theirs.
    pub async fn loaded_cni(&mut self) -> Option<String> {
        let channel = &mut self.session.as_mut()?.channel;
        channel.call::<StatusResponse>("Status", &StatusRequest { verbose: true }).await.ok()?.info.remove("cniconfig")
    }

    /// The first runtime that has sandboxes. An idle one counts only if no other failed to answer.
    async fn find(socket: &CriSocket, host: &Host, has_answered: bool) -> SourceResult<Session> {
        let candidates: Vec<PathBuf> = match socket {
            CriSocket::Off => {
                return Err(SourceError::Absent("the CRI socket is turned off (the chart's cri.enabled)".into()));
            }
            CriSocket::At(path) => vec![path.clone()],
            CriSocket::Find => USUAL_SOCKETS.map(PathBuf::from).into(),
        };
        let (mut idle, mut failure) = (None, None);
        for path in &candidates {
            match Session::open(host, path).await {
                Ok((session, true)) => return Ok(session),
                Ok((session, false)) => idle = idle.or(Some(session)),
                // Docker's containerd has CRI turned off.
                Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::Unsupported) => {}
                // A denied directory says nothing of what is in it, so the path may be that of another distribution.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && !host.path(path).exists() => {
                    failure = failure.or(Some(SourceError::failed("the node's files", &error, Access::HostFiles)));
                }
                Err(error) => failure = failure.or(Some(source_error(path, &error))),
            }
        }
        let missing = || match socket {
            _ if has_answered => {
                SourceError::Failed("the runtime's CRI socket is gone: is the runtime running?".into())
            }
            CriSocket::At(path) => SourceError::Absent(format!("no runtime serves CRI v1 at {}", path.display())),
            _ => SourceError::Absent("no CRI socket found at the usual paths; name it with --cri-socket".into()),
        };
        failure.map_or_else(|| idle.ok_or_else(missing), Err)
    }
}

impl Session {
    /// Also says whether the runtime has sandboxes.
    async fn open(host: &Host, socket: &Path) -> io::Result<(Self, bool)> {
        let mut channel = Channel::open(&host.path(socket)).await?;
        let version: VersionResponse = channel.call("Version", &Empty {}).await?;
        let socket = socket.display().to_string();
        let runtime = Runtime { name: version.runtime_name, version: version.runtime_version, socket };
        let mut session = Self { channel, runtime, sandboxes: BTreeMap::new(), grace: GraceLookup::default() };
        let is_busy = !session.list().await?.is_empty();
        Ok((session, is_busy))
    }

    async fn list(&mut self) -> io::Result<Vec<String>> {
        let ready: ListPodSandboxResponse =
            self.channel.call("ListPodSandbox", &ListPodSandboxRequest::default()).await?;
        Ok(ready.items.into_iter().map(|sandbox| sandbox.id).collect())
    }

    async fn refresh(&mut self) -> io::Result<()> {
        let (started, mut ready) = (Instant::now(), self.list().await?);
        ready.sort();
        self.sandboxes.retain(|id, _| ready.binary_search(id).is_ok());
        self.grace.retain(&self.sandboxes);
        ready.retain(|id| !self.sandboxes.contains_key(id));
        for id in ready {
            if started.elapsed() > STATUS_TIME_LIMIT {
                return Err(io::Error::other("it answers too slowly; the next scan continues"));
            }
            let request = PodSandboxStatusRequest { pod_sandbox_id: id.clone(), verbose: true };
            match self.channel.call::<PodSandboxStatusResponse>("PodSandboxStatus", &request).await {
                Ok(response) if response.status.state == 0 => {
                    self.sandboxes.insert(id.clone(), sandbox::from_status(id.clone(), response)?);
                    self.grace.add(id, Instant::now());
                }
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                // It has stopped since it was listed.
                _ => {}
            }
        }
        Ok(())
    }

    /// The sandboxes are complete without these, so a failure only leaves them to a later scan.
    async fn read_grace_periods(&mut self, freshness: Freshness) {
        if self.grace.is_due(freshness, Instant::now()) {
            match self.channel.call::<ListContainersResponse>("ListContainers", &Empty {}).await {
                Ok(list) => self.grace.apply(&list.containers, &mut self.sandboxes),
                Err(error) => tracing::debug!(%error, "cannot read the grace periods of pods"),
            }
        }
    }
}

fn source_error(socket: &Path, error: &io::Error) -> SourceError {
    SourceError::failed(&format!("the runtime at {}", socket.display()), error, Access::HostFiles)
}

/// Replaces the hash that CRI-O's maps carry with the id of the ready sandbox that has it.
pub fn resolve_hashes(mappings: &mut [Mapping], sandboxes: &[Sandbox]) {
    for mapping in mappings {
        if let Origin::HostPort(hint) = &mut mapping.origin
            && let Some(hash) = &hint.sandbox_hash
            && let Some(owner) =
                sandboxes.iter().find(|sandbox| BASE32.encode(&Sha256::digest(&sandbox.id)[..10]) == *hash)
        {
            (hint.sandbox, hint.sandbox_hash) = (Some(owner.id.clone()), None);
        }
    }
}
