//! The agent's loop: scan, write the report if that is worth it, and wait for the next round or a request.

mod alive;
mod answer;
mod cap;
mod changes;
mod flow;
mod node_ports;
mod status;
mod store;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use futures::StreamExt;
use jiff::Timestamp;
use portdrift_connection::{Backoff, Connection, retry_after};
use portdrift_model::{Family, Frontend, PeerRoutes, Proxy, ProxyRequest, Scan, Source, SourceState, TraceRequest};
use tokio::time::{Instant, sleep_until, timeout_at};

pub use self::{alive::check_alive, status::status};
use self::{
    answer::{Answer, LastTrace},
    changes::Changes,
    flow::LastFlow,
    store::{MAX_UDP_PORTS, RequestId, Store, Stored},
};
use crate::{Error, ScanOptions, Scanner, scanner::ScanPlan, throttle::Freshness};

const HEARTBEAT: Duration = Duration::from_secs(300);
/// However fast requests come, rounds are this far apart.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// A watch brings the agent's own writes back sooner than this, unless its connection is dead, as after a NAT flush.
const ECHO_TIME: Duration = Duration::from_secs(4);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// The alive file is written at least this often, whatever the interval.
const ALIVE_INTERVAL: Duration = Duration::from_secs(30);

/// How an agent runs.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The name of its Node, and so of its report.
    pub node: String,
    /// The time between scans.
    pub interval: Duration,
    /// Where it looks.
    pub scan: ScanOptions,
    /// The file that [`check_alive`] reads.
    pub alive_file: Option<PathBuf>,
}

/// Keeps the node's `PortReport` current until it is cancelled. It retries when the API server fails, and
/// fails only if it cannot write its alive file.
pub async fn run(connection: Connection, settings: Settings) -> Result<(), Error> {
    let mark_alive = |published| settings.alive_file.as_deref().map_or(Ok(()), |file| alive::write(file, published));
    mark_alive(false)?;
    let store = Store::new(connection, settings.node.clone());
    let mut changes = store.changes();
    let mut publisher = Publisher::new(store, Scanner::new(settings.scan.clone()));
    let mut backoff = Backoff::up_to(LONGEST_BACKOFF);
    let mut is_failing = false;
    loop {
        let next_round = Instant::now() + settings.interval;
        let result = publisher.round().await;
        mark_alive(result.is_ok())?;
        match result {
            Ok(()) => {
                if publisher.unechoed_write.take_if(|at| at.elapsed() > ECHO_TIME).is_some() {
                    tracing::info!("the watch on the report has missed a write; opening a new one");
                    changes = publisher.store.changes();
                }
                backoff.reset();
                if std::mem::take(&mut is_failing) {
                    tracing::info!("the report is published again");
                }
                while timeout_at(Instant::now() + ALIVE_INTERVAL, publisher.wait(&mut changes, next_round))
                    .await
                    .is_err()
                {
                    mark_alive(true)?;
                }
            }
            Err(error) => {
                is_failing = true;
                let pause = backoff.pause(error.status().map(retry_after).unwrap_or_default());
                tracing::warn!(retry_in = ?pause, "{error}");
                let next_try = Instant::now() + pause;
                while timeout_at(Instant::now() + ALIVE_INTERVAL, sleep_until(next_try)).await.is_err() {
                    mark_alive(false)?;
                }
            }
        }
    }
}

/// What a request lists and leaves out was in question when it was made, so that holds for its own answer alone.
fn proxy_request(stored: &Stored, is_new: bool, trace: Option<&TraceRequest>) -> ProxyRequest {
    let mut request = if is_new { stored.requested_of_proxy() } else { ProxyRequest::default() };
    for Frontend { port, address } in trace.into_iter().flat_map(traced_frontends) {
        request.listed.extend([Frontend::node_port(port, Family::of(address)), Frontend { port, address }]);
    }
    request
}

fn traced_frontends(trace: &TraceRequest) -> BTreeSet<Frontend> {
    let arriving = trace.arrivals.iter().map(|arrival| &arrival.flow);
    trace.flows.iter().chain(arriving).map(|flow| flow.frontend()).collect()
}

struct Publisher {
    store: Store,
    scanner: Scanner,
    /// `None` when the report has to be read again.
    stored: Option<Stored>,
    /// The request that `answer` is for.
    answered: Option<RequestId>,
    answer: Answer,
    trace: LastTrace,
    flow: LastFlow,
    /// kube-proxy's rules, and when they are to be read and written again though nobody asks.
    heartbeat: Option<(Box<Proxy>, Instant)>,
    peer_routes: Option<Box<PeerRoutes>>,
    written: Option<Written>,
    /// When the report was written, until the watch has shown any sign of life.
    unechoed_write: Option<Instant>,
    sources: Vec<Source>,
}

struct Written {
    significant: Scan,
    resource_version: Option<String>,
}

impl Publisher {
    fn new(store: Store, scanner: Scanner) -> Self {
        Self {
            store,
            scanner,
            stored: None,
            answered: None,
            answer: Answer::default(),
            trace: LastTrace::default(),
            flow: LastFlow::default(),
            heartbeat: None,
            peer_routes: None,
            written: None,
            unechoed_write: None,
            sources: Vec::new(),
        }
    }

