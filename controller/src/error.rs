//! Why the controller stopped.

use std::net::SocketAddr;

/// Why the controller stopped.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; choose another address with {flag}")]
    Listen { address: SocketAddr, flag: &'static str, cause: std::io::Error },
    #[error(transparent)]
    Api(#[from] portdrift_client::Error),
    #[error("cannot set up metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error("a task of the controller ended unexpectedly; please report this with the log")]
    TaskEnded,
}
