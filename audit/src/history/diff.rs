//! What differs between two files. What one of them does not show is never called a change.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, object::ObjectKind};
use portdrift_model::{
    API_VERSION, Finding, Port, VictimFilter,
    history::{BoundHolder, Diff, FindingChanges, HolderChange},
    ports::{Exposed, HolderKind},
};

use crate::{
    AuditResult, Listed,
    baseline::Baseline,
    coverage::reports::cluster_gaps,
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    ports::claims::{NodeClaims, Wanted, most_open},
    ports::entries::{Entry, entries_of, node_port_entries},
    rules::knowledge::{Knowledge, Mode},
    rules::scope::{Scope, audit},
    scheduler::waiting::RefusedPods,
    words::some_of,
};

/// One file, and its audit.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Side<'a> {
    pub cluster: &'a Cluster,
    pub audit: &'a AuditResult,
    pub baseline: Option<&'a Baseline>,
    pub at: Timestamp,
}

/// Compares two files. With a `namespace`, only its pods and Services and their findings.
pub fn diff(before: Side<'_>, after: Side<'_>, namespace: Option<&str>) -> Diff {
    let (sides, mut holders) = ([before, after], Vec::new());
    let both_list = |kind| sides.iter().all(|side| side.cluster.missing(kind).is_none());
    if both_list(ObjectKind::Service) {
        holders.extend(changes(None, sides.map(|side| node_port_entries(side.cluster))));
    }
    let mut unread = [Vec::new(), Vec::new()];
    for (name, node) in &before.cluster.nodes {
        let Some(later) = after.cluster.nodes.get(name) else { continue };
        let wanted = Wanted { node_ports: false, ..Wanted::ports(&|_| true) };
        let claims = [
            NodeClaims::of(before.cluster, node, wanted, before.at),
            NodeClaims::of(after.cluster, later, wanted, after.at),
        ];
        for (claims, unread) in claims.iter().zip(&mut unread) {
            unread.extend((!claims.is_read()).then_some(name));
        }
        holders.extend(changes(Some(name), comparable(&claims, both_list(ObjectKind::Pod))));
    }
    let is_wanted = |own: Option<&str>| namespace.is_none() || own == namespace;
    holders.retain(|change| change.before.iter().chain(&change.after).any(|it| is_wanted(it.holder.namespace())));
    holders.sort_by_key(|change| change.port);

    let mut not_compared = Vec::new();
    for ((side, unread), which) in sides.iter().zip(unread).zip(["first", "second"]) {
        not_compared.extend(cluster_gaps(side.cluster).map(|gap| format!("in the {which} file, {}", gap.reason)));
        if !unread.is_empty() {
            not_compared.push(format!("the {which} file lacks some or all sockets and rules of {}", some_of(unread)));
        }
    }
    let victims = VictimFilter { namespaces: Vec::from_iter(namespace.map(str::to_owned)), ..VictimFilter::default() };
    let wants_finding = |it: &Finding| it.concerns(&victims) && it.ignored_for(&victims).is_none();
    let is_news = |it: &Finding| !before.audit.findings.iter().any(|known| known.finding.id == it.id);
    for Finding { summary, .. } in after.audit.unconfirmed.iter().filter(|it| wants_finding(it) && is_news(it)) {
        not_compared.push(format!("in the second file, this is too new to count, or not confirmed: {summary}"));
    }
    let only_in = |side: Side<'_>, other: Side<'_>| {
        let names = side.cluster.nodes.keys().filter(|_| both_list(ObjectKind::Node));
        names.filter(|name| !other.cluster.nodes.contains_key(*name)).cloned().collect()
    };
    Diff {
        api_version: API_VERSION.to_owned(),
        before: before.at,
        after: after.at,
        added_nodes: only_in(after, before),
        removed_nodes: only_in(before, after),
        holders,
        findings: findings(before, after, wants_finding),
        not_compared,
    }
}

