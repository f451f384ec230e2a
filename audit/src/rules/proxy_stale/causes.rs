//! Why a node's Service rules are wrong. Each function gives the node's one finding, if its cause fits.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use portdrift_cluster::{Query, Service, object::ObjectKind};
use portdrift_model::{Frontend, Kind, Proxy, ProxyFault, ProxyFaultEffect, ProxyRules, Severity, Victim, View};

use super::{
    mismatch::{depends_on_node, describe_mismatch, harm},
    remedies::{correct_name, remove_foreign_rule, remove_rules, restart_proxy, start_proxy},
};
use crate::{
    findings::candidate::{Candidate, Confirmation},
    node::NodeView,
    services::proxy_diff::{Mismatch, ProxyDiff},
    words::{count, some_of},
};

/// The rules of one back end, beside the API.
pub(super) struct Compared<'a> {
    pub rules: &'a ProxyRules,
    pub diff: ProxyDiff<'a>,
}

const MOST_TOLD: usize = 5;
/// On a node that has just come up, kube-proxy's image may have to be pulled first.
const START_TIME: SignedDuration = SignedDuration::from_secs(90);

pub(super) fn no_rules(view: &NodeView<'_>, rules: &ProxyRules, diff: &ProxyDiff<'_>) -> Option<Candidate> {
    if !rules.is_empty() {
        return None;
    }
    let (node, runs) = (view.node, view.runs_kube_proxy());
    let summary = format!("{} has no rules of kube-proxy for any Service, so its pods reach none", node.name);
    let state = match view.proxy_pod() {
        Some(pod) if !pod.ready => format!("its kube-proxy, {pod}, is not ready"),
        Some(pod) => format!("it runs kube-proxy as {pod}"),
        None if runs => "kube-proxy has its metrics port open there".to_owned(),
        None => "no kube-proxy runs there, and most other nodes have its rules".to_owned(),
    };
    let candidate = of_mismatches(view, &diff.wrong, Severity::Critical, summary)?
        .group("kube-proxy has no rules for any Service".to_owned())
        .evidence(View::Api, format!("{} should have rules for {}", node.name, names(&diff.wrong)))
        .evidence(View::Api, state)
        .conflict(View::Kernel, "no table of iptables or nftables has a rule of kube-proxy for a Service".to_owned())
        .remedy(if runs { restart_proxy(view) } else { start_proxy(view) });
    // Some of its rules show that it has started.
    let is_starting = rules.mode.is_none() || node.ready != Some(true);
    let came_up = node.ready_changed.unwrap_or(node.created).max(node.created);
    let candidate = if is_starting { candidate.not_before(Some(came_up)).min_age(START_TIME) } else { candidate };
    Some(if runs { candidate } else { candidate.inferred() })
}

pub(super) fn wrong_name(
    view: &NodeView<'_>,
    proxy: &Proxy,
    rules: &ProxyRules,
    diff: &ProxyDiff<'_>,
) -> Option<Candidate> {
    let (node, name) = (view.name(), proxy.node_name.as_ref().filter(|name| *name != view.name())?);
    // Another name explains only the rules that depend on the node.
    if !diff.wrong.iter().all(|it| depends_on_node(view, it)) {
        return None;
    }
    let summary = format!(
        "kube-proxy on {node} takes its node to be {name:?}, so it picks the wrong endpoints for {}",
        names(&diff.wrong)
    );
    let candidate = of_mismatches(view, &diff.wrong, worst_harm(view, rules, &diff.wrong), summary)?
        .group("kube-proxy runs under another name than its node's".to_owned())
        .conflict(View::Kernel, format!("kube-proxy's --hostname-override, or else the machine's name, is {name:?}"))
        .remedy(correct_name(view));
    Some(with_proof(candidate, view, rules, &diff.wrong))
}

