//! The pods that hold a waiting pod's host ports. They are indexed once, since thousands of workloads may ask.

use std::{
    collections::{BTreeSet, HashMap},
    ops::Deref,
    sync::Arc,
};

use portdrift_cluster::{HostPort, Pod, WorkloadName};

use crate::Fit;

/// Ports that a pod wants, each with the pod that has it.
#[derive(Debug, Default)]
pub struct Holders<'a> {
    all: Vec<(&'a HostPort, &'a Pod)>,
    /// The nodes that the holders are bound to.
    pub nodes: BTreeSet<&'a str>,
    /// The holders that are only nominated to a node.
    pub nominated: Vec<&'a Pod>,
    pub first_terminating: Option<(&'a HostPort, &'a Pod)>,
}

impl<'a> FromIterator<(&'a HostPort, &'a Pod)> for Holders<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a HostPort, &'a Pod)>>(holders: I) -> Self {
        let all = Vec::from_iter(holders);
        let pods = || all.iter().map(|(_, holder)| *holder);
        Self {
            nodes: pods().filter_map(|holder| holder.node.as_deref()).collect(),
            nominated: pods().filter(|holder| holder.node.is_none()).collect(),
            first_terminating: all.iter().find(|(_, holder)| holder.deadline.is_some()).copied(),
            all,
        }
    }
}

impl<'a> Deref for Holders<'a> {
    type Target = [(&'a HostPort, &'a Pod)];

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

/// A sort of pod that can hold a port.
#[derive(Clone, Copy, Debug)]
pub enum HeldBy<'a> {
    Workload(&'a WorkloadName),
    Job,
    TerminatingPod,
}

/// For each sort of holder, the positions of the nodes on which it has one of the ports.
#[derive(Debug, Default)]
pub(crate) struct HolderIndex {
    workloads: HashMap<Arc<WorkloadName>, Vec<usize>>,
    jobs: Vec<usize>,
    terminating: Vec<usize>,
}

impl HolderIndex {
    pub fn of(fits: &[Fit<'_>]) -> Self {
        let mut index = Self::default();
        for (position, fit) in fits.iter().enumerate() {
            let note = |positions: &mut Vec<usize>| {
                if positions.last() != Some(&position) {
                    positions.push(position);
                }
            };
            for (_, holder) in fit.holders() {
                note(index.workloads.entry(Arc::clone(&holder.workload)).or_default());
                if holder.workload.kind == "Job" {
                    note(&mut index.jobs);
                }
                if holder.deadline.is_some() {
                    note(&mut index.terminating);
                }
            }
        }
        index
    }

    pub fn positions(&self, holder: HeldBy<'_>) -> &[usize] {
        match holder {
            HeldBy::Workload(workload) => self.workloads.get(workload).map_or(&[], Vec::as_slice),
            HeldBy::Job => &self.jobs,
            HeldBy::TerminatingPod => &self.terminating,
        }
    }
}
