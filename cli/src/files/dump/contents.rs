//! Puts the objects of all files into one cache, and finds the time to judge it at.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    hash::BuildHasher,
};

use anyhow::{Context, Result, anyhow, bail};
use jiff::{SignedDuration, Timestamp};
use portdrift_audit::{IgnoreRules, baseline::Baseline, engine::SavedState};
use portdrift_cluster::{
    Cluster, SandboxAttempt, SandboxAttempts, Symptoms, Unread, WorkloadStatus,
    object::{EventObject, Object, ObjectKind},
    other_policy_kind,
};
use portdrift_model::upgrade;
use serde::Deserialize;
use serde_json::Value;
use strum::VariantArray;

use super::extent::{Batch, Extent};
use crate::files::{
    baseline, documents, ignore,
    limits::Meter,
    snapshot::{self, Header},
};

const NO_EVENTS: &str =
    "the file has none: make it with `portdrift snapshot`, or with `kubectl get nodes,pods,events -A -o json`";

/// Other API groups have kinds of the same names, such as Longhorn's Node and Knative's Service.
const GROUPS: &[&str] =
    &["", "apps", "extensions", "batch", "discovery.k8s.io", "events.k8s.io", "networking.k8s.io", "portdrift.dev"];

pub struct Recording {
    pub cluster: Cluster,
    /// The time to judge it at: that of the snapshot, or of the dump.
    pub at: Timestamp,
    /// See [`Header::fleeting`].
    pub fleeting: BTreeSet<String>,
    /// The rules that were installed.
    pub ignore: IgnoreRules,
    pub baseline: Option<Baseline>,
    pub established: SavedState,
    pub symptoms: Symptoms,
}

pub(super) struct Contents {
    pub extent: Extent,
    cluster: Cluster,
    /// Stands in for the time of the files, which is known only at their end.
    opened: Timestamp,
    latest: Option<Timestamp>,
    header: Option<Header>,
    attempts: BTreeMap<String, SandboxAttempt>,
    symptoms: Symptoms,
    has_events: bool,
    /// A hash for each bound pod. Another file may have a copy from when it still waited.
    bound: HashSet<u64>,
}

impl Contents {
    pub fn new() -> Self {
        let (opened, (extent, latest, header, attempts, bound)) = (Timestamp::now(), Default::default());
        Self {
            extent,
            cluster: Cluster::new(opened),
            opened,
            latest,
            header,
            attempts,
            bound,
            symptoms: Symptoms::default(),
            has_events: false,
        }
    }

    pub fn is_read(kind: &str, api_version: Option<&str>) -> bool {
        GROUPS.contains(&group_of(api_version))
            && (kind == "Event" || WorkloadStatus::reads(kind) || kind.parse::<ObjectKind>().is_ok())
    }

    /// `batch` is the list or file that it came in.
    pub fn add(&mut self, kind: &str, mut value: Value, batch: &mut Batch, meter: &Meter) -> Result<()> {
        batch.note_namespace(kind, value["metadata"]["namespace"].as_str().unwrap_or_default());
        if !Self::is_read(kind, value["apiVersion"].as_str()) {
            if let Some(other) = other_policy_kind(group_of(value["apiVersion"].as_str()), kind) {
                self.cluster.note_other_policy(&other);
            }
            return Ok(());
        }
        self.extent.pod_counts.note(kind, &value);
        if let Some(status) = WorkloadStatus::of(kind, &value) {
            meter.count_object(0)?;
            self.symptoms.workloads.push(status);
        }
        let Ok(known) = kind.parse::<ObjectKind>() else {
            documents::prune(&mut value);
            if kind == "Event"
                && let Ok(event) = EventObject::deserialize(&value)
            {
                SandboxAttempts::record(&mut self.attempts, &event);
                self.symptoms.events.add(&event);
                self.has_events = true;
            }
            return Ok(());
        };
        snapshot::prune_object(known, &mut value);
        if let (ObjectKind::PortReport, Some(status)) = (known, value.get_mut("status")) {
            upgrade::report_in_file(status);
        }
        let node = value["spec"]["nodeName"].as_str().unwrap_or_default();
        self.extent.note_object(known, batch);
        meter.count_object(self.cluster.pods.on(node).len())?;
        if value["metadata"]["name"].as_str().is_none_or(str::is_empty) {
            bail!("a {kind} has no metadata.name");
        }
        let object = Object::parse(known, &value).map_err(|error| {
            // Tracking the path is slow, so it is done only to word an error.
            let mut track = serde_path_to_error::Track::new();
            _ = Object::parse(known, serde_path_to_error::Deserializer::new(&value, &mut track));
            anyhow!("{}: {}: {error}", documents::title(kind, &value), track.path())
        })?;
        self.latest = self.latest.max(object.latest_time());
        if let Object::Pod(pod) = &object {
            let identity =
                self.bound.hasher().hash_one((&pod.metadata.namespace, &pod.metadata.name, &pod.metadata.uid));
            if !pod.spec.node_name.is_empty() {
                self.bound.insert(identity);
            } else if self.bound.contains(&identity) {
                return Ok(());
            }
        }
        self.cluster.apply(object, self.opened);
        Ok(())
    }

