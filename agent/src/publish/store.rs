//! The agent's calls to the API server. Each has a deadline.

use std::time::{Duration, Instant};

use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Resource,
    api::{ObjectMeta, PostParams},
};
use portdrift_connection::Connection;
use portdrift_model::{
    Port, PortReport, PortReportSpec, PortReportStatus, Protocol, ProxyRequest, TraceRequest, handshake::FlowRequest,
};
use serde::Deserialize;
use serde_json::json;

use super::changes::{Changes, changes};
use crate::Error;

const TIMEOUT: Duration = Duration::from_secs(15);
/// Each inspected port costs a walk through the kernel's connections, of which UDP has few.
const MAX_REQUESTED_PORTS: usize = 512;
pub const MAX_UDP_PORTS: usize = 8192;

/// The report as the API server has it. Its status is skipped, so that no status can keep it from being replaced.
#[derive(Clone, Debug, Deserialize)]
pub struct Stored {
    pub metadata: ObjectMeta,
    #[serde(default)]
    spec: serde_json::Value,
}

/// Identifies a scan request, even if the report was created again or a restore of etcd took its generation back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestId {
    uid: Option<String>,
    pub generation: i64,
    nonce: serde_json::Value,
}

impl Stored {
    pub fn request_id(&self) -> RequestId {
        RequestId {
            uid: self.metadata.uid.clone(),
            generation: self.metadata.generation.unwrap_or(0),
            nonce: self.spec["scanRequest"]["nonce"].clone(),
        }
    }

    pub fn requested_trace(&self) -> Option<TraceRequest> {
        TraceRequest::deserialize(&self.spec["scanRequest"]["trace"]).ok()
    }

    pub fn requested_flow(&self) -> Option<FlowRequest> {
        FlowRequest::deserialize(&self.spec["scanRequest"]["flow"]).ok()
    }

    /// The ports in question, without any that this release cannot read.
    pub fn requested_ports(&self) -> Vec<Port> {
        let ports = self.spec["scanRequest"]["ports"].as_array().into_iter().flatten();
        let (udp, others): (Vec<_>, Vec<_>) =
            ports.filter_map(|port| Port::deserialize(port).ok()).partition(|port| port.protocol == Protocol::Udp);
        others.into_iter().take(MAX_REQUESTED_PORTS).chain(udp.into_iter().take(MAX_UDP_PORTS)).collect()
    }

    pub fn requested_ranges(&self) -> Vec<IpNet> {
        Vec::deserialize(&self.spec["scanRequest"]["ranges"]).unwrap_or_default()
    }

    pub fn requested_of_proxy(&self) -> ProxyRequest {
        ProxyRequest::deserialize(&self.spec["scanRequest"]["proxy"]).unwrap_or_default()
    }
}

/// One node's report.
pub struct Store {
    connection: Connection,
    node: String,
    requests: kube::core::Request,
}

impl Store {
    pub fn new(connection: Connection, node: String) -> Self {
        Self { connection, node, requests: kube::core::Request::new(PortReport::url_path(&(), None)) }
    }

    /// Starts a new watch on the report.
    pub fn changes(&self) -> Changes {
        changes(self.connection.clone(), &self.node)
    }

    /// Reads the report, and creates it if there is none.
    pub async fn get_or_create(&self) -> Result<Stored, Error> {
        match self.send("read the PortReport", self.requests.get(&self.node, &Default::default())).await {
            Err(error) if error.status().is_some_and(|status| status.code == 404) => self.create().await,
            stored => stored,
        }
    }

    /// The Node owns the report, so the garbage collector removes that of a Node that is deleted or created again.
    async fn create(&self) -> Result<Stored, Error> {
        let nodes = Api::<Node>::all(self.connection.client().clone());
        let node = self.in_time("read the Node that --node names", nodes.get_metadata(&self.node)).await?;
        let mut report = PortReport::new(&self.node, PortReportSpec::default());
        report.metadata.owner_references = node.owner_ref(&()).map(|owner| vec![owner]);
        let body = json!(report).to_string().into_bytes();
        self.send("create the PortReport (is its CRD installed?)", self.requests.create(&PostParams::default(), body))
            .await
    }

    /// Replaces the status of the report `stored`. A request that came in meanwhile is no conflict: it shows in the
    /// answer's generation.
    pub async fn write(&self, stored: &Stored, status: &PortReportStatus) -> Result<Stored, Error> {
        let body = || -> serde_json::Result<_> {
            let same_report = json!({"op": "test", "path": "/metadata/uid", "value": stored.metadata.uid});
            Ok(format!(r#"[{same_report},{{"op":"add","path":"/status","value":{}}}]"#, serde_json::to_string(status)?))
        };
        let request = body().map_err(kube::core::request::Error::SerializeBody).and_then(|body| {
            http::Request::patch(format!("{}/{}/status", self.requests.url_path, self.node))
                .header("content-type", "application/json-patch+json")
                .body(body.into_bytes())
                .map_err(kube::core::request::Error::BuildRequest)
        });
        self.send("write the PortReport's status", request).await
    }

    async fn send(&self, step: &'static str, request: Built) -> Result<Stored, Error> {
        let call = async { self.connection.client().request(request.map_err(kube::Error::BuildRequest)?).await };
        self.in_time(step, call).await
    }

    async fn in_time<T>(&self, step: &'static str, call: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        let began = Instant::now();
        let Ok(answer) = tokio::time::timeout(TIMEOUT, call).await else {
            self.connection.abandon(began);
            return Err(Error::Timeout { step, waited: TIMEOUT });
        };
        answer.map_err(|cause| Error::Request { step, cause: Box::new(cause) })
    }
}

type Built = Result<http::Request<Vec<u8>>, kube::core::request::Error>;
