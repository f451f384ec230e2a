//! Reads the Events of one pod.

use jiff::Timestamp;
use kube::api::ListParams;
use portdrift_cluster::{Cluster, EventSubject, SandboxAttempt, object::EventObject};
use tokio::sync::RwLock;

use crate::{Api, Collection, Error};

/// A failure goes into the cache too, where the rules make a gap of it for as long as they need these Events.
pub(crate) async fn read_events(api: &Api, cluster: &RwLock<Cluster>, pod: &EventSubject) -> Result<(), Error> {
    let (read, now) = (last_attempt(api, pod).await, Timestamp::now());
    let unread = |error: &Error| SandboxAttempt::unread(error.to_string(), now);
    cluster.write().await.set_sandbox_attempt(pod, read.as_ref().map_or_else(unread, Clone::clone), now);
    match read {
        // Asking again soon would not help.
        Ok(_) | Err(Error::Forbidden { .. }) => Ok(()),
        Err(error) => Err(error),
    }
}

async fn last_attempt(api: &Api, pod: &EventSubject) -> Result<SandboxAttempt, Error> {
    let from = Collection::new("v1", "events").within(&pod.namespace);
    // The static pods of one manifest can have the same UID on every node.
    let selector =
        ListParams::default().fields(&format!("involvedObject.name={},involvedObject.uid={}", pod.name, pod.uid));
    let (mut last, mut token) = (SandboxAttempt::default(), None);
    loop {
        let parse = |raw: &serde_json::value::RawValue| serde_json::from_str::<EventObject>(raw.get());
        let page = api.list_page_with(parse, &from, &selector, token).await?;
        (last, token) = (last.later_of(SandboxAttempt::last_of(&page.objects)), page.next);
        if token.is_none() {
            return Ok(last);
        }
    }
}
