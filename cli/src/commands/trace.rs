//! `portdrift trace`: follows a connection from its client to its socket.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use portdrift_audit::{
    engine::Action,
    trace::{self, Answers, Plan, Question, TraceError},
};
use portdrift_cluster::Cluster;
use portdrift_model::{
    SCANNER_ROLE,
    trace::{Trace, TraceVerdict},
};

use crate::{
    args::{self, Global},
    audit::Live,
    connect,
    files::dump,
    handshake::{self, TraceOrigin},
    print::{self, Progress},
};

/// Prints the trace, and gives its verdict.
pub async fn run(global: &Global, args: args::Trace) -> Result<TraceVerdict> {
    let question = |namespace: &str| Question {
        target: args.target.clone(),
        client: args.client.clone(),
        namespace: global.namespace.as_deref().unwrap_or(namespace).to_owned(),
    };
    let trace = if let Some(path) = args.origin.files() {
        let file = dump::load(path, &global.scheduler_names)?;
        let trace =
            answer(&file.cluster, &Plan::of(&file.cluster, &question("default"))?, &Answers::default(), file.at)?;
        handshake::check(trace, &args.connect, TraceOrigin::File).await?
    } else if let Some(api) = connect::configured(global).await? {
        let question = question(api.default_namespace());
        let live = Live::load_permitted(api, &global.scheduler_names, &namespaces(&question), SCANNER_ROLE).await?;
        let trace = in_cluster(&live, &question).await?;
        let typed = if let Some(trace::Name::Address(address)) = args.target.name { Some(address) } else { None };
        handshake::check(trace, &args.connect, TraceOrigin::Cluster(&live, typed)).await?
    } else {
        let trace = on_this_machine(&question("default"), args.host).await?;
        handshake::check(trace, &args.connect, TraceOrigin::ThisMachine).await?
    };
    print::document(global.output, &trace, print::trace::render)?;
    Ok(trace.verdict)
}

/// The namespaces that the question names, for a user who may not read all.
fn namespaces(question: &Question) -> Vec<String> {
    let named = [&question.target.name, &question.client].into_iter().flatten().filter_map(|name| match name {
        trace::Name::Object { namespace, .. } => namespace.as_deref(),
        trace::Name::Host(host) => host.split('.').nth(1),
        trace::Name::Address(_) | trace::Name::Node(_) => None,
    });
    Vec::from_iter(named.chain([&*question.namespace]).map(str::to_owned).collect::<BTreeSet<_>>())
}

async fn in_cluster(live: &Live, question: &Question) -> Result<Trace> {
    let plan = Plan::of(&*live.cluster.read().await, question).map_err(|error| match (live.limit(), error) {
        (Some(limit), TraceError::NoSuchNode { host, .. }) => {
            anyhow!("{host} was not found in what you may read: {limit}")
        }
        (Some(limit), TraceError::NotFound { what, hint }) => {
            anyhow!("the {what} was not found in what you may read{hint}\nNot everything was read: {limit}")
        }
        (Some(limit), TraceError::NoNodes) => anyhow!("this trace would start on a node, but {limit}"),
        (_, error) => error.into(),
    })?;
    let answers = if live.can_scan().await? {
        let _progress = Progress::start("Waiting for the nodes' agents");
        portdrift_client::request_traces(&live.api, &live.cluster, &plan).await
    } else {
        Answers::default()
    };
    if answers.id.is_none() {
        live.await_open_scans().await;
    }
    let wanted = trace::wanted_reads(&*live.cluster.read().await, &plan, Timestamp::now());
    for query in wanted {
        live.perform(Action::Reread(query)).await;
    }
    answer(&*live.cluster.read().await, &plan, &answers, Timestamp::now())
}

fn answer(cluster: &Cluster, plan: &Plan, answers: &Answers, now: Timestamp) -> Result<Trace> {
    trace::trace(cluster, plan, answers, now).context("the cluster has no node")
}

#[cfg(target_os = "linux")]
async fn on_this_machine(question: &Question, host: args::Host) -> Result<Trace> {
    const ID: &str = "local";
    let name = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let mut scanner = portdrift_agent::Scanner::new(host.into());
    // Which address is meant depends on what the machine has.
    let cluster = Cluster::of_machine(&name, scanner.scan(&[]).await, Timestamp::now());
    let mut question = question.clone();
    question.target.name.get_or_insert(trace::Name::Node(name.clone()));
    let plan = Plan::of(&cluster, &question).context("no cluster is configured, so only this machine can be traced")?;
    let request = trace::requests(&cluster, &plan, ID, Timestamp::now()).remove(&name).unwrap_or_default();
    let cluster = Cluster::of_machine(&name, scanner.trace(&request).await, Timestamp::now());
    answer(&cluster, &plan, &Answers { id: Some(ID.into()), ..Answers::default() }, Timestamp::now())
}

#[cfg(not(target_os = "linux"))]
async fn on_this_machine(_: &Question, _: args::Host) -> Result<Trace> {
    anyhow::bail!(
        "no cluster is configured, and tracing this machine needs Linux; pass --kubeconfig, or set KUBECONFIG"
    )
}
