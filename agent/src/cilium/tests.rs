use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::net::UnixListener,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use portdrift_model::PortMapping;
use tempfile::TempDir;

use super::*;

const HOST_PORT: &str = r#"{"spec": {"frontend-address": {"ip": "0.0.0.0", "port": 80, "protocol": "TCP"},
    "flags": {"type": "HostPort", "name": "web:host-port:80:12-34", "namespace": "shop"}}}"#;

/// A node whose Cilium answers with `body` after 100 ms, and the count of its requests.
fn serve(body: String) -> (TempDir, Arc<AtomicUsize>) {
    let (root, requests) = (tempfile::tempdir().unwrap(), Arc::new(AtomicUsize::new(0)));
    fs::create_dir_all(root.path().join("var/run/cilium")).unwrap();
    let (listener, count) = (UnixListener::bind(root.path().join(&SOCKET[1..])).unwrap(), requests.clone());
    thread::spawn(move || {
        for stream in listener.incoming().map(Result::unwrap) {
            BufReader::new(&stream).lines().map(Result::unwrap).find(String::is_empty);
            count.fetch_add(1, Ordering::Relaxed);
            thread::sleep(Duration::from_millis(100));
            write!(&stream, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{body}").ok();
        }
    });
    (root, requests)
}

async fn read(cilium: &mut Cilium, root: &TempDir, freshness: Freshness) -> SourceResult<Vec<Mapping>> {
    let links = [Link { name: "cilium_host".into(), ..Link::default() }];
    cilium.read(&Host::new(root.path().into()), &links, freshness).await.map(|found| found.mappings)
}

#[tokio::test]
async fn ten_thousand_frontends_are_read_and_not_again_in_the_next_scan() {
    let backend = r#"{"ip": "10.1.0.2", "port": 8080, "protocol": "TCP", "state": "active", "weight": 100,
        "nodeName": "ip-10-20-30-40.eu-central-1.compute.internal", "zone": "eu-central-1a"}"#;
    let spec = format!(
        r#"{{"frontend-address": {{"ip": "10.96.0.7", "port": 80, "protocol": "TCP", "scope": "external"}},
        "flags": {{"type": "ClusterIP", "name": "web", "namespace": "shop"}}, "backend-addresses": [{}]}}"#,
        [backend; 4].join(",")
    );
    let service = format!(r#"{{"spec": {spec}, "status": {{"realized": {spec}}}}},"#);
    let body = format!("[{}{HOST_PORT}]", service.repeat(10_000));
    assert!(body.len() > 16 << 20);
    let ((root, requests), mut cilium) = (serve(body), Cilium::default());
    for _ in 0..2 {
        let mappings = read(&mut cilium, &root, Freshness::Routine).await.unwrap();
        assert_eq!(mappings.iter().map(|mapping| mapping.port).collect::<Vec<_>>(), [Port::tcp(80)]);
    }
    assert_eq!(requests.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_table_that_is_cut_short_fails_and_is_fetched_again_only_on_request() {
    let ((root, requests), mut cilium) = (serve(format!("[{HOST_PORT},")), Cilium::default());
    for (freshness, expected) in [(Freshness::Routine, 1), (Freshness::Routine, 1), (Freshness::Exact, 2)] {
        assert!(matches!(read(&mut cilium, &root, freshness).await, Err(SourceError::Failed(_))));
        assert_eq!(requests.load(Ordering::Relaxed), expected);
    }
}

#[tokio::test]
async fn a_wildcard_is_narrowed_only_for_the_sandbox_that_asked_for_loopback() {
    let (root, _) = serve(format!("[{HOST_PORT}]"));
    let listed = read(&mut Cilium::default(), &root, Freshness::Exact).await.unwrap();
    for (uid, host_ip, expected) in [
        ("12-34", "127.0.0.1", ("127.0.0.1", false)),
        ("12-34", "0.0.0.0", ("0.0.0.0", true)),
        ("12-34", "::1", ("0.0.0.0", true)),
        ("56-78", "127.0.0.1", ("0.0.0.0", true)),
    ] {
        let ports = vec![PortMapping { port: Port::tcp(80), address: host_ip.parse().ok(), container_port: 80 }];
        let sandbox =
            Sandbox { namespace: "shop".into(), name: "web".into(), uid: uid.into(), ports, ..Sandbox::default() };
        let mut mappings = listed.clone();
        narrow_to_loopback(&mut mappings, &[sandbox]);
        assert_eq!((&*mappings[0].address.to_string(), mappings[0].prerouting.is_some()), expected);
        assert!(mappings[0].output.is_some() && mappings[0].covers([127, 0, 0, 1].into()));
    }
}
