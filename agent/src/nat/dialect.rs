//! What the programs that write NAT rules call their chains, and what their comments say.

use portdrift_model::{Datapath, Family, Origin, SandboxHint};

use super::rule::{Action, Field, Match, Rule, Step};

const PORTMAP_CHAIN: &str = "CNI-HOSTPORT-DNAT";
const KUBENET_CHAIN: &str = "KUBE-HOSTPORTS";
const PORTMAP_TABLE: &str = "cni_hostport";
const CRIO_TABLE: &str = "crio-hostports";
const KUBE_PROXY_TABLE: &str = "kube-proxy";
const OVN_TABLE: &str = "ovn-kubernetes";

/// One table, as packets of one family see it.
#[derive(Clone, Debug)]
pub struct Table {
    pub datapath: Datapath,
    pub family: Family,
    pub name: String,
}

/// The chains that list hostPorts. They are read even if nothing jumps to them.
pub fn host_port_chains(table: &Table) -> &'static [&'static str] {
    match table.name.as_str() {
        "nat" => &[PORTMAP_CHAIN, KUBENET_CHAIN],
        PORTMAP_TABLE => &["hostip_hostports", "hostports"],
        CRIO_TABLE => &["hostports"],
        _ => &[],
    }
}

/// Whether the rules of `chain` are hostPorts.
pub fn holds_host_ports(table: &Table, chain: &str) -> bool {
    host_port_chains(table).contains(&chain) || starts_with_any(chain, &["CNI-DN-", "KUBE-HP-"])
}

/// Whether `chain` spreads one Service's traffic over its endpoints. The walk stops there: such chains are most of
/// a table, and change with every endpoint.
pub fn is_service_chain(table: &Table, chain: &str) -> bool {
    match table.name.as_str() {
        KUBE_PROXY_TABLE => starts_with_any(chain, &["external-", "service-", "local-"]) && chain.contains('/'),
        _ => starts_with_any(chain, &["KUBE-EXT-", "KUBE-SVC-", "KUBE-SVL-", "KUBE-FW-", "KUBE-XLB-"]),
    }
}

/// Whether the Service's `chain` takes the traffic of its NodePort or its external addresses.
pub fn is_external_chain(chain: &str) -> bool {
    starts_with_any(chain, &["external-", "KUBE-EXT-", "KUBE-FW-", "KUBE-XLB-"])
}

/// Whether the Service's `chain` chooses among the endpoints of all nodes.
pub fn is_cluster_policy_chain(chain: &str) -> bool {
    starts_with_any(chain, &["service-", "KUBE-SVC-"])
}

/// Whether the Service's `chain` holds a load balancer's allow-list.
pub fn is_allow_list_chain(chain: &str) -> bool {
    chain.starts_with("KUBE-FW-")
}

/// The chains that kube-proxy has once in a table, whatever the Services are.
pub struct ProxyChains {
    pub prerouting: &'static str,
    pub output: &'static str,
    pub postrouting: &'static str,
    /// Has a rule for each address of a Service.
    pub services: &'static str,
    /// Has one for each NodePort.
    pub node_ports: &'static str,
    pub mark_for_masquerade: &'static str,
    pub masquerade: &'static str,
    /// Refuses the NodePorts that have no endpoint. In iptables it is in the `filter` table.
    pub refusals: &'static str,
}

pub fn proxy_chains(table: &Table) -> &'static ProxyChains {
    if table.name == KUBE_PROXY_TABLE {
        return &ProxyChains {
            prerouting: "nat-prerouting",
            output: "nat-output",
            postrouting: "nat-postrouting",
            services: "services",
            node_ports: "services",
            mark_for_masquerade: "mark-for-masquerade",
            masquerade: "masquerading",
            refusals: "nodeport-endpoints-check",
        };
    }
    &ProxyChains {
        prerouting: "PREROUTING",
        output: "OUTPUT",
        postrouting: "POSTROUTING",
        services: "KUBE-SERVICES",
        node_ports: "KUBE-NODEPORTS",
        mark_for_masquerade: "KUBE-MARK-MASQ",
        masquerade: "KUBE-POSTROUTING",
        refusals: "KUBE-EXTERNAL-SERVICES",
    }
}

