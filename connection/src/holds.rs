//! Keeps a request from being sent again before the time that the server asked for.
//!
//! It is done below all callers, so it also holds for libraries and for loops that keep their own pace.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use http::{Method, Request, header::RETRY_AFTER, response::Parts};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::core::Status;

/// One wrong answer must not stop portdrift for good.
const LONGEST_HOLD: Duration = Duration::from_secs(600);

/// Requests with the same key count as repeats of each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RequestKey {
    method: Method,
    path: String,
    is_watch: bool,
}

impl RequestKey {
    pub fn of<B>(request: &Request<B>) -> Self {
        let mut parameters = request.uri().query().unwrap_or_default().split('&');
        Self {
            method: request.method().clone(),
            path: request.uri().path().to_owned(),
            is_watch: parameters.any(|parameter| parameter == "watch=true"),
        }
    }
}

/// The refusals that still apply, each with its end.
#[derive(Debug, Default)]
pub(crate) struct Holds(HashMap<RequestKey, (Status, Instant)>);

impl Holds {
    pub fn record(&mut self, key: RequestKey, refusal: &Status, now: Instant) {
        self.0.retain(|_, (_, end)| now < *end);
        self.0.insert(key, (refusal.clone(), now + retry_after(refusal)));
    }

    /// The refusal to give in place of sending the request, with the time that is left.
    pub fn refusal(&self, key: &RequestKey, now: Instant) -> Option<Status> {
        let (refusal, end) = self.0.get(key).filter(|(_, end)| now < *end)?;
        Some(with_retry_after(refusal.clone(), *end - now))
    }
}

/// How long the server asked its client to wait. It is zero if the server did not ask.
pub fn retry_after(status: &Status) -> Duration {
    let seconds = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
    Duration::from_secs(seconds.into()).min(LONGEST_HOLD)
}

/// A failed response as a `Status`. kube drops the headers, so `Retry-After` goes into `retryAfterSeconds`.
pub(crate) fn refusal_of(head: &Parts, body: &[u8], now: Timestamp) -> Status {
    // Priority and fairness refuses in plain text, and so do proxies.
    let of_text = || Status::failure(String::from_utf8_lossy(body).trim(), "");
    let status = serde_json::from_slice(body).unwrap_or_else(|_| of_text()).with_code(head.status.as_u16());
    let header = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    let of_header = header.and_then(|text| parse_header(text, now)).unwrap_or_default();
    let wait = of_header.min(LONGEST_HOLD).max(retry_after(&status));
    with_retry_after(status, wait)
}

/// The header has seconds or a date.
fn parse_header(text: &str, now: Timestamp) -> Option<Duration> {
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = DateTimeParser::new().parse_timestamp(text).ok()?;
    date.duration_since(now).try_into().ok()
}

fn with_retry_after(status: Status, wait: Duration) -> Status {
    let seconds = wait.as_secs_f64().ceil() as u32;
    match serde_json::from_value(serde_json::json!({"retryAfterSeconds": seconds})) {
        Ok(details) => status.with_details(details),
        Err(_) => status,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(header: &str, body: &str) -> Status {
        let (head, ()) =
            http::Response::builder().status(429).header(RETRY_AFTER, header).body(()).unwrap().into_parts();
        refusal_of(&head, body.as_bytes(), Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn the_longer_of_the_header_and_the_body_counts() {
        let seconds = |header, body| retry_after(&refusal(header, body)).as_secs();
        let body = r#"{"kind": "Status", "code": 429, "details": {"retryAfterSeconds": 7}}"#;
        assert_eq!([seconds("3", body), seconds("9", body), seconds("soon", body)], [7, 9, 7]);
        assert_eq!(seconds("4", "Too many requests, please try again later.\n"), 4);
        assert_eq!(seconds("Thu, 01 Jan 1970 00:00:30 GMT", ""), 30);
        assert_eq!([seconds("-1", ""), seconds("18446744073709551615", "")], [0, LONGEST_HOLD.as_secs()]);
    }

    #[test]
    fn a_refused_watch_is_held_until_its_time_and_holds_no_list() {
        let key = |uri| RequestKey::of(&Request::get(uri).body(()).unwrap());
        let (mut holds, start) = (Holds::default(), Instant::now());
        holds.record(key("/api/v1/pods?watch=true&resourceVersion=1"), &refusal("30", "busy"), start);
        let left = |uri, seconds| {
            let refusal = holds.refusal(&key(uri), start + Duration::from_secs(seconds));
            refusal.map(|refusal| retry_after(&refusal).as_secs())
        };
        assert_eq!([left("/api/v1/pods?watch=true", 10), left("/api/v1/pods?watch=true", 30)], [Some(20), None]);
        assert_eq!([left("/api/v1/pods?limit=1", 10), left("/api/v1/nodes?watch=true", 10)], [None, None]);
    }
}
