//! Which files of a folder or archive hold Kubernetes objects.
//!
//! | Tool | Lists | Single objects |
//! |---|---|---|
//! | `kubectl cluster-info dump` | `nodes.json`, `NAMESPACE/pods.json` | |
//! | troubleshoot.sh | `cluster-resources/nodes.json`, `cluster-resources/pods/NAMESPACE.json` | |
//! | must-gather | `namespaces/NAMESPACE/core/pods.yaml` | `core/nodes/NAME.yaml`, `pods/NAME/NAME.yaml` |

/// The names that these tools give to the kinds that the audit reads.
const KINDS: &[(&str, &str)] = &[
    ("nodes", "Node"),
    ("namespaces", "Namespace"),
    ("pods", "Pod"),
    ("services", "Service"),
    ("endpointslices", "EndpointSlice"),
    ("deployments", "Deployment"),
    ("daemonsets", "DaemonSet"),
    ("statefulsets", "StatefulSet"),
    ("jobs", "Job"),
    ("events", "Event"),
    ("persistentvolumes", "PersistentVolume"),
    ("pvs", "PersistentVolume"),
    ("persistentvolumeclaims", "PersistentVolumeClaim"),
    ("pvcs", "PersistentVolumeClaim"),
    ("networkpolicies", "NetworkPolicy"),
    ("network-policy", "NetworkPolicy"),
    ("portreports", "PortReport"),
    ("portreports.portdrift.dev", "PortReport"),
];

/// must-gather's folders for their API groups.
const GROUPS: &[&str] = &["core", "apps", "batch", "discovery.k8s.io", "networking.k8s.io", "portdrift.dev"];

/// Below these, a tool chose every name.
const TOOLS_FOLDERS: &[&str] = &["cluster-resources", "cluster-scoped-resources", "namespaces"];

/// A file that somebody packed by hand is in at most this many folders.
const HAND_PACKED_DEPTH: usize = 3;

/// A file in a folder or archive that is worth opening.
pub(super) struct Member {
    pub path: String,
    /// What its path says that it holds. With `None`, only its text can tell.
    pub kind: Option<&'static str>,
    /// An empty list does not name its namespace.
    pub namespace: Option<String>,
}

fn kind_of(name: &str) -> Option<&'static str> {
    KINDS.iter().find(|(plural, _)| *plural == name).map(|(_, kind)| *kind)
}

impl Member {
    pub fn at(path: &str) -> Option<Self> {
        let mut folders: Vec<_> = path.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
        let name = folders.pop()?;
        // macOS packs a file's attributes as `._NAME`.
        if name.starts_with('.') || name == "logs.txt" || folders.contains(&".git") {
            return None;
        }
        let name = name.strip_suffix(".gz").unwrap_or(name);
        let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
        let member = |kind, namespace: Option<&str>| {
            Some(Self { path: path.to_owned(), kind, namespace: namespace.map(str::to_owned) })
        };
        if matches!(extension, "json" | "yaml" | "yml") {
            let (kind, namespace) = match folders[..] {
                [.., "cluster-resources"] | [.., "cluster-resources", "custom-resources"] => (kind_of(stem), None),
                [.., "cluster-resources", plural] => (kind_of(plural), Some(stem)),
                [.., "namespaces", namespace, group] if GROUPS.contains(&group) => (kind_of(stem), Some(namespace)),
                [.., "cluster-scoped-resources", group] if GROUPS.contains(&group) => (kind_of(stem), None),
                [.., plural @ ("pods" | "namespaces"), folder] if folder == stem => (kind_of(plural), None),
                [.., group, plural] if GROUPS.contains(&group) && kind_of(plural).is_some() => (kind_of(plural), None),
                _ if folders.iter().rev().skip(1).any(|folder| TOOLS_FOLDERS.contains(folder)) => (None, None),
                _ => (kind_of(stem), folders.last().copied()),
            };
            if kind.is_some() {
                return member(kind, namespace);
            }
        }
        let is_hand_packed =
            folders.len() <= HAND_PACKED_DEPTH && !folders.iter().any(|folder| TOOLS_FOLDERS.contains(folder));
        if is_hand_packed { member(None, None) } else { None }
    }
}
