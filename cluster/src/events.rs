//! What the Events of a pod say about its sandbox. They are read for one pod at a time, and never watched.

use std::{collections::BTreeMap, fmt, mem};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    Pod,
    object::{CONFIG_HASH, EventObject},
};

/// Longer than the pause between two reads of one pod's Events.
const MEMORY: SignedDuration = SignedDuration::from_mins(15);
/// Reasons that the kubelet gives only once there is a sandbox.
const AFTER_SANDBOX: &[&str] = &["Pulling", "Pulled", "Created", "Started", "ErrImageNeverPull", "InspectFailed"];
/// How portmap's errors begin, for runtimes that do not name the plugin.
const PORTMAP_ERRORS: &[&str] = &["unable to setup DNAT", "unable to create chain CNI-HOSTPORT"];
/// How containerd, CRI-O and cri-dockerd begin the error of a network plugin.
const NETWORK_ERRORS: &[&str] = &[
    "failed to setup network for sandbox",
    "failed to create pod network sandbox",
    "networkPlugin cni failed to set up",
];
/// Some plugins append their whole configuration to an error, and it may hold a token.
const CONFIGURATION_STARTS: &[&str] = &["StdinData", "{\""];
const LONGEST_ERROR: usize = 512;

/// A bound pod, as its kubelet names it in Events.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EventSubject {
    pub node: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl EventSubject {
    pub fn of(pod: &Pod) -> Self {
        Self {
            node: pod.node.as_deref().unwrap_or_default().to_owned(),
            namespace: pod.namespace().to_owned(),
            name: pod.name.to_string(),
            uid: pod.annotation(CONFIG_HASH).unwrap_or(&pod.uid).to_owned(),
        }
    }
}

impl fmt::Display for EventSubject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.namespace, self.name, self.uid)
    }
}

/// How the kubelet's last attempt to create a sandbox ended. Of two in one second, the later variant counts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SandboxOutcome {
    #[default]
    NotTried,
    /// With the error of portmap, or of CRI-O's own code.
    HostPortsFailed(String),
    /// With the error of a network plugin.
    NetworkFailed(String),
    /// With any other error of the runtime.
    RuntimeFailed(String),
    /// With an error that is not known, as the Event has no message.
    FailedOtherwise,
    Created,
    /// With the reason why the Events could not be read.
    Unread(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SandboxAttempt {
    pub at: Timestamp,
    pub outcome: SandboxOutcome,
    /// The attempt before it did not fail in this way, so the kubelet's next one may well succeed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_first_failure: bool,
}

impl SandboxAttempt {
    pub fn unread(reason: String, now: Timestamp) -> Self {
        Self { at: now, outcome: SandboxOutcome::Unread(reason), is_first_failure: false }
    }

    /// The latest that `events` tell of.
    pub fn last_of<'a>(events: impl IntoIterator<Item = &'a EventObject>) -> Self {
        let attempt = |event: &EventObject| {
            let (outcome, is_first_failure) = match event.reason.as_str() {
                "FailedCreatePodSandBox" => (failure(&event.message), !event.is_repeated()),
                reason if AFTER_SANDBOX.contains(&reason) => (SandboxOutcome::Created, false),
                _ => return None,
            };
            Some(Self { at: event.time(), outcome, is_first_failure })
        };
        events.into_iter().filter_map(attempt).fold(Self::default(), Self::later_of)
    }

    /// An error names its sandbox, so a repeated failure is often an Event of its own.
    pub fn later_of(self, other: Self) -> Self {
        let (earlier, later) = if self <= other { (self, other) } else { (other, self) };
        let is_alike = mem::discriminant(&earlier.outcome) == mem::discriminant(&later.outcome);
        // A dump may hold one Event twice.
        let is_repeated = is_alike && (earlier.at < later.at || !earlier.is_first_failure);
        Self { is_first_failure: later.is_first_failure && !is_repeated, ..later }
    }
}

