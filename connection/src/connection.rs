//! Sends each request through the pool, unless the server has asked to wait with it.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use http::{Request, Response, StatusCode};
use jiff::Timestamp;
use kube::{Client, Config, client::Body, core::Status};
use tower::BoxError;

use crate::{
    holds::{Holds, RequestKey, refusal_of},
    pool::Pool,
};

/// A client of the API server that can be told to give up its open connections.
#[derive(Clone)]
pub struct Connection {
    client: Client,
    state: SharedState,
}

struct State {
    pool: Pool,
    holds: Holds,
}

#[derive(Clone)]
struct SharedState(Arc<Mutex<State>>);

impl Connection {
    /// `make_client` is called now, and again whenever the open connections are given up.
    pub fn new<E: Into<BoxError>>(
        mut config: Config,
        make_client: impl Fn(&Config) -> Result<Client, E> + Send + 'static,
    ) -> Result<Self, E> {
        // kube would repeat a 429, 503 or 504 up to 15 times inside one call, for minutes and unseen by the caller.
        config.default_retry = false;
        let namespace = config.default_namespace.clone();
        let first = make_client(&config)?;
        let pool = Pool::new(config, first, Box::new(move |config| make_client(config).map_err(Into::into)));
        let state = SharedState(Arc::new(Mutex::new(State { pool, holds: Holds::default() })));
        let sender = state.clone();
        let service = tower::service_fn(move |request| sender.clone().send(request));
        Ok(Self { client: Client::new(service, namespace), state })
    }

    /// The client for all calls. It stays valid when the connections behind it are replaced.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// Says that a request which began then has gone silent. Later requests get new connections.
    pub fn abandon(&self, request_began: Instant) {
        self.state.lock().pool.abandon(request_began);
    }

    pub(crate) fn set_endpoints(&self, endpoints: Vec<SocketAddr>) {
        self.state.lock().pool.set_endpoints(endpoints);
    }
}

impl SharedState {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn send(self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (key, began) = (RequestKey::of(&request), Instant::now());
        if let Some(refusal) = self.lock().holds.refusal(&key, began) {
            return response_of(&refusal);
        }
        let client = self.lock().pool.client(began)?;
        let response = client.send(request).await.inspect_err(|_| {
            // hyper drops a connection that fails, so a new client helps only if it calls another address.
            let pool = &mut self.lock().pool;
            if pool.has_endpoints() {
                pool.abandon(began);
            }
        })?;
        if response.status() != StatusCode::TOO_MANY_REQUESTS && !response.status().is_server_error() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let refusal = refusal_of(&head, &body.collect_bytes().await?, Timestamp::now());
        self.lock().holds.record(key, &refusal, Instant::now());
        response_of(&refusal)
    }
}

fn response_of(refusal: &Status) -> Result<Response<Body>, BoxError> {
    Ok(Response::builder().status(refusal.code).body(serde_json::to_vec(refusal)?.into())?)
}
