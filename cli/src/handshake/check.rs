//! Checks a trace with a real handshake. Whatever keeps the handshake from being made, the trace is still given.

use std::{
    net::IpAddr,
    pin::{Pin, pin},
};

use anyhow::{Result, bail};
use portdrift_audit::handshake::{ClientPlace, Evidence, Plan, join, not_tried};
use portdrift_client::handshake::{Container, look_up_flows};
use portdrift_cluster::Cluster;
use portdrift_model::{
    handshake::Attempt,
    trace::{Connect, Trace},
};

use super::socket;
use crate::{
    args,
    audit::Live,
    print::{self, Progress},
    signals::stop_signal,
};

/// What a trace was made from.
pub enum TraceOrigin<'a> {
    File,
    ThisMachine,
    /// With it comes the target, if that was typed as an address.
    Cluster(&'a Live, Option<IpAddr>),
}

/// The user has pressed Ctrl-C.
struct Interrupted;

/// With `--connect`, adds the handshake to `trace` and corrects its verdict. It fails only if it is interrupted.
pub async fn check(mut trace: Trace, flags: &args::Connect, origin: TraceOrigin<'_>) -> Result<Trace> {
    if flags.connect {
        trace.connect = Some(connect(&mut trace, origin, flags.connect_image.as_deref()).await?);
    }
    Ok(trace)
}

async fn connect(trace: &mut Trace, origin: TraceOrigin<'_>, image: Option<&str>) -> Result<Connect> {
    let live = match origin {
        TraceOrigin::File => {
            return Ok(not_tried(trace, "--from reads a file, which may not be of the cluster at hand"));
        }
        TraceOrigin::ThisMachine => None,
        TraceOrigin::Cluster(live, typed) => Some((live, typed)),
    };
    let mut plan = match Plan::of(trace, live.is_some(), socket::is_own) {
        Ok(plan) => plan,
        Err(reason) => return Ok(not_tried(trace, &reason)),
    };
    let Some((live, typed)) = live else {
        let attempt = socket::attempt(plan.source, plan.target).await;
        let evidence = Evidence::new(&Cluster::default(), trace, plan, attempt);
        return Ok(join(trace, &evidence));
    };
    if let Some(typed) = typed {
        plan.keep_external_address(&*live.cluster.read().await, typed);
    }
    let prepared = match &plan.place {
        ClientPlace::Workstation => {
            let progress = Progress::start(&format!("Connecting to {}", plan.target));
            let attempt = socket::attempt(plan.source, plan.target).await;
            drop(progress);
            return Ok(follow_and_join(live, trace, plan, attempt).await);
        }
        ClientPlace::Pod(pod) => Container::in_pod(&live.api, &live.cluster, pod, &plan, image).await,
        ClientPlace::Node(node) => Container::on_node(&live.api, &live.cluster, node, &plan, image).await,
    };
    match prepared {
        Ok(container) => check_with_container(live, trace, plan, container).await,
        Err(reason) => Ok(not_tried(trace, &reason)),
    }
}

async fn check_with_container(live: &Live, trace: &mut Trace, plan: Plan, mut container: Container) -> Result<Connect> {
    let mut stop = pin!(stop_signal()?);
    print::note(&container.announcement());
    // This call is never cut short, or the pod could be created after it was deleted.
    let created = container.create().await;
    let work = async {
        let result = match created {
            Ok(()) => {
                let _progress = Progress::start("Waiting for the container");
                container.result().await
            }
            Err(reason) => Err(reason),
        };
        match result {
            Ok(attempt) => follow_and_join(live, trace, plan, attempt).await,
            Err(reason) => not_tried(trace, &reason),
        }
    };
    let outcome = unless_stopped(stop.as_mut(), work).await;
    let left_behind = container.remove().await;
    match outcome {
        Ok(connect) => Ok(Connect { left_behind, ..connect }),
        Err(Interrupted) => bail!("interrupted. {}", left_behind.as_deref().unwrap_or("Nothing is left behind.")),
    }
}

async fn unless_stopped<T>(stop: Pin<&mut impl Future>, work: impl Future<Output = T>) -> Result<T, Interrupted> {
    tokio::select! {
        biased;
        _ = stop => Err(Interrupted),
        done = work => Ok(done),
    }
}

async fn follow_and_join(live: &Live, trace: &mut Trace, plan: Plan, attempt: Attempt) -> Connect {
    let _progress = Progress::start("Looking for the handshake in the nodes' conntrack tables");
    let mut evidence = Evidence::new(&*live.cluster.read().await, trace, plan, attempt);
    look_up_flows(&live.api, &live.cluster, &mut evidence).await;
    join(trace, &evidence)
}
