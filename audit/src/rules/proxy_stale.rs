//! `ProxyStale`: a node's Service rules differ from the Services and endpoints in the API. One for each node.

use std::collections::BTreeSet;

use portdrift_cluster::{ProxyFeatures, Query, Service, object::ObjectKind};
use portdrift_model::{Kind, ProxyMode, Severity, Victim, View};

use crate::{
    coverage::unknown::{Checked, Subjects, Unknown},
    findings::candidate::{Candidate, Confirmation},
    findings::output::RuleOutput,
    node::{KUBE_PROXY, NodeView},
    remedy::{Remedy, command, say},
    rules::knowledge::{Knowledge, Mode},
    services::proxy_diff::{Mismatch, ProxyDiff},
    words::{count, some_of},
};

/// An agent lists no more groups in one answer.
const MOST_GROUPS: usize = 8;
const MOST_TOLD: usize = 5;
const ASK_AGAIN: &str = "Only a fresh scan can tell: run `portdrift check` with the right to patch portreports";

pub(super) fn check(view: &NodeView<'_>, known: &Knowledge<'_>, out: &mut RuleOutput) -> Checked {
    let cluster = view.cluster;
    if !cluster.has_api {
        return Ok(());
    }
    let (has_work, proxy) = (cluster.frontends.has_any() || view.shows_frontends(), view.proxy());
    let Some((proxy, mode)) = proxy.map_err(|gap| Unknown::listed_if(has_work, gap))? else { return Ok(()) };
    let checked = cluster.reports.get(view.name()).and_then(|report| report.checked).unwrap_or_default();
    let diff = ProxyDiff::of(cluster, view.node, proxy, mode, checked - known.proxy_lag);

    let wrong_groups =
        diff.wrong.iter().take(MOST_TOLD).map(|it| it.frontend.group()).filter(|_| !proxy.digests.is_empty());
    let mut seen = BTreeSet::new();
    let groups = wrong_groups.chain(diff.differing_groups.iter().copied()).filter(|group| seen.insert(*group));
    out.coverage.groups_in_question = groups.take(MOST_GROUPS).collect();
    if let Some(candidate) = candidate(view, mode, &diff) {
        // The API does not date every change, so an old report alone proves nothing. Nor may it pass for healthy.
        if !known.can_scan {
            out.gap(view.gap(
                KUBE_PROXY,
                &format!("its Service rules, as last read, differ from the API's for {}. {ASK_AGAIN}", names(&diff)),
            ));
        }
        // Only an answer can show that a restart has helped.
        out.coverage.wants_scan = true;
        out.present(candidate);
        return Ok(());
    }
    if !diff.differing_groups.is_empty() {
        out.coverage.wants_scan = true;
        let gap = view.gap(KUBE_PROXY, &format!("its Service rules may differ from the API's. {ASK_AGAIN}"));
        // The controller has its answer in a moment.
        return Err(Unknown::listed_if(known.mode != Mode::Watch, gap));
    }
    let changing = || Subjects::Frontends { each: diff.changing.clone(), groups: diff.changing_groups.clone() };
    out.on(changing, |_| is_still(view, &diff));
    Ok(())
}

fn is_still(view: &NodeView<'_>, diff: &ProxyDiff<'_>) -> Checked {
    if diff.changing.is_empty() && diff.changing_groups.is_empty() {
        return Ok(());
    }
    Err(Unknown::passing(
        view.gap(KUBE_PROXY, "a Service has changed since the node's rules were read, or just before"),
    ))
}

fn names(diff: &ProxyDiff<'_>) -> String {
    let name = |it: &Mismatch<'_>| it.service.map_or_else(|| it.frontend.to_string(), |name| format!("Service {name}"));
    let mut seen = BTreeSet::new();
    some_of(diff.wrong.iter().map(name).filter(|name| seen.insert(name.clone())))
}

fn candidate(view: &NodeView<'_>, mode: ProxyMode, diff: &ProxyDiff<'_>) -> Option<Candidate> {
    let (node, oldest, told) = (view.name(), diff.wrong.first()?, || diff.wrong.iter().take(MOST_TOLD));
    let names = names(diff);
    let more = if diff.differing_groups.is_empty() { "" } else { ", and for more" };
    let summary = format!("kube-proxy on {node} has not followed the API: its rules are wrong for {names}{more}");
    let service_of = |it: &Mismatch<'_>| view.cluster.any_service(it.service?);
    let queries = |it: &Mismatch<'_>| {
        it.service.map_or_else(|| vec![Query::All(ObjectKind::Service)], |key| Service::queries_of(key).into())
    };
    let mut candidate = Candidate::new(Kind::ProxyStale, Severity::Critical, &[&node], summary)
        .group("kube-proxy has not followed the API".to_owned())
        .node(node)
        .port(oldest.frontend.port, oldest.frontend.address)
        .affected_service(service_of(oldest))
        .confirmed_by(Confirmation::AnsweredScan)
        .rests_on(told().flat_map(queries))
        .remedy(restart_proxy(view));
    candidate.timing.restarts_with_port = true;
    let first = candidate.finding.first_victim();
    candidate = candidate.also_affects(diff.wrong.iter().map(|it| Victim {
        port: Some(it.frontend.port),
        address: Some(it.frontend.address),
        service: service_of(it).map(|service| service.reference.clone()),
        ..first.clone()
    }));
    for mismatch in told() {
        let (expected, found) = describe_mismatch(view, mode, mismatch);
        candidate = candidate.evidence(View::Api, expected).conflict(View::Kernel, found);
    }
    Some(candidate)
}

/// What the node should have, and what it has.
pub(crate) fn describe_mismatch(
    view: &NodeView<'_>,
    mode: ProxyMode,
    Mismatch { frontend, service, found, .. }: &Mismatch<'_>,
) -> (String, String) {
    let features = ProxyFeatures::possible(view.node, mode)[0];
    let expected = match view.cluster.expected_endpoints(*frontend, view.node, features) {
        None => format!("no Service has {frontend}"),
        Some(endpoints) => {
            let to = if endpoints.is_empty() { "no endpoint".to_owned() } else { some_of(&endpoints) };
            format!("{frontend} of Service {} should lead to {to}", service.unwrap_or_default())
        }
    };
    let found = match found {
        None => format!("the {mode} rules lack {frontend}"),
        Some(entry) if entry.endpoint_count == 0 => format!("the {mode} rules have {frontend}, with no endpoint"),
        Some(entry) => {
            let endpoints = count(entry.endpoint_count as usize, "endpoint");
            format!("the {mode} rules send {frontend} to {endpoints}: {}", some_of(&entry.endpoints))
        }
    };
    (expected, found)
}

pub(crate) fn restart_proxy(view: &NodeView<'_>) -> Remedy {
    let advice = "Restart kube-proxy, which then writes all its rules again. Open connections stay.";
    match view.proxy_pod() {
        Some(pod) => say("See first whether it says why:")
            .run(command(["kubectl", "-n", pod.namespace(), "logs", &pod.name, "--tail=20"]))
            .say(advice)
            .recreate(pod),
        None => say(advice).say(format!(
            "No pod on {} is known to run it. Restart its service there, or that of k3s or MicroK8s, which have it built in.",
            view.name()
        )),
    }
}
