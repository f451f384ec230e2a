//! The security contexts of a pod and of its containers.

use super::names::SYSCTL_NAME;
use crate::{
    error::Checked,
    field::{Field, distinct},
};

const IDS: std::ops::RangeInclusive<i64> = 0..=i32::MAX as i64;

pub(super) fn validate(context: Field<'_>) -> Checked {
    let ids = ["runAsUser", "runAsGroup", "fsGroup"].map(|key| context.get(key));
    ids.into_iter().chain(context.get("supplementalGroups").items()).try_for_each(|id| id.between(IDS))?;
    context.get("fsGroupChangePolicy").exactly_one_of(&["OnRootMismatch", "Always"])?;
    context.get("supplementalGroupsPolicy").exactly_one_of(&["Merge", "Strict"])?;
    context.get("procMount").exactly_one_of(&["Default", "Unmasked"])?;
    let sysctls = context.get("sysctls").items().map(|sysctl| sysctl.get("name"));
    sysctls.clone().try_for_each(|name| SYSCTL_NAME.check(name))?;
    distinct(sysctls, "name", Field::text)?;
    let profiles = ["seccompProfile", "appArmorProfile"].map(|key| context.get(key));
    profiles.into_iter().filter(|it| it.exists()).try_for_each(profile)?;

    let escalation = context.get("allowPrivilegeEscalation");
    let is_admin = context.get("capabilities.add").items().any(|capability| capability.text() == "CAP_SYS_ADMIN");
    let must_escalate = context.get("privileged").is_true() || is_admin;
    escalation.ensure(
        !must_escalate || *escalation.value() != false,
        "it cannot be false in a container that is privileged or has CAP_SYS_ADMIN",
    )
}

/// A pod cannot set a sysctl of a namespace that it shares with its node.
pub(super) fn shared_sysctls(spec: Field<'_>) -> Checked {
    let namespaces: [(&str, &[&str]); 2] =
        [("hostNetwork", &["net."]), ("hostIPC", &["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."])];
    for (flag, prefixes) in namespaces.into_iter().filter(|(flag, _)| spec.get(flag).is_true()) {
        for name in spec.get("securityContext.sysctls").items().map(|sysctl| sysctl.get("name")) {
            let is_shared = prefixes.iter().any(|prefix| name.text().replace('/', ".").starts_with(prefix));
            name.ensure(!is_shared, format_args!("a pod with `{flag}: true` cannot set this sysctl"))?;
        }
    }
    Ok(())
}

fn profile(profile: Field<'_>) -> Checked {
    let (kind, file) = (profile.get("type"), profile.get("localhostProfile"));
    kind.required()?;
    kind.one_of(&["RuntimeDefault", "Localhost", "Unconfined"])?;
    file.ensure(
        file.is_filled() == (kind.text() == "Localhost"),
        "set this field if, and only if, the type is Localhost",
    )
}
