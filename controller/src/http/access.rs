//! Refuses the http port to callers that `networkPolicy.httpFrom` does not admit.
//!
//! Many network plugins enforce no NetworkPolicy, so the controller decides for itself. A caller is known by the
//! source address of its connection alone: anyone can write a header such as `X-Forwarded-For`.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Extension, Router,
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use jiff::Timestamp;
use tokio::{sync::Mutex, task::spawn_blocking};

use super::reading::Problem;
use crate::{context::Context, peers::Peers};

/// Finding the selected pods reads all pods. Callers share the result, so a flood of them cannot hold up the watches.
const REUSE_TIME: Duration = Duration::from_secs(1);

/// The two ends of a request's connection.
#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    source: IpAddr,
    destination: IpAddr,
}

/// What a caller's address alone tells.
#[derive(Debug, PartialEq, Eq)]
enum Admission {
    Admitted,
    Refused,
    IfPodIsSelected,
}

impl Caller {
    /// A socket that takes both families gives an IPv4 address as `::ffff:a.b.c.d`.
    pub fn new(source: IpAddr, destination: IpAddr) -> Self {
        Self { source: source.to_canonical(), destination: destination.to_canonical() }
    }

    fn admission(self, peers: &Peers) -> Admission {
        // `kubectl port-forward` arrives from here. The rest of 127.0.0.0/8 is left out, because a service mesh's
        // proxy passes on anyone's request from such an address, or from the pod's own.
        let is_localhost = self.source == Ipv4Addr::LOCALHOST || self.source == Ipv6Addr::LOCALHOST;
        if is_localhost || peers.has_block_with(self.source) {
            Admission::Admitted
        } else if peers.selects_pods() && self.source != self.destination {
            Admission::IfPodIsSelected
        } else {
            Admission::Refused
        }
    }
}

#[derive(Clone)]
struct Guard {
    context: Context,
    selected: Arc<Mutex<Option<SelectedPods>>>,
}

struct SelectedPods {
    found_at: Instant,
    /// `None` while the cache cannot tell.
    addresses: Option<HashSet<IpAddr>>,
}

/// Puts the check in front of every one of `routes`. Each request must carry its [`Caller`].
pub(super) fn guard(routes: Router, context: Context) -> Router {
    routes.layer(from_fn_with_state(Guard { context, selected: Arc::default() }, admit))
}

async fn admit(
    State(guard): State<Guard>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    let is_admitted = match caller.admission(&guard.context.settings.http_from) {
        Admission::Admitted => Some(true),
        Admission::Refused => Some(false),
        Admission::IfPodIsSelected => guard.is_selected_pod(caller.source).await,
    };
    let problem = match is_admitted {
        Some(true) => return next.run(request).await,
        Some(false) => refusal(caller.source),
        None => cannot_tell(caller.source),
    };
    // An idle connection would keep one of the few slots.
    ([(header::CONNECTION, "close")], problem).into_response()
}

impl Guard {
    /// `None` while the cache cannot tell.
    async fn is_selected_pod(&self, address: IpAddr) -> Option<bool> {
        // Until the first audit, the cache may hold only some of the pods.
        self.context.published()?;
        let mut selected = Arc::clone(&self.selected).lock_owned().await;
        if selected.as_ref().is_none_or(|last| last.found_at.elapsed() > REUSE_TIME) {
            let cluster = Arc::clone(&self.context.cluster).read_owned().await;
            let settings = Arc::clone(&self.context.settings);
            // The task keeps the lock, so its work is not lost or doubled when this caller hangs up.
            let refresh = spawn_blocking(move || {
                let addresses = settings.http_from.pod_addresses(&cluster, &settings.store.namespace, Timestamp::now());
                *selected = Some(SelectedPods { found_at: Instant::now(), addresses });
                selected
            });
            selected = refresh.await.ok()?;
        }
        Some(selected.as_ref()?.addresses.as_ref()?.contains(&address))
    }
}

fn refusal(address: IpAddr) -> Problem {
    let message = format!(
        "{address} may not read this cluster's ports. Add the caller to the chart's value networkPolicy.httpFrom (the \
         controller's --http-from), or use `kubectl port-forward`. A hostNetwork pod, a node or a caller from outside \
         the cluster needs an ipBlock there"
    );
    Problem(StatusCode::FORBIDDEN, message)
}

fn cannot_tell(address: IpAddr) -> Problem {
    let message = format!(
        "the controller is not in sync with the API server, so it cannot tell whether networkPolicy.httpFrom admits \
         {address}. Try again, or use `kubectl port-forward`"
    );
    Problem(StatusCode::SERVICE_UNAVAILABLE, message)
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use super::{Admission::*, *};

    fn admission(peers: &str, source: &str) -> Admission {
        Caller::new(source.parse().unwrap(), "::ffff:10.1.0.9".parse().unwrap()).admission(&peers.parse().unwrap())
    }

    #[test]
    fn a_port_forward_is_admitted_when_nobody_else_is() {
        let admissions = ["127.0.0.1", "::ffff:127.0.0.1", "::1", "10.1.0.1"].map(|source| admission("[]", source));
        assert_eq!(admissions, [Admitted, Admitted, Admitted, Refused]);
    }

    #[test]
    fn a_proxy_inside_the_pod_does_not_lend_its_address() {
        assert_eq!(admission("[]", "127.0.0.6"), Refused);
        assert_eq!(admission(r#"[{"podSelector": {}}]"#, "10.1.0.9"), Refused);
        assert_eq!(admission(r#"[{"podSelector": {}}]"#, "10.1.0.8"), IfPodIsSelected);
    }

    #[test]
    fn a_mapped_address_is_judged_as_ipv4() {
        assert_eq!(admission(r#"[{"ipBlock": {"cidr": "10.0.0.0/8"}}]"#, "::ffff:10.1.0.1"), Admitted);
        assert_eq!(admission(r#"[{"ipBlock": {"cidr": "::/0"}}]"#, "::ffff:10.1.0.1"), Refused);
    }
}
