//! Workloads that have fewer pods than they should. A pod that was never created cannot say why, so its workload must.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Event, Pod, WorkloadName, WorkloadStatus, object::ObjectKind};
use portdrift_model::{printable, why::Shortfall};

use super::{bound::is_rejected, inputs::Inputs};
use crate::{
    remedy::{command, on_workload},
    scheduler::pod_query::PodQuery,
    words::count,
};

/// A controller tries again at least every 17 minutes, and its Event may be held back for 5 more.
const RETRY_TIME: SignedDuration = SignedDuration::from_mins(25);

/// The Deployments of `query` that have fewer pods in the cache than replicas, each with both numbers.
pub(super) fn short_in_cache<'a>(cluster: &'a Cluster, query: &PodQuery) -> BTreeMap<&'a WorkloadName, (u64, u64)> {
    let mut existing = HashMap::<&WorkloadName, u64>::new();
    for pod in cluster.pods.all().filter(|pod| pod.is_active() && pod.deadline.is_none()) {
        *existing.entry(&pod.workload).or_default() += 1;
    }
    let is_counted =
        |name: &WorkloadName| query.may_include(name) && cluster.unread_in(ObjectKind::Pod, &name.namespace).is_none();
    let counts = cluster.rollouts.iter().filter(|(name, _)| is_counted(name)).filter_map(|(name, rollout)| {
        Some((name, (u64::from(rollout.replicas?), existing.get(name).copied().unwrap_or(0))))
    });
    counts.filter(|(_, (wanted, existing))| existing < wanted).collect()
}

/// `waiting` are the pods of `query` that wait.
pub(super) fn shortfalls(inputs: Inputs<'_>, query: &PodQuery, waiting: &[&Pod]) -> Vec<Shortfall> {
    let is_asked = |status: &&WorkloadStatus| {
        query.may_include(&status.name)
            && query.selector.as_ref().is_none_or(|selector| selector.matches(&status.labels))
            && (!status.is_revision || query.workload.as_ref() == Some(&status.name))
    };
    let mut statuses: BTreeMap<_, _> =
        inputs.symptoms.workloads.iter().filter(is_asked).map(|status| (&status.name, status.clone())).collect();
    // The cache does not have a template's labels.
    for (name, (wanted, existing)) in
        short_in_cache(inputs.cluster, query).into_iter().filter(|_| query.selector.is_none())
    {
        let counted = || WorkloadStatus { name: name.clone(), wanted, existing, ..WorkloadStatus::default() };
        statuses.entry(name).or_insert_with(counted);
    }
    let mut refusals = HashMap::<WorkloadName, &Event>::new();
    for (name, event) in inputs.symptoms.events.failed_creations() {
        for workload in name.deployment_of_revision().into_iter().chain([name]) {
            refusals
                .entry(workload)
                .and_modify(|known| *known = std::cmp::max_by_key(*known, event, |it| it.at))
                .or_insert(event);
        }
    }
    let mut waiting_by_workload = HashMap::<&WorkloadName, Vec<&Pod>>::new();
    waiting.iter().for_each(|pod| waiting_by_workload.entry(&pod.workload).or_default().push(pod));
    let explain = |status: &WorkloadStatus| {
        let is_named = query.workload.as_ref() == Some(&status.name);
        let own_waiting = waiting_by_workload.get(&status.name).map_or(&[][..], Vec::as_slice);
        // A StatefulSet that has created its next pod since then is no longer refused.
        let is_over = |event: &Event| status.is_ordered && own_waiting.iter().any(|pod| pod.since > event.at);
        let event = refusals.get(&status.name).copied().filter(|event| !is_over(event));
        let refusal = refusal(inputs, status, event);
        let (text, advice) = match refusal {
            Some((message, at)) => of_refusal(inputs, status, message, at),
            None => without_refusal(inputs, status, is_named, own_waiting)?,
        };
        let cause = refusal.map_or(&*text, |(message, _)| message).replace(&status.name.name, "");
        let shortfall = Shortfall {
            workload: printable(&status.name.to_string()),
            wanted: status.wanted,
            existing: status.existing,
            conclusion: printable(&text),
            advice: advice.iter().map(|line| printable(line)).collect(),
        };
        Some((cause, shortfall))
    };

    // The Jobs of one CronJob that have the same cause are told once.
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for status in statuses.values() {
        let Some((cause, shortfall)) = explain(status) else { continue };
        let cron_job = status.cron_job.as_ref().map(|name| WorkloadName::new("CronJob", &status.name.namespace, name));
        alike.entry((cron_job.unwrap_or_else(|| status.name.clone()), cause)).or_default().push(shortfall);
    }
    alike.into_iter().filter_map(|((owner, _), shortfalls)| merge(&owner, shortfalls)).collect()
}