pub(super) fn stale(
    view: &NodeView<'_>,
    rules: &ProxyRules,
    wrong: &[Mismatch<'_>],
    has_more: bool,
) -> Option<Candidate> {
    let (node, more) = (view.name(), if has_more { ", and for more" } else { "" });
    let summary =
        format!("kube-proxy on {node} has not followed the API: its rules are wrong for {}{more}", names(wrong));
    let severity = if has_more { Severity::Critical } else { worst_harm(view, rules, wrong) };
    let candidate = of_mismatches(view, wrong, severity, summary)?
        .group("kube-proxy has not followed the API".to_owned())
        .remedy(restart_proxy(view));
    Some(with_faults(with_proof(candidate, view, rules, wrong), &rules.faults))
}

/// The rules have the right endpoints, and packets do not get to them or back.
pub(super) fn broken(view: &NodeView<'_>, rules: &ProxyRules) -> Option<Candidate> {
    let worst = rules.faults.first()?;
    let hurt = rules.faults.iter().flat_map(|fault| fault.frontends.iter().map(|it| (*it, severity_of(fault))));
    let services = worst.frontends.iter().map(|it| (*it, view.cluster.frontends.get(*it).and_then(|it| it.service())));
    let more = if worst.count as usize > worst.frontends.len() { ", and for more" } else { "" };
    let (node, services, harm) = (view.name(), name_all(services), describe_effect(worst.effect));
    let (summary, group) = match worst.effect {
        ProxyFaultEffect::Diverted => (
            format!("another program's rule on {node} takes connections to {services}{more} away from kube-proxy"),
            "another program's rule takes connections away from kube-proxy".to_owned(),
        ),
        ProxyFaultEffect::Untracked => (
            format!("a rule on {node} keeps connections to {services}{more} from NAT, so they reach no endpoint"),
            "a rule keeps connections to Services from NAT".to_owned(),
        ),
        ProxyFaultEffect::CacheGone => (
            format!("{node} keeps connections to {services}{more} for a cache of its own, and nothing listens there"),
            "a node's cache for a Service is gone, and has left its rules".to_owned(),
        ),
        ProxyFaultEffect::CacheClosed => (
            format!("{node} keeps connections to {services}{more} for a cache of its own, and its firewall stops them"),
            "a node's firewall stops the connections to its cache for a Service".to_owned(),
        ),
        _ => (
            format!("kube-proxy's rules on {node} are broken for {services}{more}: {harm}"),
            format!("kube-proxy's rules are broken: {harm}"),
        ),
    };
    let foreign = rules.faults.iter().find(|fault| fault.is_foreign && severity_of(fault) == severity_of(worst));
    let candidate = of_frontends(view, hurt.collect(), summary)?
        .group(group)
        .made_of(rules.faults.iter().map(|fault| (fault.effect, &fault.detail)))
        .remedy(foreign.map_or_else(|| restart_proxy(view), |fault| remove_foreign_rule(view, fault)));
    Some(with_faults(candidate, &rules.faults))
}

/// Packets meet rules in two back ends, and kube-proxy keeps only one of them up to date.
pub(super) fn left_over(view: &NodeView<'_>, nearest: &Compared<'_>, other: &Compared<'_>) -> Option<Candidate> {
    let (node, (in_use, old)) = (view.name(), nearest.rules.datapath.zip(other.rules.datapath)?);
    let both = format!("kube-proxy has rules in both {in_use} and {old}");
    let is_proven = !nearest.diff.differs() && nearest.diff.undecided_groups.is_empty() && !other.diff.wrong.is_empty();
    if !is_proven {
        let summary = format!("on {node}, {both}, and it keeps only one of them up to date");
        let candidate = about_node(view, Severity::Warning, summary)
            .group(both.clone())
            .made_of([(in_use.min(old), in_use.max(old))])
            .conflict(View::Kernel, format!("{both}, and packets pass through both"))
            .remedy(remove_rules(view, None));
        return Some(candidate);
    }
    let wrong = &other.diff.wrong;
    let summary = format!("old rules of kube-proxy are left in {old} on {node}, and are wrong for {}", names(wrong));
    let candidate = of_mismatches(view, wrong, worst_harm(view, other.rules, wrong), summary)?
        .group(format!("old rules of kube-proxy are left in {old}"))
        .made_of([(in_use.min(old), in_use.max(old))])
        .evidence(View::Kernel, format!("its rules in {in_use} match the API, and either set may get a packet first"))
        .remedy(remove_rules(view, Some(other.rules)));
    Some(with_proof(candidate, view, other.rules, wrong))
}

fn about_node(view: &NodeView<'_>, severity: Severity, summary: String) -> Candidate {
    Candidate::new(Kind::ProxyStale, severity, &[&view.name()], summary)
        .node(view.name())
        .confirmed_by(Confirmation::AnsweredScan)
}

/// `hurt` has the worst first.
fn of_frontends(view: &NodeView<'_>, hurt: Vec<(Frontend, Severity)>, summary: String) -> Option<Candidate> {
    // Beside a network plugin that can do kube-proxy's work, packets may never meet these rules.
    let limited = |severity: Severity| if view.has_replacement() { severity.min(Severity::Warning) } else { severity };
    let &(first, severity) = hurt.first()?;
    let candidate = about_node(view, limited(severity), summary)
        .port(first.port, first.address)
        .affected_service(view.cluster.service_of_frontend(first));
    let on_node = candidate.finding.first_victim();
    Some(candidate.also_affects(hurt.into_iter().map(|(frontend, severity)| Victim {
        port: Some(frontend.port),
        address: Some(frontend.address),
        service: view.cluster.service_of_frontend(frontend).map(|service| service.reference.clone()),
        severity: limited(severity),
        ..on_node.clone()
    })))
}

fn of_mismatches(
    view: &NodeView<'_>,
    wrong: &[Mismatch<'_>],
    severity: Severity,
    summary: String,
) -> Option<Candidate> {
    let queries = |it: &Mismatch<'_>| {
        it.service.map_or_else(|| vec![Query::All(ObjectKind::Service)], |key| Service::queries_of(key).into())
    };
    let candidate = of_frontends(view, wrong.iter().map(|it| (it.frontend, severity)).collect(), summary)?
        .made_of(wrong.iter().map(|it| (it.frontend, it.found.map(|entry| entry.digest))))
        .rests_on(wrong.iter().take(MOST_TOLD).flat_map(queries));
    Some(candidate)
}

fn with_proof(mut candidate: Candidate, view: &NodeView<'_>, rules: &ProxyRules, wrong: &[Mismatch<'_>]) -> Candidate {
    for mismatch in wrong.iter().take(MOST_TOLD) {
        let (expected, found) = describe_mismatch(view, rules, mismatch);
        candidate = candidate.evidence(View::Api, expected).conflict(View::Kernel, found);
    }
    candidate
}

