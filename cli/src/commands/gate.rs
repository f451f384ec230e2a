//! `portdrift check -f`: what applying manifests would break.

use anyhow::{Result, bail};
use jiff::Timestamp;
use portdrift_audit::{AuditResult, engine::Settings, gate};
use portdrift_client::{Error, read_symptoms, served_kinds};
use portdrift_cluster::SymptomQuery;

use crate::{
    args::{Check, Global},
    audit::Live,
    connect,
    files::{dump, manifest},
};

/// The findings that the change causes, and the time at which they were judged.
pub async fn judge(global: &Global, args: &Check, mut settings: Settings) -> Result<(AuditResult, Timestamp)> {
    let files = &args.gate.filename;
    if files.iter().chain(&args.origin.from).filter(|path| path.as_os_str() == "-").count() > 1 {
        bail!("only one file can be standard input");
    }
    if let Some(paths) = args.origin.files() {
        let mut manifests = manifest::load(files, global.namespace.as_deref().unwrap_or("default"))?;
        let mut file = dump::load(paths, &global.scheduler_names)?;
        manifests.check_names(file.cluster.version())?;
        let stateful_sets = manifests.change.stateful_set_names();
        manifests.change.stateful_sets = file.symptoms.workloads;
        manifests.change.stateful_sets.retain(|status| stateful_sets.contains(&status.name));
        settings.ignore.extend(file.ignore);
        settings.baseline = settings.baseline.or(file.baseline);
        return Ok((gate::judge(&mut file.cluster, &manifests.change, &settings, file.at), file.at));
    }
    let api = connect::api(global).await?;
    let mut manifests = manifest::load(files, global.namespace.as_deref().unwrap_or(api.default_namespace()))?;
    if manifests.has_custom_kinds() {
        match served_kinds(&api).await {
            // Before 1.30, the API server does not list its kinds in this form.
            Err(Error::Garbled { .. }) => {}
            served => manifests.check_kinds(&served?)?,
        }
    }
    let live = Live::load(api, &global.scheduler_names, |_| {}).await?;
    manifests.check_names(live.cluster.read().await.version())?;
    let query = SymptomQuery { workloads: manifests.change.stateful_set_names(), ..SymptomQuery::default() };
    manifests.change.stateful_sets = read_symptoms(&live.api, &query).await.workloads;
    live.add_installed(&mut settings).await;
    live.await_open_scans().await;
    let now = Timestamp::now();
    Ok((gate::judge(&mut *live.cluster.write().await, &manifests.change, &settings, now), now))
}
