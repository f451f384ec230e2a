//! A follower against a stand-in server on loopback, with watches of a second.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Unread};
use portdrift_connection::Connection;
use serde_json::{Value, json};

use super::*;

const TIMING: Timing = Timing {
    watch: Duration::from_secs(1),
    short_watch: Duration::from_secs(1),
    slack: Duration::from_secs(1),
    proof_lifetime: Duration::from_secs(3),
    longest_backoff: Duration::from_millis(400),
};
const RETRY_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    Down,
    RefusesWatches,
    EndsWatchesAtOnce,
    /// Each watch opens, and ends after this one line.
    SendsOnly(&'static str),
}

/// It has one node, whose UID tells its states apart.
#[derive(Default)]
struct Server {
    fault: Fault,
    version: u64,
    node: Value,
    connections: usize,
    /// The connections before this one lose every packet.
    first_live_connection: usize,
    lists: usize,
    watches: Vec<Instant>,
    refused_while_down: usize,
}

impl Server {
    fn put_node(&mut self, uid: &str, version: u64) {
        self.node = json!({"metadata": {"name": "n1", "uid": uid, "resourceVersion": version.to_string()}});
        self.version = version;
    }

    /// The response to a request, and how long it stays open.
    fn respond(&mut self, request: &str) -> (String, Duration) {
        let whole = |head: &str, body: &str| {
            (format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()), Duration::ZERO)
        };
        let list = |items| json!({"metadata": {"resourceVersion": self.version.to_string()}, "items": items});
        if self.fault == Fault::Down {
            self.refused_while_down += 1;
            return whole("502 Bad Gateway", "");
        }
        if request.contains("fieldSelector") {
            return whole("200 OK", &list(json!([])).to_string());
        }
        if !request.contains("watch=true") {
            self.lists += 1;
            return whole("200 OK", &list(json!([self.node])).to_string());
        }
        self.watches.push(Instant::now());
        match self.fault {
            Fault::RefusesWatches => whole(&format!("429 Busy\r\nRetry-After: {}", RETRY_AFTER.as_secs()), "wait"),
            Fault::EndsWatchesAtOnce => whole("200 OK", ""),
            Fault::SendsOnly(line) => whole("200 OK", &format!("{line}\n")),
            _ => (self.open_watch(request), TIMING.watch),
        }
    }

    fn open_watch(&self, request: &str) -> String {
        let number = |text: &str| text.split([' ', '&']).next().unwrap().parse::<u64>().unwrap();
        let from = number(request.split_once("resourceVersion=").unwrap().1);
        let line = match number(self.node["metadata"]["resourceVersion"].as_str().unwrap()) > from {
            true => json!({"type": "MODIFIED", "object": self.node}),
            false => json!({"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": from.to_string()}}}),
        };
        let line = format!("{line}\n");
        format!("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{line}\r\n", line.len())
    }
}

fn serve(server: &Mutex<Server>, number: usize, mut stream: TcpStream) {
    let is_dead = || number < server.lock().unwrap().first_live_connection;
    let lines = BufReader::new(stream.try_clone().unwrap()).lines().map_while(Result::ok);
    for request in lines.filter(|line| line.starts_with("GET ") && !is_dead()) {
        let (response, open_for) = server.lock().unwrap().respond(&request);
        _ = stream.write_all(response.as_bytes());
        std::thread::sleep(open_for);
        if !open_for.is_zero() && !is_dead() {
            _ = stream.write_all(b"0\r\n\r\n");
        }
    }
}

struct Rig {
    server: Arc<Mutex<Server>>,
    cluster: SharedCluster,
    api: Api,
}