    pub fn set_header(&mut self, mut header: Value, meter: &Meter) -> Result<()> {
        if self.header.is_some() {
            let reason = "it has a second snapshot; audit one at a time, or compare two with `portdrift diff`";
            bail!(meter.refuse(reason.to_owned()));
        }
        upgrade::snapshot_header(&mut header);
        self.header = Some(serde_path_to_error::deserialize(header).context("the snapshot's header")?);
        Ok(())
    }

    pub fn finish(self) -> Result<Recording> {
        let Self { extent, mut cluster, opened, latest, header, mut attempts, mut symptoms, has_events, .. } = self;
        let at = header.as_ref().map_or_else(|| time_of_dump(latest), |header| header.taken_at);
        redate(&mut cluster, opened, at);
        date_scan_requests(&mut cluster, header.as_ref(), at);
        match &header {
            Some(header) => {
                for kind in ObjectKind::VARIANTS.iter().filter(|kind| !header.kinds.contains(&kind.to_string())) {
                    let plural = kind.plural();
                    let reason = format!("the snapshot has no {plural}; `portdrift snapshot` of this version has them");
                    cluster.set_unread(*kind, Some(Unread::Missing(reason)));
                }
                header.cluster.apply_to(&mut cluster);
                attempts.extend(header.sandbox_attempts.clone());
            }
            None => extent.note_omissions(&mut cluster)?,
        }
        extent.note_failures(&mut cluster);
        cluster.sandbox_attempts = SandboxAttempts::recorded(attempts, NO_EVENTS, at);
        symptoms.unread_events = (!has_events).then(|| NO_EVENTS.to_owned());
        symptoms.unread_logs = Some("portdrift does not read the logs in a dump".to_owned());
        if let Some(recorded) = header.as_ref().and_then(|header| header.symptoms.clone()) {
            symptoms = recorded;
        }
        let baseline =
            header.as_ref().and_then(|it| it.baseline_file.as_ref()).map(|it| baseline::parse(it.as_bytes()));
        let baseline = baseline.transpose().context("the snapshot's baselineFile")?;
        let (fleeting, ignore_file, established) =
            header.map(|it| (it.fleeting, it.ignore_file, it.established)).unwrap_or_default();
        let ignore = ignore::parse(ignore_file.unwrap_or_default().as_bytes()).context("the snapshot's ignoreFile")?;
        Ok(Recording { cluster, at, fleeting, ignore, baseline, established, symptoms })
    }
}

fn group_of(api_version: Option<&str>) -> &str {
    api_version.and_then(|version| version.split_once('/')).map_or("", |(group, _)| group)
}

/// A dump has no time of its own. Judged as of now, every wait in an old one would look stuck.
fn time_of_dump(latest: Option<Timestamp>) -> Timestamp {
    // A node posts its status every 5 minutes, so a dump that was just made has a time at least that recent.
    const FRESH: SignedDuration = SignedDuration::from_mins(6);
    // The refusal that the dump was made to show is often its latest event, and must pass the grace period.
    const AFTERWARDS: SignedDuration = SignedDuration::from_secs(30);
    let now = Timestamp::now();
    latest.filter(|latest| now.duration_since(*latest) > FRESH).map_or(now, |latest| latest + AFTERWARDS)
}

/// Gives the time of the files to what the cache dated by the clock. What this misses looks too new to accuse.
fn redate(cluster: &mut Cluster, opened: Timestamp, at: Timestamp) {
    let times = cluster.reports.values_mut().map(|report| &mut report.heard).chain([&mut cluster.last_removal]);
    times.filter(|time| **time == opened).for_each(|time| *time = at);
}

/// A dump is collected over minutes, so only a snapshot can tell a silent agent from one that was about to answer.
fn date_scan_requests(cluster: &mut Cluster, header: Option<&Header>, at: Timestamp) {
    for (node, report) in &mut cluster.reports {
        let is_silent = header.is_some_and(|header| header.silent_agents.contains(node));
        if let Some(since) = &mut report.unanswered_since {
            *since = if is_silent { Timestamp::UNIX_EPOCH } else { at };
        }
    }
}
