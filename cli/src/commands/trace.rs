//! `portdrift trace`: follows a connection from a node's address to its socket.

use std::net::IpAddr;

use anyhow::{Context, Result};
use jiff::Timestamp;
use portdrift_audit::{
    engine::Action,
    trace::{self, Answers, Connection, TraceSubject},
};
use portdrift_cluster::Cluster;
use portdrift_model::trace::{Trace, TraceVerdict};

use crate::{
    args::{self, Global},
    audit::Live,
    connect,
    files::dump,
    print::{self, Progress},
};

/// Prints the trace, and gives its verdict.
pub async fn run(global: &Global, args: args::Trace) -> Result<TraceVerdict> {
    let (subject, client) = (&args.subject, args.client);
    let trace = if let Some(path) = args.origin.files() {
        let file = dump::load(path, &global.scheduler_names)?;
        answer(&file.cluster, subject, &connections(&file.cluster, subject, client)?, &Answers::default(), file.at)?
    } else if let Some(api) = connect::configured(global).await? {
        let live = Live::load(api, &global.scheduler_names, |_| {}).await?;
        let connections = connections(&*live.cluster.read().await, subject, client)?;
        let answers = if live.can_scan().await? {
            let _progress = Progress::start("Waiting for the node's agent");
            portdrift_client::request_traces(&live.api, &live.cluster, &connections).await
        } else {
            Answers::default()
        };
        if let [connection] = &connections[..] {
            let wanted = trace::wanted_reads(&*live.cluster.read().await, connection, Timestamp::now());
            for query in wanted {
                live.perform(Action::Reread(query)).await;
            }
        }
        answer(&*live.cluster.read().await, subject, &connections, &answers, Timestamp::now())?
    } else {
        on_this_machine(args).await?
    };
    print::document(global.output, &trace, print::trace::render)?;
    Ok(trace.verdict)
}

fn connections(cluster: &Cluster, subject: &TraceSubject, client: Option<IpAddr>) -> Result<Vec<Connection>> {
    let hosts = subject.host.as_ref().map_or_else(|| cluster.nodes.keys().collect(), |host| vec![host]);
    Ok(hosts.into_iter().map(|host| Connection::to(cluster, host, subject.port, client)).collect::<Result<_, _>>()?)
}

fn answer(
    cluster: &Cluster,
    subject: &TraceSubject,
    connections: &[Connection],
    answers: &Answers,
    now: Timestamp,
) -> Result<Trace> {
    match connections {
        [connection] if subject.host.is_some() => Ok(trace::trace(cluster, connection, answers, now)),
        _ => trace::trace_all(cluster, connections, answers, now).context("the cluster has no node"),
    }
}

#[cfg(target_os = "linux")]
async fn on_this_machine(args: args::Trace) -> Result<Trace> {
    const ID: &str = "local";
    let name = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let mut scanner = portdrift_agent::Scanner::new(args.host.into());
    // Which address is meant depends on what the machine has.
    let cluster = Cluster::of_machine(&name, scanner.scan(&[]).await, Timestamp::now());
    let connection =
        Connection::to(&cluster, args.subject.host.as_ref().unwrap_or(&name), args.subject.port, args.client)
            .context("no cluster is configured, so only this machine can be traced")?;
    let cluster = Cluster::of_machine(&name, scanner.trace(&connection.request(ID)).await, Timestamp::now());
    Ok(trace::trace(&cluster, &connection, &Answers { id: Some(ID.into()), ..Answers::default() }, Timestamp::now()))
}

#[cfg(not(target_os = "linux"))]
async fn on_this_machine(_: args::Trace) -> Result<Trace> {
    anyhow::bail!(
        "no cluster is configured, and tracing this machine needs Linux; pass --kubeconfig, or set KUBECONFIG"
    )
}
