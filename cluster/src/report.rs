//! What a node's agent reported. A newer agent's additions cost only what they describe.

use std::{collections::BTreeSet, io::Read, sync::Arc};

use flate2::read::DeflateDecoder;
use jiff::Timestamp;
use portdrift_model::{
    MAX_INFLATED_BYTES, Mapping, Origin, Port, REPORT_FORMAT, SandboxHint, Scan, Socket, Source, Undecoded, upgrade,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::object::ReportObject;

/// Twice what an agent may write, and low enough that no report can exhaust the controller.
const MOST_REPORT_KIB: usize = 256;

#[derive(Clone, Debug)]
pub struct Report {
    pub uid: String,
    /// The scan, or why there is none to use.
    pub scan: Result<Scan, String>,
    /// What was left out of the scan.
    pub unrecognised: Vec<Unrecognised>,
    /// That of the last scan request.
    pub generation: i64,
    /// The generation of the last scan request that the agent answered.
    pub answered: i64,
    /// Since when a request has had no answer: by this machine's clock, where it saw the request come.
    pub unanswered_since: Option<Timestamp>,
    /// When this cache last saw the report change.
    pub heard: Timestamp,
    /// When kube-proxy's rules were read: by this machine's clock, where it saw that happen.
    pub checked: Option<Timestamp>,
}

/// An entry with a value that this release does not know.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unrecognised {
    /// A source that was neither read nor absent.
    FailedSource { name: String, reason: String },
    /// A socket or rule on this port, or on any.
    Entry(Option<Port>),
}

/// What can be read of a report of any format.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Envelope {
    format: u64,
    observed_generation: i64,
    written_at: Option<Timestamp>,
    deflated: Option<String>,
}

impl Report {
    pub(crate) fn of(ReportObject { metadata, status }: ReportObject, now: Timestamp) -> Self {
        let status = status.as_deref().map(RawValue::get);
        let envelope: Envelope = status.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let (generation, mut unrecognised) = (metadata.generation.unwrap_or(0), Vec::new());
        let scan = parse_scan(status, &envelope, &mut unrecognised, now);
        let asked = metadata.written.unwrap_or(now).min(now);
        Self {
            uid: metadata.uid,
            checked: read_at(&scan).map(|at| at.min(now)),
            scan,
            unrecognised,
            generation,
            answered: envelope.observed_generation,
            unanswered_since: (envelope.observed_generation < generation).then_some(asked),
            heard: now,
        }
    }

    pub(crate) fn of_scan(scan: Scan, now: Timestamp) -> Self {
        let (uid, unrecognised) = Default::default();
        let checked = scan.proxy.is_some().then_some(now);
        Self {
            uid,
            scan: Ok(scan),
            unrecognised,
            generation: 0,
            answered: 0,
            unanswered_since: None,
            heard: now,
            checked,
        }
    }

    /// A further request does not start the wait again.
    pub(crate) fn date_request(&mut self, before: &Self, now: Timestamp) {
        let is_same_wait = (&self.uid, self.answered) == (&before.uid, before.answered);
        if let Some(since) = &mut self.unanswered_since {
            *since = before.unanswered_since.filter(|_| is_same_wait).unwrap_or(now);
        }
    }

    pub(crate) fn date_check(&mut self, before: &Self) {
        let is_same = read_at(&self.scan) == read_at(&before.scan);
        self.checked = if is_same { before.checked } else { self.checked.and(Some(self.heard)) };
        // A request, or a second reading, changes the object and is no word from the agent.
        if is_same && self.answered == before.answered && self.scan == before.scan {
            self.heard = before.heard;
        }
    }
}

fn read_at(scan: &Result<Scan, String>) -> Option<Timestamp> {
    Some(scan.as_ref().ok()?.proxy.as_ref()?.read_at)
}

fn inflate(deflated: &str) -> std::io::Result<String> {
    let bytes = data_encoding::BASE64.decode(deflated.as_bytes()).map_err(std::io::Error::other)?;
    let text = std::io::read_to_string(DeflateDecoder::new(&bytes[..]).take(MAX_INFLATED_BYTES as u64 + 1))?;
    match text.len() > MAX_INFLATED_BYTES {
        true => Err(std::io::Error::other(format!("it unpacks to more than {} MiB", MAX_INFLATED_BYTES >> 20))),
        false => Ok(text),
    }
}

