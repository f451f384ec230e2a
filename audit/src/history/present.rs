//! The present holders of one node. A process can hold thousands of ports, and is kept once for all of them.

use std::sync::Arc;

use jiff::Timestamp;
use portdrift_model::{Port, history::HeldPort};
use serde::{Deserialize, Serialize};

/// A holder's ports lie close together, so only this many of the latest details are searched for a match.
const DETAILS_SEARCHED: usize = 8;
/// Between two nodes, only this many of the first are compared.
const DETAILS_SHARED: usize = 32;

/// A list of [`HeldPort`], and saved as one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<HeldPort>", into = "Vec<HeldPort>")]
pub(super) struct PresentHolders {
    entries: Arc<[Entry]>,
    /// What the entries share. The `port` and `since` of these mean nothing.
    details: Box<[Arc<HeldPort>]>,
}

#[derive(Clone, Debug)]
struct Entry {
    port: Port,
    since: Timestamp,
    /// A position in `details`.
    details: u32,
}

/// A [`HeldPort`] that is not copied out of its list.
#[derive(Clone, Copy)]
pub(super) struct HeldPortRef<'a> {
    pub port: Port,
    pub since: &'a Timestamp,
    /// All its other fields.
    pub details: &'a HeldPort,
}

impl<'a> HeldPortRef<'a> {
    pub fn of(held: &'a HeldPort) -> Self {
        Self { port: held.port, since: &held.since, details: held }
    }

    pub fn to_held_port(self) -> HeldPort {
        HeldPort { port: self.port, since: *self.since, ..self.details.clone() }
    }
}

impl PresentHolders {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = HeldPortRef<'_>> {
        self.entries.iter().map(|entry| HeldPortRef {
            port: entry.port,
            since: &entry.since,
            details: &self.details[entry.details as usize],
        })
    }

    /// Keeps one copy of the details that another node has too, such as those of the daemons that every node runs.
    pub fn share_with(&mut self, other: &Self) {
        for own in self.details.iter_mut().take(DETAILS_SHARED) {
            if let Some(same) = other.details.iter().take(DETAILS_SHARED).find(|theirs| **theirs == *own) {
                *own = Arc::clone(same);
            }
        }
    }

    /// Notes that those that were in sight were last seen at `now`.
    pub fn lose_sight(&mut self, now: Timestamp) {
        self.details.iter_mut().for_each(|held| _ = Arc::make_mut(held).last_seen.get_or_insert(now));
    }
}

impl From<Vec<HeldPort>> for PresentHolders {
    fn from(holders: Vec<HeldPort>) -> Self {
        let (mut entries, mut details) = (Vec::with_capacity(holders.len()), Vec::new());
        for held in holders {
            let (port, since) = (held.port, held.since);
            let shared = HeldPort { port: Port::tcp(0), since: Timestamp::UNIX_EPOCH, ..held };
            let known = (0..details.len()).rev().take(DETAILS_SEARCHED).find(|position| details[*position] == shared);
            let position = known.unwrap_or_else(|| {
                details.push(shared);
                details.len() - 1
            });
            entries.push(Entry { port, since, details: position as u32 });
        }
        Self { entries: entries.into(), details: details.into_iter().map(Arc::new).collect() }
    }
}

impl From<PresentHolders> for Vec<HeldPort> {
    fn from(holders: PresentHolders) -> Self {
        holders.iter().map(HeldPortRef::to_held_port).collect()
    }
}

#[cfg(test)]
mod tests {
    use portdrift_model::ports::{Holder, HolderKind};

    use super::*;

    fn held(number: u16, process: &str) -> HeldPort {
        HeldPort {
            port: Port::tcp(number),
            node: None,
            holder: Holder { kind: HolderKind::Process, name: process.into(), workload: format!("host: {process}") },
            pod_uid: None,
            addresses: Vec::new(),
            declared: false,
            since: Timestamp::from_second(number.into()).unwrap(),
            held_before: number == 7,
            last_absent: None,
            until: None,
            last_seen: None,
        }
    }

    #[test]
    fn holders_that_share_their_details_are_listed_and_saved_as_they_were() {
        let plain: Vec<_> = (1..=100).map(|number| held(number, ["relay", "mixer"][usize::from(number % 2)])).collect();
        let (mut shared, mut of_other_node) =
            (PresentHolders::from(plain.clone()), PresentHolders::from(vec![held(9, "mixer")]));
        shared.share_with(&of_other_node);
        assert!(Arc::ptr_eq(&shared.details[0], &of_other_node.details[0]));
        of_other_node.lose_sight(Timestamp::MAX);
        assert_eq!(shared.details.len(), 3);
        assert_eq!(serde_json::to_value(&shared).unwrap(), serde_json::to_value(&plain).unwrap());
        assert_eq!(Vec::from(shared), plain);
    }
}
