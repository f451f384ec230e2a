//! Builds a cluster's cache from a snapshot, or from what `kubectl get` prints.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail};
use jiff::{SignedDuration, Timestamp};
use portdrift_audit::{IgnoreRules, engine::SavedState};
use portdrift_cluster::{
    Cluster, SandboxAttempts, Unread,
    object::{EventObject, Object, ObjectKind},
};
use serde::Deserialize;
use serde_json::{Map, Value};
use strum::VariantArray;

use super::{
    documents, ignore,
    snapshot::{self, Header},
    text::{MIB, open},
};
use crate::print::Progress;

/// 150,000 pods at kubectl's usual 20 KB each are 3 GB, and twice that in UTF-16.
const LIMIT: u64 = 8192 * MIB;

const WHAT_TO_SUPPLY: &str =
    "Supply the whole output of `portdrift snapshot` or of `kubectl get nodes,pods -A -o json`";

const NO_EVENTS: &str =
    "the file has none: make it with `portdrift snapshot`, or with `kubectl get nodes,pods,events -A -o json`";

/// A list's items are cut down one by one as they are read, so a large dump is never held whole.
#[derive(Deserialize)]
#[serde(expecting = "a Kubernetes object or list")]
struct Document {
    items: Option<Vec<Item>>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(from = "Value")]
enum Item {
    Read(Result<Object>),
    Event(Box<EventObject>),
    OfNoInterest,
    /// The API server's own lists give the kind once, for all their items.
    WithoutKind(Value),
}

impl From<Value> for Item {
    fn from(value: Value) -> Self {
        match value["kind"].as_str().map(str::to_owned) {
            Some(kind) => Self::of_kind(&kind, value),
            None => Self::WithoutKind(value),
        }
    }
}

impl Item {
    fn of_kind(kind: &str, mut value: Value) -> Self {
        if kind == "Event" {
            documents::prune(&mut value);
            return serde_json::from_value(value).map_or(Self::OfNoInterest, Self::Event);
        }
        let Ok(known) = kind.parse::<ObjectKind>() else { return Self::OfNoInterest };
        if value["metadata"]["name"].as_str().is_none_or(str::is_empty) {
            return Self::Read(Err(anyhow!("a {kind} has no metadata.name")));
        }
        documents::prune(&mut value);
        let mut track = serde_path_to_error::Track::new();
        let object = Object::parse(known, serde_path_to_error::Deserializer::new(&value, &mut track));
        Self::Read(object.map_err(|error| anyhow!("{}: {}: {error}", documents::title(kind, &value), track.path())))
    }
}

pub struct Recording {
    pub cluster: Cluster,
    /// The time to judge it at: that of the snapshot, or of the dump.
    pub at: Timestamp,
    /// See [`Header::fleeting`].
    pub fleeting: BTreeSet<String>,
    /// The rules that were installed.
    pub ignore: IgnoreRules,
    pub established: SavedState,
}

pub fn load(paths: &[std::path::PathBuf], scheduler_names: &[String]) -> Result<Recording> {
    let [path] = paths else { bail!("--from takes one file") };
    let _progress = Progress::start("Reading the file");
    let mut file =
        read(path).map_err(|error| anyhow!("cannot audit {}: {error:#}\n{WHAT_TO_SUPPLY}.", path.display()))?;
    file.cluster.scheduler_names.extend(scheduler_names.iter().cloned());
    Ok(file)
}

