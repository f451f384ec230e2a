//! Who may read the port map: the peers of a NetworkPolicy, and the addresses that they stand for. No I/O.

use std::{
    collections::{BTreeMap, HashSet},
    net::IpAddr,
    str::FromStr,
};

use ipnet::IpNet;
use jiff::Timestamp;
use portdrift_cluster::{
    Cluster, Pod,
    object::{LabelSelector, ObjectKind, Operator, Requirement},
};
use serde::Deserialize;

/// The chart's `networkPolicy.httpFrom`. It is parsed from JSON.
#[derive(Clone, Debug, Default)]
pub struct Peers {
    blocks: Vec<IpBlock>,
    pods: Vec<PodPeer>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct IpBlock {
    cidr: IpNet,
    except: Option<Vec<IpNet>>,
}

#[derive(Clone, Debug)]
struct PodPeer {
    /// Without it, only the controller's own namespace.
    namespaces: Option<LabelSelector>,
    pods: LabelSelector,
}

impl Peers {
    pub(crate) fn has_block_with(&self, address: IpAddr) -> bool {
        self.blocks.iter().any(|block| {
            block.cidr.contains(&address) && !block.except.iter().flatten().any(|range| range.contains(&address))
        })
    }

    pub(crate) fn selects_pods(&self) -> bool {
        !self.pods.is_empty()
    }

