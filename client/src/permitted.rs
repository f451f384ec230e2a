//! Reads as much of the cluster as the user's rights allow, for someone whose role covers only some namespaces.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::api::ListParams;
use portdrift_cluster::object::{NamespaceObject, Object, ObjectKind};
use portdrift_model::READER_ROLE;
use strum::VariantArray;

use crate::{Api, ClusterInfo, Collection, Error, SharedCluster, read::load_kinds};

/// Lists each kind in the whole cluster, or else in `namespaces`. It fails if pods may not be listed in any of them.
/// `role` is the one to ask for, with which the command could give its whole answer.
pub async fn load_permitted(
    api: &Api,
    cluster: &SharedCluster,
    namespaces: &[String],
    role: &'static str,
) -> Result<ClusterInfo, Error> {
    let mut info = load_kinds(api, cluster, &[], |_| {}).await?;
    if let Some(reason) = info.unread.get_mut(&ObjectKind::PortReport.to_string()) {
        *reason = reason.replace(READER_ROLE, role);
    }
    for &kind in ObjectKind::VARIANTS.iter().filter(|kind| **kind != ObjectKind::PortReport) {
        let Some(reason) = info.unread.get_mut(&kind.to_string()) else { continue };
        let mut listed = BTreeSet::new();
        for namespace in namespaces {
            match read_namespace(api, cluster, kind, namespace).await {
                Ok(true) => _ = listed.insert(namespace.clone()),
                Ok(false) | Err(Error::Forbidden { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        if kind == ObjectKind::Pod && listed.is_empty() {
            return Err(Error::NoPods { namespaces: namespaces.join(" or "), role });
        }
        *reason = describe_limit(kind, &listed, role);
        cluster.write().await.listed_in.insert(kind, listed);
    }
    info.apply_to(&mut *cluster.write().await);
    Ok(info)
}

fn describe_limit(kind: ObjectKind, listed: &BTreeSet<String>, role: &str) -> String {
    let resource = kind.plural().to_lowercase();
    let limit = match Vec::from_iter(listed.iter().map(String::as_str)).join(", ") {
        none if none.is_empty() => format!("you may not list {resource}"),
        names => format!("{resource} were read only in {names}, because you may not list them in the whole cluster"),
    };
    format!("{limit}; ask for the ClusterRole {role}")
}

/// Gives whether `namespace` has objects of this kind, all of which are now in the cache.
async fn read_namespace(api: &Api, cluster: &SharedCluster, kind: ObjectKind, namespace: &str) -> Result<bool, Error> {
    if kind == ObjectKind::Namespace {
        // A role in a namespace can allow reading that Namespace, whose labels policies select by.
        if let Some(object) = api.get::<Box<NamespaceObject>>(&Collection::of(kind), namespace).await? {
            cluster.write().await.apply(Object::Namespace(object), Timestamp::now());
        }
    }
    if !kind.is_namespaced() {
        return Ok(false);
    }
    let (from, mut token) = (Collection::of(kind).within(namespace), None);
    loop {
        let page = api.list_page(kind, &from, &ListParams::default(), token).await?;
        let mut cluster = cluster.write().await;
        page.objects.into_iter().for_each(|object| cluster.apply(object, Timestamp::now()));
        token = page.next;
        if token.is_none() {
            return Ok(true);
        }
    }
}
