//! The kinds that make pods from a template.

use super::{labels, names::DNS_LABEL, pod, schedule, volume};
use crate::{
    error::{Checked, Fault},
    field::Field,
};

const MISMATCH: &str = "the selector does not match these labels";

/// Other kinds pass.
pub(super) fn validate(kind: &str, object: Field<'_>) -> Checked {
    let spec = object.get("spec");
    if ["Deployment", "DaemonSet", "ReplicaSet", "ReplicationController"].contains(&kind) {
        pod::host_name(spec.get("template.spec"))?;
    }
    match kind {
        "Deployment" => replicated(spec).and_then(|()| deployment(spec)),
        "DaemonSet" => replicated(spec).and_then(|()| daemon_set(spec)),
        "StatefulSet" => replicated(spec).and_then(|()| stateful_set(spec)),
        "ReplicaSet" => replicated(spec),
        "ReplicationController" => replication_controller(spec),
        "Job" => name_length(object, 63).and_then(|()| job(spec)),
        "CronJob" => name_length(object, 52).and_then(|()| cron_job(spec)),
        _ => Ok(()),
    }
}

/// The name becomes a part of a label.
fn name_length(object: Field<'_>, most: usize) -> Checked {
    let name = object.get("metadata.name");
    name.ensure(name.text().len() <= most, format_args!("the name can have at most {most} characters"))
}

/// What all workloads share whose pods run for ever.
fn long_running(spec: Field<'_>) -> Checked {
    pod::template(spec)?;
    for count in ["replicas", "minReadySeconds"] {
        spec.get(count).at_least(0)?;
    }
    spec.get("template.spec.restartPolicy").one_of(&["Always"])?;
    spec.get("template.spec.activeDeadlineSeconds").forbidden("in the pods of this kind")
}

fn replicated(spec: Field<'_>) -> Checked {
    long_running(spec)?;
    let (selector, labels) = (spec.get("selector"), spec.get("template.metadata.labels"));
    let has_terms = selector.entries().any(|(_, terms)| terms.is_filled());
    selector.ensure(has_terms, "a selector with at least one label is required")?;
    labels::selector(selector)?;
    labels.ensure(labels::selects(selector, labels), MISMATCH)
}

/// Its selector is a plain map, and defaults to the labels of its template.
fn replication_controller(spec: Field<'_>) -> Checked {
    long_running(spec)?;
    let labels = spec.get("template.metadata.labels");
    labels.required()?;
    labels.ensure(labels::has_all(labels, spec.get("selector")), MISMATCH)
}

/// A number of pods, or a percentage. It gives the number, or `default` if the field is missing.
pub(super) fn count_or_percent(field: Field<'_>, default: i64, may_exceed_all: bool) -> Result<i64, Fault> {
    let Some(text) = field.value().as_str() else {
        return field.at_least(0).map(|()| field.value().as_i64().unwrap_or(default));
    };
    let digits = text.strip_suffix('%').filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()));
    let percent: Option<i64> = digits.and_then(|digits| digits.parse().ok());
    field.ensure(percent.is_some(), "write a number without quotes, or a percentage such as 25%")?;
    field.ensure(may_exceed_all || percent <= Some(100), "it cannot be more than 100%")?;
    Ok(percent.unwrap_or_default())
}

fn deployment(spec: Field<'_>) -> Checked {
    let (kind, update) = (spec.get("strategy.type"), spec.get("strategy.rollingUpdate"));
    kind.one_of(&["RollingUpdate", "Recreate"])?;
    update.ensure(!update.exists() || kind.text() != "Recreate", "this field is not allowed with the type Recreate")?;
    let unavailable = count_or_percent(update.get("maxUnavailable"), 25, false)?;
    let surge = count_or_percent(update.get("maxSurge"), 25, true)?;
    update.ensure(unavailable > 0 || surge > 0, "maxUnavailable and maxSurge cannot both be 0")?;

    spec.get("revisionHistoryLimit").at_least(0)?;
    let deadline = spec.get("progressDeadlineSeconds");
    let seconds = deadline.value().as_i64().unwrap_or(600);
    deadline.ensure(seconds > spec.get("minReadySeconds").number(), "it must be larger than minReadySeconds")
}

fn daemon_set(spec: Field<'_>) -> Checked {
    let (kind, update) = (spec.get("updateStrategy.type"), spec.get("updateStrategy.rollingUpdate"));
    kind.one_of(&["RollingUpdate", "OnDelete"])?;
    spec.get("revisionHistoryLimit").at_least(0)?;
    if kind.text() == "OnDelete" {
        return Ok(());
    }
    let unavailable = count_or_percent(update.get("maxUnavailable"), 1, false)?;
    let surge = count_or_percent(update.get("maxSurge"), 0, false)?;
    let cause = "exactly one of maxUnavailable and maxSurge must be 0. If it is left out, maxUnavailable is 1";
    update.ensure((unavailable == 0) != (surge == 0), cause)
}

fn stateful_set(spec: Field<'_>) -> Checked {
    let (kind, update) = (spec.get("updateStrategy.type"), spec.get("updateStrategy.rollingUpdate"));
    kind.one_of(&["RollingUpdate", "OnDelete"])?;
    update.ensure(!update.exists() || kind.text() != "OnDelete", "this field is not allowed with the type OnDelete")?;
    update.get("partition").at_least(0)?;
    spec.get("ordinals.start").at_least(0)?;
    spec.get("podManagementPolicy").one_of(&["OrderedReady", "Parallel"])?;
    for (_, policy) in spec.get("persistentVolumeClaimRetentionPolicy").entries() {
        policy.one_of(&["Retain", "Delete"])?;
    }
    spec.get("volumeClaimTemplates").items().try_for_each(volume::claim)?;
    DNS_LABEL.check_if_filled(spec.get("serviceName"))
}

fn job(spec: Field<'_>) -> Checked {
    pod::template(spec)?;
    pod::host_name(spec.get("template.spec"))?;
    let restart = spec.get("template.spec.restartPolicy");
    restart.ensure(matches!(restart.text(), "OnFailure" | "Never"), "a Job needs OnFailure or Never")?;
    for count in ["parallelism", "completions", "activeDeadlineSeconds", "backoffLimit", "ttlSecondsAfterFinished"] {
        spec.get(count).at_least(0)?;
    }
    spec.get("completionMode").exactly_one_of(&["NonIndexed", "Indexed"])?;
    spec.get("podReplacementPolicy").exactly_one_of(&["TerminatingOrFailed", "Failed"])?;
    if spec.get("completionMode").text() == "Indexed" && spec.get("parallelism").exists() {
        spec.get("completions").required()?;
    }
    labels::selector(spec.get("selector"))
}

fn cron_job(spec: Field<'_>) -> Checked {
    schedule::validate(spec.get("schedule"))?;
    spec.get("concurrencyPolicy").one_of(&["Allow", "Forbid", "Replace"])?;
    for count in ["startingDeadlineSeconds", "successfulJobsHistoryLimit", "failedJobsHistoryLimit"] {
        spec.get(count).at_least(0)?;
    }
    let selector = spec.get("jobTemplate.spec.selector");
    selector.ensure(!selector.exists(), "this field is not allowed, because each Job gets a selector of its own")?;
    job(spec.get("jobTemplate.spec"))
}
