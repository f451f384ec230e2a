//! Finds the kinds of policy that the cluster serves and that portdrift does not read. Every account may use discovery.

use std::collections::BTreeSet;

use portdrift_cluster::other_policy_kind;
use serde::Deserialize;

use crate::{Api, Error};

/// Stands in for the list when discovery fails, because an empty list would say that there are none.
pub const UNKNOWN_POLICY_KINDS: &str = "any other kind of policy (the API server did not list its kinds)";

#[derive(Deserialize)]
struct Groups {
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: GroupName,
    versions: Vec<GroupVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupName {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupVersion {
    resources: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Resource {
    response_kind: Option<ResponseKind>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseKind {
    kind: String,
}

/// For `Cluster::other_policies`. Discovery does not say whether any object of these kinds exists.
pub async fn other_policy_kinds(api: &Api) -> Result<Vec<String>, Error> {
    let groups: Groups = api.discover().await?;
    let mut found = BTreeSet::new();
    for group in &groups.items {
        let resources = group.versions.iter().flat_map(|version| &version.resources);
        let kinds = resources.filter_map(|resource| resource.response_kind.as_ref());
        found.extend(kinds.filter_map(|response| other_policy_kind(&group.metadata.name, &response.kind)));
    }
    Ok(found.into_iter().collect())
}
