//! Calls to the API server. Each has a time limit, and each failure names what was being done.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures::AsyncBufRead;
use http::Method;
use jiff::Timestamp;
use portdrift_audit::object::{Object, ObjectKind};
use prometheus::IntCounter;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

const TIME_LIMIT: Duration = Duration::from_secs(20);

/// A page is held whole while it is parsed, so this bounds the memory of a list.
const PAGE_SIZE: usize = 250;

/// A failed call.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("permission to {action} is missing ({message}); grant it with RBAC, or use another identity")]
    Forbidden { action: String, message: String },
    #[error("the API server does not accept the credentials; log in again, or check the kubeconfig")]
    Unauthorized,
    #[error("cannot {action}: {message}")]
    Refused { action: String, code: u16, message: String },
    #[error("cannot {action}: {cause}; check that the API server is up and that its address and certificate are right")]
    Unreachable { action: String, cause: String },
    #[error("cannot {action}: the answer is not understood: {cause}")]
    Garbled { action: String, cause: serde_json::Error },
}

impl Error {
    /// The HTTP status, where there was an answer.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Forbidden { .. } => Some(403),
            Self::Unauthorized => Some(401),
            Self::Refused { code, .. } => Some(*code),
            Self::Unreachable { .. } | Self::Garbled { .. } => None,
        }
    }
}

/// A collection of objects, in one namespace or in all.
#[derive(Clone, Debug)]
pub(crate) struct Collection {
    group_version: &'static str,
    plural: &'static str,
    namespace: Option<String>,
}

impl Collection {
    pub fn new(group_version: &'static str, plural: &'static str) -> Self {
        Self { group_version, plural, namespace: None }
    }

    pub fn of(kind: ObjectKind) -> Self {
        match kind {
            ObjectKind::Node => Self::new("v1", "nodes"),
            ObjectKind::Namespace => Self::new("v1", "namespaces"),
            ObjectKind::Service => Self::new("v1", "services"),
            ObjectKind::Pod => Self::new("v1", "pods"),
            ObjectKind::Deployment => Self::new("apps/v1", "deployments"),
            ObjectKind::DaemonSet => Self::new("apps/v1", "daemonsets"),
            ObjectKind::PortReport => Self::new(portdrift_model::API_VERSION, "portreports"),
        }
    }

    pub fn leases(namespace: &str) -> Self {
        Self::new("coordination.k8s.io/v1", "leases").within(namespace)
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    fn path(&self) -> String {
        let root = if self.group_version == "v1" { "api" } else { "apis" };
        let namespace = self.namespace.as_ref().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        format!("/{root}/{}{namespace}/{}", self.group_version, self.plural)
    }

    /// As RBAC names it, such as `list deployments.apps in all namespaces`.
    fn action(&self, verb: &str) -> String {
        let group = self.group_version.split_once('/').map(|(group, _)| format!(".{group}")).unwrap_or_default();
        let place = self
            .namespace
            .as_ref()
            .map_or_else(|| "cluster-wide".to_owned(), |name| format!("in the namespace {name}"));
        format!("{verb} {}{group} {place}", self.plural)
    }
}

/// When the API server last failed to serve, and whether it has served since.
#[derive(Clone, Debug, Default)]
pub(crate) struct Outage {
    pub last: Option<Timestamp>,
    pub ongoing: Option<String>,
}

/// A client of the API server.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    outage: Arc<Mutex<Outage>>,
    errors: Option<IntCounter>,
}

impl Api {
    /// Wraps a configured client.
    pub fn new(client: kube::Client) -> Self {
        Self { client, outage: Arc::default(), errors: None }
    }

