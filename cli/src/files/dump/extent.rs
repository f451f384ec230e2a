//! How much of a cluster its dump holds. A dump does not say what it leaves out, and a missing holder would make a
//! port look free.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use portdrift_cluster::{Cluster, Unread, object::ObjectKind};
use strum::VariantArray;

use super::{layout::Member, pod_counts::PodCounts};

/// Every cluster has these. The last two hold no pods, so only a dump of all namespaces asks for them.
const BUILT_IN: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

/// What one list had in it, or one file outside its lists.
#[derive(Default)]
pub(super) struct Batch {
    /// The API server says that the list goes on.
    pub is_page: bool,
    kinds: Counts,
    namespaces: BTreeSet<String>,
    pod_namespaces: BTreeSet<String>,
}

impl Batch {
    pub fn note_namespace(&mut self, kind: &str, namespace: &str) {
        if !namespace.is_empty() {
            self.namespaces.insert(namespace.to_owned());
            self.pod_namespaces.extend((kind == "Pod").then(|| namespace.to_owned()));
        }
    }
}

/// What is known of the lists of one kind.
#[derive(Default)]
struct Lists {
    is_page: bool,
    /// One of them spans namespaces, so it was made with `-A`.
    is_cluster_wide: bool,
    namespaces: BTreeSet<String>,
    /// Empty ones, which may be of any namespace.
    unnamed: usize,
}

pub(super) type Counts = BTreeMap<ObjectKind, usize>;

#[derive(Default)]
pub(super) struct Extent {
    /// A command that lists one namespace after another stopped early.
    pub is_unfinished: bool,
    pub lists_all_namespaces: bool,
    pub pod_counts: PodCounts,
    objects: Counts,
    lists: BTreeMap<ObjectKind, Lists>,
    /// Those of all objects.
    namespaces: BTreeSet<String>,
    /// Why a file with objects of this kind could not be read.
    failures: BTreeMap<ObjectKind, String>,
    first_failure: Option<String>,
}

impl Extent {
    pub fn note_object(&mut self, kind: ObjectKind, batch: &mut Batch) {
        *self.objects.entry(kind).or_default() += 1;
        *batch.kinds.entry(kind).or_default() += 1;
    }

    /// `kind` is that of a typed list, and `namespace` the one that its path names.
    pub fn add_list(&mut self, batch: Batch, kind: Option<ObjectKind>, namespace: Option<&str>) {
        for kind in batch.kinds.keys().copied().chain(kind).collect::<BTreeSet<_>>() {
            let lists = self.lists.entry(kind).or_default();
            lists.is_page |= batch.is_page;
            // A cluster may have all its Services or claims in one namespace, and hardly all its pods.
            let namespaces = if kind == ObjectKind::Pod { &batch.pod_namespaces } else { &batch.namespaces };
            lists.is_cluster_wide |= namespaces.len() > 1;
            match namespaces.first().map(String::as_str).or(namespace) {
                Some(namespace) => _ = lists.namespaces.insert(namespace.to_owned()),
                None => lists.unnamed += 1,
            }
        }
        self.namespaces.extend(batch.namespaces);
    }

    /// Objects outside a list may have been picked. Several nodes, or objects of several namespaces, are a list that
    /// was split, and so is a bundle's folder of nodes or volumes.
    pub fn add_singles(&mut self, mut batch: Batch, member: Option<&Member>) {
        if batch.kinds.is_empty() {
            return;
        }
        if batch.namespaces.len() <= 1 {
            let is_in_bundle = member.is_some_and(|member| member.kind.is_some());
            let is_global = |kind| matches!(kind, ObjectKind::Node | ObjectKind::PersistentVolume);
            batch.kinds.retain(|kind, count| is_global(*kind) && (is_in_bundle || *count > 1));
        }
        self.add_list(batch, None, None);
    }

    pub fn counts(&self) -> Counts {
        self.objects.clone()
    }

    /// `before` is what [`Self::counts`] gave before the file was opened.
    pub fn note_failure(&mut self, member: &Member, before: &Counts, error: &anyhow::Error) {
        let reason = format!("{} could not be read: {error:#}", member.path);
        let begun = self.objects.iter().filter(|&(kind, count)| before.get(kind) != Some(count)).map(|(kind, _)| *kind);
        for kind in begun.chain(member.kind.and_then(|kind| kind.parse().ok())) {
            self.failures.entry(kind).or_insert_with(|| reason.clone());
        }
        self.first_failure.get_or_insert(reason);
    }

    /// Marks each kind of which a file could not be read.
    pub fn note_failures(&self, cluster: &mut Cluster) {
        for (kind, reason) in &self.failures {
            cluster.set_unread(*kind, Some(Unread::Missing(reason.clone())));
        }
    }