/// Each side's entries, without those that the other side could not have shown.
fn comparable(claims: &[NodeClaims<'_>; 2], both_list_pods: bool) -> [Vec<Entry>; 2] {
    let mut entries = claims.each_ref().map(entries_of);
    let ports = |entries: &[Entry], is_meant: fn(&Entry) -> bool| -> BTreeSet<Port> {
        entries.iter().filter(|entry| is_meant(entry)).map(|entry| entry.port).collect()
    };
    let nameless = entries.each_ref().map(|it| ports(it, |entry| entry.holder.kind == HolderKind::Unknown));
    let served = entries.each_ref().map(|it| ports(it, |entry| entry.is_in_kernel));
    // A holder that one side cannot name may be the one that the other side names.
    let mut in_doubt = &(&nameless[0] & &served[1]) | &(&nameless[1] & &served[0]);
    let both_see = |entry: &Entry| claims.iter().all(|it| it.would_see(entry.holder.kind, entry.port));
    // Without the runtime, a pod's socket looks like that of a plain process.
    in_doubt.extend(entries.iter().flatten().filter(|it| it.is_in_kernel && !both_see(it)).map(|it| it.port));
    // A pod's rule or socket can outlive its object, so it is gone only once its node shows that.
    if claims[1].cluster.reports.contains_key(&claims[1].node.name) {
        let [before, after] = &mut entries;
        let still_listed: BTreeSet<_> = after.iter().map(|it| (it.port, &it.holder)).collect();
        let is_still_listed = |entry: &Entry| still_listed.contains(&(entry.port, &entry.holder));
        before.retain(|entry| !entry.is_in_kernel || both_see(entry) || is_still_listed(entry));
    }
    for entries in &mut entries {
        entries.retain_mut(|entry| {
            entry.is_in_kernel &= !in_doubt.contains(&entry.port);
            let comes_and_goes = entry.is_client || entry.is_random_loopback;
            !comes_and_goes && (entry.is_in_kernel || (entry.is_declared && both_list_pods))
        });
    }
    entries
}

fn changes(node: Option<&String>, entries: [Vec<Entry>; 2]) -> impl Iterator<Item = HolderChange> {
    let mut by_port = BTreeMap::<Port, [Vec<Entry>; 2]>::new();
    for (side, entries) in entries.into_iter().enumerate() {
        entries.into_iter().for_each(|entry| by_port.entry(entry.port).or_default()[side].push(entry));
    }
    let only_in = |side: &[Entry], other: &[Entry]| -> Vec<_> {
        let bound = |entry: &Entry| BoundHolder {
            holder: entry.holder.clone(),
            addresses: entry.bindings.keys().copied().collect(),
            exposed: most_open(&entry.bindings),
        };
        side.iter().filter(|entry| !other.iter().any(|it| is_same(entry, it))).map(bound).collect()
    };
    let changes = by_port.into_iter().map(move |(port, [before, after])| HolderChange {
        port,
        node: node.cloned(),
        before: only_in(&before, &after),
        after: only_in(&after, &before),
    });
    changes.filter(|change| !change.before.is_empty() || !change.after.is_empty())
}

/// Addresses count only where both sides have the kernel's, and exposure where both know it.
fn is_same(a: &Entry, b: &Entry) -> bool {
    let exposed = [a, b].map(|entry| most_open(&entry.bindings));
    let is_bound_alike =
        a.bindings.keys().eq(b.bindings.keys()) && (exposed[0] == exposed[1] || exposed.contains(&Exposed::Unknown));
    (a.holder.kind, &a.holder.name) == (b.holder.kind, &b.holder.name)
        && (is_bound_alike || !a.is_in_kernel || !b.is_in_kernel)
}

fn findings(before: Side<'_>, after: Side<'_>, is_wanted: impl Fn(&Finding) -> bool) -> FindingChanges {
    let mut changes = FindingChanges::default();
    for (side, other, is_second) in [(before, after, false), (after, before, true)] {
        let others: HashMap<_, _> = other.audit.findings.iter().map(|it| (&it.finding.id, &it.finding)).collect();
        let mut outputs = HashMap::new();
        for listed in side.audit.findings.iter().filter(|it| it.finding.ignored_because.is_none()) {
            let list = match (others.get(&listed.finding.id), is_second) {
                _ if !is_wanted(&listed.finding) => continue,
                (Some(earlier), true) if earlier.severity != listed.finding.severity => &mut changes.changed,
                (Some(_), _) => continue,
                (None, _) => match (sight(other, listed, &mut outputs), is_second) {
                    // It is there, and too new to be listed. So it has not ended, but it is news once it is listed.
                    (Visibility::Present, false) => continue,
                    (Visibility::Absent, false) => &mut changes.resolved,
                    (Visibility::Unknown, false) => &mut changes.not_seen_after,
                    (Visibility::Present | Visibility::Absent, true) => &mut changes.added,
                    (Visibility::Unknown, true) => &mut changes.not_seen_before,
                },
            };
            list.push(listed.finding.clone());
        }
    }
    changes
}

enum Visibility {
    Present,
    Unknown,
    Absent,
}

/// What the rules say, in `side`, of a finding that the other file has.
fn sight(side: Side<'_>, listed: &Listed, outputs: &mut HashMap<Scope, RuleOutput>) -> Visibility {
    let finding = listed.finding.clone();
    let scopes: Vec<_> = match &listed.workloads[..] {
        [] => finding.node.iter().cloned().map(Scope::Node).chain([Scope::Cluster]).collect(),
        workloads => workloads.iter().cloned().map(Scope::Workload).collect(),
    };
    let candidate =
        Candidate { finding, ..Candidate::new(listed.finding.kind, listed.finding.severity, &[], String::new()) };
    let mut is_hidden =
        [ObjectKind::Node, ObjectKind::Pod].into_iter().any(|kind| side.cluster.missing(kind).is_some());
    for scope in scopes {
        let known = Knowledge { probes: &side.audit.probes, baseline: side.baseline, ..Knowledge::none(Mode::File) };
        let run = |scope: &Scope| audit(side.cluster, &RefusedPods::of(side.cluster), &known, scope, side.at);
        let output = outputs.entry(scope).or_insert_with_key(run);
        if output.candidates.iter().chain(&output.duplicates).any(|it| it.finding.id == listed.finding.id) {
            return Visibility::Present;
        }
        is_hidden |= output.hiding(&candidate, true).is_some();
    }
    if is_hidden { Visibility::Unknown } else { Visibility::Absent }
}
