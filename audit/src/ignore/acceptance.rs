//! Applies the ignore rules and annotations to a finding, victim by victim.

use std::sync::Arc;

use jiff::{Timestamp, civil::Date, tz::Offset};
use portdrift_cluster::Cluster;
use portdrift_model::{Finding, Kind, MoreVictims, PortRange, PortRef, Victim};

use super::{
    annotation::{IGNORE_ANNOTATION, accepts},
    rules::{IgnoreRules, Question},
};

/// What is accepted in one cluster on one day.
pub(crate) struct Acceptance<'a> {
    rules: &'a IgnoreRules,
    cluster: &'a Cluster,
    today: Date,
}

impl<'a> Acceptance<'a> {
    pub fn new(rules: &'a IgnoreRules, cluster: &'a Cluster, now: Timestamp) -> Self {
        Self { rules, cluster, today: Offset::UTC.to_datetime(now).date() }
    }

    /// Marks the victims that are accepted. The finding is ignored only if that leaves none.
    pub fn apply(&self, mut finding: Finding) -> Finding {
        let (kind, process) = (finding.kind, finding.process.as_deref());
        let reasons: Vec<_> = finding.affects.iter().map(|victim| self.reason(kind, process, victim)).collect();
        if let Some(more) = &mut finding.more_affected {
            more.ignored_because = self.reason_for_all(kind, process, more);
        }
        if reasons.iter().all(Option::is_none) {
            return finding;
        }
        let marked = finding.affects.iter().zip(reasons);
        let mut victims: Vec<_> =
            marked.map(|(victim, ignored_because)| Victim { ignored_because, ..victim.clone() }).collect();
        let is_hurt = |victim: &Victim| victim.ignored_because.is_none() && !victim.is_cause;
        let unlisted = finding.more_affected.iter().filter(|more| more.ignored_because.is_none());
        let severities = victims.iter().filter(|it| is_hurt(it)).map(|it| it.severity);
        match severities.chain(unlisted.map(|more| more.severity)).max() {
            None => {
                finding.ignored_because = victims.iter().find_map(|it| it.ignored_because.as_deref().map(Into::into))
            }
            Some(worst) => {
                finding.severity = worst;
                victims.sort_by_key(|victim| (victim.ignored_because.is_some(), victim.is_cause));
                if let Some(first) = victims.first().filter(|first| is_hurt(first) && **first != finding.affects[0]) {
                    name_first(&mut finding, first);
                }
            }
        }
        Finding { affects: victims.into(), ..finding }
    }

    /// The reason of the rule that accepts `victim`, or else the annotation that does.
    pub fn reason(&self, kind: Kind, process: Option<&str>, victim: &Victim) -> Option<Arc<str>> {
        let ports = victim.port.map(|port| PortRange { first: port.number, last: port.number });
        let question = self.question(kind, process, victim.node.as_deref(), victim.namespace(), ports);
        let question = Question { protocol: victim.port.map(|port| port.protocol), ..question };
        self.rules.reason(&question).or_else(|| self.pod_annotation(kind, victim)).or_else(|| {
            let named = victim.service.as_ref()?;
            let service = self.cluster.any_service(&named.to_string())?;
            let is_accepted = accepts(service.annotations.get(IGNORE_ANNOTATION)?, kind);
            is_accepted.then(|| format!("the annotation {IGNORE_ANNOTATION} of Service {named}").into())
        })
    }

    fn pod_annotation(&self, kind: Kind, victim: &Victim) -> Option<Arc<str>> {
        let (named, pods) = (victim.pod.as_ref()?, &self.cluster.pods);
        let mut on_node = victim.node.iter().flat_map(|node| pods.on(node));
        let pod =
            on_node.find(|pod| pod.is_named(&named.namespace, &named.name)).or_else(|| pods.find_unbound(named))?;
        let is_accepted = accepts(pod.annotation(IGNORE_ANNOTATION)?, kind);
        is_accepted.then(|| format!("the annotation {IGNORE_ANNOTATION} of {pod}").into())
    }

    fn reason_for_all(&self, kind: Kind, process: Option<&str>, more: &MoreVictims) -> Option<Arc<str>> {
        self.rules.reason(&self.question(kind, process, more.node.as_deref(), more.namespace.as_deref(), more.ports))
    }

    fn question<'q>(
        &'q self,
        kind: Kind,
        process: Option<&'q str>,
        node: Option<&str>,
        namespace: Option<&'q str>,
        ports: Option<PortRange>,
    ) -> Question<'q> {
        let node = node.and_then(|name| self.cluster.nodes.get(name));
        Question { today: self.today, kind, process, node, namespace, ports, protocol: None }
    }
}

/// Has `node`, `port` and `pod` name a victim that is not accepted.
fn name_first(finding: &mut Finding, victim: &Victim) {
    if finding.node.is_some() {
        finding.node = victim.node.as_deref().map(str::to_owned);
    }
    finding.pod = victim.pod.as_deref().cloned();
    if let Some((port, address)) = victim.port.zip(victim.address) {
        finding.port = Some(PortRef { number: port.number, protocol: port.protocol, address: address.to_string() });
    }
}