/// `runs` are in the order of their names, which end in the time of the run.
fn merge(cron_job: &WorkloadName, mut runs: Vec<Shortfall>) -> Option<Shortfall> {
    let (wanted, existing) = (runs.iter().map(|it| it.wanted).sum(), runs.iter().map(|it| it.existing).sum());
    let (number, latest) = (runs.len(), runs.pop()?);
    if number == 1 {
        return Some(latest);
    }
    let workload = printable(&cron_job.to_string());
    let conclusion =
        format!("{workload} has {number} Jobs that lack pods for one reason. The latest: {}", latest.conclusion);
    Some(Shortfall { workload, wanted, existing, conclusion, advice: latest.advice })
}

/// The error with which the API server refuses the workload's pods now.
fn refusal<'a>(
    inputs: Inputs<'_>,
    status: &'a WorkloadStatus,
    event: Option<&'a Event>,
) -> Option<(&'a str, Timestamp)> {
    let kind = status.name.kind.as_str();
    let is_its_own = |event: &Event| kind == "Deployment" || event.uid.is_empty() || event.uid == status.uid;
    let event = event.filter(|event| is_its_own(event) && inputs.now.duration_since(event.at) < RETRY_TIME);
    let event = event.map(|event| (event.message.trim_start_matches("Error creating: "), event.at));
    let condition =
        status.failure.as_ref().filter(|it| matches!(&*it.reason, "FailedCreate" | "ReplicaSetCreateError"));
    let has_condition = matches!(kind, "Deployment" | "ReplicaSet" | "ReplicationController") && !status.uid.is_empty();
    match condition {
        // The condition keeps the first error, and the Event has the latest.
        Some(condition) => event.filter(|(_, at)| *at >= condition.at).or(Some((&condition.message, condition.at))),
        None if has_condition || status.is_paused => None,
        None => event.filter(|_| status.existing < status.wanted || status.is_unobserved || kind == "CronJob"),
    }
}

fn has(status: &WorkloadStatus) -> String {
    format!("{} has {} of {}", status.name, status.existing, count(status.wanted as usize, "pod"))
}

fn of_refusal(inputs: Inputs<'_>, status: &WorkloadStatus, message: &str, at: Timestamp) -> (String, Vec<String>) {
    let subject = match status.existing < status.wanted {
        true => format!("{}, because it cannot create more", has(status)),
        false => format!("{} cannot create new pods", status.name),
    };
    let text = format!("{subject}: {} ({} ago).", message.trim_end_matches('.'), inputs.since(at));
    let namespace = &status.name.namespace;
    let says = |phrase: &str| message.contains(phrase);
    let advice = if says("exceeded quota") {
        let quotas = command(["kubectl", "-n", namespace, "describe", "resourcequota"]);
        Some(format!("Raise the quota, lower the pod's requests, or remove other pods. See what is used: {quotas}"))
    } else if says("failed quota") {
        Some(
            "The namespace has a quota, so give each container the requests and limits that the error names."
                .to_owned(),
        )
    } else if says("failed calling webhook") {
        Some("The API server cannot reach that webhook. Check the pods and the Service behind it.".to_owned())
    } else if says("admission webhook") || says("ValidatingAdmissionPolicy") || says("violates PodSecurity") {
        Some("Change the pod template to meet that policy, or ask the policy's owner for an exception.".to_owned())
    } else if says("error looking up service account") {
        Some(format!("Create that ServiceAccount in the namespace {namespace}, or correct serviceAccountName."))
    } else {
        None
    };
    let retry =
        "The controller waits longer after each failure, so after a fix it can take up to 17 minutes to try again.";
    (text, advice.into_iter().chain([retry.to_owned()]).collect())
}

