//! A Service.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{
    labels,
    names::{self, DNS_LABEL, DNS_SUBDOMAIN, IP_ADDRESS, LABEL_KEY, optional_port_number, port_number, protocol},
};
use crate::{
    error::Checked,
    field::{Field, distinct},
};

pub(super) fn validate(object: Field<'_>) -> Checked {
    let spec = object.get("spec");
    spec.get("type").one_of(&["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"])?;
    let kind = spec.get("type").text_or("ClusterIP");
    labels::labels(spec.get("selector"))?;
    ports(spec, kind)?;
    addresses(spec, kind)?;
    traffic(spec, kind)?;
    load_balancer(spec, kind)
}

fn is_headless(spec: Field<'_>) -> bool {
    spec.get("clusterIP").text() == "None"
}

fn ports(spec: Field<'_>, kind: &str) -> Checked {
    let ports = spec.get("ports");
    if kind != "ExternalName" && !is_headless(spec) {
        ports.required()?;
    }
    let is_alone = ports.items().count() == 1;
    for port in ports.items() {
        let [name, target, node_port] = ["name", "targetPort", "nodePort"].map(|key| port.get(key));
        name.ensure(is_alone || name.is_filled(), "each port needs a name when a Service has several")?;
        DNS_LABEL.check_if_filled(name)?;
        port_number(port.get("port"))?;
        protocol(port)?;
        if target.is_filled() && *target.value() != 0 {
            names::port_number_or_name(target)?;
        }
        LABEL_KEY.check_if_present(port.get("appProtocol"))?;
        optional_port_number(node_port)?;
        let is_allowed = node_port.number() == 0 || kind != "ClusterIP";
        node_port.ensure(is_allowed, "a nodePort needs `type: NodePort` or `type: LoadBalancer`")?;
    }
    distinct(ports.items(), "name", |port| port.get("name").text())?;
    for key in ["port", "nodePort"] {
        let numbered = ports.items().filter(|port| port.get(key).number() != 0);
        distinct(numbered, key, |port| (port.get(key).number(), port.get("protocol").text_or("TCP")))?;
    }
    Ok(())
}

fn addresses(spec: Field<'_>, kind: &str) -> Checked {
    let cluster_ip = spec.get("clusterIP");
    if kind == "ExternalName" {
        for key in ["clusterIP", "clusterIPs", "ipFamilies", "ipFamilyPolicy"] {
            spec.get(key).forbidden("in a Service of the type ExternalName")?;
        }
        let name = spec.get("externalName");
        name.required()?;
        DNS_SUBDOMAIN.check_text(name.text().strip_suffix('.').unwrap_or(name.text()), name)?;
    } else if is_headless(spec) {
        cluster_ip.ensure(kind == "ClusterIP", "only a Service of the type ClusterIP can be headless")?;
    } else {
        IP_ADDRESS.check_if_filled(cluster_ip)?;
    }
    if let Some(first) = spec.get("clusterIPs").items().next() {
        first.ensure(cluster_ip.is_filled() && first.text() == cluster_ip.text(), "it must equal clusterIP")?;
    }
    spec.get("ipFamilyPolicy").exactly_one_of(&["SingleStack", "PreferDualStack", "RequireDualStack"])?;
    spec.get("ipFamilies").items().try_for_each(|family| family.exactly_one_of(&["IPv4", "IPv6"]))?;
    distinct(spec.get("ipFamilies").items(), "family", Field::text)?;
    for external in spec.get("externalIPs").items() {
        IP_ADDRESS.check(external)?;
        let is_usable = names::address(external.text()).is_some_and(is_routable);
        external.ensure(is_usable, "the address cannot be unspecified, loopback or link-local")?;
    }
    Ok(())
}

fn is_routable(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(address.is_unspecified() || address.is_loopback() || is_link_local)
}

fn traffic(spec: Field<'_>, kind: &str) -> Checked {
    let external = spec.get("externalTrafficPolicy");
    let has_external_ips = kind == "ClusterIP" && spec.get("externalIPs").is_filled();
    if !matches!(kind, "NodePort" | "LoadBalancer") && !has_external_ips {
        external.forbidden("in a Service that cannot be reached from outside")?;
    }
    external.one_of(&["Cluster", "Local"])?;
    spec.get("internalTrafficPolicy").exactly_one_of(&["Cluster", "Local"])?;
    spec.get("trafficDistribution").exactly_one_of(&["PreferClose", "PreferSameZone", "PreferSameNode"])?;
    spec.get("sessionAffinity").one_of(&["None", "ClientIP"])?;
    if spec.get("sessionAffinity").text() == "ClientIP" {
        spec.get("sessionAffinityConfig.clientIP.timeoutSeconds").between(1..=86400)?;
    }
    Ok(())
}

fn load_balancer(spec: Field<'_>, kind: &str) -> Checked {
    let health_port = spec.get("healthCheckNodePort");
    optional_port_number(health_port)?;
    let is_checked = kind == "LoadBalancer" && spec.get("externalTrafficPolicy").text() == "Local";
    let cause = "this field needs `type: LoadBalancer` and `externalTrafficPolicy: Local`";
    health_port.ensure(is_checked || health_port.number() == 0, cause)?;
    if kind != "LoadBalancer" {
        for key in ["loadBalancerSourceRanges", "loadBalancerClass", "allocateLoadBalancerNodePorts"] {
            spec.get(key).forbidden("unless the type is LoadBalancer")?;
        }
    }
    for range in spec.get("loadBalancerSourceRanges").items() {
        range.ensure(range.text().trim().parse::<IpNet>().is_ok(), "write a range such as 192.0.2.0/24")?;
    }
    LABEL_KEY.check_if_present(spec.get("loadBalancerClass"))
}