    /// The addresses that only selected pods have. `None` while the cache may be behind, as an address may have gone
    /// to another pod since.
    pub(crate) fn pod_addresses(&self, cluster: &Cluster, home: &str, now: Timestamp) -> Option<HashSet<IpAddr>> {
        let reads_namespaces = self.pods.iter().any(|peer| peer.namespaces.is_some());
        let is_unread = |kind| cluster.unread.contains_key(&kind);
        if cluster.outage.is_some()
            || is_unread(ObjectKind::Pod)
            || (reads_namespaces && is_unread(ObjectKind::Namespace))
        {
            return None;
        }
        let is_selected = |pod: &Pod| self.pods.iter().any(|peer| peer.selects(pod, cluster, home));
        // A finished pod keeps its address in its status after another pod has got it.
        let active = || cluster.pods.all().filter(|pod| pod.is_active());

        let selected = active().filter(|pod| owns_its_addresses(pod, now) && is_selected(pod));
        let mut addresses: HashSet<_> = selected.flat_map(|pod| pod.addresses.iter().copied()).collect();
        for address in active().filter(|pod| !is_selected(pod)).flat_map(|pod| &pod.addresses) {
            addresses.remove(address);
        }
        Some(addresses)
    }
}

/// A hostNetwork pod shares its address with all else on its node, and with every client that the node masquerades.
/// A pod that should have stopped by now may have given its address back.
fn owns_its_addresses(pod: &Pod, now: Timestamp) -> bool {
    !pod.requirements.host_network && pod.deadline.is_none_or(|deadline| now <= deadline)
}

impl PodPeer {
    fn selects(&self, pod: &Pod, cluster: &Cluster, home: &str) -> bool {
        let is_in_namespace = match &self.namespaces {
            Some(selector) => cluster.namespaces.get(pod.namespace()).is_some_and(|labels| selector.matches(labels)),
            None => pod.namespace() == home,
        };
        is_in_namespace && self.pods.matches(&pod.labels)
    }
}

/// A `NetworkPolicyPeer`. Unknown keys are errors, because a selector that lost its conditions would select everything.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenPeer {
    ip_block: Option<IpBlock>,
    namespace_selector: Option<WrittenSelector>,
    pod_selector: Option<WrittenSelector>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct WrittenSelector {
    match_labels: Option<BTreeMap<String, String>>,
    match_expressions: Option<Vec<Requirement>>,
}

impl WrittenSelector {
    fn check(self) -> Result<LabelSelector, String> {
        let match_expressions = self.match_expressions.unwrap_or_default();
        for requirement in &match_expressions {
            let is_valid = match requirement.operator {
                Operator::In | Operator::NotIn => !requirement.values.is_empty(),
                Operator::Exists | Operator::DoesNotExist => requirement.values.is_empty(),
                Operator::Gt | Operator::Lt => false,
            };
            if !is_valid {
                return Err(format!(
                    "`{requirement}` is not valid: use In or NotIn with values, or Exists or DoesNotExist without"
                ));
            }
        }
        let labels = self.match_labels.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
        Ok(LabelSelector { match_labels: labels.collect(), match_expressions })
    }
}

impl FromStr for Peers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let written: Vec<WrittenPeer> = serde_json::from_str(text)
            .map_err(|error| format!("expected a JSON list of NetworkPolicy peers: {error}"))?;
        let mut peers = Self::default();
        for WrittenPeer { ip_block, namespace_selector, pod_selector } in written {
            let has_selector = namespace_selector.is_some() || pod_selector.is_some();
            match ip_block {
                Some(block) if !has_selector => peers.blocks.push(block),
                None if has_selector => peers.pods.push(PodPeer {
                    namespaces: namespace_selector.map(WrittenSelector::check).transpose()?,
                    pods: pod_selector.map(WrittenSelector::check).transpose()?.unwrap_or_default(),
                }),
                _ => return Err("a peer has either an ipBlock, or a podSelector and/or a namespaceSelector".to_owned()),
            }
        }
        Ok(peers)
    }
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use portdrift_cluster::{Unread, object::Object};
    use serde_json::{Value, json};

    use super::*;

    const NOW: &str = "2027-01-01T00:00:00Z";

    fn peers(written: Value) -> Peers {
        written.to_string().parse().unwrap()
    }

    /// Runs at 10.1.0.`host`, with the label `app`.
    fn pod(namespace: &str, app: &str, host: u8) -> Value {
        json!({"metadata": {"namespace": namespace, "name": app, "uid": app, "labels": {"app": app}},
            "spec": {"nodeName": "n1"}, "status": {"phase": "Running", "podIP": format!("10.1.0.{host}")}})
    }

    fn cluster(pods: &[Value]) -> Cluster {
        let now = NOW.parse().unwrap();
        let mut cluster = Cluster::new(now);
        for name in ["home", "ops", "shop"] {
            let namespace = json!({"metadata": {"name": name, "labels": {"team": name}}});
            cluster.apply(Object::parse(ObjectKind::Namespace, namespace).unwrap(), now);
        }
        for pod in pods {
            cluster.apply(Object::parse(ObjectKind::Pod, pod).unwrap(), now);
        }
        cluster
    }

    /// The last byte of each address that is admitted.
    fn hosts(written: Value, cluster: &Cluster) -> Option<Vec<u8>> {
        let addresses = peers(written).pod_addresses(cluster, "home", NOW.parse().unwrap())?;
        Some((1..10).filter(|host| addresses.contains(&[10, 1, 0, *host].into())).collect())
    }

    fn admitted_at_home(pods: &[Value]) -> Vec<u8> {
        hosts(json!([{"podSelector": {}}]), &cluster(pods)).unwrap()
    }

    #[test]
    fn selectors_mean_what_they_do_in_a_network_policy() {
        let pods =
            [pod("home", "a", 1), pod("ops", "b", 2), pod("ops", "c", 3), pod("shop", "d", 4), pod("new", "e", 5)];
        let admitted = |written| hosts(written, &cluster(&pods)).unwrap();
        let (ops, b) = (json!({"matchLabels": {"team": "ops"}}), json!({"matchLabels": {"app": "b"}}));
        let not_ops = json!({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["ops"]}]});
        assert_eq!(admitted(json!([])), [0; 0]);
        assert_eq!(admitted(json!([{"podSelector": {}}])), [1]);
        assert_eq!(admitted(json!([{"podSelector": b}])), [0; 0]);
        assert_eq!(admitted(json!([{"namespaceSelector": ops}])), [2, 3]);
        assert_eq!(admitted(json!([{"namespaceSelector": ops, "podSelector": b}])), [2]);
        assert_eq!(admitted(json!([{"namespaceSelector": ops}, {"podSelector": {}}])), [1, 2, 3]);
        assert_eq!(admitted(json!([{"namespaceSelector": not_ops}])), [1, 4], "the labels of `new` are not known yet");
    }

    #[test]
    fn a_host_network_pod_does_not_admit_its_node() {
        let mut agent = pod("home", "agent", 1);
        agent["spec"]["hostNetwork"] = json!(true);
        assert_eq!(admitted_at_home(&[agent, pod("home", "reader", 2)]), [2]);
    }

    #[test]
    fn a_reused_address_belongs_to_the_pod_that_runs() {
        let finished = |namespace| {
            let mut job = pod(namespace, "job", 1);
            job["status"]["phase"] = json!("Succeeded");
            job
        };
        assert_eq!(admitted_at_home(&[finished("home")]), [0; 0]);
        assert_eq!(admitted_at_home(&[finished("shop"), pod("home", "reader", 1)]), [1]);
        assert_eq!(admitted_at_home(&[pod("shop", "web", 1), pod("home", "reader", 1)]), [0; 0], "either may call");
    }

    #[test]
    fn a_terminating_pod_is_admitted_until_its_deadline() {
        let ending = |deadline: &str| {
            let mut reader = pod("home", "reader", 1);
            reader["metadata"]["deletionTimestamp"] = json!(deadline);
            admitted_at_home(&[reader])
        };
        assert_eq!((ending("2027-01-01T00:00:10Z"), ending("2026-12-31T23:59:50Z")), (vec![1], vec![]));
    }

    #[test]
    fn a_cache_that_may_be_behind_admits_no_pod() {
        let (by_pod, by_namespace) = (json!([{"podSelector": {}}]), json!([{"namespaceSelector": {}}]));
        let admitted = |written: &Value, kind| {
            let mut cluster = cluster(&[pod("home", "reader", 1)]);
            cluster.set_unread(kind, Some(Unread::Stale("its watch fails".to_owned())));
            hosts(written.clone(), &cluster)
        };
        assert_eq!(admitted(&by_pod, ObjectKind::Pod), None);
        assert_eq!(admitted(&by_namespace, ObjectKind::Namespace), None);
        assert_eq!(admitted(&by_pod, ObjectKind::Namespace), Some(vec![1]));

        let mut cut_off = cluster(&[pod("home", "reader", 1)]);
        cut_off.outage = Some("no answer".to_owned());
        assert_eq!(hosts(by_pod, &cut_off), None);
    }

    #[test]
    fn a_block_has_its_own_family_without_its_exceptions() {
        let blocks = peers(json!([{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.1.0.0/16"]}},
            {"ipBlock": {"cidr": "10.1.2.0/24"}}, {"ipBlock": {"cidr": "::/0"}}]));
        let has = |address: &str| blocks.has_block_with(address.parse().unwrap());
        assert_eq!(["10.0.0.1", "10.1.2.3", "fd00::1"].map(has), [true; 3]);
        assert_eq!(["10.1.0.1", "192.0.2.1"].map(has), [false; 2]);
    }

    #[test]
    fn a_mistake_is_an_error_and_never_admits_more() {
        let without_values = json!({"matchExpressions": [{"key": "team", "operator": "NotIn", "value": ["shop"]}]});
        for (peer, named) in [
            (json!({}), "either an ipBlock"),
            (json!({"podSelector": null}), "either an ipBlock"),
            (json!({"podSelector": {}, "ipBlock": {"cidr": "10.0.0.0/8"}}), "either an ipBlock"),
            (json!({"namespaceSelector": {"team": "ops"}}), "unknown field `team`"),
            (json!({"namespaceSelector": {}, "podSelecter": {}}), "unknown field `podSelecter`"),
            (json!({"ipBlock": {"cidr": "10.0.0.0/8", "exept": []}}), "unknown field `exept`"),
            (json!({"ipBlock": {"cidr": "10.0.0.1"}}), "invalid IP address syntax"),
            (json!({"namespaceSelector": without_values}), "`team NotIn` is not valid"),
        ] {
            let error = json!([peer]).to_string().parse::<Peers>().unwrap_err();
            assert!(error.contains(named), "{peer}: {error}");
        }
    }
}
