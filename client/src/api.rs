//! Calls to the API server. Each has a time limit, and each failure names what was being done.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::AsyncBufRead;
use http::{Method, Request};
use jiff::Timestamp;
use kube::api::{ListParams, LogParams, WatchParams};
use portdrift_cluster::{
    Cluster, LogQuery,
    object::{Object, ObjectKind},
};
use portdrift_connection::Connection;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use tokio::time::{Instant, timeout};

use crate::{
    Collection, Error,
    call::{Call, call},
};

const TIME_LIMIT: Duration = Duration::from_secs(20);

/// An API server under load takes long over a page, and gives up by itself after a minute.
const PAGE_TIME_LIMIT: Duration = Duration::from_secs(90);

/// A page is held whole while it is parsed, so this bounds the memory of a list.
const PAGE_SIZE: u32 = 250;

/// When the API server last failed a read or came back, and why it fails now.
type Outage = (Option<Timestamp>, Option<String>);

/// A client of the API server.
#[derive(Clone)]
pub struct Api {
    connection: Connection,
    outage: Arc<Mutex<Outage>>,
    errors: Arc<AtomicU64>,
    time_limit: Option<Duration>,
}

/// A part of a list.
pub(crate) struct Page<T = Object> {
    pub objects: Vec<T>,
    /// The resource version of the whole list.
    pub version: Option<u64>,
    /// Asks for the next page.
    pub next: Option<String>,
}

impl Api {
    /// Wraps a configured connection.
    pub fn new(connection: Connection) -> Self {
        Self { connection, outage: Arc::default(), errors: Arc::default(), time_limit: None }
    }

    /// Replaces the time limit of every call but a watch. `None` keeps each call's own.
    pub fn with_time_limit(self, time_limit: Option<Duration>) -> Self {
        Self { time_limit, ..self }
    }

    /// The client inside, for libraries that make their own calls.
    pub fn client(&self) -> kube::Client {
        self.connection.client().clone()
    }

    /// Says that a request which began then has gone silent, so that no open connection is used again.
    pub(crate) fn abandon(&self, request_began: Instant) {
        self.connection.abandon(request_began.into_std());
    }

    /// The namespace of the kubeconfig's context, or of the pod.
    pub fn default_namespace(&self) -> &str {
        self.connection.client().default_namespace()
    }

    /// How many calls have failed, apart from conflicts and missing objects.
    pub fn error_count(&self) -> u64 {
        self.errors.load(Ordering::Relaxed)
    }

    /// Counts a failed call.
    pub fn count_error(&self) {
        self.errors.fetch_add(1, Ordering::Relaxed);
    }

    /// Tells `cluster` whether the API server answers reads.
    pub fn note_outage(&self, cluster: &mut Cluster) {
        (cluster.last_outage, cluster.outage) = self.outage.lock().unwrap_or_else(PoisonError::into_inner).clone();
    }

    /// Takes the result of a small read. A write also fails over a broken webhook, and a list when it is large.
    pub(crate) fn record_outage(&self, error: Option<&Error>) {
        let failure = error.filter(|error| error.code().is_none_or(|code| code == 429 || code >= 500));
        let mut outage = self.outage.lock().unwrap_or_else(PoisonError::into_inner);
        if failure.is_some() || outage.1.is_some() {
            *outage = (Some(Timestamp::now()), failure.map(ToString::to_string));
        }
    }

    pub(crate) async fn version(&self) -> Result<String, Error> {
        let version: Value = self.json("read the server's version", Method::GET, "/version", None).await?;
        Ok(version["gitVersion"].as_str().unwrap_or_default().to_owned())
    }

    /// Every API group with its resources. The server answers from its own cache, even if an extension server is down.
    pub(crate) async fn discover<T: DeserializeOwned>(&self) -> Result<T, Error> {
        const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
        let action = "list the API's kinds";
        let request = Request::get("/apis").header(http::header::ACCEPT, AGGREGATED).body(Vec::new());
        let text = self.call(action, TIME_LIMIT, request.map_err(kube::Error::HttpError)).await?;
        serde_json::from_str(&text).map_err(|cause| Error::Garbled { action: action.to_owned(), cause })
    }

