//! What really is on a node, and what its agent makes of it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::objects::*;

/// How a node's agent fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Hangs,
    Source(&'static str),
    Undecoded,
    Cut,
}

pub const TROUBLES: [Trouble; 7] = [
    Trouble::Hangs,
    Trouble::Source("iptables-nft"),
    Trouble::Source("sockets"),
    Trouble::Source("owners"),
    Trouble::Source("runtime"),
    Trouble::Undecoded,
    Trouble::Cut,
];

/// Each pod has a port of its own, and is known by it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Machine {
    /// By port, the pod's name.
    pub sandboxes: BTreeMap<u16, String>,
    pub rules: BTreeMap<u16, String>,
    pub daemons: Vec<u16>,
    pub trouble: Option<Trouble>,
}

pub fn address(port: u16) -> String {
    format!("10.1.{}.{}", port / 256, port % 256)
}

impl Machine {
    pub fn report(&self, node: &str) -> Value {
        let failed = if let Some(Trouble::Source(source)) = self.trouble { source } else { "" };
        let is_cut = self.trouble == Some(Trouble::Cut);
        let is_kept = |port: &u16| !is_cut || port.is_multiple_of(2);
        let sandboxes = self.sandboxes.iter().map(|(port, name)| {
            let ports = Vec::from_iter(is_kept(port).then(|| json!({"port": tcp(*port), "containerPort": 80})));
            sandbox(name).with(json!({"addresses": [address(*port)], "ports": ports}))
        });
        let sandboxes: Vec<_> = sandboxes.chain([sandbox(node)]).filter(|_| failed != "runtime").collect();
        let rules = self.rules.iter().filter(|(port, _)| is_kept(port) && failed != "iptables-nft");
        let mappings: Vec<_> = rules.map(|(port, name)| rule(name, *port, &address(*port), 0)).collect();
        let owner = if failed == "owners" { json!({"process": null}) } else { json!({}) };
        let daemons = self.daemons.iter().filter(|port| is_kept(port) && failed != "sockets");
        let listeners: Vec<_> = daemons.map(|port| listener("nginx", *port).with(owner.clone())).collect();
        let ports = self.sandboxes.keys().chain(self.rules.keys()).chain(&self.daemons);
        let complete: Vec<_> = ports.filter(|port| is_cut && is_kept(port)).map(|port| tcp(*port)).collect();
        let undecoded =
            (self.trouble == Some(Trouble::Undecoded)).then(|| json!({"datapath": "nftables", "detail": "a map"}));
        let scan = json!({"sandboxes": sandboxes, "mappings": mappings, "listeners": listeners,
            "undecoded": Vec::from_iter(undecoded), "truncated": is_cut, "complete": complete});
        report(scan, &[failed]).with(json!({"metadata": {"name": node}}))
    }
}
