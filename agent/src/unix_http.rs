//! HTTP over the node's Unix sockets, which the runtime and Cilium both speak.

use std::{io, path::Path, time::Duration};

use http::HeaderMap;
use http_body_util::{BodyExt, Limited};
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

const TIMEOUT: Duration = Duration::from_secs(4);
/// The kubelet's own limit on an answer from the runtime.
const MAX_BODY: usize = 16 << 20;

pub async fn connect(socket: &Path) -> io::Result<TokioIo<UnixStream>> {
    UnixStream::connect(socket).await.map(TokioIo::new)
}

/// A body and its trailers.
pub async fn collect(body: Incoming) -> io::Result<(Bytes, HeaderMap)> {
    let collected = Limited::new(body, MAX_BODY).collect().await.map_err(io::Error::other)?;
    let trailers = collected.trailers().cloned().unwrap_or_default();
    Ok((collected.to_bytes(), trailers))
}

/// Gives up on a peer that hangs.
pub async fn in_time<T>(exchange: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| Err(io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", TIMEOUT.as_secs())));
    tokio::time::timeout(TIMEOUT, exchange).await.unwrap_or_else(late)
}