    /// `None` when there is no such object.
    pub async fn get<T: DeserializeOwned>(&self, from: &Collection, name: &str) -> Result<Option<T>, Error> {
        match self.json(&from.action("get"), Method::GET, &format!("{}/{name}", from.path()), None).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    /// The last `lines` of a container's log.
    pub(crate) async fn log_tail(&self, query: &LogQuery, lines: i64, limit: Duration) -> Result<String, Error> {
        const MOST_BYTES: i64 = 256 * 1024;
        let params = LogParams {
            container: Some(query.container.clone()),
            previous: query.is_previous,
            tail_lines: Some(lines),
            limit_bytes: Some(MOST_BYTES),
            ..LogParams::default()
        };
        let pods = Collection::of(ObjectKind::Pod).within(&query.pod.namespace);
        let request = kube::core::Request::new(pods.path()).logs(&query.pod.name, &params);
        let action = Collection::new("v1", "pods/log").within(&query.pod.namespace).action("get");
        self.call(&action, limit, request.map_err(kube::Error::BuildRequest)).await
    }

    /// Gives the object as it was stored.
    pub async fn create(&self, into: &Collection, object: &Value) -> Result<Value, Error> {
        self.json(&into.action("create"), Method::POST, &into.path(), Some(object)).await
    }

    /// Applies a JSON merge patch, and gives the result.
    pub async fn merge<T: DeserializeOwned>(&self, within: &Collection, name: &str, patch: &Value) -> Result<T, Error> {
        self.json(&within.action("patch"), Method::PATCH, &format!("{}/{name}", within.path()), Some(patch)).await
    }

    /// Applies a strategic merge patch, which adds to a list where a JSON merge patch would replace it.
    pub(crate) async fn merge_lists(&self, within: &Collection, name: &str, patch: &Value) -> Result<(), Error> {
        let request = Request::patch(format!("{}/{name}", within.path()))
            .header(http::header::CONTENT_TYPE, "application/strategic-merge-patch+json")
            .body(patch.to_string().into_bytes());
        self.call(&within.action("patch"), TIME_LIMIT, request.map_err(kube::Error::HttpError)).await.map(drop)
    }

    pub(crate) async fn delete(&self, from: &Collection, name: &str) -> Result<Value, Error> {
        let options = serde_json::json!({"propagationPolicy": "Background"});
        self.json(&from.action("delete"), Method::DELETE, &format!("{}/{name}", from.path()), Some(&options)).await
    }

    /// The version that the store of `kind` has reached. Each kind may have an etcd of its own.
    pub(crate) async fn store_version(&self, kind: ObjectKind) -> Result<Option<u64>, Error> {
        // A list by name reads one key, however many objects there are. It has a version even when it is empty.
        let from = Collection::of(kind).within(if kind.is_namespaced() { "default" } else { "" });
        let path = format!("{}?fieldSelector=metadata.name%3Dportdrift-version-check", from.path());
        let list: Value = self.json(&from.action("list"), Method::GET, &path, None).await?;
        Ok(list["metadata"]["resourceVersion"].as_str().and_then(|version| version.parse().ok()))
    }

    /// Opens a watch that the server is to end after `length`, and gives its body.
    pub(crate) async fn watch(
        &self,
        from: &Collection,
        version: u64,
        length: Duration,
    ) -> Result<impl AsyncBufRead + use<>, Error> {
        let (action, began) = (from.action("watch"), Instant::now());
        let query = WatchParams::default().timeout(length.as_secs() as u32);
        let request = kube::core::Request::new(from.path()).watch(&query, &version.to_string());
        let open = async { self.connection.client().request_stream(request.map_err(kube::Error::BuildRequest)?).await };
        let opened = match timeout(TIME_LIMIT, open).await {
            Ok(opened) => opened.map_err(|error| Error::of(&action, error)),
            Err(_) => {
                self.abandon(began);
                Err(Error::TimedOut { action, waited: TIME_LIMIT })
            }
        };
        opened.inspect_err(|_| self.count_error())
    }

    pub(crate) async fn list_page(
        &self,
        kind: ObjectKind,
        from: &Collection,
        selector: &ListParams,
        continue_token: Option<String>,
    ) -> Result<Page, Error> {
        self.list_page_with(|raw| Object::parse(kind, raw), from, selector, continue_token).await
    }

    pub(crate) async fn list_page_with<T>(
        &self,
        parse: impl Fn(&RawValue) -> serde_json::Result<T>,
        from: &Collection,
        selector: &ListParams,
        continue_token: Option<String>,
    ) -> Result<Page<T>, Error> {
        #[derive(Deserialize)]
        struct List<'a> {
            metadata: kube::core::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }
        let action = from.action("list");
        let garbled = |cause| Error::Garbled { action: action.clone(), cause };
        let query = ListParams { continue_token, ..selector.clone() }.limit(selector.limit.unwrap_or(PAGE_SIZE));
        let request = kube::core::Request::new(from.path()).list(&query).map_err(kube::Error::BuildRequest);
        let text = self.call(&action, PAGE_TIME_LIMIT, request).await?;
        let List { metadata, items } = serde_json::from_str(&text).map_err(garbled)?;
        let objects = items.into_iter().flatten().map(parse).collect::<Result<_, _>>();
        Ok(Page {
            objects: objects.map_err(garbled)?,
            version: metadata.resource_version.and_then(|version| version.parse().ok()),
            next: metadata.continue_.filter(|token| !token.is_empty()),
        })
    }

    async fn json<T: DeserializeOwned>(
        &self,
        action: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<T, Error> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header(http::header::CONTENT_TYPE, content_type);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default());
        let text = self.call(action, TIME_LIMIT, request.map_err(kube::Error::HttpError)).await?;
        serde_json::from_str(&text).map_err(|cause| Error::Garbled { action: action.to_owned(), cause })
    }

    async fn call(&self, action: &str, limit: Duration, request: kube::Result<Call>) -> Result<String, Error> {
        let request = request.map_err(|error| Error::of(action, error))?;
        let result = call(&self.connection, action, self.time_limit.unwrap_or(limit), &request).await;
        if result.as_ref().is_err_and(|error| !matches!(error.code(), Some(404 | 409))) {
            self.count_error();
        }
        result
    }
}
