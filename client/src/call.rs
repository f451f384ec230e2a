//! Sees one call through, within its time limit, when the server is busy or a connection is dead.

use std::time::{Duration, Instant};

use http::Method;
use portdrift_connection::{Backoff, Connection};
use tokio::time::{sleep, timeout};

use crate::Error;

const LONGEST_BACKOFF: Duration = Duration::from_secs(4);

pub(crate) type Call = http::Request<Vec<u8>>;

/// Gives the body of the answer.
pub(crate) async fn call(
    connection: &Connection,
    action: &str,
    limit: Duration,
    request: &Call,
) -> Result<String, Error> {
    let (began, mut backoff) = (Instant::now(), Backoff::up_to(LONGEST_BACKOFF));
    loop {
        let (sent, left) = (Instant::now(), limit.saturating_sub(began.elapsed()));
        let error = match timeout(left, send(connection, request, limit / 2)).await {
            Ok(Ok(body)) => return Ok(body),
            Ok(Err(error)) => Error::of(action, error),
            Err(_) => {
                connection.abandon(sent);
                return Err(Error::TimedOut { action: action.to_owned(), waited: limit });
            }
        };
        // A write that got 503 or 504 may have been carried out.
        let may_repeat = match error.code() {
            Some(429) => true,
            Some(503 | 504) => request.method() == Method::GET,
            _ => false,
        };
        let pause = backoff.pause(error.retry_after());
        if !may_repeat || began.elapsed() + pause >= limit {
            return Err(error);
        }
        sleep(pause).await;
    }
}

/// A read with no answer after `patience` is sent again on a new connection. The first goes on, as the server may
/// only be slow.
async fn send(connection: &Connection, request: &Call, patience: Duration) -> kube::Result<String> {
    let sent = Instant::now();
    let second = async {
        sleep(patience).await;
        connection.abandon(sent);
        connection.client().request_text(request.clone()).await
    };
    tokio::select! {
        answer = connection.client().request_text(request.clone()) => answer,
        answer = second, if request.method() == Method::GET => answer,
    }
}
