//! The container runtime's ready sandboxes, over CRI. It calls only methods that read.

pub mod grace;
pub mod grpc;
pub mod messages;
pub mod sandbox;

use std::{
    collections::{BTreeMap, HashSet},
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use data_encoding::BASE32;
use futures::{StreamExt, stream};
use portdrift_model::{Mapping, Origin, Runtime, Sandbox, Source, SourceName, UnreadPart};
use sha2::{Digest, Sha256};

use self::{grace::GraceLookup, grpc::Channel, messages::*};
use crate::{
    host::Host,
    source::{Access, SourceError, SourceResult, source_entry},
    throttle::{Freshness, Throttle},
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
/// Sandboxes that hang then wait side by side.
const STATUSES_AT_ONCE: usize = 8;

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
    /// The ready sandboxes that have given no status.
    unread: BTreeMap<String, UnreadSandbox>,
    grace: GraceLookup,
}

struct UnreadSandbox {
    sandbox: Sandbox,
    /// `None` until it has been asked about.
    error: Option<io::Error>,
    /// Keeps one that hangs from delaying every scan.
    retry: Throttle,
}

impl Cri {
    pub fn new(socket: CriSocket) -> Self {
        Self { socket, session: None, has_answered: false }
    }

    /// Also gives the report's entry for the source, which names the sandboxes that gave no status.
    pub async fn read(&mut self, host: &Host, freshness: Freshness) -> SourceResult<(Runtime, Vec<Sandbox>, Source)> {
        // A runtime without sandboxes may be the wrong one of two, so the search is repeated.
        let is_busy = |session: &Session| !session.sandboxes.is_empty() || !session.unread.is_empty();
        let kept = self.session.take().filter(|session| !session.channel.is_closed() && is_busy(session));
        let session = match kept {
            Some(session) => self.session.insert(session),
            None => self.session.insert(Self::find(&self.socket, host, self.has_answered).await?),
        };
        self.has_answered = true;
        session.refresh(freshness).await.map_err(|error| source_error(Path::new(&session.runtime.socket), &error))?;
        session.read_grace_periods(freshness).await;
        let unread = session.unread.values().map(|unread| &unread.sandbox);
        let mut sandboxes: Vec<_> = session.sandboxes.values().chain(unread).cloned().collect();
        sandboxes.sort();
        Ok((session.runtime.clone(), sandboxes, session.entry()))
    }

    /// The CNI configuration that containerd has loaded. Other runtimes do not report theirs.
    pub async fn loaded_cni(&mut self) -> Option<String> {
        let channel = &mut self.session.as_mut()?.channel;
        channel.call::<StatusResponse>("Status", &StatusRequest { verbose: true }).await.ok()?.info.remove("cniconfig")
    }

    /// The ids of all sandboxes, stopped ones too.
    pub async fn all_sandbox_ids(&mut self) -> io::Result<HashSet<String>> {
        let channel = &mut self.session.as_mut().ok_or(io::ErrorKind::NotConnected)?.channel;
        let all: ListPodSandboxResponse = channel.call("ListPodSandbox", &Empty {}).await?;
        Ok(all.items.into_iter().map(|sandbox| sandbox.id).collect())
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
        let mut session = Self {
            channel,
            runtime,
            sandboxes: BTreeMap::new(),
            unread: BTreeMap::new(),
            grace: GraceLookup::default(),
        };
        let is_busy = !session.list().await?.is_empty();
        Ok((session, is_busy))
    }

    async fn list(&mut self) -> io::Result<BTreeMap<String, PodSandbox>> {
        let ready: ListPodSandboxResponse =
            self.channel.call("ListPodSandbox", &ListPodSandboxRequest::default()).await?;
        Ok(ready.items.into_iter().map(|sandbox| (sandbox.id.clone(), sandbox)).collect())
    }

    async fn refresh(&mut self, freshness: Freshness) -> io::Result<()> {
        let (started, ready) = (Instant::now(), self.list().await?);
        self.sandboxes.retain(|id, _| ready.contains_key(id));
        self.unread.retain(|id, _| ready.contains_key(id));
        self.grace.retain(&self.sandboxes);
        for (id, listed) in ready.into_iter().filter(|(id, _)| !self.sandboxes.contains_key(id)) {
            let new = || UnreadSandbox { sandbox: sandbox::from_list(listed), error: None, retry: Throttle::default() };
            self.unread.entry(id).or_insert_with(new);
        }
        let due = self.unread.iter().filter(|(_, unread)| unread.retry.is_due(freshness));
        // Those that have failed before go last, so that they cannot use up the time.
        let mut due: Vec<_> = due.map(|(id, unread)| (unread.error.is_some(), id.clone())).collect();
        due.sort();
        let channel = self.channel.clone();
        let in_time = due.into_iter().take_while(move |_| started.elapsed() < STATUS_TIME_LIMIT);
        let calls = in_time.map(move |(_, id)| {
            let channel = channel.clone();
            async move { (Instant::now(), status(channel, &id).await, id) }
        });
        let mut answers = stream::iter(calls).buffer_unordered(STATUSES_AT_ONCE);
        while let Some((asked, answer, id)) = answers.next().await {
            let Some(mut unread) = self.unread.remove(&id) else { continue };
            match answer {
                Ok(Some(sandbox)) => {
                    self.sandboxes.insert(id.clone(), sandbox);
                    self.grace.add(id, Instant::now());
                }
                Ok(None) => {}
                Err(error) => {
                    unread.retry.record_call(asked);
                    self.unread.insert(id, UnreadSandbox { error: Some(error), ..unread });
                }
            }
        }
        Ok(())
    }

    fn entry(&self) -> Source {
        let Some(UnreadSandbox { sandbox, error, .. }) = self.unread.values().next() else {
            return source_entry(SourceName::Runtime, &Ok(()));
        };
        let cause = error
            .as_ref()
            .map_or_else(|| "the runtime is too slow; the next scan reads the rest".into(), io::Error::to_string);
        let more = if self.unread.len() > 1 { format!(" and {} more", self.unread.len() - 1) } else { String::new() };
        let reason = format!(
            "the runtime does not describe the sandbox of {}/{}{more}: {cause}",
            sandbox.namespace, sandbox.name
        );
        let part = UnreadPart { sandboxes: self.unread.keys().cloned().collect(), ..UnreadPart::default() };
        Source {
            unread_part: Some(part.into()),
            ..source_entry::<()>(SourceName::Runtime, &Err(SourceError::Failed(reason)))
        }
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

/// `None` if the sandbox has stopped since it was listed.
async fn status(mut channel: Channel, id: &str) -> io::Result<Option<Sandbox>> {
    let request = PodSandboxStatusRequest { pod_sandbox_id: id.to_owned(), verbose: true };
    match channel.call::<PodSandboxStatusResponse>("PodSandboxStatus", &request).await {
        Ok(response) if response.status.state == 0 => Ok(Some(sandbox::from_status(id.to_owned(), response)?)),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(None),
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
