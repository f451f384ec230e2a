//! One frontend, and the Services that claim it.

use std::sync::Arc;

use jiff::Timestamp;
use portdrift_model::{Family, Frontend};

use crate::{Endpoints, Service, topology::Choice};

/// One frontend, as the API server has it.
#[derive(Debug)]
pub struct Expected {
    pub group: u8,
    /// When its Service or its endpoints are last known to have changed.
    pub changed: Timestamp,
    /// What it was before this time is not known.
    pub(super) known_since: Timestamp,
    /// None once it is gone. Two Services can name one external address.
    pub(super) claims: Box<[ServiceClaim]>,
}

#[derive(Debug, PartialEq)]
pub(super) struct ServiceClaim {
    service: Arc<str>,
    target: Target,
    /// Two slices disagree on one endpoint, or kube-proxy's release decides whether it reads the Service or a slice.
    is_ambiguous: bool,
}

/// What a frontend's rule should lead to. The default stands for no rule.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Target {
    pub digests: Choice<u32>,
    pub is_cluster_ip: bool,
}

impl Expected {
    pub(super) fn new(frontend: Frontend) -> Self {
        let (changed, known_since, claims) = Default::default();
        Self { group: frontend.group(), changed, known_since, claims }
    }

    /// The `namespace/name` of its Service.
    pub fn service(&self) -> Option<&str> {
        self.services().next()
    }

    /// Those of all Services that claim it.
    pub fn services(&self) -> impl Iterator<Item = &str> {
        self.claims.iter().map(|claim| &*claim.service)
    }

    /// Its Services all have the same endpoints, so a client cannot tell which of them it gets.
    pub fn claims_agree(&self) -> bool {
        self.claims.windows(2).all(|pair| pair[0].target.digests == pair[1].target.digests)
    }

    /// More than one set of endpoints can be right.
    pub fn is_ambiguous(&self) -> bool {
        self.claims.len() > 1 || self.claims.iter().any(|claim| claim.is_ambiguous)
    }

    /// A policy or a hint gives some nodes other endpoints than the rest.
    pub fn depends_on_node(&self) -> bool {
        self.claims.iter().any(|claim| claim.target.digests.depends_on_node())
    }

    pub(super) fn target(&self) -> Target {
        self.claims.first().map(|claim| claim.target.clone()).unwrap_or_default()
    }

    /// Says whether the claim of `service` is the same as before.
    pub(super) fn replace_claim(&mut self, service: &str, claim: Option<ServiceClaim>) -> bool {
        let mut claims = std::mem::take(&mut self.claims).into_vec();
        let is_same = claims.extract_if(.., |it| *it.service == *service).last() == claim;
        claims.reserve_exact(1);
        claims.extend(claim);
        claims.sort_by(|a, b| a.service.cmp(&b.service));
        self.claims = claims.into();
        is_same
    }
}

impl ServiceClaim {
    pub fn all_of(service: &Service, key: &Arc<str>, endpoints: &Endpoints) -> Vec<(Frontend, Self)> {
        let has_foreign_slice = endpoints.of(key).iter().any(|slice| slice.has_other_proxy);
        let depends_on_release = service.has_headless_label || has_foreign_slice;
        let claims = service.frontends().map(|(frontend, port)| {
            let all = endpoints.of_port(key, port, Family::of(frontend.address));
            let target = Target {
                digests: Choice::new(&all, service.policy_at(frontend, port), |chosen| frontend.digest(&chosen)),
                is_cluster_ip: service.cluster_addresses().contains(&frontend.address),
            };
            let is_ambiguous = depends_on_release || all.windows(2).any(|pair| pair[0].0 == pair[1].0);
            (frontend, Self { service: key.clone(), target, is_ambiguous })
        });
        claims.collect()
    }
}
