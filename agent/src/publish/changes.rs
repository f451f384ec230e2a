//! Tells the agent when to read its report again.
//!
//! Each watch is short and starts from the report as it is. So no version is carried from one to the next, which a
//! restored etcd could take back, and a dead connection shows when the server fails to end its watch.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api,
    api::{PartialObjectMeta, WatchEvent, WatchParams},
};
use portdrift_connection::{Backoff, Connection, retry_after};
use portdrift_model::PortReport;
use tokio::time::{Instant, sleep_until, timeout_at};

/// Each watch has a length in this range, so that agents do not open theirs together.
const WATCH_SECONDS: std::ops::RangeInclusive<u32> = 30..=40;
/// Opening may include a TLS handshake, which a busy server is slow with.
const OPEN_TIME: Duration = Duration::from_secs(10);
/// How long an open watch may take to show the report, and how late it may end.
const SLACK: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);
/// With no watch, the report is read this often. The controller waits 20 s for the answer to a request.
const POLL: Duration = Duration::from_secs(12);

type Report = PartialObjectMeta<PortReport>;

/// The report's resource version as the watch shows it, or `None` when only a read can tell.
pub type Changes = BoxStream<'static, Option<String>>;

pub fn changes(connection: Connection, node: &str) -> Changes {
    let watcher = Watcher {
        connection,
        selector: format!("metadata.name={node}"),
        watch: None,
        backoff: Backoff::up_to(LONGEST_BACKOFF),
        next_try: Instant::now(),
        last_news: Instant::now(),
    };
    futures::stream::unfold(watcher, async |mut watcher| Some((watcher.next().await, watcher))).boxed()
}

struct Watcher {
    connection: Connection,
    selector: String,
    watch: Option<OpenWatch>,
    backoff: Backoff,
    next_try: Instant,
    last_news: Instant,
}

struct OpenWatch {
    events: BoxStream<'static, kube::Result<WatchEvent<Report>>>,
    began: Instant,
    length: Duration,
    has_shown_report: bool,
}

/// Why a watch is over.
enum End {
    OnTime,
    Silent { began: Instant },
    Failed { cause: String, retry_after: Duration },
}

impl Watcher {
    async fn next(&mut self) -> Option<String> {
        let news = self.await_news().await;
        self.last_news = Instant::now();
        news
    }

    async fn await_news(&mut self) -> Option<String> {
        loop {
            let step = match &mut self.watch {
                Some(watch) => watch.next().await,
                None if self.next_try > self.last_news + POLL => {
                    sleep_until(self.last_news + POLL).await;
                    return None;
                }
                None => {
                    sleep_until(self.next_try).await;
                    self.open().await
                }
            };
            match step {
                Ok(news) => return news,
                Err(end) => self.close(end),
            }
        }
    }

    /// Gives the first news of a new watch.
    async fn open(&mut self) -> Result<Option<String>, End> {
        let (began, seconds) = (Instant::now(), fastrand::u32(WATCH_SECONDS));
        let reports = Api::<Report>::all(self.connection.client().clone());
        let own = WatchParams::default().fields(&self.selector).timeout(seconds).disable_bookmarks();
        // Version 0 is served from the API server's memory, and costs etcd nothing.
        let opened =
            timeout_at(began + OPEN_TIME, reports.watch(&own, "0")).await.map_err(|_| End::Silent { began })?;
        // The server counts the length from when it got the request.
        let began = Instant::now();
        let (events, length) = (opened?.boxed(), Duration::from_secs(seconds.into()));
        self.watch.insert(OpenWatch { events, began, length, has_shown_report: false }).next().await
    }

    fn close(&mut self, end: End) {
        self.watch = None;
        let pause = match end {
            End::OnTime => {
                self.backoff.reset();
                // The watch has vouched for the report until now.
                self.last_news = Instant::now();
                Duration::ZERO
            }
            End::Silent { began } => {
                tracing::info!("the watch on the report has gone silent; opening a new connection");
                self.connection.abandon(began.into_std());
                self.backoff.pause(Duration::ZERO)
            }
            End::Failed { cause, retry_after } => {
                tracing::debug!(cause, "the watch on the report broke");
                self.backoff.pause(retry_after)
            }
        };
        self.next_try = Instant::now() + pause;
    }
}

impl OpenWatch {
    async fn next(&mut self) -> Result<Option<String>, End> {
        let failed = |cause: &str| End::Failed { cause: cause.to_owned(), retry_after: Duration::ZERO };
        let wait = if self.has_shown_report { self.length + SLACK } else { SLACK };
        let event = match timeout_at(self.began + wait, self.events.next()).await {
            Ok(Some(event)) => event?,
            Ok(None) if self.began.elapsed() < self.length.mul_f32(0.9) => return Err(failed("it ended early")),
            Ok(None) => return Err(End::OnTime),
            Err(_) if self.has_shown_report => return Err(End::Silent { began: self.began }),
            Err(_) => return Err(failed("it does not show the report")),
        };
        self.has_shown_report = true;
        match event {
            WatchEvent::Added(report) | WatchEvent::Modified(report) => Ok(report.metadata.resource_version),
            WatchEvent::Deleted(_) | WatchEvent::Bookmark(_) => Ok(None),
            WatchEvent::Error(status) => Err(kube::Error::Api(status).into()),
        }
    }
}

impl From<kube::Error> for End {
    fn from(error: kube::Error) -> Self {
        let retry_after = if let kube::Error::Api(status) = &error { retry_after(status) } else { Duration::ZERO };
        Self::Failed { cause: error.to_string(), retry_after }
    }
}