impl Rig {
    /// Returns once the node `first`, of version 100, is in the cache and a watch is open.
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        let connection = Connection::new(config, |config| kube::Client::try_from(config.clone())).unwrap();
        let cluster = Arc::new(Cluster::new(Timestamp::now()).into());
        let rig = Self { server: Arc::default(), cluster, api: Api::new(connection) };
        rig.server().put_node("first", 100);
        let server = rig.server.clone();
        std::thread::spawn(move || {
            for (number, stream) in listener.incoming().flatten().enumerate() {
                let server = server.clone();
                server.lock().unwrap().connections = number + 1;
                std::thread::spawn(move || serve(&server, number, stream));
            }
        });
        let (synced, _) = oneshot::channel();
        tokio::spawn(follow_with(TIMING, rig.api.clone(), ObjectKind::Node, rig.cluster.clone(), synced));
        rig.until("a watch", |_, server| !server.watches.is_empty()).await;
        rig
    }

    fn server(&self) -> MutexGuard<'_, Server> {
        self.server.lock().unwrap()
    }

    fn drop_packets_of_open_connections(&self) {
        let mut server = self.server();
        server.first_live_connection = server.connections;
    }

    async fn until(&self, what: &str, condition: impl Fn(&Cluster, &Server) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !condition(&*self.cluster.read().await, &self.server()) {
            assert!(Instant::now() < deadline, "waited in vain for {what}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    async fn has_gap(&self, words: &str) {
        let says_so = |unread: &Unread| matches!(unread, Unread::Stale(reason) if reason.contains(words));
        self.until(words, |cluster, _| cluster.unread.values().any(says_so)).await;
    }

    async fn is_live_with(&self, uid: &str) {
        self.until(uid, |cluster, _| cluster.unread.is_empty() && cluster.nodes["n1"].uid == uid).await;
    }
}

#[tokio::test]
async fn a_quiet_watch_stays_live_with_no_new_list() {
    let rig = Rig::start().await;
    rig.until("the list's own proof to run out", |_, server| server.watches.len() > 4).await;
    rig.is_live_with("first").await;
    assert_eq!(rig.server().lists, 1);
}

#[tokio::test]
async fn a_watch_whose_packets_are_dropped_is_a_gap_and_is_resumed_on_a_new_connection() {
    let rig = Rig::start().await;
    rig.drop_packets_of_open_connections();
    rig.server().put_node("second", 101);
    rig.has_gap("may be out of date").await;
    rig.is_live_with("second").await;
    assert_eq!(rig.server().lists, 1);
}

#[tokio::test]
async fn a_read_on_a_dead_connection_is_sent_again_on_a_new_one() {
    let rig = Rig::start().await;
    let api = rig.api.clone().with_time_limit(Some(Duration::from_secs(8)));
    // This leaves an idle connection in the pool.
    api.store_version(ObjectKind::Node).await.unwrap();
    rig.drop_packets_of_open_connections();
    assert_eq!(api.store_version(ObjectKind::Node).await.unwrap(), Some(100));
}

#[tokio::test]
async fn a_refused_watch_is_a_gap_and_waits_as_long_as_it_is_told() {
    let rig = Rig::start().await;
    rig.server().fault = Fault::RefusesWatches;
    rig.server().watches.clear();
    rig.has_gap("429").await;
    rig.until("another try", |_, server| server.watches.len() > 1).await;
    let watches = rig.server().watches.clone();
    assert!(watches[1] - watches[0] >= RETRY_AFTER);
    rig.server().fault = Fault::None;
    rig.is_live_with("first").await;
    assert_eq!(rig.server().lists, 1, "a busy server gets no list");
}

#[tokio::test]
async fn watches_that_end_at_once_prove_nothing() {
    let rig = Rig::start().await;
    rig.server().fault = Fault::EndsWatchesAtOnce;
    rig.has_gap("keeps ending early").await;
    rig.server().fault = Fault::None;
    rig.is_live_with("first").await;
}

/// Gives how many lists were made while every watch had only `line`.
async fn lists_while_watches_send(line: &'static str, words_of_gap: &str) -> usize {
    let rig = Rig::start().await;
    rig.server().fault = Fault::SendsOnly(line);
    rig.server().watches.clear();
    rig.has_gap(words_of_gap).await;
    rig.until("more tries", |_, server| server.watches.len() > 2).await;
    rig.server().put_node("second", 101);
    rig.server().fault = Fault::None;
    rig.is_live_with("second").await;
    rig.server().lists - 1
}

#[tokio::test]
async fn a_watch_that_fails_midway_is_a_gap_and_brings_a_new_list_unless_the_server_is_busy() {
    let (expired, failed, garbled, busy) = tokio::join!(
        lists_while_watches_send(r#"{"type": "ERROR", "object": {"code": 410, "message": "too old"}}"#, "too old"),
        lists_while_watches_send(r#"{"type": "ERROR", "object": {"code": 500, "message": "no etcd"}}"#, "no etcd"),
        lists_while_watches_send("<html>", "may be out of date"),
        lists_while_watches_send(r#"{"type": "ERROR", "object": {"code": 429, "message": "busy"}}"#, "busy"),
    );
    assert!(expired >= 2 && failed >= 2 && garbled >= 2, "{expired}, {failed} and {garbled} lists");
    assert_eq!(busy, 0);
}

#[tokio::test]
async fn a_version_that_goes_back_is_a_gap_and_brings_a_new_list() {
    let rig = Rig::start().await;
    rig.server().put_node("restored", 40);
    rig.has_gap("restore of etcd").await;
    rig.is_live_with("restored").await;
}

#[tokio::test]
async fn an_outage_brings_a_new_list_as_a_restored_etcd_may_have_caught_up() {
    let rig = Rig::start().await;
    rig.server().fault = Fault::Down;
    rig.until("two failures", |_, server| server.refused_while_down >= 2).await;
    rig.server().put_node("restored", 40);
    rig.server().version = 200;
    rig.server().fault = Fault::None;
    rig.is_live_with("restored").await;
    assert_eq!(rig.server().lists, 2);
}
