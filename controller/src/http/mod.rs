//! The two HTTP servers, with limits on time, size and concurrency.

mod access;
mod lists;
mod names;
mod openapi;
mod params;
mod ports;
mod reading;
mod routes;
mod sending;
mod surveys;
mod why;

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use axum::Router;
use hyper::{
    Request,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    task::JoinSet,
};

use self::access::Caller;
pub(crate) use self::surveys::keep_index_fresh;
use crate::{Error, context::Context};

const MOST_CONNECTIONS: u32 = 256;
/// For a request's line and headers. No route reads a body.
const MOST_HEAD_BYTES: usize = 16 * 1024;
/// This also closes a connection that is idle.
const HEAD_TIME: Duration = Duration::from_secs(10);
/// After this a connection finishes its request and is closed, and one that does not read is dropped.
const CONNECTION_TIME: Duration = Duration::from_secs(60);

/// Starts both servers. They finish their requests and end when `stopping` closes.
pub(crate) async fn serve(context: &Context, stopping: watch::Receiver<()>) -> Result<JoinSet<()>, Error> {
    let http = listen(context.settings.http_address, 8080, "--http-address").await?;
    let metrics = listen(context.settings.metrics_address, 9090, "--metrics-address").await?;
    let mut servers = JoinSet::new();
    let guarded = access::guard(routes::public(context.clone()), context.clone());
    servers.spawn(accept(http, guarded, stopping.clone()));
    servers.spawn(accept(metrics, routes::operational(context.clone()), stopping));
    Ok(servers)
}

async fn listen(chosen: Option<SocketAddr>, port: u16, flag: &'static str) -> Result<TcpListener, Error> {
    // `::` takes both families, and fails only on a machine without IPv6.
    let defaults = [SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)), SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))];
    let addresses = if chosen.is_some() { chosen.as_slice() } else { &defaults[..] };
    let listener =
        TcpListener::bind(addresses).await.map_err(|cause| Error::Listen { address: addresses[0], flag, cause })?;
    tracing::info!(address = listener.local_addr().ok().map(tracing::field::display), flag, "listening");
    Ok(listener)
}

async fn accept(listener: TcpListener, routes: Router, mut stopping: watch::Receiver<()>) {
    let slots = Arc::new(Semaphore::new(MOST_CONNECTIONS as usize));
    loop {
        let next = async { (Arc::clone(&slots).acquire_owned().await, listener.accept().await) };
        let (slot, accepted) = tokio::select! {
            next = next => next,
            _ = stopping.changed() => break,
        };
        let Ok((stream, source)) = accepted else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(destination) = stream.local_addr() else { continue };
        let caller = Caller::new(source.ip(), destination.ip());
        let (routes, mut stopping) = (TowerToHyperService::new(routes.clone()), stopping.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(caller);
            routes.call(request)
        });
        tokio::spawn(async move {
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MOST_HEAD_BYTES);
            let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(stream), service));
            tokio::select! {
                _ = &mut connection => return,
                _ = tokio::time::timeout(CONNECTION_TIME, stopping.changed()) => connection.as_mut().graceful_shutdown(),
            }
            _ = tokio::time::timeout(HEAD_TIME, connection).await;
            drop(slot);
        });
    }
    _ = slots.acquire_many(MOST_CONNECTIONS).await;
}
