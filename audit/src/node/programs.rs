//! Which pod runs one of the node's own programs. A remedy may delete that pod, so its name proves nothing.

use portdrift_cluster::Pod;

use super::view::NodeView;

const SYSTEM_NAMESPACES: [&str; 2] = ["kube-system", "openshift-kube-proxy"];
/// The labels that name a component. The first that a pod has counts: an exporter may name its target in a later one.
const NAMING_LABELS: [&str; 4] = ["k8s-app", "app.kubernetes.io/name", "app", "component"];

impl<'a> NodeView<'a> {
    /// The pod whose process `program` has a socket on the node. With no such process, the system pod with that `label`.
    pub fn pod_of_program(&self, program: &str, label: &str) -> Option<&'a Pod> {
        let sockets = self.scan.listeners.iter().filter(|it| it.process.as_ref().is_some_and(|it| it.name == program));
        let mut sockets = sockets.peekable();
        if sockets.peek().is_some() {
            return sockets.find_map(|socket| self.owner(socket).ok()?.pod());
        }
        let is_labelled = |pod: &&Pod| {
            pod.requirements.host_network
                && SYSTEM_NAMESPACES.contains(&pod.namespace())
                && NAMING_LABELS.iter().find_map(|key| pod.labels.get(key)) == Some(label)
        };
        self.pods().filter(is_labelled).max_by_key(|pod| pod.is_serving())
    }
}
