//! The victims of one finding: those of each scope that shows it, and those that it has hurt before.

use std::{
    collections::{BTreeMap, HashSet, VecDeque},
    sync::Arc,
};

use portdrift_model::{MOST_VICTIMS, Victim};

use crate::rules::scope::Scope;

#[derive(Debug, Default)]
pub(super) struct Victims {
    by_scope: BTreeMap<Scope, Arc<[Victim]>>,
    /// Latest first. A team must find the finding in the history, though its own part in it ended earlier.
    former: VecDeque<Victim>,
}

impl Victims {
    pub fn of(&self, scope: &Scope) -> &[Victim] {
        self.by_scope.get(scope).map_or(&[], |victims| victims)
    }

    /// Says whether that is a change.
    pub fn set(&mut self, scope: &Scope, victims: &Arc<[Victim]>) -> bool {
        let before = self.by_scope.insert(scope.clone(), victims.clone()).unwrap_or_default();
        let has_changed = before != *victims;
        if has_changed {
            let staying: HashSet<_> = victims.iter().map(Victim::key).collect();
            self.remember(before.iter().filter(|victim| !staying.contains(&victim.key())));
        }
        has_changed
    }

    pub fn remove(&mut self, scope: &Scope) {
        let before = self.by_scope.remove(scope).unwrap_or_default();
        self.remember(before.iter());
    }

    fn remember<'a>(&mut self, victims: impl Iterator<Item = &'a Victim>) {
        for victim in victims.take(MOST_VICTIMS) {
            self.former.retain(|known| known.key() != victim.key());
            self.former.push_front(victim.clone());
        }
        self.former.truncate(MOST_VICTIMS);
    }

    /// `first`, and then those of every scope.
    pub fn present(&self, first: &Arc<[Victim]>) -> Arc<[Victim]> {
        if self.by_scope.len() <= 1 {
            return first.clone();
        }
        Victim::distinct(first.iter().chain(self.by_scope.values().flat_map(|victims| victims.iter())))
    }

    /// `last`, and then those that it hurt before.
    pub fn ever(&self, last: &[Victim]) -> Arc<[Victim]> {
        Victim::distinct(last.iter().chain(&self.former))
    }
}