/// `None` if the workload has its pods, or if one of them already says why it lacks some. `waiting` are its own.
fn without_refusal(
    inputs: Inputs<'_>,
    status: &WorkloadStatus,
    is_named: bool,
    waiting: &[&Pod],
) -> Option<(String, Vec<String>)> {
    let name = &status.name;
    let describe = format!("See its status and Events: {}", on_workload("describe", name, &[]));
    if let Some(failure) = status.failure.as_ref().filter(|_| is_named) {
        let text =
            format!("{name} has failed with the reason {}: {}.", failure.reason, failure.message.trim_end_matches('.'));
        return Some((text, Vec::from_iter(last_failed_pod(inputs.cluster, name))));
    }
    let is_short = status.existing < status.wanted;
    if status.is_paused && (is_named && status.existing == 0 || is_short && name.kind == "Deployment") {
        let field = if name.kind == "Deployment" { "paused" } else { "suspend" };
        return Some((format!("{name} creates no pods, because its spec has {field}: true."), Vec::new()));
    }
    if let Some(outdated) = status.outdated.filter(|outdated| *outdated > 0 && status.is_paused && is_named) {
        let pods = count(outdated as usize, "pod");
        let resume = command(["kubectl", "-n", &name.namespace, "rollout", "resume", "deployment", &name.name]);
        let text = format!("The rollout of {name} is paused, so it keeps {pods} of an earlier template.");
        return Some((text, vec![format!("Find out who paused it, and why. To let it go on, run: {resume}")]));
    }
    if status.is_paused || waiting.iter().any(|pod| is_rejected(pod)) {
        return None;
    }
    if let Some(explanation) = of_outdated_pod(status, waiting) {
        return Some(explanation);
    }
    if let Some(pod) = waiting.first().filter(|_| status.is_ordered && is_short) {
        return Some((format!("{}, because it creates no more until {pod} is ready.", has(status)), Vec::new()));
    }
    if status.is_unobserved && (is_short || is_named) {
        let text = format!("{}. Its controller has not acted on its latest change yet.", has(status));
        return Some((text, vec!["If this lasts, check that kube-controller-manager runs.".to_owned()]));
    }
    if is_short
        && name.kind == "Job"
        && let Some(advice) = last_failed_pod(inputs.cluster, name)
    {
        let text =
            format!("{}. A pod has failed, and the Job waits up to 10 minutes before it tries again.", has(status));
        return Some((text, vec![advice]));
    }
    if is_short {
        let reason = match inputs.symptoms.unread_events {
            Some(_) => "Its Events may say why, and were not read",
            None => "No Event or condition says why",
        };
        return Some((format!("{}. {reason}.", has(status)), vec![describe]));
    }
    if !is_named || status.existing > 0 {
        return None;
    }
    let (text, advice) = match name.kind.as_str() {
        "DaemonSet" => (
            format!("{name} has no pods, because it selects no node"),
            Some("Compare its nodeSelector, affinity and tolerations with the nodes' labels and taints.".to_owned()),
        ),
        "Job" => (format!("{name} needs no more pods"), None),
        "CronJob" => return status.awaited_job.as_ref().map(|job| of_awaited_job(name, job)),
        _ => (format!("{name} is scaled to 0 replicas"), None),
    };
    Some((format!("{text}."), Vec::from_iter(advice)))
}

fn of_awaited_job(cron_job: &WorkloadName, job: &str) -> (String, Vec<String>) {
    let text = format!("{cron_job} starts no new Job while {job} is active, because it has concurrencyPolicy: Forbid.");
    let why = command(["portdrift", "why", "-n", &cron_job.namespace, &format!("job/{job}")]);
    let delete = command(["kubectl", "-n", &cron_job.namespace, "delete", "job", job]);
    let advice = vec![
        format!("If that Job should have ended by now, read its pod's log, or see what it waits for: {why}"),
        format!(
            "A Job keeps the template that it began with. If it hangs, or if you have corrected the CronJob since, \
             delete the Job. That stops its work, and removes its pods and their logs: {delete}"
        ),
    ];
    (text, advice)
}

/// A StatefulSet replaces no pod while one is not ready, so a corrected template never reaches the pod that needs it.
fn of_outdated_pod(status: &WorkloadStatus, waiting: &[&Pod]) -> Option<(String, Vec<String>)> {
    let newest = status.update_revision.as_deref().filter(|_| status.is_ordered && !status.is_unobserved)?;
    let is_outdated = |pod: &&&Pod| pod.deadline.is_none() && pod.revision().is_some_and(|own| own != newest);
    let pod = waiting.iter().find(is_outdated)?;
    let newer = format!("{} has a newer template than {pod}", status.name);
    let delete = command(["kubectl", "-n", pod.namespace(), "delete", "pod", &pod.name]);
    let ordinal = pod.name.rsplit('-').next().and_then(|number| number.parse::<u64>().ok());
    let (reason, steps) = match status.partition.is_some_and(|partition| ordinal < Some(partition)) {
        true => (
            "its partition keeps that pod on the old one",
            "lower spec.updateStrategy.rollingUpdate.partition until it includes the pod. Then delete the pod",
        ),
        false => ("does not replace that pod while it is not ready", "delete the pod"),
    };
    let advice = format!("If the newer template corrects what stops this pod, {steps}: {delete}");
    Some((format!("{newer}, but {reason}."), vec![advice]))
}

fn last_failed_pod(cluster: &Cluster, workload: &WorkloadName) -> Option<String> {
    let has_failed = |pod: &&Pod| *pod.workload == *workload && pod.trouble().is_some_and(|trouble| trouble.has_failed);
    let pod = cluster.pods.all().filter(has_failed).max_by_key(|pod| pod.since)?;
    Some(format!("See how its last pod ended: {}", command(["portdrift", "why", "-n", pod.namespace(), &pod.name])))
}
