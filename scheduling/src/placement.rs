//! Where a pod fits, worked out once for all pods that have the same needs.

use std::{
    borrow::Cow,
    cell::{Cell, OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Deref,
    rc::Rc,
    sync::Arc,
};

use jiff::Timestamp;
use portdrift_cluster::{
    Cluster, Node, Pod, Requirements,
    object::{LabelSelector, NodeTerm},
};
use portdrift_model::why::Filter;

use crate::{
    Cause, FilterFailure, Fit, HeldBy, Holders, Placer, Reservations,
    fit::{expected_counts, nominated_pods},
    headroom::Headroom,
    holders::HolderIndex,
    node_filters::pinned_nodes,
    volumes::waits_for_binding,
};

/// How many verdicts on nodes are kept for the next pod. One takes about 200 bytes.
const MOST_KEPT: usize = 60_000;
/// Finding the headroom costs about as much as placing a pod, so it pays only among many different pods.
const PLACED_BEFORE_HEADROOM: usize = 4;

/// A cause of a refusal, and the resources that the refused pod requests.
type RefusedRequests = (Cause, BTreeMap<String, u64>);

/// Each node's verdict on a pod, and the sums that would otherwise be made again for each pod like it.
pub struct Placement<'a> {
    fits: Vec<Fit<'a>>,
    /// The nodes that it fits on.
    pub open: Vec<&'a Node>,
    /// The holders of its host ports, on the nodes where they are all that is in the way.
    pub holders: Holders<'a>,
    /// The first node that it would fit on if that node were not cordoned.
    pub only_cordoned: Option<&'a Node>,
    /// One of the nodes is in a cloud, cordoned or not ready, so an autoscaler or a repair may add room.
    pub may_gain_node: bool,
    holder_index: OnceCell<HolderIndex>,
    /// The counts that a scheduler with a true cache would give.
    pub(crate) expected: BTreeMap<Cause, usize>,
    /// A pod on an open node that holds CPU or memory through a ResourceClaim.
    pub(crate) claiming_neighbour: Option<&'a Pod>,
    /// When each open node last changed that no reservation explains, in order.
    pub(crate) changes: RefCell<BTreeMap<RefusedRequests, Vec<Timestamp>>>,
    sets: RefCell<HashMap<NodeSet, Arc<BTreeSet<String>>>>,
}

/// Nodes of which the scheduler's message may not tell the whole truth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NodeSet {
    /// They pass this filter.
    Passing(Filter),
    /// They pass it, and a cordon or taint stops the scheduler before it gets that far.
    MaskedPassing(Filter),
    /// A pod that stays holds one of the ports, and a cordon or taint hides that.
    MaskedHolding,
}

impl NodeSet {
    fn has(self, fit: &Fit<'_>) -> bool {
        let is_masked = matches!(fit.failures.first(), Some(FilterFailure::Cordoned | FilterFailure::Taint(_)));
        match self {
            Self::Passing(filter) => !fit.fails(filter),
            Self::MaskedPassing(filter) => is_masked && !fit.fails(filter),
            Self::MaskedHolding => is_masked && fit.holders().any(|(_, holder)| holder.deadline.is_none()),
        }
    }
}

impl<'a> Placement<'a> {
    pub fn new(cluster: &'a Cluster, fits: Vec<Fit<'a>>) -> Self {
        let open: Vec<_> = fits.iter().filter(|fit| fit.fits()).map(|fit| fit.node).collect();
        let claims = |other: &&Pod| other.requirements.claims_node_resources;
        Self {
            claiming_neighbour: open.iter().flat_map(|node| cluster.pods.active_on(&node.name)).find(claims),
            holders: fits.iter().filter(|fit| fit.is_blocked_by_ports()).flat_map(Fit::holders).collect(),
            only_cordoned: fits.iter().find(|fit| fit.is_only_cordoned()).map(|fit| fit.node),
            may_gain_node: fits
                .iter()
                .any(|fit| fit.node.in_cloud || fit.node.cordoned || fit.node.ready != Some(true)),
            holder_index: OnceCell::new(),
            expected: expected_counts(&fits),
            changes: RefCell::default(),
            sets: RefCell::default(),
            open,
            fits,
        }
    }

    /// The verdicts of the nodes on which such a pod has one of the ports, in order.
    pub fn held_by(&self, holder: HeldBy<'_>) -> impl Iterator<Item = &Fit<'a>> {
        let index = self.holder_index.get_or_init(|| HolderIndex::of(&self.fits));
        index.positions(holder).iter().map(|position| &self.fits[*position])
    }

    pub fn names(&self, set: NodeSet) -> Arc<BTreeSet<String>> {
        let list = || Arc::new(self.iter().filter(|fit| set.has(fit)).map(|fit| fit.node.name.clone()).collect());
        Arc::clone(self.sets.borrow_mut().entry(set).or_insert_with(list))
    }
}

impl<'a> Deref for Placement<'a> {
    type Target = [Fit<'a>];

    fn deref(&self) -> &Self::Target {
        &self.fits
    }
}

/// All that decides where a pod without a node fits.
#[derive(PartialEq, Eq, Hash)]
pub struct Needs<'a> {
    requirements: Cow<'a, Requirements>,
    node_terms: Option<&'a [NodeTerm]>,
    /// Only where a selector or a claim reads it.
    namespace: Option<&'a str>,
    /// Only those that some selector reads, as each Job has labels of its own.
    labels: Vec<(&'a str, &'a str)>,
    claims: &'a [String],
    waits_for_binding: bool,
    /// A nominated pod is in the others' way, and not in its own.
    nominated: Option<&'a str>,
}

/// Places the waiting pods of a cluster that does not change meanwhile. It does no work until it is asked.
pub struct Placements<'a> {
    pub cluster: &'a Cluster,
    known: RefCell<HashMap<Needs<'a>, Rc<Placement<'a>>>>,
    kept: Cell<usize>,
    placed: Cell<usize>,
    tries: Cell<usize>,
    headroom: Headroom<'a>,
    nominated: OnceCell<Vec<&'a Pod>>,
    /// The labels that other pods' anti-affinity reads. `None` if no pod has any.
    repelled_keys: OnceCell<Option<BTreeSet<&'a str>>>,
    reservations: OnceCell<Reservations<'a>>,
    last_node_added: OnceCell<Timestamp>,
}

