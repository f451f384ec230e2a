//! `EndpointsStale`: a Service's EndpointSlices differ from its pods.
//!
//! They differ for a moment in every rollout. So the wait starts over whenever the slices are written.

use std::{
    collections::{BTreeSet, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, EndpointSlice, Query, Service, object::ObjectKind};
use portdrift_model::{Kind, Severity, View, drift::Topic};

use crate::{
    coverage::api_objects::all_current,
    coverage::unknown::{Checked, gap},
    findings::candidate::{Candidate, Confirmation},
    findings::output::RuleOutput,
    remedy::{Remedy, command, say},
    rules::knowledge::{Knowledge, Mode},
    services::selection::selected_pods,
    services::slice_diff::{Difference, differences},
};

/// However short the grace period is, another kube-controller-manager gets this long to take over.
const FAILOVER_TIME: SignedDuration = SignedDuration::from_secs(20);
/// The lists of a dump are not made at one moment.
const DUMP_TIME: SignedDuration = SignedDuration::from_mins(2);
/// A stopped controller leaves every Service behind, and each finding costs memory and reads.
const MOST_SERVICES: usize = 100;
const MOST_DIFFERENCES: usize = 5;
const MOST_PODS: usize = 20;

pub(super) fn check(cluster: &Cluster, known: &Knowledge<'_>, _: Timestamp, out: &mut RuleOutput) -> Checked {
    all_current(cluster, &[ObjectKind::Service, ObjectKind::EndpointSlice])?;
    all_current(cluster, &[ObjectKind::Pod, ObjectKind::Node])?;
    if !cluster.knows_endpoints() {
        return Ok(());
    }
    out.coverage.checked.push(Topic::EndpointSlices);
    let has_selector = |service: &&Service| !service.selector.is_empty() && service.external_name.is_none();
    let services: Vec<_> = cluster.all_services().filter(has_selector).collect();
    let mut headless = HashMap::<_, Vec<_>>::new();
    cluster.endpoints.all_headless().for_each(|(service, slice)| headless.entry(service).or_default().push(slice));

    let mut stale = 0;
    for (service, pods) in services.iter().zip(selected_pods(cluster, &services)) {
        let key = service.key();
        let all = cluster.endpoints.of(&key).iter().chain(headless.remove(&*key).into_iter().flatten());
        let (slices, of_others): (Vec<_>, Vec<_>) = all.partition(|slice| slice.follows_selector);
        if slices.is_empty() && !of_others.is_empty() {
            out.coverage.not_judged.insert("EndpointSlices that another controller writes".to_owned());
            continue;
        }
        let differences = differences(cluster, service, &pods, &slices);
        let Some(first) = differences.first() else { continue };
        stale += 1;
        if stale > MOST_SERVICES {
            let reason =
                format!("the EndpointSlices of over {MOST_SERVICES} Services differ, and the rest are not listed");
            return Err(gap(None, "api", &reason).into());
        }
        let mut candidate = candidate(service, first, &differences);
        (candidate.timing.progress, candidate.timing.min_watch) = (digest(&slices), FAILOVER_TIME);
        out.present(match known.mode {
            Mode::File => {
                candidate.not_before(differences.iter().filter_map(Difference::since).min()).min_age(DUMP_TIME)
            }
            Mode::Watch | Mode::Command => candidate,
        });
    }
    Ok(())
}

/// It does not depend on the order of the slices.
fn digest(slices: &[&EndpointSlice]) -> u64 {
    let of_slice = |slice: &&EndpointSlice| {
        let mut hasher = DefaultHasher::new();
        (&slice.name, &slice.endpoints).hash(&mut hasher);
        hasher.finish()
    };
    slices.iter().map(of_slice).fold(0, u64::wrapping_add)
}

fn candidate(service: &Service, first: &Difference<'_>, all: &[Difference<'_>]) -> Candidate {
    let (name, shown) = (service.key(), all.iter().take(MOST_DIFFERENCES));
    let nodes: BTreeSet<_> = shown.clone().filter_map(Difference::node).collect();
    let summary = format!("the EndpointSlices of Service {name} do not follow its pods: {first}");
    let more = all.len().checked_sub(MOST_DIFFERENCES).filter(|more| *more > 0);
    let candidate = Candidate::new(Kind::EndpointsStale, Severity::Critical, &[&name], summary)
        .group("kube-controller-manager does not keep EndpointSlices up to date".to_owned())
        .affected_service(Some(service))
        .hurts_pods(all.iter().filter_map(Difference::pod).take(MOST_PODS))
        .confirmed_by(Confirmation::Reread)
        .rests_on(service.queries())
        .rests_on(nodes.into_iter().map(|node| Query::PodsOn(node.to_owned())))
        .remedy(remedy(service));
    let candidate =
        shown.fold(candidate, |candidate, difference| candidate.conflict(View::Api, difference.to_string()));
    candidate.evidence(View::Api, more.map(|more| format!("and {more} more")))
}

fn remedy(service: &Service) -> Remedy {
    let kubectl = |words: &[&str]| command(["kubectl", "-n", &service.namespace].iter().chain(words));
    let annotate = kubectl(&["annotate", "--overwrite", "service", &service.name]);
    say("Any change to a Service makes the controller write its slices again. Its Events show a write that is refused:")
        .run(format!(r#"{annotate} "portdrift.dev/resync=$(date +%s)""#))
        .run(kubectl(&["events", "--for", &format!("service/{}", service.name)]))
        .say("If a webhook, a policy or a quota refuses the write, correct that and run this again.")
        .say("If nothing happens, restart the active kube-controller-manager. On a managed cluster, tell the provider.")
}