/// Whether a restart of kube-proxy replaces all rules of `chain`.
pub fn is_rewritten_by_kube_proxy(table: &Table, chain: &str) -> bool {
    is_kube_proxys(table, chain) || ["KUBE-POSTROUTING", "KUBE-MARK-MASQ"].contains(&chain)
}

/// Whether the marks that `chain` sets ask for masquerading, and those that it clears have done so.
pub fn marks_for_masquerade(table: &Table, chain: &str) -> bool {
    is_rewritten_by_kube_proxy(table, chain) || chain == "CNI-HOSTPORT-SETMARK"
}

/// Whether `rule` of `chain` is the entry of a NodePort.
pub fn is_node_port_rule(chain: &str, rule: &Rule) -> bool {
    chain == "KUBE-NODEPORTS" || rule.map.as_deref() == Some("service-nodeports")
}

/// Whether kube-proxy writes `rule` only in IPVS mode.
pub fn is_of_ipvs_mode(rule: &Rule) -> bool {
    rule.target_chain() == Some("KUBE-NODE-PORT")
}

/// Whether `chain` translates to one of a Service's endpoints.
pub fn is_endpoint_chain(table: &Table, chain: &str) -> bool {
    chain.starts_with(if table.name == KUBE_PROXY_TABLE { "endpoint-" } else { "KUBE-SEP-" })
}

/// Whether kube-proxy writes `chain` anew when a Service or an endpoint changes.
pub fn is_kube_proxys(table: &Table, chain: &str) -> bool {
    table.name == KUBE_PROXY_TABLE
        || is_service_chain(table, chain)
        || is_endpoint_chain(table, chain)
        || ["KUBE-SERVICES", "KUBE-NODEPORTS", "KUBE-EXTERNAL-SERVICES", "KUBE-PROXY-FIREWALL"].contains(&chain)
}

/// Whether the source addresses that the rules of `chain` name are the cluster's own, and so no outside client's.
pub fn names_only_pods(table: &Table, chain: &str) -> bool {
    !is_allow_list_chain(chain)
        && (is_service_chain(table, chain)
            || is_endpoint_chain(table, chain)
            || starts_with_any(chain, &["CNI-DN-", "CNI-FORWARD", "KUBE-HP-", "KUBE-SERVICES", "FLANNEL-"]))
}

/// Whether `rule` serves only Services' virtual addresses. node-local-dns makes one of those local and exempts it
/// from NAT, and the ipsets of IPVS mode and Antrea hold nothing else.
pub fn is_for_cluster_ip(table: &Table, chain: &str, rule: &Rule) -> bool {
    let target = rule.target_chain().unwrap_or_default();
    match table.name.as_str() {
        KUBE_PROXY_TABLE => {
            !is_external_chain(target) && is_service_chain(table, target) && !is_service_chain(table, chain)
        }
        _ if rule.matches.iter().any(|test| matches!(test, Match::IpSet { .. })) => {
            starts_with_any(chain, &["KUBE-", "ANTREA-"])
        }
        _ => chain == "KUBE-SERVICES" && rule.comment().is_some_and(|comment| comment.ends_with(" cluster IP")),
    }
}

/// Whether each rule of `chain` picks one of a Service's endpoints by chance. Together they take all its traffic.
pub fn picks_an_endpoint(table: &Table, chain: &str) -> bool {
    chain == "OVN-KUBE-ETP" || (table.name == OVN_TABLE && chain == "services-etp-no-nodeport")
}

/// Whether the rule of `step` is firewalld's way into or out of the zone of some source addresses. Such a zone is an
/// exception for the clients that it lists, and all others go on to their link's zone.
pub fn chooses_zone_by_source(table: &Table, step: &Step) -> bool {
    let tests_link = |test: &Match| matches!(test, Match::In { field: Field::InLink, .. });
    let chain = if table.name == "firewalld" { step.chain.trim_start_matches("nat_") } else { &step.chain };
    starts_with_any(chain, &["PREROUTING_ZONES", "PREROUTING_POLICIES", "PREROUTING_dispatch"])
        && matches!(step.rule.action, Action::Jump(_) | Action::Goto(_) | Action::Return)
        && !step.rule.matches.iter().any(tests_link)
}

