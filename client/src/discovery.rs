//! Finds the kinds that the cluster serves. Every account may use discovery.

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
    version: String,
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

/// A kind of object, as a manifest names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KindName {
    /// Such as `apps/v1`.
    pub api_version: String,
    /// Such as `Deployment`.
    pub kind: String,
}

/// The kinds of every API group but the core group.
pub async fn served_kinds(api: &Api) -> Result<BTreeSet<KindName>, Error> {
    let groups: Groups = api.discover().await?;
    let mut served = BTreeSet::new();
    for group in groups.items {
        for GroupVersion { version, resources } in group.versions {
            let api_version = format!("{}/{version}", group.metadata.name);
            let kinds = resources.into_iter().filter_map(|resource| resource.response_kind);
            served.extend(kinds.map(|ResponseKind { kind }| KindName { api_version: api_version.clone(), kind }));
        }
    }
    Ok(served)
}

/// For `Cluster::other_policies`. Discovery does not say whether any object of these kinds exists.
pub async fn other_policy_kinds(api: &Api) -> Result<Vec<String>, Error> {
    let policy = |name: &KindName| other_policy_kind(name.api_version.split_once('/')?.0, &name.kind);
    let found: BTreeSet<_> = served_kinds(api).await?.iter().filter_map(policy).collect();
    Ok(found.into_iter().collect())
}
