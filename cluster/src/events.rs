//! What the Events of a pod say about its sandbox. They are read for one pod at a time, and never watched.

use std::{collections::BTreeMap, fmt};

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
    /// The message is dropped: some network plugins quote their whole configuration.
    FailedOtherwise,
    Created,
    /// With the reason why the Events could not be read.
    Unread(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SandboxAttempt {
    pub at: Timestamp,
    pub outcome: SandboxOutcome,
}

impl SandboxAttempt {
    /// The latest that `events` tell of.
    pub fn last_of<'a>(events: impl IntoIterator<Item = &'a EventObject>) -> Self {
        let attempt = |event: &EventObject| {
            let outcome = match event.reason.as_str() {
                "FailedCreatePodSandBox" => host_port_error(&event.message)
                    .map_or(SandboxOutcome::FailedOtherwise, SandboxOutcome::HostPortsFailed),
                reason if AFTER_SANDBOX.contains(&reason) => SandboxOutcome::Created,
                _ => return None,
            };
            Some(Self { at: event.time(), outcome })
        };
        events.into_iter().filter_map(attempt).max().unwrap_or_default()
    }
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
            of_others: Some(SandboxAttempt { at: now, outcome: SandboxOutcome::Unread(why_not_more.to_owned()) }),
        }
    }

    /// Adds one Event of a file to what [`Self::recorded`] takes.
    pub fn record(attempts: &mut BTreeMap<String, SandboxAttempt>, event: &EventObject) {
        let about = event.involved_object.clone();
        if about.kind == "Pod" {
            let pod =
                EventSubject { node: String::new(), namespace: about.namespace, name: about.name, uid: about.uid };
            let known = attempts.entry(pod.to_string()).or_default();
            *known = SandboxAttempt::last_of([event]).max(std::mem::take(known));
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
