//! Random rules, each written for one of the two iptables back ends or for nft.

use std::{collections::BTreeMap, net::SocketAddr};

use fastrand::Rng;
use portdrift_model::{Family, Port};

use crate::{
    nftables::nft,
    node::{BACK_ENDS, feed, table_text},
};

const TABLES: [(&str, i32, &[&str]); 3] = [
    ("raw", -300, &["PREROUTING", "OUTPUT"]),
    ("mangle", -150, &["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"]),
    ("filter", 0, &["INPUT", "FORWARD", "FORWARD", "OUTPUT"]),
];
/// Each as iptables and as nft write it. `CLIENT`, `OTHER` and `IP` are filled in for the family.
const MATCHES: [(&str, &str); 18] = [
    ("", ""),
    ("", ""),
    ("", ""),
    ("-m conntrack --ctstate NEW", "ct state new"),
    ("-m state --state ESTABLISHED,RELATED", "ct state { established, related }"),
    ("-m conntrack --ctstate DNAT", "ct status dnat"),
    ("-m conntrack ! --ctstate NEW,ESTABLISHED", "ct state invalid,untracked"),
    ("-m mark --mark 4/4", "meta mark & 4 == 4"),
    ("-m mark ! --mark 0", "meta mark != 0"),
    ("-m connmark --mark 4", "ct mark 4"),
    ("-s CLIENT", "IP saddr CLIENT"),
    ("! -s OTHER", "IP saddr != OTHER"),
    ("-m set --match-set FAMILY src", "IP saddr @clients_IP"),
    ("-m addrtype --dst-type LOCAL", "fib daddr type local"),
    ("-i eth0", "iifname eth0"),
    ("! -i cni+", "iif != cni0"),
    ("-o cni0", "oifname \"cni*\""),
    ("-m conntrack --ctdir REPLY", "ct direction reply"),
];
const UNJUDGED: [(&str, &str); 2] =
    [("-m limit --limit 100/s", "limit rate 100/second"), ("-m length --length 0:70", "meta length < 70")];
const ACTIONS: [(&str, &str); 11] = [
    ("DROP", "drop"),
    ("DROP", "drop"),
    ("REJECT", "reject"),
    ("ACCEPT", "accept"),
    ("RETURN", "return"),
    ("MARK --or-mark 4", "meta mark set mark | 4"),
    ("MARK --set-mark 16", "meta mark set 16"),
    ("CONNMARK --set-mark 4", "ct mark set 4"),
    ("CONNMARK --restore-mark", "meta mark set ct mark"),
    ("NOTRACK", "notrack"),
    ("drop-marked", "jump drop-marked"),
];

/// The rules of one load: for each back end and table of iptables, and for nft.
#[derive(Debug)]
pub struct Rules {
    pub family: Family,
    iptables: BTreeMap<(&'static str, &'static str), String>,
    nft: String,
}

impl Rules {
    pub fn new(random: &mut Rng, family: Family) -> Self {
        let mut nft = "flush ruleset\nadd table inet t\nadd chain inet t drop-marked\n\
            add rule inet t drop-marked meta mark vmap { 4 : drop, 16 : accept }\n\
            add chain inet t translate { type nat hook prerouting priority -100; }\n\
            add set inet t clients_ip { type ipv4_addr; flags interval; elements = { 10.9.0.8/29, 192.0.2.0/24 }; }\n\
            add set inet t clients_ip6 { type ipv6_addr; elements = { fd09::9 }; }\n"
            .to_owned();
        let mut iptables = BTreeMap::new();
        for (table, priority, chains) in TABLES {
            for chain in chains {
                let priority = priority + random.choice([-5, 5, 5, 0]).unwrap();
                let hook = format!("type filter hook {} priority {priority};", chain.to_lowercase());
                if !nft.contains(&format!("{table}_{chain} ")) {
                    nft += &format!("add chain inet t {table}_{chain} {{ {hook} }}\n");
                }
            }
            for back_end in BACK_ENDS {
                // Neighbour discovery has a test of its own.
                let mut text = "-A drop-marked -m mark --mark 4 -j DROP\n".to_owned();
                for chain in chains {
                    let drops = table == "filter" && random.u8(..25) == 0;
                    text +=
                        &format!("-P {chain} {}\n-A {chain} -p 58 -j ACCEPT\n", if drops { "DROP" } else { "ACCEPT" });
                }
                iptables.insert((back_end, table), text);
                iptables.insert((back_end, "nat"), String::new());
            }
        }
        Self { family, iptables, nft }
    }