fn failure(message: &str) -> SandboxOutcome {
    if let Some(error) = host_port_error(message) {
        return SandboxOutcome::HostPortsFailed(error);
    }
    let mut message = message.replace("\\\"", "\"");
    message.truncate(CONFIGURATION_STARTS.iter().filter_map(|start| message.find(start)).min().unwrap_or(usize::MAX));
    let Some(start) = NETWORK_ERRORS.iter().find_map(|start| message.find(start)) else {
        let error = tidy(message.split_once("desc = ").map_or(&message, |(_, error)| error));
        return if error.is_empty() { SandboxOutcome::FailedOtherwise } else { SandboxOutcome::RuntimeFailed(error) };
    };
    // The words before the plugin's own name the pod and the sandbox.
    let rest = &message[start..];
    let of_plugin = rest.find("plugin type=").or_else(|| rest.find(": ").map(|colon| colon + 2));
    SandboxOutcome::NetworkFailed(tidy(&rest[of_plugin.unwrap_or(0)..]))
}

/// One line, without the sandbox's id, which is new at each attempt.
fn tidy(error: &str) -> String {
    let is_id = |word: &&str| word.len() == 64;
    let ids = error.split(|it: char| !it.is_ascii_hexdigit()).filter(is_id);
    let error = ids.fold(error.to_owned(), |error, id| error.replace(id, "..."));
    error.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(LONGEST_ERROR).collect()
}

fn host_port_error(message: &str) -> Option<String> {
    let after = |text: &'_ str, marker: &str| text.split_once(marker).map(|(_, rest)| rest.to_owned());
    // Multus quotes the plugin's error, and appends its configuration.
    let message = message.split("StdinData").next()?.replace("\\\"", "\"");
    let of_portmap = after(&message, r#"plugin type="portmap""#).and_then(|rest| {
        let (name, error) = rest.split_once(" failed (add): ")?;
        (!name.contains(':')).then(|| error.to_owned())
    });
    let of_crio = || after(&after(&message, "failed to add hostport mapping for sandbox")?, ": ");
    let unnamed = || PORTMAP_ERRORS.iter().find_map(|start| message.get(message.find(start)?..)).map(str::to_owned);
    let error = of_portmap.or_else(of_crio).or_else(unnamed)?;
    Some(error.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(1024).collect())
}

/// By `namespace/name/uid`, for the few pods whose Events were asked for.
#[derive(Debug, Default)]
pub struct SandboxAttempts {
    /// Each with the time of its read.
    by_pod: BTreeMap<String, (SandboxAttempt, Timestamp)>,
    /// What holds for every other pod, where no more Events can be read.
    of_others: Option<SandboxAttempt>,
}

impl SandboxAttempts {
    /// Those of a file. `why_not_more` says what to do about a pod that is not among them.
    pub fn recorded(attempts: BTreeMap<String, SandboxAttempt>, why_not_more: &str, now: Timestamp) -> Self {
        Self {
            by_pod: attempts.into_iter().map(|(pod, attempt)| (pod, (attempt, now))).collect(),
            of_others: Some(SandboxAttempt::unread(why_not_more.to_owned(), now)),
        }
    }

    /// Adds one Event of a file to what [`Self::recorded`] takes.
    pub fn record(attempts: &mut BTreeMap<String, SandboxAttempt>, event: &EventObject) {
        let about = event.involved_object.clone();
        if about.kind == "Pod" {
            let pod =
                EventSubject { node: String::new(), namespace: about.namespace, name: about.name, uid: about.uid };
            let known = attempts.entry(pod.to_string()).or_default();
            *known = SandboxAttempt::last_of([event]).later_of(mem::take(known));
        }
    }

    /// All that was read, for a file.
    pub fn to_record(&self) -> BTreeMap<String, SandboxAttempt> {
        self.by_pod.iter().map(|(pod, (attempt, _))| (pod.clone(), attempt.clone())).collect()
    }

    /// `None` until its Events are read.
    pub fn last(&self, pod: &EventSubject) -> Option<&SandboxAttempt> {
        self.by_pod.get(&pod.to_string()).map(|(attempt, _)| attempt).or(self.of_others.as_ref())
    }

    pub(crate) fn insert(&mut self, pod: &EventSubject, attempt: SandboxAttempt, now: Timestamp) {
        self.by_pod.insert(pod.to_string(), (attempt, now));
    }

    pub(crate) fn tidy(&mut self, now: Timestamp) {
        self.by_pod.retain(|_, (_, read)| now.duration_since(*read) < MEMORY);
    }
}
