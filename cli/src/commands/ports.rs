//! `portdrift ports`: the inventory, or a baseline made from it.

use anyhow::{Result, bail};
use jiff::Timestamp;
use portdrift_audit::{
    csv,
    ports::{PortQuery, entries, ports, propose_baseline},
    probe::Probes,
    words::some_of,
};
use portdrift_cluster::Cluster;

use crate::{
    args::{Global, Output, Ports},
    audit::Live,
    connect,
    files::dump,
    print,
};

pub async fn run(global: &Global, args: Ports) -> Result<()> {
    if args.baseline && (global.namespace.is_some() || global.output == Output::Csv) {
        bail!("a baseline is YAML or JSON, and lists every port of its nodes; leave out -n and -o csv");
    }
    match args.origin.files() {
        Some(paths) => {
            dump::load(paths, &global.scheduler_names).and_then(|it| show(global, &args, &it.cluster, it.at))
        }
        None => {
            let live = Live::load(connect::api(global).await?, &global.scheduler_names, |_| {}).await?;
            live.await_open_scans().await;
            show(global, &args, &*live.cluster.read().await, Timestamp::now())
        }
    }
}

fn show(global: &Global, args: &Ports, cluster: &Cluster, now: Timestamp) -> Result<()> {
    let query = PortQuery {
        ports: args.port.clone(),
        nodes: args.node.clone(),
        namespaces: Vec::from_iter(global.namespace.clone()),
        exposed: args.exposed.then_some(true),
        ..PortQuery::default()
    };
    if let unknown @ [_, ..] = &query.unknown_nodes(cluster)[..] {
        bail!("the cluster has no node {}; its nodes are {}", some_of(unknown), some_of(cluster.nodes.keys()));
    }
    super::namespace::must_exist(cluster, global)?;
    match global.output {
        _ if args.baseline => write_baseline(global.output, cluster, &query, &args.group_by, now),
        Output::Csv => {
            let rows = entries(cluster, &query, now).map(csv::ports_of_node);
            print::parts([csv::ports_header()].into_iter().chain(rows).chain([csv::ports_footer(cluster, &query)]))
        }
        output => print::document(output, &ports(cluster, &Probes::new(), &query, now), print::ports::render),
    }
}

fn write_baseline(
    output: Output,
    cluster: &Cluster,
    query: &PortQuery,
    group_by: &[String],
    now: Timestamp,
) -> Result<()> {
    if let Some(label) = group_by.iter().find(|key| cluster.nodes.values().all(|node| node.label(key).is_none())) {
        bail!("no node has the label {label}; see `kubectl get nodes --show-labels`");
    }
    let proposal = propose_baseline(cluster, query, group_by, now);
    if proposal.baseline.is_empty() {
        bail!("no node's sockets and rules were read, so there is no baseline to write; `portdrift check` says why");
    }
    if !proposal.unread_nodes.is_empty() {
        print::note(&print::baseline::unread_warning(&proposal));
    }
    print::document(output, &proposal, print::baseline::render)
}
