//! One node's pods and sandboxes by their ids. Several rules ask for each port, and a node can have hundreds of both.

use std::collections::HashMap;

use portdrift_cluster::Pod;
use portdrift_model::Sandbox;

/// Where two share a key, the first is kept.
pub(super) struct NodeIndex<'a> {
    pub pods_by_uid: HashMap<&'a str, &'a Pod>,
    pub sandboxes_by_uid: HashMap<&'a str, &'a Sandbox>,
    pub sandboxes_by_id: HashMap<&'a str, &'a Sandbox>,
}

impl<'a> NodeIndex<'a> {
    pub fn new(pods: &'a [Pod], sandboxes: &'a [Sandbox]) -> Self {
        Self {
            pods_by_uid: pods.iter().rev().map(|pod| (&*pod.uid, pod)).collect(),
            sandboxes_by_uid: sandboxes.iter().rev().map(|sandbox| (&*sandbox.uid, sandbox)).collect(),
            sandboxes_by_id: sandboxes.iter().rev().map(|sandbox| (&*sandbox.id, sandbox)).collect(),
        }
    }
}