fn read(path: &Path) -> Result<Recording> {
    let (mut header, mut objects, mut attempts) = (None::<Header>, Vec::new(), BTreeMap::new());
    let mut listed = BTreeSet::new();
    for Document { items, rest } in
        documents::read(open(path, LIMIT)?).context("it is not JSON or YAML as kubectl writes them")?
    {
        let kind = match (rest.get("kind").and_then(Value::as_str), &items) {
            (Some(kind), _) => kind.to_owned(),
            // kubectl writes a list's kind after its items.
            (None, Some(_)) => bail!("its list has no kind, so it is probably cut off"),
            (None, None) => {
                bail!("it holds no Kubernetes object; the text of `kubectl describe` or of a table will not do")
            }
        };
        listed.extend(kind.strip_suffix("List").and_then(|of| of.parse::<ObjectKind>().ok()));
        if kind == snapshot::KIND {
            if let Some(format) =
                rest.get("format").and_then(Value::as_u64).filter(|format| *format > u64::from(snapshot::FORMAT))
            {
                bail!(
                    "it is a snapshot of format {format}, and this release reads up to {}; upgrade portdrift",
                    snapshot::FORMAT
                );
            }
            header =
                Some(serde_path_to_error::deserialize(Value::Object(rest.clone())).context("the snapshot's header")?);
        }
        for item in items.unwrap_or_else(|| vec![Item::of_kind(&kind, Value::Object(rest))]) {
            let item = match (item, kind.strip_suffix("List").filter(|of| !of.is_empty())) {
                (Item::WithoutKind(value), Some(kind)) => Item::of_kind(kind, value),
                (Item::WithoutKind(_), None) => bail!("an item of its list has no kind"),
                (item, _) => item,
            };
            match item {
                Item::Read(object) => objects.push(object?),
                Item::Event(event) => SandboxAttempts::record(&mut attempts, &event),
                Item::OfNoInterest | Item::WithoutKind(_) => {}
            }
        }
    }

    let now = header.as_ref().map_or_else(|| time_of_dump(&objects), |header| header.taken_at);
    let mut cluster = Cluster::new(now);
    match &header {
        Some(header) => {
            for kind in ObjectKind::VARIANTS.iter().filter(|kind| !header.kinds.contains(&kind.to_string())) {
                let reason = format!("the snapshot has no {kind}s, as an earlier release made it");
                cluster.set_unread(*kind, Some(Unread::Missing(reason)));
            }
            header.cluster.apply_to(&mut cluster);
        }
        None => note_omissions(&objects, &listed, &mut cluster)?,
    }
    objects.into_iter().for_each(|object| cluster.apply(object, now));
    attempts.extend(header.iter().flat_map(|header| header.sandbox_attempts.clone()));
    cluster.sandbox_attempts = SandboxAttempts::recorded(attempts, NO_EVENTS, now);
    let (fleeting, ignore_file, established) =
        header.map(|it| (it.fleeting, it.ignore_file, it.established)).unwrap_or_default();
    let ignore = ignore::parse(ignore_file.unwrap_or_default().as_bytes()).context("the snapshot's ignoreFile")?;
    Ok(Recording { cluster, at: now, fleeting, ignore, established })
}

/// A dump has no time of its own. Judged as of now, every wait in an old one would look stuck.
fn time_of_dump(objects: &[Object]) -> Timestamp {
    // A node posts its status every 5 minutes, so a dump that was just made has a time at least that recent.
    const FRESH: SignedDuration = SignedDuration::from_mins(6);
    // The refusal that the dump was made to show is often its latest event, and must pass the grace period.
    const AFTERWARDS: SignedDuration = SignedDuration::from_secs(30);
    let now = Timestamp::now();
    let latest = objects.iter().filter_map(Object::latest_time).max();
    latest.filter(|latest| now.duration_since(*latest) > FRESH).map_or(now, |latest| latest + AFTERWARDS)
}

/// A dump does not say what it leaves out, and a missing holder would make a port look free.
fn note_omissions(objects: &[Object], listed: &BTreeSet<ObjectKind>, cluster: &mut Cluster) -> Result<()> {
    let of_kind = |kind| objects.iter().filter(move |object| object.kind() == kind);
    for (kind, plural) in [(ObjectKind::Node, "nodes"), (ObjectKind::Pod, "pods")] {
        if of_kind(kind).next().is_none() {
            bail!("it holds no {plural}");
        }
    }
    if of_kind(ObjectKind::PortReport).next().is_none() {
        cluster.set_unread(
            ObjectKind::PortReport,
            Some(Unread::Missing("the file has no PortReports, so no node's sockets and rules were seen".to_owned())),
        );
    }
    use ObjectKind::{EndpointSlice, PersistentVolume, PersistentVolumeClaim, Service};
    for kind in [Service, EndpointSlice, PersistentVolume, PersistentVolumeClaim] {
        if !listed.contains(&kind) && of_kind(kind).next().is_none() {
            cluster.set_unread(kind, Some(Unread::Missing(format!("the file has no {kind}s"))));
        }
    }
    let namespaces: BTreeSet<_> = of_kind(ObjectKind::Pod).map(|pod| &pod.meta().namespace).collect();
    if let (1, Some(only)) = (namespaces.len(), namespaces.first()) {
        let doubt = format!(
            "every pod in the file is in the namespace {only}; if it was made without -A, held ports will look free"
        );
        cluster.set_unread(ObjectKind::Pod, Some(Unread::Missing(doubt)));
    }
    Ok(())
}