fn parse_scan(
    status: Option<&str>,
    envelope: &Envelope,
    unrecognised: &mut Vec<Unrecognised>,
    now: Timestamp,
) -> Result<Scan, String> {
    let format = envelope.format;
    let text = status.ok_or("the agent has not written its first scan")?;
    if format > u64::from(REPORT_FORMAT) {
        return Err(format!(
            "the report has format {format} and this release reads {REPORT_FORMAT}: upgrade portdrift"
        ));
    }
    let size = text.len().div_ceil(1024);
    if size > MOST_REPORT_KIB {
        return Err(format!("the report has {size} KiB, over the limit of {MOST_REPORT_KIB} KiB: restart its agent"));
    }
    let inflated = envelope.deflated.as_deref().map(inflate).transpose();
    let inflated = inflated.map_err(|error| format!("the report is malformed ({error}): restart its agent"))?;
    let text = inflated.as_deref().unwrap_or(text);
    let parsed = match serde_json::from_str(text) {
        Err(error) if is_unknown_value(&error) => parse_known_entries(text, unrecognised),
        parsed => parsed,
    };
    let mut scan: Scan = parsed.map_err(|error| format!("the report is malformed ({error}): restart its agent"))?;
    upgrade::scan(&mut scan, text, envelope.written_at.unwrap_or(now));
    // Only a rule that has outlived its sandbox is ever removed by hand, and the command is most of a mapping's size.
    for mapping in &mut scan.mappings {
        let Origin::HostPort(SandboxHint { sandbox: Some(id), .. }) = &mapping.origin else { continue };
        if scan.sandboxes.iter().any(|sandbox| sandbox.id == *id) {
            mapping.removal.clear();
        }
    }
    share_processes(&mut scan.listeners);
    // Thousands of these are held for as long as the controller runs, and a copy has no spare room in any list.
    Ok(scan.clone())
}

/// One process can have thousands of sockets, and is larger than all else that is known of a socket.
fn share_processes(sockets: &mut [Socket]) {
    let mut known = BTreeSet::new();
    for process in sockets.iter_mut().filter_map(|socket| socket.process.as_mut()) {
        match known.get(process) {
            Some(shared) => *process = Arc::clone(shared),
            None => _ = known.insert(Arc::clone(process)),
        }
    }
}

fn is_unknown_value(error: &serde_json::Error) -> bool {
    error.to_string().starts_with("unknown variant")
}

fn parse_known_entries(text: &str, unrecognised: &mut Vec<Unrecognised>) -> serde_json::Result<Scan> {
    let mut scan: Value = serde_json::from_str(text)?;
    let failed = take_unknown::<Source>(&mut scan, "sources")
        .filter(|source| source["state"] != "ok" && source["state"] != "absent");
    unrecognised.extend(failed.map(|source| Unrecognised::FailedSource {
        name: source["name"].as_str().unwrap_or_default().to_owned(),
        reason: source["reason"].as_str().unwrap_or("it could not be read").to_owned(),
    }));
    let entries = take_unknown::<Socket>(&mut scan, "listeners")
        .chain(take_unknown::<Mapping>(&mut scan, "mappings"))
        .chain(take_unknown::<Undecoded>(&mut scan, "undecoded"));
    unrecognised.extend(entries.map(|entry| Unrecognised::Entry(Port::deserialize(&entry["port"]).ok())));
    unrecognised.dedup();
    Scan::deserialize(scan)
}

/// Removes the entries of the list `key` that have an unknown enum value.
fn take_unknown<T: DeserializeOwned>(scan: &mut Value, key: &str) -> std::vec::IntoIter<Value> {
    let is_unknown = |entry: &mut Value| T::deserialize(&*entry).is_err_and(|error| is_unknown_value(&error));
    let list = scan.get_mut(key).and_then(Value::as_array_mut);
    list.map(|list| list.extract_if(.., is_unknown).collect::<Vec<_>>()).unwrap_or_default().into_iter()
}
