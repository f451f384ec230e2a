//! Random firewalls in which rules that close ports for everyone stand among rules for particular clients.

use fastrand::Rng;
use portdrift_model::Family;

use crate::{
    nftables::nft,
    node::{BACK_ENDS, feed},
    site::{CONTROL_PORT, Client},
};

/// A rule as iptables and as nft write it. The words in capitals are filled in.
type Template = (&'static str, &'static str);

/// These close a port for everyone.
const BLOCKS: [Template; 12] = [
    ("-p tcp --dport PORT -j DROP", "tcp dport PORT drop"),
    ("-p tcp --dport PORT -m comment --comment \"a\tb \u{e9}\" -j DROP", "tcp dport PORT counter drop comment \"a b\""),
    ("-p udp --dport PORT -j DROP", "udp dport PORT drop"),
    ("-p tcp -m multiport --dports PORT,OTHER -j DROP", "tcp dport { PORT, OTHER } drop"),
    ("-p tcp --dport 50:PORT -j DROP", "tcp dport 50-PORT drop"),
    ("-p tcp --sport PORT -j DROP", "tcp sport PORT drop"),
    ("-p tcp -m conntrack --ctorigdstport OUTER -j DROP", "meta l4proto tcp ct original proto-dst OUTER drop"),
    (
        "-p tcp -m conntrack --ctorigdst NODE --ctorigdstport OUTER -j DROP",
        "meta l4proto tcp ct original IP daddr NODE ct original proto-dst OUTER drop",
    ),
    ("-d NODE -p tcp --dport PORT -j DROP", "IP daddr NODE tcp dport PORT drop"),
    ("-p tcp --dport PORT -j log-drop", "tcp dport PORT jump log-drop"),
    ("-i eth0 -j DROP", "iifname eth0 drop"),
    ("-j DROP", "drop"),
];
/// These stop particular clients, and a fix must leave them at work.
const RESTRICTIONS: [Template; 8] = [
    ("-s BANNED -j DROP", "IP saddr BANNED drop"),
    ("-s BANNED -j log-drop", "IP saddr BANNED jump log-drop"),
    ("-s BANNED -p tcp --dport PORT -j DROP", "IP saddr BANNED tcp dport PORT drop"),
    ("-d BANNED -j DROP", "IP daddr BANNED drop"),
    ("-i cali1 -j DROP", "iifname cali1 drop"),
    ("-j cali-policy", "jump cali-policy"),
    ("-j cali-policy", "jump cali-policy"),
    ("-p tcp --dport PORT -j allow-list", "tcp dport PORT jump allow-list"),
];
const OTHERS: [Template; 4] = [
    ("-m conntrack --ctstate ESTABLISHED -j ACCEPT", "ct state established accept"),
    ("-p tcp --dport PORT -j ACCEPT", "tcp dport PORT accept"),
    ("-p tcp --dport PORT -j RETURN", "tcp dport PORT return"),
    ("-p tcp", "meta l4proto tcp counter"),
];
/// Lets neighbour discovery and the control connections through.
const PREAMBLE: [Template; 3] = [
    ("-p 58 -j ACCEPT", "meta l4proto 58 accept"),
    ("-p tcp --dport CONTROL -j ACCEPT", "tcp dport CONTROL accept"),
    ("-p tcp --sport CONTROL -j ACCEPT", "tcp sport CONTROL accept"),
];
const SHARED_CHAINS: [(&str, Template); 4] = [
    ("log-drop", ("-j DROP", "drop")),
    ("cali-policy", ("-i cali+ -m conntrack --ctdir ORIGINAL -j DROP", "iifname \"cali*\" ct direction original drop")),
    ("allow-list", ("-s ORDINARY -j RETURN", "IP saddr ORDINARY return")),
    ("allow-list", ("-j DROP", "drop")),
];
/// Each base chain with its table, its priority, and the port numbers that it sees.
const BASES: [(&str, &str, i32, [u16; 4]); 4] = [
    ("filter", "FORWARD", 0, [80, 80, 5432, 8080]),
    ("filter", "INPUT", 0, [9100, 9100, 9101, 9101]),
    ("mangle", "PREROUTING", -150, [8080, 8081, 9100, 80]),
    ("raw", "PREROUTING", -300, [8080, 5432, 9101, 80]),
];
const OUTER_PORTS: [u16; 5] = [8080, 8081, 5432, 9100, 30_080];

#[derive(Clone, Debug)]
struct Rule {
    chain: String,
    text: String,
    is_block: bool,
}

/// A base chain of one back end, with a chain of its own that it jumps to.
#[derive(Clone, Debug)]
struct Base {
    /// `None` for native nftables.
    back_end: Option<&'static str>,
    table: &'static str,
    name: &'static str,
    priority: i32,
    drops: bool,
    rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
pub struct Arrangement {
    pub family: Family,
    bases: Vec<Base>,
}

impl Base {
    fn new(random: &mut Rng, back_end: Option<&'static str>, kind: usize) -> Self {
        let (table, name, priority, ports) = BASES[kind];
        let drops = table == "filter" && random.bool();
        let mut base = Self { back_end, table, name, priority, drops, rules: Vec::new() };
        let (own, mut calls_own) = (format!("site-{name}"), false);
        for _ in 0..random.u8(1..7) {
            let (template, is_block) = match random.u8(..8) {
                0..3 => (random.choice(BLOCKS).unwrap(), true),
                3..6 => (random.choice(RESTRICTIONS).unwrap(), false),
                _ => (random.choice(OTHERS).unwrap(), false),
            };
            let port = random.choice(ports).unwrap();
            let text = base.pick(template).replace("PORT", &port.to_string());
            let text = text.replace("OTHER", "5431").replace("OUTER", &random.choice(OUTER_PORTS).unwrap().to_string());
            let is_in_own = random.u8(..3) == 0;
            if is_in_own && !std::mem::replace(&mut calls_own, true) {
                let jump = format!("{} {own}", base.pick(("-j", "jump")));
                base.rules.push(Rule { chain: name.into(), text: jump, is_block: false });
            }
            base.rules.push(Rule { chain: if is_in_own { own.clone() } else { name.into() }, text, is_block });
        }
        base
    }

