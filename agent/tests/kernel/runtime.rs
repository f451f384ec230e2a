//! CRI-O, served as CRI's `api.proto` describes it. The lab's scenarios cover the real containerd.

use std::{
    convert::Infallible,
    fs,
    os::unix::net::UnixListener,
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
    thread,
};

use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Bytes, Incoming},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use nix::unistd::{Uid, setfsuid};
use portdrift_model::{Port, PortMapping, Sandbox, SourceName, SourceState};
use serde_json::json;

use crate::{
    nftables::{CRIO, nft},
    node::{Node, ip, sh, source},
};

/// In place of a status code: no answer ever comes.
const HANG: u8 = u8::MAX;

/// Answers a method with a message, or with a gRPC status code.
type Handler = fn(&str, &[u8]) -> Result<Vec<u8>, u8>;

/// A length-delimited protobuf field.
fn field(number: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = vec![number << 3 | 2];
    prost::encode_length_delimiter(value.as_ref().len(), &mut encoded).unwrap();
    [&encoded, value.as_ref()].concat()
}

fn crio(method: &str, request: &[u8]) -> Result<Vec<u8>, u8> {
    let pair = |key, value: &str| [field(1, key), field(2, value)].concat();
    let verbose_status_of = |id| [field(1, id), vec![2 << 3, 1]].concat();
    match method {
        "Version" => Ok([field(1, "0.1.0"), field(2, "cri-o"), field(3, "1.33.0")].concat()),
        "ListPodSandbox" if request == field(1, field(2, "")) => {
            Ok(["live", "gone"].map(|id| field(1, field(1, id))).concat())
        }
        "PodSandboxStatus" if request == verbose_status_of("live") => {
            let ports = json!([{"HostPort": 90, "ContainerPort": 53, "Protocol": "UDP", "HostIP": ""}]).to_string();
            let info = json!({"runtimeSpec": {"annotations": {"io.kubernetes.cri-o.PortMappings": ports}}});
            let status = [
                field(2, [field(1, "dns"), field(2, "12-34"), field(3, "shop")].concat()),
                field(5, [field(1, "10.1.0.4"), field(2, field(1, "fd01::4"))].concat()),
                field(8, pair("kubernetes.io/config.source", "file")),
            ];
            Ok([field(1, status.concat()), field(2, pair("info", &info.to_string()))].concat())
        }
        "PodSandboxStatus" => Err(5),
        _ => Err(12),
    }
}

fn listen(node: &Node, path: &str) -> (UnixListener, PathBuf) {
    let path = node.root().join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    (UnixListener::bind(&path).unwrap(), path)
}

/// Serves one connection.
fn serve(listener: UnixListener, handler: Handler) {
    let answer = move |request: Request<Incoming>| async move {
        let method = request.uri().path().strip_prefix("/runtime.v1.RuntimeService/").unwrap().to_owned();
        let outcome = handler(&method, &request.collect().await.unwrap().to_bytes()[5..]);
        if outcome == Err(HANG) {
            std::future::pending::<()>().await;
        }
        let code = u16::from(outcome.as_ref().err().copied().unwrap_or(0));
        let status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code.into())]);
        let framed = outcome.map(|message| [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat());
        let body = Full::<Bytes>::from(framed.unwrap_or_default()).with_trailers(async { Some(Ok(status)) });
        Ok::<_, Infallible>(Response::new(body))
    };
    thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        stream.set_nonblocking(true).unwrap();
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let stream = TokioIo::new(tokio::net::UnixStream::from_std(stream).unwrap());
            http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service_fn(answer)).await.ok();
        });
    });
}