    /// Marks each kind of which the files may not have every object.
    pub fn note_omissions(&self, cluster: &mut Cluster) -> Result<()> {
        if cluster.nodes.is_empty() {
            let first = self.first_failure.as_ref().filter(|_| self.objects.is_empty());
            match self.failures.get(&ObjectKind::Node).or(first) {
                Some(failure) => bail!("the input has no nodes, because {failure}"),
                None => {
                    bail!("the input has no nodes. Add the output of `kubectl get nodes -o json` with another --from")
                }
            }
        }
        for &kind in ObjectKind::VARIANTS {
            let omission = self.omission(kind, cluster);
            cluster.set_unread(kind, omission.map(Unread::Missing));
        }
        Ok(())
    }

    fn omission(&self, kind: ObjectKind, cluster: &Cluster) -> Option<String> {
        let resource = kind.plural().to_lowercase();
        let plural = if matches!(kind, ObjectKind::Pod | ObjectKind::Node) { &resource } else { &kind.plural() };
        let lists = self.lists.get(&kind);
        let partial = || self.partial(lists.unwrap_or(&Lists::default()), plural, cluster);
        let lack = match kind {
            // Pods tell the rules enough of their workloads.
            ObjectKind::Deployment | ObjectKind::DaemonSet => None,
            ObjectKind::Namespace => self.missing_namespaces(cluster),
            ObjectKind::PortReport => {
                let reason = "the file has no PortReports, so no node's sockets and rules were seen";
                return cluster.reports.is_empty().then(|| reason.to_owned());
            }
            _ if lists.is_none() && !self.objects.contains_key(&kind) => Some(format!("has no {plural}")),
            _ if lists.is_some_and(|lists| lists.is_page) => Some(format!("has only one page of the {plural}")),
            ObjectKind::Node => missing_nodes(cluster).or_else(|| lists.is_none().then(|| "has a single node".into())),
            ObjectKind::PersistentVolume => lists.is_none().then(|| format!("may have only some {plural}")),
            ObjectKind::Pod => partial().or_else(|| self.pod_counts.shortfall(cluster)),
            _ => partial(),
        };
        let is_global = matches!(kind, ObjectKind::Node | ObjectKind::Namespace | ObjectKind::PersistentVolume);
        let everywhere = if is_global { "" } else { " -A" };
        lack.map(|lack| format!("the file {lack}. To get them all, run `kubectl get {resource}{everywhere} -o json`"))
    }

    /// With none at all, only a pod that selects namespaces is not checked.
    fn missing_namespaces(&self, cluster: &Cluster) -> Option<String> {
        let lacking = self.namespaces.iter().filter(|name| !cluster.namespaces.contains_key(*name));
        let lacking: BTreeSet<_> = lacking.map(String::as_str).collect();
        (!lacking.is_empty() && !cluster.namespaces.is_empty())
            .then(|| format!("lacks the labels of {}", some_of("namespace", lacking)))
    }

    /// Why the objects of a namespaced kind may not be all that there are.
    fn partial(&self, lists: &Lists, plural: &str, cluster: &Cluster) -> Option<String> {
        let built_in = BUILT_IN.into_iter().filter(|_| !self.lists_all_namespaces);
        let known = self.namespaces.iter().chain(cluster.namespaces.keys()).map(String::as_str).chain(built_in);
        let lacking: BTreeSet<_> = known.filter(|namespace| !lists.namespaces.contains(*namespace)).collect();
        if lists.is_cluster_wide {
            None
        } else if self.is_unfinished {
            Some(format!("stops early, and may lack the {plural} of some namespaces"))
        } else if lacking.len() <= lists.unnamed {
            None
        } else if self.lists_all_namespaces && lists.unnamed == 0 {
            Some(format!("lacks the {plural} of {}", some_of("namespace", lacking)))
        } else if lists.namespaces.is_empty() {
            Some(format!("may have only some {plural}"))
        } else {
            let held = lists.namespaces.iter().map(String::as_str).collect();
            Some(format!("has only the {plural} of {}", some_of("namespace", held)))
        }
    }
}

fn missing_nodes(cluster: &Cluster) -> Option<String> {
    // A pod that is being deleted can outlive its node.
    let pods = cluster.pods.all().filter(|pod| pod.is_active() && pod.deadline.is_none());
    let named = pods.filter_map(|pod| pod.node.as_deref());
    let lacking: BTreeSet<_> = named.filter(|node| !cluster.nodes.contains_key(*node)).collect();
    (!lacking.is_empty()).then(|| format!("lacks {}, to which pods are bound", some_of("node", lacking)))
}

/// Such as `the nodes a, b, c and 4 more`.
fn some_of(noun: &str, names: BTreeSet<&str>) -> String {
    const NAMED: usize = 3;
    let plural = if names.len() == 1 { "" } else { "s" };
    let more = if names.len() > NAMED { format!(" and {} more", names.len() - NAMED) } else { String::new() };
    format!("the {noun}{plural} {}{more}", names.into_iter().take(NAMED).collect::<Vec<_>>().join(", "))
}
