//! Roles and their bindings.

use super::names::{DNS_SUBDOMAIN, PATH_SEGMENT};
use crate::{error::Checked, field::Field};

const GROUP: &str = "rbac.authorization.k8s.io";

/// `kind` is Role or ClusterRole.
pub(super) fn role(kind: &str, role: Field<'_>) -> Checked {
    for rule in role.get("rules").items() {
        rule.get("verbs").required()?;
        let urls = rule.get("nonResourceURLs");
        if !urls.is_filled() {
            ["apiGroups", "resources"].into_iter().try_for_each(|key| rule.get(key).required())?;
            continue;
        }
        urls.ensure(kind == "ClusterRole", "only a ClusterRole can have this field")?;
        for key in ["apiGroups", "resources", "resourceNames"] {
            rule.get(key).forbidden("in a rule that has nonResourceURLs")?;
        }
    }
    Ok(())
}

/// `kind` is RoleBinding or ClusterRoleBinding.
pub(super) fn binding(kind: &str, binding: Field<'_>) -> Checked {
    let (role, is_namespaced) = (binding.get("roleRef"), kind == "RoleBinding");
    role.get("apiGroup").one_of(&[GROUP])?;
    role.get("kind").required()?;
    role.get("kind").one_of(if is_namespaced { &["Role", "ClusterRole"] } else { &["ClusterRole"] })?;
    PATH_SEGMENT.check(role.get("name"))?;
    binding.get("subjects").items().try_for_each(|entry| subject(entry, is_namespaced))
}

fn subject(subject: Field<'_>, is_namespaced: bool) -> Checked {
    let [kind, name, group] = ["kind", "name", "apiGroup"].map(|key| subject.get(key));
    kind.required()?;
    kind.one_of(&["ServiceAccount", "User", "Group"])?;
    name.required()?;
    if kind.text() != "ServiceAccount" {
        return group.one_of(&[GROUP]);
    }
    DNS_SUBDOMAIN.check(name)?;
    group.forbidden("for a ServiceAccount")?;
    if is_namespaced { Ok(()) } else { subject.get("namespace").required() }
}