    fn pick(&self, (iptables, native): Template) -> &'static str {
        if self.back_end.is_some() { iptables } else { native }
    }

    fn lines(&self) -> impl Iterator<Item = (&str, &str)> {
        let preamble = PREAMBLE.into_iter().map(|template| (self.name, self.pick(template)));
        preamble.chain(self.rules.iter().map(|rule| (&*rule.chain, &*rule.text)))
    }
}

impl Arrangement {
    pub fn new(random: &mut Rng) -> Self {
        let family = if random.bool() { Family::IPv4 } else { Family::IPv6 };
        let mut bases = Vec::<Base>::new();
        for _ in 0..random.u8(1..4) {
            let back_end = random.choice([Some("nft"), Some("legacy"), None]).unwrap();
            let kind = random.choice([0, 0, 0, 1, 1, 2, 3]).unwrap();
            let base = Base::new(random, back_end, kind);
            if !bases.iter().any(|it| (it.back_end, it.table, it.name) == (base.back_end, base.table, base.name)) {
                bases.push(base);
            }
        }
        Self { family, bases }
    }

    /// The firewall as it would be with only its rules for particular clients.
    pub fn without_blocks(&self) -> Self {
        let mut open = self.clone();
        for base in &mut open.bases {
            base.drops = false;
            base.rules.retain(|rule| !rule.is_block);
        }
        open
    }

    /// The firewall an hour later, when a ban at the head of each chain has moved every rule.
    pub fn with_a_new_ban(&self) -> Self {
        let mut later = self.clone();
        for base in &mut later.bases {
            for chain in [base.name.to_owned(), format!("site-{}", base.name)] {
                base.rules.insert(0, Rule { chain, text: base.pick(RESTRICTIONS[0]).into(), is_block: false });
            }
        }
        later
    }

    pub fn load(&self) {
        nft(&self.fill(&self.nft_script()));
        for back_end in BACK_ENDS {
            let tables = ["raw", "mangle", "filter"].map(|table| self.iptables_table(back_end, table));
            feed(&self.fill(&format!("IPtables-{back_end}-restore --wait")), &self.fill(&tables.concat()));
        }
    }

    fn iptables_table(&self, back_end: &str, table: &str) -> String {
        let bases = || self.bases.iter().filter(|base| base.back_end == Some(back_end) && base.table == table);
        let mut text = format!("*{table}\n");
        for (_, name, ..) in BASES.into_iter().filter(|base| base.0 == table) {
            let policy = if bases().any(|base| base.name == name && base.drops) { "DROP" } else { "ACCEPT" };
            text += &format!(":{name} {policy} [0:0]\n:site-{name} - [0:0]\n");
        }
        text += ":log-drop - [0:0]\n:cali-policy - [0:0]\n:allow-list - [0:0]\n";
        let shared = SHARED_CHAINS.into_iter().map(|(chain, (rule, _))| (chain, rule));
        text.extend(shared.chain(bases().flat_map(Base::lines)).map(|(chain, rule)| format!("-A {chain} {rule}\n")));
        text + "COMMIT\n"
    }

    fn nft_script(&self) -> String {
        let mut text = String::new();
        for table in ["raw", "mangle", "filter"] {
            text += &format!("add table inet my_{table}\ndelete table inet my_{table}\nadd table inet my_{table}\n");
            for (chain, (_, rule)) in SHARED_CHAINS {
                text += &format!("add chain inet my_{table} {chain}\nadd rule inet my_{table} {chain} {rule}\n");
            }
        }
        for base @ Base { table, name, priority, .. } in self.bases.iter().filter(|base| base.back_end.is_none()) {
            let (hook, policy) = (name.to_lowercase(), if base.drops { "drop" } else { "accept" });
            text += &format!(
                "add chain inet my_{table} site-{name}
                 add chain inet my_{table} {name} {{ type filter hook {hook} priority {priority}; policy {policy}; }}\n"
            );
            text.extend(base.lines().map(|(chain, rule)| format!("add rule inet my_{table} {chain} {rule}\n")));
        }
        text
    }

    fn fill(&self, text: &str) -> String {
        let address = |client: Client| client.address(self.family).to_string();
        text.replace("BANNED", &address(Client::Banned))
            .replace("ORDINARY", &address(Client::Ordinary))
            .replace("NODE", &crate::site::node_address(self.family).to_string())
            .replace("CONTROL", &CONTROL_PORT.to_string())
            .replace("IP", if self.family == Family::IPv4 { "ip" } else { "ip6" })
    }
}
