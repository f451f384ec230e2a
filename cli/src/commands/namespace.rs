//! Checks `-n` where it filters a list, because a misspelt name would match nothing and look healthy.

use anyhow::{Result, bail};
use portdrift_audit::{near_namespaces, unknown_namespaces, words::some_of};
use portdrift_cluster::Cluster;

use crate::args::Global;

pub fn must_exist(cluster: &Cluster, global: &Global) -> Result<()> {
    let Some(name) = unknown_namespaces(cluster, global.namespace.as_slice()).pop() else { return Ok(()) };
    match &near_namespaces(cluster, &name)[..] {
        [] => bail!("there is no namespace {name}; `kubectl get namespaces` lists them"),
        near => bail!("there is no namespace {name}; did you mean {}?", some_of(near)),
    }
}