    pub(crate) fn counting_errors(self, errors: IntCounter) -> Self {
        Self { errors: Some(errors), ..self }
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    pub(crate) fn outage(&self) -> Outage {
        self.outage.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) async fn version(&self) -> Result<String, Error> {
        let version: Value = self.json("read the server's version", Method::GET, "/version", None).await?;
        Ok(version["gitVersion"].as_str().unwrap_or_default().to_owned())
    }

    /// `None` when there is no such object.
    pub(crate) async fn get<T: DeserializeOwned>(&self, from: &Collection, name: &str) -> Result<Option<T>, Error> {
        match self.json(&from.action("get"), Method::GET, &format!("{}/{name}", from.path()), None).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub(crate) async fn get_object(&self, kind: ObjectKind, name: &str) -> Result<Option<Object>, Error> {
        let from = Collection::of(kind);
        let found: Option<Box<RawValue>> = self.get(&from, name).await?;
        found
            .map(|raw| Object::parse(kind, &*raw))
            .transpose()
            .map_err(|cause| Error::Garbled { action: from.action("get"), cause })
    }

    pub(crate) async fn create(&self, into: &Collection, object: &Value) -> Result<Value, Error> {
        self.json(&into.action("create"), Method::POST, &into.path(), Some(object)).await
    }

    pub(crate) async fn replace(&self, within: &Collection, name: &str, object: &Value) -> Result<Value, Error> {
        self.json(&within.action("update"), Method::PUT, &format!("{}/{name}", within.path()), Some(object)).await
    }

    pub(crate) async fn merge(&self, within: &Collection, name: &str, patch: &Value) -> Result<Value, Error> {
        self.json(&within.action("patch"), Method::PATCH, &format!("{}/{name}", within.path()), Some(patch)).await
    }

    pub(crate) async fn delete(&self, from: &Collection, name: &str) -> Result<Value, Error> {
        let options = serde_json::json!({"propagationPolicy": "Background"});
        self.json(&from.action("delete"), Method::DELETE, &format!("{}/{name}", from.path()), Some(&options)).await
    }

    /// Hands over the objects page by page, and gives the list's resource version.
    pub(crate) async fn list(
        &self,
        kind: ObjectKind,
        from: &Collection,
        field_selector: Option<&str>,
        mut take: impl Sink,
    ) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: kube::core::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let action = from.action("list");
        let garbled = |cause| Error::Garbled { action: action.clone(), cause };
        let mut query = kube::api::ListParams::default().limit(PAGE_SIZE as u32);
        query.field_selector = field_selector.map(str::to_owned);
        loop {
            let request = kube::core::Request::new(from.path()).list(&query).map_err(kube::Error::BuildRequest);
            let text = self.read(&action, async { self.client.request_text(request?).await }).await?;
            let page: Page<'_> = serde_json::from_str(&text).map_err(garbled)?;
            let objects =
                page.items.into_iter().flatten().map(|raw| Object::parse(kind, raw)).collect::<Result<_, _>>();
            take.take(objects.map_err(garbled)?).await;
            query.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if query.continue_token.is_none() {
                return Ok(page.metadata.resource_version.unwrap_or_default());
            }
        }
    }

    /// The lines of a watch that goes on from `version`.
    pub(crate) async fn watch(&self, from: &Collection, version: &str) -> Result<impl AsyncBufRead + use<>, Error> {
        let request = kube::core::Request::new(from.path()).watch(&kube::api::WatchParams::default(), version);
        self.read(&from.action("watch"), async {
            self.client.request_stream(request.map_err(kube::Error::BuildRequest)?).await
        })
        .await
    }

    async fn json<T: DeserializeOwned>(
        &self,
        action: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Error> {
        let is_read = method == Method::GET;
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request =
            http::Request::builder().method(method).uri(path).header(http::header::CONTENT_TYPE, content_type);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        let answer = async { self.client.request_text(request.map_err(kube::Error::HttpError)?).await };
        let text = if is_read { self.read(action, answer).await } else { self.call(action, answer).await }?;
        serde_json::from_str(&text).map_err(|cause| Error::Garbled { action: action.to_owned(), cause })
    }

    /// Only a read can show an outage. A write also fails over a broken admission webhook, which may stay for days.
    async fn read<T>(&self, action: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        let result = self.call(action, request).await;
        let failure = result.as_ref().err().filter(|error| error.code().is_none_or(|code| code >= 500));
        let mut outage = self.outage.lock().unwrap_or_else(PoisonError::into_inner);
        if failure.is_some() || outage.ongoing.is_some() {
            *outage = Outage { last: Some(Timestamp::now()), ongoing: failure.map(ToString::to_string) };
        }
        result
    }

    async fn call<T>(&self, action: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
        let action = action.to_owned();
        let result = match tokio::time::timeout(TIME_LIMIT, request).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) => Err(match status.code {
                401 => Error::Unauthorized,
                403 => Error::Forbidden { action, message: status.message },
                code => Error::Refused { action, code, message: status.message },
            }),
            Ok(Err(error)) => Err(Error::Unreachable { action, cause: root_cause(&error) }),
            Err(_) => Err(Error::Unreachable { action, cause: format!("no answer within {TIME_LIMIT:?}") }),
        };
        if let (Err(error), Some(errors)) = (&result, &self.errors)
            && !matches!(error.code(), Some(404 | 409))
        {
            errors.inc();
        }
        result
    }
}

/// Takes the pages of a list.
pub(crate) trait Sink: Send {
    fn take(&mut self, page: Vec<Object>) -> impl Future<Output = ()> + Send;
}

impl<F: FnMut(Object) + Send> Sink for F {
    async fn take(&mut self, page: Vec<Object>) {
        page.into_iter().for_each(self);
    }
}

/// The layers above it only say that a request failed.
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
