//! A NetworkPolicy.

use ipnet::IpNet;

use super::{
    labels,
    names::{self, port_number_or_name},
};
use crate::{
    error::{Checked, Fault},
    field::Field,
};

pub(super) fn validate(spec: Field<'_>) -> Checked {
    labels::selector(spec.get("podSelector"))?;
    for (direction, peers) in [("ingress", "from"), ("egress", "to")] {
        for rule in spec.get(direction).items() {
            rule.get("ports").items().try_for_each(port_range)?;
            rule.get(peers).items().try_for_each(peer)?;
        }
    }
    let types = spec.get("policyTypes");
    types.ensure(types.items().count() <= 2, "it can have at most two entries")?;
    types.items().try_for_each(|policy_type| policy_type.exactly_one_of(&["Ingress", "Egress"]))
}

fn port_range(entry: Field<'_>) -> Checked {
    let (first, last) = (entry.get("port"), entry.get("endPort"));
    entry.get("protocol").exactly_one_of(&["TCP", "UDP", "SCTP"])?;
    if first.exists() {
        port_number_or_name(first)?;
    }
    if first.value().is_number() {
        last.between(first.number()..=65535)
    } else {
        last.forbidden("unless port is a number")
    }
}

fn peer(peer: Field<'_>) -> Checked {
    let (block, selectors) = (peer.get("ipBlock"), ["podSelector", "namespaceSelector"].map(|key| peer.get(key)));
    let has_selector = selectors.iter().any(|selector| selector.exists());
    peer.ensure(block.exists() != has_selector, "it needs either an ipBlock, or a podSelector or namespaceSelector")?;
    if has_selector {
        return selectors.into_iter().try_for_each(labels::selector);
    }
    let whole = range(block.get("cidr"))?;
    for except in block.get("except").items() {
        let part = range(except)?;
        let is_inside = whole.contains(&part) && part.prefix_len() > whole.prefix_len();
        except.ensure(is_inside, "it must be a smaller range inside cidr")?;
    }
    Ok(())
}

fn range(field: Field<'_>) -> Result<IpNet, Fault> {
    let parse = |(address, length): (&str, &str)| IpNet::new(names::address(address)?, length.parse().ok()?).ok();
    let range = field.text().split_once('/').and_then(parse);
    field.ensure(range.is_some(), "write a range such as 192.0.2.0/24")?;
    Ok(range.unwrap_or_default())
}
