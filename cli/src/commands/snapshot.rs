//! `portdrift snapshot`: an audit's inputs, and which of their mismatches were only normal work.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use portdrift_audit::{Cluster, Proof, Survey};
use portdrift_controller::{Api, inputs};
use portdrift_model::Severity;

use crate::{
    args::Global,
    connect,
    files::snapshot::{self, FORMAT, Header, Snapshot},
    print::{self, Progress},
};

/// Two of an agent's scans, at its default interval.
const CATCH_UP_TIME: Duration = Duration::from_secs(10);

pub async fn run(global: &Global) -> Result<()> {
    let (api, mut cluster, mut items) = (connect::api(global).await?, Cluster::new(Timestamp::now()), Vec::new());
    let progress = Progress::start("Reading the cluster");
    let circumstances = inputs::read(&api, |object| {
        items.push(snapshot::item(&object));
        cluster.apply(object, Timestamp::now());
    })
    .await?;
    drop(progress);
    circumstances.apply_to(&mut cluster);
    let taken_at = Timestamp::now();
    let header = Header { format: FORMAT, taken_at, circumstances, fleeting: fleeting(&api, cluster).await? };
    print::json(&Snapshot::new(header, items.into_iter().collect::<Result<_, _>>()?))
}

/// Reports lag behind pods, so in one look every pod that has just gone seems to have left its sandbox behind.
async fn fleeting(api: &Api, mut cluster: Cluster) -> Result<BTreeSet<String>> {
    let mut doubted = Survey::of(&cluster, Timestamp::now()).suspicions;
    doubted.retain(|_, suspicion| suspicion.proof == Proof::Scan && suspicion.finding.severity > Severity::Info);
    if doubted.is_empty() {
        return Ok(BTreeSet::new());
    }
    let _progress = Progress::start("Something looks wrong; looking again to rule out normal work");
    tokio::time::sleep(CATCH_UP_TIME).await;
    inputs::reload(api, &mut cluster).await?;
    let lasting = Survey::of(&cluster, Timestamp::now()).suspicions;
    Ok(doubted.into_keys().filter(|id| !lasting.contains_key(id)).collect())
}
