//! `portdrift history`: what the controller has saved.

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp};
use portdrift_audit::{history::HistoryQuery, words::some_of};
use portdrift_client::Installation;

use crate::{
    args::{Global, History, Output},
    audit::Live,
    connect, print,
};

const TABLE_LIMIT: usize = 100;
/// A leader saves even the largest history more often than this.
const LONGEST_SAVE_PAUSE: SignedDuration = SignedDuration::from_mins(3);

pub async fn run(global: &Global, args: History) -> Result<()> {
    let api = connect::api(global).await?;
    let mut is_controller_down = false;
    let installation = match args.release {
        Some((namespace, name)) => Installation::named(namespace, name),
        None => {
            let found = Live::load(api.clone(), &global.scheduler_names, |_| {}).await?.installation;
            is_controller_down = found.as_ref().is_some_and(|it| !it.has_controller);
            if is_controller_down {
                print::note("no controller pod is ready, so the history ends where the last one stopped");
            }
            found.unwrap_or_else(|| Installation::named("portdrift".to_owned(), "portdrift".to_owned()))
        }
    };
    let mut record = installation.history(&api).await?.with_context(|| {
        format!(
            "there is no history, as no controller has written the ConfigMap {}; install or upgrade the chart, or \
             pass --release. `portdrift diff` compares two snapshots without one",
            installation.history_map()
        )
    })?;
    let now = Timestamp::now();
    if is_controller_down || now.duration_since(record.recorded_until()) > LONGEST_SAVE_PAUSE {
        record.mark_abandoned();
    }
    let query = HistoryQuery {
        ports: args.port,
        nodes: args.node,
        namespaces: Vec::from_iter(global.namespace.clone()),
        since: args.since,
        offset: 0,
        limit: args.limit.map(usize::from).or((global.output == Output::Table).then_some(TABLE_LIMIT)),
    };
    let history = record.document(&query, now);
    if !history.unknown_nodes.is_empty() {
        bail!("the history has no node {}; see `kubectl get nodes`", some_of(&history.unknown_nodes));
    }
    print::document(global.output, &history, print::history::render)
}