#[test]
#[ignore = "needs root: run tests/run"]
fn crios_sandboxes_are_found_and_matched_with_its_maps() {
    let mut node = Node::new();
    serve(listen(&node, "var/run/crio/crio.sock").0, crio);
    let hash = sh("printf live | openssl dgst -sha256 -binary | base32 | cut -c1-16");
    nft(&format!(
        "{CRIO}add element ip crio-hostports hostports {{ udp . 90 comment \"{}\" : 10.1.0.4 . 53, \
         udp . 91 comment \"STRANGER\" : 10.1.0.5 . 53 }}\n",
        hash.trim()
    ));
    assert_eq!(node.mappings(), ["90/UDP * > 10.1.0.4:53 pod live P0 O0", "91/UDP * > 10.1.0.5:53 pod STRANGER P0 O0"]);
    let scan = node.scan();
    let expected = Sandbox {
        id: "live".into(),
        namespace: "shop".into(),
        name: "dns".into(),
        uid: "12-34".into(),
        is_static: true,
        host_network: false,
        addresses: vec![ip("10.1.0.4"), ip("fd01::4")],
        ports: vec![PortMapping { port: Port::udp(90), address: None, container_port: 53 }],
        termination_grace_seconds: None,
    };
    assert_eq!(scan.sandboxes, [expected]);
    assert_eq!(
        scan.runtime.map(|runtime| [runtime.name, runtime.socket]).unwrap(),
        ["cri-o", "/var/run/crio/crio.sock"]
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_containerd_without_cri_is_no_runtime() {
    let mut node = Node::new();
    serve(listen(&node, "run/containerd/containerd.sock").0, |_, _| Err(12));
    assert_eq!(node.scan().state(SourceName::Runtime), SourceState::Absent);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_hung_runtime_costs_only_its_own_source_until_it_is_back() {
    let mut node = Node::new();
    let (_hung, path) = listen(&node, "var/run/crio/crio.sock");
    let scan = node.scan();
    assert!(source(&scan, SourceName::Runtime).reason.as_ref().unwrap().contains("no answer"), "{scan:?}");
    assert!(scan.state(SourceName::Runtime) == SourceState::Failed && scan.read(SourceName::Sockets));
    fs::remove_file(&path).unwrap();
    serve(UnixListener::bind(path).unwrap(), crio);
    assert_eq!(node.scan().sandboxes.len(), 1);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_grace_period_is_asked_for_until_a_container_shows_it() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let mut node = Node::new();
    serve(listen(&node, "var/run/crio/crio.sock").0, |method, request| {
        if method != "ListContainers" {
            return crio(method, request);
        }
        let annotation = [field(1, "io.kubernetes.pod.terminationGracePeriod"), field(2, "600")].concat();
        match CALLS.fetch_add(1, Ordering::Relaxed) {
            0 => Ok(Vec::new()),
            1 => Err(14),
            _ => Ok(field(1, [field(1, "app"), field(2, "live"), field(9, annotation)].concat())),
        }
    });
    let seen = [(); 4].map(|()| {
        let scan = node.scan();
        assert!(scan.read(SourceName::Runtime), "{:?}", scan.sources);
        (scan.sandboxes[0].termination_grace_seconds, CALLS.load(Ordering::Relaxed))
    });
    assert_eq!(seen, [(None, 1), (None, 2), (Some(600), 3), (Some(600), 3)]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_denied_root_names_the_setting_and_no_socket() {
    let mut node = Node::new();
    // As under AppArmor: the process is root, and every path under the node's root is denied. Only this thread changes.
    sh(&format!("chmod 700 {}", node.root().display()));
    let root = setfsuid(Uid::from_raw(65534));
    let scan = node.scan();
    setfsuid(root);
    for name in [SourceName::Runtime, SourceName::Cni] {
        let reason = source(&scan, name).reason.as_ref().unwrap();
        assert!(reason.contains("agent.appArmorProfile.type to Unconfined") && !reason.contains("k3s"), "{reason}");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_hung_sandbox_costs_only_its_own_details_until_it_answers() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let mut node = Node::new();
    serve(listen(&node, "var/run/crio/crio.sock").0, |method, request| match method {
        "ListPodSandbox" => {
            let metadata = field(2, [field(1, "web"), field(2, "56-78"), field(3, "shop")].concat());
            Ok([field(1, [field(1, "hung"), metadata].concat()), field(1, field(1, "live"))].concat())
        }
        "PodSandboxStatus" if request.starts_with(&field(1, "hung")) => match CALLS.fetch_add(1, Ordering::Relaxed) {
            0 => Err(HANG),
            _ => crio(method, &[field(1, "live"), vec![2 << 3, 1]].concat()),
        },
        _ => crio(method, request),
    });
    let scan = node.scan();
    let listed: Vec<_> = scan.sandboxes.iter().map(|it| (&*it.id, &*it.uid, it.ports.len())).collect();
    assert_eq!(listed, [("hung", "56-78", 0), ("live", "12-34", 1)]);
    assert_eq!(scan.unread_part(SourceName::Runtime).unwrap().sandboxes, ["hung"]);
    // The missing ports must not be taken for none.
    let entry = source(&scan, SourceName::Runtime);
    assert!(entry.state == SourceState::Failed && entry.reason.as_ref().unwrap().contains("shop/web: no answer"));
    let scan = node.scan();
    assert!(scan.read(SourceName::Runtime) && scan.sandboxes[0].ports.len() == 1, "{scan:?}");
}
