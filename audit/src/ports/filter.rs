//! The filters of a query that depend on who holds a port, and how.

use std::collections::BTreeMap;

use portdrift_model::Port;

use super::{
    PortQuery,
    claims::{NodeClaims, PortClaim, most_open},
    rows::NodeRow,
};

impl PortQuery {
    pub(super) fn filters_holders(&self) -> bool {
        self.exposed.is_some() || !self.namespaces.is_empty()
    }

    /// Gives whether the port is shown. A namespace picks whole ports, so that it never hides who is in a pod's way.
    pub(super) fn filter_claims(&self, node: &NodeClaims<'_>, port: Port, claims: &mut Vec<PortClaim<'_>>) -> bool {
        if self.exposed.is_some() {
            self.filter_by_exposure(node, port, claims);
        }
        claims.iter().any(|claim| self.namespaces.is_empty() || self.wants_namespace(claim.owner().namespace()))
    }

    /// The same for a row that was made without filters. `None` if they may leave out a part of it.
    pub(super) fn shows_row(&self, row: &NodeRow) -> Option<bool> {
        if self.exposed.is_some() && !self.wants_exposure(row.uniform_exposure?) {
            return Some(false);
        }
        let mut namespaces = row.description.namespaces.iter();
        Some(self.namespaces.is_empty() || namespaces.any(|namespace| self.wants_namespace(Some(namespace))))
    }

    /// Judges each holder and each address by itself, as two holders can share a port's number.
    fn filter_by_exposure(&self, node: &NodeClaims<'_>, port: Port, claims: &mut Vec<PortClaim<'_>>) {
        let mut by_holder = BTreeMap::<_, Vec<_>>::new();
        for claim in claims.iter() {
            by_holder.entry(claim.owner().holder()).or_default().push(*claim);
        }
        let bindings: BTreeMap<_, _> =
            by_holder.into_iter().map(|(holder, claims)| (holder, node.bindings(port, &claims))).collect();
        claims.retain(|claim| {
            let of_holder = &bindings[&claim.owner().holder()];
            let own = claim.address().filter(|_| claim.is_in_kernel()).and_then(|address| of_holder.get(&address));
            self.wants_exposure(own.copied().unwrap_or_else(|| most_open(of_holder)))
        });
    }
}
