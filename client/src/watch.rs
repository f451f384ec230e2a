//! Keeps one kind in the cache current with kube's watcher, and says so when it cannot.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use jiff::Timestamp;
use kube::runtime::watcher::{self, Event};
use portdrift_cluster::{
    Listing, Unread,
    object::{Object, ObjectKind},
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};

use crate::{
    Api, Collection, Error, SharedCluster,
    api::{PAGE_SIZE, PAGE_TIME_LIMIT},
    watched::Watched,
};

/// The watcher does not say when a watch is open again. One that fails, fails sooner than this.
const RECOVERY_TIME: Duration = Duration::from_secs(3);
/// A list that succeeds does not end the backoff, as the watch after it may fail each time. This long a calm does.
const CALM_TIME: Duration = Duration::from_secs(30);
/// The watcher holds a page whole, in more than one copy, and every kind is listed at once.
const LARGE_OBJECTS_PAGE_SIZE: u32 = 50;

type Events = BoxStream<'static, watcher::Result<Event<Object>>>;

/// Runs for ever. `synced` fires after the first list.
pub async fn follow(api: Api, kind: ObjectKind, cluster: SharedCluster, synced: oneshot::Sender<()>) {
    let pauses = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(400))
        .with_max_delay(Duration::from_secs(8))
        .with_jitter()
        .without_max_times();
    let mut follower =
        Follower { kind, cluster, synced: Some(synced), relist: None, is_listed: false, is_stale: false };
    let (mut events, mut backoff, mut last_failure) = (open(&api, kind), pauses.build(), None::<Instant>);
    loop {
        let (error, must_relist) = follower.until_failure(&mut events).await;
        let is_first = last_failure.replace(Instant::now()).is_none_or(|at| at.elapsed() > CALM_TIME);
        if is_first {
            backoff = pauses.build();
        }
        // A release whose rights were granted by hand keeps working without the kinds that a later one reads.
        let is_essential = matches!(kind, ObjectKind::Node | ObjectKind::Pod | ObjectKind::PortReport);
        if follower.synced.is_some() && !is_essential && matches!(error, Error::Forbidden { .. }) {
            follower.synced.take().map(|synced| synced.send(()));
        }
        // An API server lets watches expire as a matter of course.
        if !is_first || error.code() != Some(410) {
            tracing::warn!(%kind, %error, "watch failed; will retry");
            api.count_error();
            follower.set_stale(Some(format!("the cache of each {kind} may be out of date: {error}"))).await;
        }
        if must_relist {
            (events, follower.relist) = (open(&api, kind), None);
        }
        sleep(backoff.next().unwrap_or_default()).await;
    }
}

fn open(api: &Api, kind: ObjectKind) -> Events {
    match kind {
        ObjectKind::Node => watch::<{ ObjectKind::Node as usize }>(api),
        ObjectKind::Namespace => watch::<{ ObjectKind::Namespace as usize }>(api),
        ObjectKind::Service => watch::<{ ObjectKind::Service as usize }>(api),
        ObjectKind::EndpointSlice => watch::<{ ObjectKind::EndpointSlice as usize }>(api),
        ObjectKind::PersistentVolume => watch::<{ ObjectKind::PersistentVolume as usize }>(api),
        ObjectKind::PersistentVolumeClaim => watch::<{ ObjectKind::PersistentVolumeClaim as usize }>(api),
        ObjectKind::Deployment => watch::<{ ObjectKind::Deployment as usize }>(api),
        ObjectKind::DaemonSet => watch::<{ ObjectKind::DaemonSet as usize }>(api),
        ObjectKind::PortReport => watch::<{ ObjectKind::PortReport as usize }>(api),
        ObjectKind::Pod => watch::<{ ObjectKind::Pod as usize }>(api),
    }
}

fn watch<const KIND: usize>(api: &Api) -> Events {
    let is_large = matches!(Watched::<KIND>::KIND, ObjectKind::Node | ObjectKind::PortReport);
    let config = watcher::Config::default().page_size(if is_large { LARGE_OBJECTS_PAGE_SIZE } else { PAGE_SIZE });
    let events = watcher::watcher(kube::Api::<Watched<KIND>>::all(api.client()), config);
    let unwrap = |event: Event<Watched<KIND>>| match event {
        Event::Apply(it) => Event::Apply(it.object),
        Event::Delete(it) => Event::Delete(it.object),
        Event::Init => Event::Init,
        Event::InitApply(it) => Event::InitApply(it.object),
        Event::InitDone => Event::InitDone,
    };
    events.map_ok(unwrap).boxed()
}

struct Follower {
    kind: ObjectKind,
    cluster: SharedCluster,
    synced: Option<oneshot::Sender<()>>,
    relist: Option<Listing>,
    is_listed: bool,
    is_stale: bool,
}

impl Follower {
    /// Applies events. Gives the failure, and whether only a new list can go on from it.
    async fn until_failure(&mut self, events: &mut Events) -> (Error, bool) {
        loop {
            let limit = if self.is_stale && self.relist.is_none() { RECOVERY_TIME } else { PAGE_TIME_LIMIT };
            match timeout(limit, events.next()).await {
                Ok(Some(Ok(event))) => self.apply(event).await,
                Ok(Some(Err(error))) => return self.explain(error),
                Err(_) if self.relist.is_none() && self.is_listed => self.set_stale(None).await,
                Ok(None) | Err(_) => {
                    return (Error::TimedOut { action: Collection::of(self.kind).action("list"), waited: limit }, true);
                }
            }
        }
    }

    async fn apply(&mut self, event: Event<Object>) {
        let (mut cluster, now) = (self.cluster.write().await, Timestamp::now());
        match event {
            Event::Init => return self.relist = Some(Listing::relist(self.kind)),
            Event::InitApply(object) => {
                return self.relist.iter_mut().zip([object]).for_each(|(relist, it)| relist.add(&mut cluster, it, now));
            }
            Event::InitDone => {
                self.relist.take().into_iter().for_each(|relist| relist.finish(&mut cluster, None, now));
                self.synced.take().map(|synced| synced.send(()));
                self.is_listed = true;
                return tracing::debug!(kind = %self.kind, "listed");
            }
            Event::Apply(object) => cluster.apply(object, now),
            Event::Delete(object) => cluster.delete(object, now),
        }
        if std::mem::take(&mut self.is_stale) {
            cluster.set_unread(self.kind, None);
        }
    }

    async fn set_stale(&mut self, reason: Option<String>) {
        self.is_stale = reason.is_some();
        let unread = reason.map(if self.is_listed { Unread::Stale } else { Unread::Missing });
        self.cluster.write().await.set_unread(self.kind, unread);
    }

    /// By itself the watcher lists again only after a 410 inside a watch. It would skip an event that it cannot
    /// read, and ask for ever for a version that a restored etcd has not reached.
    fn explain(&self, error: watcher::Error) -> (Error, bool) {
        let failed = |verb, error| Error::of(&Collection::of(self.kind).action(verb), error);
        let (error, is_from_server) = match error {
            watcher::Error::InitialListFailed(error) => return (failed("list", error), true),
            watcher::Error::WatchStartFailed(error) | watcher::Error::WatchFailed(error) => {
                (failed("watch", error), false)
            }
            watcher::Error::WatchError(status) => (failed("watch", kube::Error::Api(status)), true),
            error @ watcher::Error::NoResourceVersion => (failed("watch", kube::Error::Service(error.into())), true),
        };
        let must_relist = match error.code() {
            Some(429) => false,
            Some(410 | 504) => true,
            _ => is_from_server || matches!(error, Error::Garbled { .. }),
        };
        (error, must_relist)
    }
}
