//! A pod, and a pod template.

use super::{
    container, labels,
    names::{DNS_LABEL, DNS_SUBDOMAIN, IP_ADDRESS},
    placement, security, volume,
};
use crate::{error::Checked, field::Field};

/// The template in the spec of a workload.
pub(super) fn template(workload: Field<'_>) -> Checked {
    labels::labels_and_annotations(workload.get("template.metadata"))?;
    let claims = workload.get("volumeClaimTemplates").items().map(|claim| claim.get("metadata.name").text());
    validate(workload.get("template.spec"), &claims.collect::<Vec<_>>())
}

/// The spec of a Pod, which has a few rules more than a template's.
pub(super) fn standalone(spec: Field<'_>) -> Checked {
    validate(spec, &[])?;
    host_name(spec)?;
    for image in container::all(spec).map(|container| container.get("image")) {
        image.ensure(image.text().trim() == image.text(), "the name of an image cannot start or end with a space")?;
    }
    if spec.get("nodeName").is_filled() {
        spec.get("schedulingGates").forbidden("together with nodeName")?;
    }
    container::distinct_host_ports(spec.get("containers").items(), spec.get("hostNetwork").is_true())
}

fn validate(spec: Field<'_>, claims: &[&str]) -> Checked {
    spec.ensure(spec.exists(), "this field is missing. Check its spelling and its indentation")?;
    container::validate_all(spec, claims)?;
    volume::validate_all(spec.get("volumes"))?;
    placement::validate(spec)?;
    security::validate(spec.get("securityContext"))?;
    security::shared_sysctls(spec)?;
    name_resolution(spec)?;

    spec.get("ephemeralContainers").forbidden("in a new pod")?;
    spec.get("restartPolicy").one_of(&["Always", "OnFailure", "Never"])?;
    spec.get("preemptionPolicy").exactly_one_of(&["PreemptLowerPriority", "Never"])?;
    spec.get("activeDeadlineSeconds").between(1..=i32::MAX.into())?;
    for name in ["serviceAccountName", "priorityClassName"] {
        DNS_SUBDOMAIN.check_if_filled(spec.get(name))?;
    }
    DNS_SUBDOMAIN.check_if_present(spec.get("runtimeClassName"))?;
    if spec.get("os").exists() {
        spec.get("os.name").required()?;
        spec.get("os.name").one_of(&["linux", "windows"])?;
    }
    let shares = spec.get("shareProcessNamespace");
    shares.ensure(!(shares.is_true() && spec.get("hostPID").is_true()), "it cannot be true together with hostPID")
}

/// It is not a part of `template`, because a StatefulSet replaces these two fields.
pub(super) fn host_name(spec: Field<'_>) -> Checked {
    ["hostname", "subdomain"].into_iter().try_for_each(|key| DNS_LABEL.check_if_filled(spec.get(key)))
}

fn name_resolution(spec: Field<'_>) -> Checked {
    let (policy, servers) = (spec.get("dnsPolicy"), spec.get("dnsConfig.nameservers"));
    policy.one_of(&["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"])?;
    servers.ensure(servers.is_filled() || policy.text() != "None", "`dnsPolicy: None` needs a name server")?;
    servers.ensure(servers.items().count() <= 3, "a pod can have at most three name servers")?;
    servers.items().try_for_each(|server| IP_ADDRESS.check(server))?;
    spec.get("dnsConfig.options").items().try_for_each(|option| option.get("name").required())?;
    for alias in spec.get("hostAliases").items() {
        IP_ADDRESS.check(alias.get("ip"))?;
        alias.get("hostnames").items().try_for_each(|name| DNS_SUBDOMAIN.check(name))?;
    }
    Ok(())
}