    async fn round(&mut self) -> Result<(), Error> {
        let stored = match self.stored.take() {
            Some(stored) => stored,
            None => self.store.get_or_create().await?,
        };
        // Read before the scan begins, so that an answer is never older than its request.
        let (request, requested) = (stored.request_id(), stored.requested_ports());
        let is_new_request = self.answered.as_ref() != Some(&request);
        let (freshness, inspect) =
            if is_new_request { (Freshness::Exact, &requested[..]) } else { (Freshness::Routine, &[][..]) };
        if is_new_request && let Some(flow) = stored.requested_flow() {
            self.flow.answer_once(flow, Instant::now().into_std(), |flow| self.scanner.look_up_flow(flow));
        }
        // A trace stays in the spec when other requests come.
        let trace = stored.requested_trace().filter(|trace| is_new_request && self.trace.begin(trace));
        let plan = ScanPlan { freshness, inspect, clients_only_on: Some(&requested), trace: trace.as_ref() };
        let mut scan = self.scanner.scan_with_plan(plan).await;
        self.trace.keep_in(&mut scan, Instant::now().into_std());
        if is_new_request {
            (self.answer, self.answered) = (Answer::default(), Some(request.clone()));
        }
        self.answer.carry_into(&mut scan);
        // A flow goes stale when its port changes hands. Looking at once saves the controller a request for each pod.
        let changed: Vec<_> = answer::uninspected_udp_ports(&scan).take(MAX_UDP_PORTS).collect();
        if !changed.is_empty() {
            let plan = ScanPlan { freshness: Freshness::Routine, inspect: &changed, trace: None, ..plan };
            scan = self.scanner.scan_with_plan(plan).await;
            self.trace.keep_in(&mut scan, Instant::now().into_std());
            self.answer.carry_into(&mut scan);
        }
        if is_new_request || self.heartbeat.as_ref().is_none_or(|(_, due)| *due <= Instant::now()) {
            let proxy = self.scanner.read_proxy(&scan, &proxy_request(&stored, is_new_request, trace.as_ref()));
            let due = Instant::now() + HEARTBEAT.mul_f64(0.8 + 0.2 * fastrand::f64());
            (self.heartbeat, self.written) = (Some((proxy, due)), None);
        }
        self.log_sources(&scan);

        let significant = status::significant_part(&scan, &requested);
        let is_current = self.written.as_ref().is_some_and(|written| {
            written.significant == significant && written.resource_version == stored.metadata.resource_version
        });
        if is_current {
            self.stored = Some(stored);
            return Ok(());
        }
        scan.proxy = self.heartbeat.as_ref().map(|(proxy, _)| proxy.clone());
        if self.must_read_peer_routes(&significant) {
            self.peer_routes = Some(self.scanner.read_peer_routes(&scan, &stored.requested_ranges()));
        }
        scan.peer_routes = self.peer_routes.clone();
        let mut requested = requested;
        requested.extend(stored.requested_trace().iter().flat_map(traced_frontends).map(|frontend| frontend.port));
        let mut status = status::status(scan, &requested, request.generation, Timestamp::now());
        status.flow = self.flow.current(Instant::now().into_std());
        let before = stored;
        let stored = self.store.write(&before, &status).await?;
        if stored.metadata.resource_version != before.metadata.resource_version {
            self.unechoed_write.get_or_insert_with(Instant::now);
        }
        tracing::debug!(
            generation = request.generation,
            listeners = status.listener_count,
            mappings = status.mapping_count,
            "wrote the report"
        );
        self.written = Some(Written { significant, resource_version: stored.metadata.resource_version.clone() });
        self.stored = Some(stored);
        Ok(())
    }

    /// Other nodes change these routes, so they never cause a write. They are read for a request or a heartbeat, and
    /// when the node's own links or tunnels have changed, as that can take routes away.
    fn must_read_peer_routes(&self, scan: &Scan) -> bool {
        let Some(Written { significant: before, .. }) = &self.written else { return true };
        before.links != scan.links || before.paths.pod_network != scan.paths.pod_network
    }

    /// Returns at `next_round`, or sooner if there is a request to answer or the report is gone.
    async fn wait(&mut self, changes: &mut Changes, next_round: Instant) {
        let earliest = Instant::now() + SHORTEST_PAUSE;
        while let Some(known) = self.stored.as_ref().filter(|stored| Some(stored.request_id()) == self.answered) {
            let change = timeout_at(next_round, changes.next()).await;
            self.unechoed_write.take_if(|_| change.is_ok());
            match change {
                Ok(Some(version)) if version == known.metadata.resource_version => {}
                // The watch may lag behind this agent's own writes, so it only prompts a fresh read. Anything but
                // a request is left to the next round, so that two agents on one node cannot race each other.
                Ok(Some(_)) => self.stored = self.store.get_or_create().await.ok(),
                Ok(None) | Err(_) => return sleep_until(next_round).await,
            }
        }
        sleep_until(earliest).await;
    }

    fn log_sources(&mut self, scan: &Scan) {
        for source in scan.sources.iter().filter(|source| !self.sources.contains(source)) {
            let (name, reason) = (source.name, source.reason.as_deref().unwrap_or_default());
            match source.state {
                SourceState::Failed => tracing::warn!(source = %name, reason, "cannot read a source"),
                SourceState::Absent => tracing::info!(source = %name, reason, "a source is absent"),
                SourceState::Ok => tracing::info!(source = %name, "reading a source"),
            }
        }
        self.sources.clone_from(&scan.sources);
    }
}