impl<'a> Placements<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let (known, kept, placed, tries, headroom, nominated, repelled_keys, reservations, last_node_added) =
            Default::default();
        Self { cluster, known, kept, placed, tries, headroom, nominated, repelled_keys, reservations, last_node_added }
    }

    /// For a pod without a node, on the nodes that the scheduler tries.
    pub fn of(&self, pod: &'a Pod) -> Rc<Placement<'a>> {
        let (mut needs, mut known) = (self.needs(pod), self.known.borrow_mut());
        // A pinned pod is tried on few nodes, which is quicker than finding the headroom of all.
        if self.placed.get() >= PLACED_BEFORE_HEADROOM && !known.contains_key(&needs) && pinned_nodes(pod).is_none() {
            self.leave_out_requests_that_fit_everywhere(pod, &mut needs);
        }
        if let Some(placement) = known.get(&needs) {
            return Rc::clone(placement);
        }
        let fits = Placer::among(self.cluster, pod, self.nominated()).candidates();
        self.placed.set(self.placed.get() + 1);
        self.tries.set(self.tries.get() + fits.len());
        if self.kept.get() > MOST_KEPT {
            known.clear();
            self.kept.set(0);
        }
        // The sums take as much as a few nodes do.
        self.kept.set(self.kept.get() + fits.len() + 8);
        Rc::clone(known.entry(needs).or_insert(Rc::new(Placement::new(self.cluster, fits))))
    }

    /// Such a request is in no node's verdict, so pods that differ only in such requests share one placement.
    fn leave_out_requests_that_fit_everywhere(&self, pod: &'a Pod, needs: &mut Needs<'a>) {
        for (resource, amount) in &pod.requirements.requests {
            if *amount <= self.headroom.of(resource, self.cluster, self.nominated()) {
                needs.requirements.to_mut().requests.remove(resource);
            }
        }
    }

    /// How many times a pod has been tried on a node so far.
    pub fn tries(&self) -> usize {
        self.tries.get()
    }

    pub fn needs(&self, pod: &'a Pod) -> Needs<'a> {
        let requirements = &*pod.requirements;
        let terms = requirements.affinity.iter().chain(&requirements.anti_affinity).map(|term| &term.label_selector);
        let selectors = terms.chain(requirements.spread.iter().map(|constraint| &constraint.label_selector));
        let theirs = self.repelled_keys();
        let is_read = |key: &str| {
            theirs.is_some_and(|keys| keys.contains(key))
                || selectors.clone().flatten().flat_map(keys).any(|it| it == key)
        };
        let has_scope = theirs.is_some() || selectors.clone().next().is_some() || !pod.claims().is_empty();
        Needs {
            requirements: Cow::Borrowed(requirements),
            node_terms: pod.node_terms.as_deref(),
            namespace: has_scope.then(|| pod.namespace()),
            labels: pod.labels.iter().filter(|(key, _)| is_read(key)).collect(),
            claims: pod.claims(),
            waits_for_binding: waits_for_binding(pod),
            nominated: pod.nominated().map(|_| &*pod.uid),
        }
    }

    fn nominated(&self) -> &[&'a Pod] {
        self.nominated.get_or_init(|| nominated_pods(self.cluster))
    }

    fn repelled_keys(&self) -> Option<&BTreeSet<&'a str>> {
        let list = || {
            let pods = self.cluster.pods.repelling().chain(self.nominated().iter().copied());
            let mut terms = pods.flat_map(|pod| &pod.requirements.anti_affinity).peekable();
            terms.peek()?;
            Some(terms.flat_map(|term| &term.label_selector).flat_map(keys).collect())
        };
        self.repelled_keys.get_or_init(list).as_ref()
    }

    pub(crate) fn reservations(&self) -> &Reservations<'a> {
        self.reservations.get_or_init(|| Reservations::of(self.cluster))
    }

    pub(crate) fn last_node_added(&self) -> Timestamp {
        *self.last_node_added.get_or_init(|| self.cluster.nodes.values().map(|it| it.created).max().unwrap_or_default())
    }
}

fn keys(selector: &LabelSelector) -> impl Iterator<Item = &str> {
    selector.match_labels.keys().chain(selector.match_expressions.iter().map(|wanted| wanted.key.as_str()))
}
