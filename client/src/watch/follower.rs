//! Lists one kind, and then goes from one short watch to the next.

use std::time::Duration;

use futures::{AsyncBufRead, AsyncBufReadExt, StreamExt};
use jiff::Timestamp;
use kube::api::ListParams;
use portdrift_cluster::{Listing, Unread, object::ObjectKind};
use portdrift_connection::Backoff;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout_at},
};

use super::{
    event::Event,
    health::{Health, reason},
};
use crate::{Api, Collection, Error, SharedCluster};

/// A page is held whole while it is parsed, and every kind may be listed at once.
const LARGE_OBJECTS_PAGE_SIZE: u32 = 50;
/// A server that has a backlog to send does not pause for this long.
const IDLE_TIME: Duration = Duration::from_millis(100);
/// With this many failures in a row to open a watch, every API server may have been down, as in a restore of etcd.
const FAILURES_IN_AN_OUTAGE: u32 = 2;

#[derive(Clone, Copy)]
pub(super) struct Timing {
    /// How long the server is asked to keep a watch open.
    pub watch: Duration,
    /// The same, after a watch that proved nothing.
    pub short_watch: Duration,
    /// How much longer a silent watch is waited for.
    pub slack: Duration,
    pub proof_lifetime: Duration,
    pub longest_backoff: Duration,
}

impl Timing {
    pub const DEFAULT: Self = Self {
        watch: Duration::from_secs(20),
        short_watch: Duration::from_secs(4),
        slack: Duration::from_secs(10),
        proof_lifetime: Duration::from_secs(40),
        longest_backoff: Duration::from_secs(8),
    };
}

/// How a watch ended, if it did not fail.
enum Ending {
    /// On time, and with no backlog.
    CaughtUp,
    /// On time, though the server may have had more to send.
    Busy,
    /// Too soon, as when a server shuts down.
    Early,
    /// The watch cannot go on from its version.
    NeedsList,
}

pub(super) struct Follower {
    api: Api,
    kind: ObjectKind,
    cluster: SharedCluster,
    timing: Timing,
    health: watch::Sender<Health>,
    synced: Option<oneshot::Sender<()>>,
    /// Where the next watch begins. `None` when a list must come first.
    version: Option<u64>,
    is_listed: bool,
    /// How often in a row a watch could not be opened because no server worked.
    failures_to_open: u32,
}

impl Follower {
    pub fn new(
        api: Api,
        kind: ObjectKind,
        cluster: SharedCluster,
        timing: Timing,
        health: watch::Sender<Health>,
        synced: oneshot::Sender<()>,
    ) -> Self {
        let (api, synced) = (api.with_time_limit(None), Some(synced));
        Self { api, kind, cluster, timing, health, synced, version: None, is_listed: false, failures_to_open: 0 }
    }

    pub async fn run(mut self) {
        let mut backoff = Backoff::up_to(self.timing.longest_backoff);
        // A proof is wanted soon after a first list, which may have taken long.
        let mut length = self.timing.short_watch;
        let mut is_in_good_order = true;
        loop {
            let ending = self.next_watch(length).await;
            let was_in_good_order = std::mem::replace(&mut is_in_good_order, matches!(ending, Ok(Ending::CaughtUp)));
            length = if is_in_good_order { self.timing.watch } else { self.timing.short_watch };
            match ending {
                // A list that succeeds does not end the backoff, as the watch after it may fail each time.
                Ok(Ending::CaughtUp) => backoff.reset(),
                Ok(Ending::Busy) => {}
                Ok(Ending::Early | Ending::NeedsList) => sleep(backoff.pause(Duration::ZERO)).await,
                Err(error) => {
                    // An API server lets a version expire as a matter of course.
                    if !was_in_good_order || error.code() != Some(410) {
                        self.fail(&error);
                    }
                    sleep(backoff.pause(error.retry_after())).await;
                }
            }
        }
    }

    async fn next_watch(&mut self, length: Duration) -> Result<Ending, Error> {
        let version = match self.version {
            Some(version) => version,
            None => self.list().await?,
        };
        if self.has_gone_back(version).await.inspect_err(|error| self.note_failure_to_open(error))? {
            self.mark_failing("the API server's data is older than the cache, as after a restore of etcd");
            self.version = None;
            return Ok(Ending::NeedsList);
        }
        let began = Instant::now();
        let opened = self.api.watch(&Collection::of(self.kind), version, length).await;
        let lines = opened.inspect_err(|error| self.note_failure_to_open(error))?;
        // A restored etcd may have passed our version by now. The list has waited until watches work, to be made once.
        if self.failures_to_open >= FAILURES_IN_AN_OUTAGE {
            self.version = None;
            return Ok(Ending::NeedsList);
        }
        self.failures_to_open = 0;
        let ending = self.apply_events(lines, began, length).await.inspect_err(|_| self.api.count_error())?;
        if let Ending::CaughtUp = ending {
            // An end that was read late is as old as the events before it.
            self.prove(began + length);
        }
        Ok(ending)
    }

