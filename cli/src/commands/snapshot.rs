//! `portdrift snapshot`: an audit's inputs, and which of their mismatches were only normal work.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use portdrift_audit::{
    engine::{Engine, Mode, Settings},
    scan_timed_out,
    why::{PodQuery, symptom_query},
};

use crate::{
    args::Global,
    audit::Live,
    connect,
    files::snapshot::{self, FORMAT, Header, Snapshot},
    print,
};

/// Two of an agent's scans, at its default interval.
const CATCH_UP_TIME: SignedDuration = SignedDuration::from_secs(10);

pub async fn run(global: &Global) -> Result<()> {
    let mut items = Vec::new();
    let api = connect::api(global).await?;
    let live = Live::load(api, &global.scheduler_names, |object| items.push(snapshot::item(object))).await?;
    let (taken_at, established) = (Timestamp::now(), live.established().await);
    let query = symptom_query(&*live.cluster.read().await, &PodQuery::default(), taken_at);
    let mut symptoms = portdrift_client::read_symptoms(&live.api, &query).await;
    symptoms.events.redact();
    let (ignore_file, _) = live.installed_ignore_rules().await;
    let (baseline_file, _) = live.installed_baseline().await;

    // Reports lag behind pods, so in one look every pod that has just gone seems to have left its sandbox behind.
    let mut one_look = Engine::new(Settings::new(Mode::File, SignedDuration::ZERO));
    one_look.step(&*live.cluster.read().await, BTreeSet::new(), Vec::new(), taken_at);
    // A snapshot only reads, so it asks for no scan.
    let mut engine = Engine::new(Settings { can_scan: false, ..Settings::new(Mode::Command, CATCH_UP_TIME) });
    engine.adopt(established.clone(), taken_at);
    live.settle(&mut engine, async |action| live.perform(action).await).await?;

    let cluster = live.cluster.read().await;
    let silent_agents = cluster.reports.keys().filter(|node| scan_timed_out(&cluster, node, Timestamp::now()));
    let header = Header {
        format: FORMAT,
        taken_at,
        cluster: live.info,
        kinds: snapshot::kinds(),
        fleeting: &one_look.open_ids() - &engine.open_ids(),
        silent_agents: silent_agents.cloned().collect(),
        ignore_file,
        baseline_file,
        established,
        sandbox_attempts: cluster.sandbox_attempts.to_record(),
        symptoms: Some(symptoms),
    };
    print::json(&Snapshot::new(header, items.into_iter().collect::<Result<_, _>>()?))
}