    pub fn translate(&mut self, random: &mut Rng, port: Port, target: SocketAddr) {
        let (protocol, number) = (port.protocol.to_string().to_lowercase(), port.number);
        match random.choice([Some("nft"), Some("legacy"), None]).unwrap() {
            Some(back_end) => {
                let rule = format!("-A PREROUTING -p {protocol} --dport {number} -j DNAT --to {target}\n");
                self.iptables.get_mut(&(back_end, "nat")).unwrap().push_str(&rule);
            }
            None => {
                self.nft +=
                    &self.fill(&format!("add rule inet t translate {protocol} dport {number} dnat IP to {target}\n"))
            }
        }
    }

    /// A rule for `port` or for `inner`, which is its number in the pod.
    pub fn add(&mut self, random: &mut Rng, port: Port, inner: u16) {
        let ((table, _, chains), protocol) = (random.choice(TABLES).unwrap(), port.protocol.to_string().to_lowercase());
        let (chain, action) = (*random.choice(chains).unwrap(), random.choice(ACTIONS).unwrap());
        let test = if random.u8(..30) == 0 { random.choice(UNJUDGED) } else { random.choice(MATCHES) }.unwrap();
        let is_refused = match (test.0, action.0) {
            (_, "REJECT") if table != "filter" => true,
            (_, "NOTRACK") if table != "raw" => true,
            (link, _) if link.contains("-i ") => ["OUTPUT", "POSTROUTING"].contains(&chain),
            (link, _) if link.contains("-o ") => ["PREROUTING", "INPUT"].contains(&chain),
            _ => false,
        };
        if is_refused {
            return self.add(random, port, inner);
        }
        let is_before_nat = (chain == "PREROUTING") != (random.u8(..6) == 0);
        let number = if is_before_nat { port.number } else { inner };
        let (iptables, native) = match random.u8(..6) {
            0 => (format!("--sport {inner}"), format!("{protocol} sport {inner}")),
            1 => (
                format!("-m conntrack --ctorigdstport {}", port.number),
                format!("meta l4proto {protocol} ct original proto-dst {}", port.number),
            ),
            2 => (format!("-m multiport --dports 1,{number}"), format!("{protocol} dport {{ 1, {number} }}")),
            _ => (format!("--dport {number}"), format!("{protocol} dport {number}")),
        };
        match random.choice([Some("nft"), Some("legacy"), None]).unwrap() {
            Some(back_end) => {
                let rule = self.fill(&format!("-A {chain} -p {protocol} {iptables} {} -j {}\n", test.0, action.0));
                self.iptables.get_mut(&(back_end, table)).unwrap().push_str(&rule);
            }
            None => {
                self.nft += &self.fill(&format!("add rule inet t {table}_{chain} {native} {} {}\n", test.1, action.1))
            }
        }
    }

    fn fill(&self, rule: &str) -> String {
        let [client, other, word] =
            if self.family == Family::IPv4 { ["10.9.0.9", "10.9.0.77", "ip"] } else { ["fd09::9", "fd09::77", "ip6"] };
        rule.replace("CLIENT", client).replace("OTHER", other).replace("FAMILY", word).replace("IP", word)
    }

    pub fn load(&self) {
        nft(&self.nft);
        for back_end in BACK_ENDS {
            let tables = self.iptables.iter().filter(|((end, _), _)| *end == back_end);
            let text: String = tables.map(|((_, table), rules)| table_text(table, rules)).collect();
            feed(&self.fill(&format!("IPtables-{back_end}-restore --wait")), &text);
        }
    }
}