/// Who the translation at the end of `trail` is for, and the step that says so.
pub fn origin<'a>(table: &Table, trail: &'a [Step], last: &'a Step) -> (Origin, &'a Step) {
    if let Some(step) = trail.iter().find(|step| host_port_chains(table).contains(&&*step.chain))
        && let Some(hint) = sandbox_hint(table, step)
    {
        return (Origin::HostPort(hint), step);
    }
    let other = |name: &str| Origin::Other { name: name.to_owned() };
    let origin = match (&*last.chain, last.rule.target_chain()) {
        (chain, Some(target)) => {
            let service = service_name(table, &last.rule, target);
            let is_node_port = is_node_port_rule(chain, &last.rule);
            if is_node_port { Origin::NodePort { service } } else { Origin::ExternalIp { service } }
        }
        _ if table.name == OVN_TABLE => match last.rule.map.as_deref() {
            Some(map) if map.starts_with("nodeports-") => Origin::NodePort { service: None },
            Some(map) if map.starts_with("external-ips-") => Origin::ExternalIp { service: None },
            _ if picks_an_endpoint(table, &last.chain) => Origin::ExternalIp { service: None },
            _ => other("OVN-Kubernetes"),
        },
        ("OVN-KUBE-ETP", _) if last.rule.exact_values(Field::Destination).next().is_some() => {
            Origin::ExternalIp { service: None }
        }
        ("OVN-KUBE-NODEPORT" | "OVN-KUBE-ETP", _) => Origin::NodePort { service: None },
        ("OVN-KUBE-EXTERNALIP", _) => Origin::ExternalIp { service: None },
        ("DOCKER" | "DOCKER-INGRESS" | "DOCKER_OUTPUT", _) => other("Docker"),
        ("ANTREA-NODE-PORT-LOCAL", _) => other("Antrea NodePortLocal"),
        _ if table.name == "docker-bridges" => other("Docker"),
        (chain, None) if table.name == "netavark" || chain.starts_with("NETAVARK-") => other("Podman"),
        (chain, None) => other(chain),
    };
    (origin, last)
}

/// `None` for a rule that somebody else put into a hostPort chain.
fn sandbox_hint(table: &Table, step: &Step) -> Option<SandboxHint> {
    let (comment, none) = (step.rule.comment()?, SandboxHint::default());
    match (table.name.as_str(), &*step.chain) {
        (PORTMAP_TABLE, _) => Some(SandboxHint { sandbox: Some(comment.into()), ..none }),
        (CRIO_TABLE, _) => Some(SandboxHint { sandbox_hash: Some(comment.into()), ..none }),
        // `dnat name: "NETWORK" id: "SANDBOX"`. A long name cuts the id short, and then it names no sandbox.
        (_, PORTMAP_CHAIN) => {
            let rest = comment.strip_prefix("dnat name: \"")?;
            let (network, id) = rest.split_once("\" id: \"").unwrap_or((rest, ""));
            Some(SandboxHint { sandbox: id.strip_suffix('"').map(Into::into), network: Some(network.into()), ..none })
        }
        // CRI-O's `k8s_POD_NAMESPACE_UID_ATTEMPT hostport PORT`, or kubenet's `POD_NAMESPACE hostport PORT`.
        // Before 1.33, CRI-O put its sandbox's name in the place of kubenet's pod, with an empty namespace.
        _ => match comment.split_once(" hostport ")?.0.split('_').collect::<Vec<_>>()[..] {
            ["k8s", pod, namespace, uid, _] | ["k8s", pod, namespace, uid, _, ""] => {
                Some(SandboxHint { pod: Some(format!("{namespace}/{pod}")), pod_uid: Some(uid.into()), ..none })
            }
            [pod, namespace] => Some(SandboxHint { pod: Some(format!("{namespace}/{pod}")), ..none }),
            _ => None,
        },
    }
}

/// From the chain `external-HASH-NAMESPACE/NAME/tcp/PORT`, or the comment `NAMESPACE/NAME:PORT external IP`.
pub fn service_name(table: &Table, rule: &Rule, target: &str) -> Option<String> {
    service_in(if table.name == KUBE_PROXY_TABLE { target.splitn(3, '-').nth(2)? } else { rule.comment()? })
}

/// The `NAMESPACE/NAME` that `text` begins with.
pub fn service_in(text: &str) -> Option<String> {
    let (namespace, rest) = text.split_once('/')?;
    Some(format!("{namespace}/{}", rest.split(['/', ':', ' ']).next()?))
}

fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}