    /// Replaces everything of this kind, and gives the version of the list.
    async fn list(&mut self) -> Result<u64, Error> {
        let is_large = matches!(self.kind, ObjectKind::Node | ObjectKind::PortReport);
        let page_size = ListParams { limit: is_large.then_some(LARGE_OBJECTS_PAGE_SIZE), ..ListParams::default() };
        let (from, mut listing, mut token) = (Collection::of(self.kind), Listing::relist(self.kind), None);
        let version = loop {
            let page = self.api.list_page(self.kind, &from, &page_size, token).await?;
            let mut cluster = self.cluster.write().await;
            for object in page.objects {
                listing.add(&mut cluster, object, Timestamp::now());
            }
            token = page.next;
            if token.is_none() {
                listing.finish(&mut cluster, page.version, Timestamp::now());
                break page.version.unwrap_or(0);
            }
        };
        tracing::debug!(kind = %self.kind, version, "listed");
        self.version = Some(version);
        self.failures_to_open = 0;
        if !std::mem::replace(&mut self.is_listed, true) {
            self.prove(Instant::now());
        }
        self.report_synced();
        Ok(version)
    }

    /// A server accepts a watch from a version that it has not reached, and is silent until it has.
    async fn has_gone_back(&self, version: u64) -> Result<bool, Error> {
        let known = version.max(self.cluster.read().await.newest_version(self.kind));
        Ok(self.api.store_version(self.kind).await?.is_some_and(|stored| stored < known))
    }

    async fn apply_events(
        &mut self,
        lines: impl AsyncBufRead,
        began: Instant,
        length: Duration,
    ) -> Result<Ending, Error> {
        let action = Collection::of(self.kind).action("watch");
        let mut lines = std::pin::pin!(lines.lines());
        let mut has_caught_up = false;
        loop {
            let waiting_since = Instant::now();
            // A backlog is read to its end, however late. Only silence is given up on.
            let deadline = waiting_since.max(began + length) + self.timing.slack;
            let Ok(line) = timeout_at(deadline, lines.next()).await else {
                self.api.abandon(began);
                return Err(Error::TimedOut { action, waited: length + self.timing.slack });
            };
            has_caught_up |= waiting_since.elapsed() >= IDLE_TIME;
            let line = match line {
                Some(Ok(line)) => line,
                Some(Err(error)) => return Err(Error::of(&action, kube::Error::ReadEvents(error))),
                None if began.elapsed() < length.mul_f32(0.9) => return Ok(Ending::Early),
                None if has_caught_up => return Ok(Ending::CaughtUp),
                None => return Ok(Ending::Busy),
            };
            has_caught_up |= self.apply(&line, &action).await?;
        }
    }

    /// Gives whether the line was a bookmark. The server queues those behind the events, so it had no backlog then.
    async fn apply(&mut self, line: &str, action: &str) -> Result<bool, Error> {
        let event = Event::parse(self.kind, line).map_err(|cause| {
            // The next watch would bring the same line.
            self.version = None;
            Error::Garbled { action: action.to_owned(), cause }
        })?;
        let is_bookmark = matches!(event, Event::Bookmark(_));
        let version = match event {
            Event::Bookmark(version) => version,
            Event::Apply(object) => {
                let version = object.meta().version();
                self.cluster.write().await.apply(object, Timestamp::now());
                version
            }
            Event::Delete(object) => {
                let version = object.meta().version();
                self.cluster.write().await.delete(object, Timestamp::now());
                version
            }
            Event::Error(status) => {
                if status.code != 429 {
                    self.version = None;
                }
                return Err(Error::of(action, kube::Error::Api(status)));
            }
        };
        self.version = self.version.max(Some(version));
        Ok(is_bookmark)
    }

    fn note_failure_to_open(&mut self, error: &Error) {
        match error.code() {
            Some(410) => self.version = None,
            // A server may refuse a version that it has not reached.
            Some(504) if error.to_string().contains("Too large resource version") => self.version = None,
            None | Some(500..) => self.failures_to_open += 1,
            Some(_) => {}
        }
    }

    fn prove(&self, as_of: Instant) {
        self.health.send_replace(Health::ProvedUntil(as_of + self.timing.proof_lifetime));
    }

    fn fail(&mut self, error: &Error) {
        self.mark_failing(error);
        // The audit can start without the other kinds, which are then gaps.
        let is_essential = matches!(self.kind, ObjectKind::Node | ObjectKind::Pod | ObjectKind::PortReport);
        if !is_essential && matches!(error, Error::Forbidden { .. }) {
            self.report_synced();
        }
    }

    fn mark_failing(&self, cause: impl std::fmt::Display) {
        tracing::warn!(kind = %self.kind, error = %cause, "watch failed; will retry");
        let unread = if self.is_listed { Unread::Stale } else { Unread::Missing };
        self.health.send_replace(Health::Failing(unread(reason(self.kind, cause))));
    }

    fn report_synced(&mut self) {
        if let Some(synced) = self.synced.take() {
            _ = synced.send(());
        }
    }
}
