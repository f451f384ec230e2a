//! The printed fix in the arrangements that nodes usually have, judged by real connections.

use portdrift_model::{Family, Port};

use crate::{
    nftables::nft,
    node::{BACK_ENDS, feed, ip, sh, table_text},
    site::{Client, Destination, FAMILIES, Site, changes, has_command},
};

const WEB: Port = Port::tcp(8080);

/// Replaces the filter table. `BANNED` is that client's address.
fn load(back_end: &str, family: Family, rules: &str) {
    let program = if family == Family::IPv4 { "iptables" } else { "ip6tables" };
    let head = ["INPUT", "FORWARD"].map(|chain| {
        let ports = format!("-A {chain} -p tcp --dport 7 -j ACCEPT\n-A {chain} -p tcp --sport 7 -j ACCEPT");
        format!("-P {chain} ACCEPT\n-A {chain} -p 58 -j ACCEPT\n{ports}\n")
    });
    let rules = head.concat() + &rules.replace("BANNED", &Client::Banned.address(family).to_string());
    feed(&format!("{program}-{back_end}-restore --wait"), &table_text("filter", &rules));
}

/// Runs the fix for `port`, and checks that exactly `clients` gain it. Gives the fix.
#[track_caller]
pub fn assert_opens(site: &mut Site, family: Family, port: Port, clients: &[Client]) -> String {
    let (before, remedy) = (site.answers(family), site.remedy(family, port));
    let output = sh(&remedy);
    let gained: Vec<_> = clients.iter().map(|client| (*client, Destination::Node(port))).collect();
    let after = site.answers(family);
    assert_eq!(changes(&before, &after), gained, "{remedy}\n{output}");
    assert!(gained.iter().all(|it| after.contains(it)), "{remedy}");
    remedy
}

#[test]
#[ignore = "needs root: run tests/run"]
fn under_a_dropping_policy_other_ports_and_network_policies_stay_closed() {
    let rules = "-P FORWARD DROP
        -A FORWARD -j DOCKER-USER
        -A FORWARD -p tcp --dport 5432 -j DROP
        -A FORWARD -s BANNED -j DROP
        -A FORWARD -j cali-FORWARD
        -A cali-FORWARD -i cali1 -j DROP";
    for back_end in BACK_ENDS {
        let mut site = Site::new();
        for family in FAMILIES {
            load(back_end, family, rules);
            let remedy = assert_opens(&mut site, family, WEB, &[Client::Ordinary, Client::Stranger]);
            assert!(remedy.contains("Docker sets this policy") && remedy.contains("-A FORWARD"), "{remedy}");
        }
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn there_is_no_command_where_an_exception_would_skip_a_rule_for_some_clients() {
    let mut site = Site::new();
    for (later, reason) in [
        ("-A FORWARD -j cali-FORWARD", "NetworkPolicies"),
        ("-A FORWARD -s BANNED -j DROP", "particular clients"),
        ("-A FORWARD -s BANNED -j ACCEPT\n-A FORWARD -j DROP", "allow-list"),
    ] {
        load("nft", Family::IPv4, &format!("-A FORWARD -p tcp --dport 80 -j DROP\n{later}"));
        let remedy = site.remedy(Family::IPv4, WEB);
        assert!(!has_command(&remedy) && remedy.contains(reason), "{remedy}");
    }
    // One client's own rule is not opened either.
    load("nft", Family::IPv4, "-P FORWARD DROP\n-A FORWARD -s BANNED -j DROP");
    let banned = Some(Client::Banned.address(Family::IPv4));
    assert!(!has_command(&site.node.trace(crate::site::node_address(Family::IPv4), WEB, banned).remedy));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_exception_for_replies_does_not_take_requests_past_an_allow_list() {
    let mut site = Site::new();
    sh("iptables-nft -t mangle -A PREROUTING -p tcp --sport 80 -j DROP
        iptables-nft -t mangle -A PREROUTING ! -s 10.9.0.9 -p tcp --dport 8080 -j DROP");
    assert_opens(&mut site, Family::IPv4, WEB, &[Client::Ordinary]);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_rule_is_deleted_whatever_its_comment_holds() {
    for back_end in BACK_ENDS {
        let mut site = Site::new();
        for comment in [r"a\tb", r"a\nb", r"caf\351", r#"$(reboot) \047"\\"#, "plain"] {
            let comment = format!(r#"-m comment --comment "$(printf '{comment}')""#);
            sh(&format!("iptables-{back_end} -A INPUT -p tcp --dport 9101 {comment} -j DROP"));
            let remedy = assert_opens(&mut site, Family::IPv4, Port::tcp(9101), &Client::ALL);
            assert!(remedy.contains("-D INPUT 1"), "{remedy}");
        }
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_rule_that_also_covers_a_node_port_is_not_deleted() {
    let mut site = Site::new();
    load("nft", Family::IPv4, "-A INPUT -p tcp --dport 9100 -j DROP");
    assert_opens(&mut site, Family::IPv4, Port::tcp(9100), &Client::ALL);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_fix_does_nothing_on_another_machine_or_once_its_rule_has_moved() {
    let mut site = Site::new();
    let does_nothing = |output: String| assert!(output.starts_with("Nothing was done"), "{output}");
    load("nft", Family::IPv4, "-A INPUT -p tcp --dport 9101 -j DROP");
    let remedy = site.remedy(Family::IPv4, Port::tcp(9101));
    does_nothing(site.node.as_client(|| sh(&remedy)));
    load("nft", Family::IPv4, "-A INPUT -s BANNED -p tcp --dport 9101 -j DROP\n-A INPUT -p tcp --dport 9101 -j DROP");
    does_nothing(sh(&remedy));
    load("nft", Family::IPv4, "");

    let table = |rule: &str| {
        let chain = format!("chain c {{ type filter hook input priority 0; {rule}; }}");
        nft(&format!("add table inet t\ndelete table inet t\ntable inet t {{ {chain}; }}\n"));
    };
    table("tcp dport 9101 drop");
    let remedy = site.remedy(Family::IPv4, Port::tcp(9101));
    assert!(remedy.contains("nft delete rule"), "{remedy}");
    table("tcp dport 22 drop");
    does_nothing(sh(&remedy));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_rule_that_closes_the_management_link_gets_no_exception() {
    let mut site = Site::new();
    sh("ip link add mgmt0 up type veth peer name switch0; ip link set switch0 up; ip addr add 10.76.0.1/24 dev mgmt0");
    for (rule, is_opened) in [("-i mgmt0", false), ("! -i eth0", false), ("-p tcp --dport 9100", true)] {
        load("nft", Family::IPv4, &format!("-A INPUT {rule} -j DROP"));
        let remedy = site.node.trace(ip("10.76.0.1"), Port::tcp(9100), None).remedy;
        assert_eq!((has_command(&remedy), remedy.contains("to close this link")), (is_opened, !is_opened), "{remedy}");
    }
    load("nft", Family::IPv4, "-A INPUT -i eth0 -p tcp --dport 9100 -j DROP");
    assert_opens(&mut site, Family::IPv4, Port::tcp(9100), &[Client::Ordinary, Client::Stranger, Client::Banned]);
}