fn with_faults(mut candidate: Candidate, faults: &[ProxyFault]) -> Candidate {
    for fault in faults.iter().take(MOST_TOLD) {
        let (effect, hurt) = (describe_effect(fault.effect), count(fault.count as usize, "Service port"));
        let example = fault.frontends.first().map(|it| format!(", such as {it}")).unwrap_or_default();
        candidate = candidate.conflict(View::Kernel, format!("{}. So {effect}, for {hurt}{example}", fault.detail));
    }
    candidate
}

fn worst_harm(view: &NodeView<'_>, rules: &ProxyRules, wrong: &[Mismatch<'_>]) -> Severity {
    let mut all = wrong.iter().map(|it| harm(view, rules, it)).chain(rules.faults.iter().map(severity_of));
    all.find(|severity| *severity == Severity::Critical).unwrap_or(Severity::Warning)
}

fn severity_of(fault: &ProxyFault) -> Severity {
    use ProxyFaultEffect::*;
    match fault.effect {
        Untranslated | Untracked | CacheGone | CacheClosed | UntranslatedFromNode | Unmasqueraded => Severity::Critical,
        Diverted | UnmasqueradedFromNode | NoHairpin | Other => Severity::Warning,
    }
}

fn describe_effect(effect: ProxyFaultEffect) -> &'static str {
    use ProxyFaultEffect::*;
    match effect {
        Untranslated => "connections from pods and from outside reach no endpoint",
        Untracked => "connections from pods reach no endpoint",
        CacheGone => "connections from pods stay on the node, where nothing listens",
        CacheClosed => "connections from pods do not get to the cache on the node",
        UntranslatedFromNode => "connections from the node and its hostNetwork pods reach no endpoint",
        Unmasqueraded => "connections from outside are not masqueraded, and other nodes' pods cannot answer them",
        Diverted => "connections go where that rule sends them, and kube-proxy picks no endpoint",
        UnmasqueradedFromNode => "the node's own connections are not masqueraded, and the replies may be lost",
        NoHairpin => "a pod cannot reach itself through its Service",
        Other => "connections fail in a way that this release does not know",
    }
}

fn names(wrong: &[Mismatch<'_>]) -> String {
    name_all(wrong.iter().map(|it| (it.frontend, it.service)))
}

/// Each Service once. A frontend without one stands for itself.
fn name_all<'a>(frontends: impl Iterator<Item = (Frontend, Option<&'a str>)>) -> String {
    let name = |(frontend, service): (Frontend, Option<&str>)| {
        service.map_or_else(|| frontend.to_string(), |name| format!("Service {name}"))
    };
    let mut seen = BTreeSet::new();
    some_of(frontends.map(name).filter(|name| seen.insert(name.clone())))
}
