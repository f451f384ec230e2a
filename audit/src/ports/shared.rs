//! One copy of each row, set of ports and setup that the summaries of many nodes have.

use std::{collections::BTreeSet, sync::Arc};

use portdrift_model::PortSet;

use super::rows::{Description, NodeRow};
use crate::node::NodePortSetup;

/// About 15 MiB. Only a cluster in which most pods with a host port are workloads of their own has as many.
const MOST_DESCRIPTIONS: usize = 20_000;

#[derive(Debug, Default)]
pub(super) struct SharedParts {
    pub keeps_rows: bool,
    rows: BTreeSet<Arc<NodeRow>>,
    descriptions: BTreeSet<Arc<Description>>,
    port_sets: BTreeSet<Arc<PortSet>>,
    setups: BTreeSet<Arc<NodePortSetup>>,
}

impl SharedParts {
    pub fn has_room_for_rows(&self) -> bool {
        self.keeps_rows && self.descriptions.len() < MOST_DESCRIPTIONS
    }

    pub fn row(&mut self, row: NodeRow) -> Arc<NodeRow> {
        let description = share(&mut self.descriptions, row.description);
        share(&mut self.rows, Arc::new(NodeRow { description, ..row }))
    }

    pub fn port_set(&mut self, ports: PortSet) -> Arc<PortSet> {
        share(&mut self.port_sets, Arc::new(ports))
    }

    pub fn setup(&mut self, setup: NodePortSetup) -> Arc<NodePortSetup> {
        share(&mut self.setups, Arc::new(setup))
    }

    pub fn forget_unused(&mut self) {
        self.rows.retain(|row| Arc::strong_count(row) > 1);
        self.descriptions.retain(|description| Arc::strong_count(description) > 1);
        self.port_sets.retain(|ports| Arc::strong_count(ports) > 1);
        self.setups.retain(|setup| Arc::strong_count(setup) > 1);
    }
}

fn share<T: Ord>(known: &mut BTreeSet<Arc<T>>, value: Arc<T>) -> Arc<T> {
    if let Some(shared) = known.get(&value) {
        return Arc::clone(shared);
    }
    known.insert(Arc::clone(&value));
    value
}
