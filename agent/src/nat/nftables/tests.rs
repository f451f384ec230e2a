//! Commits at exact points of a read and between routine scans, which a test from outside the crate cannot arrange.

use std::{collections::HashMap, process::Command};

use nix::sched::{CloneFlags, unshare};

use super::{refresh::read_consistently, *};
use crate::{
    host::Host,
    nat::rule::{Chain, Field},
    throttle::Freshness,
};

const HOST_PORT: &str = "add rule ip cni_hostport hostports tcp dport 80 dnat to 10.1.0.2:80 comment \"a\"";

fn nft(script: &str) {
    assert!(Command::new("nft").arg(script).status().unwrap().success(), "{script}");
}

fn enter_node_with_one_host_port() {
    unshare(CloneFlags::CLONE_NEWNET).expect("this test makes a network namespace: run it as root");
    nft(&format!(
        "add table ip cni_hostport; add chain ip cni_hostport hostports {{ type nat hook prerouting priority -100; }}
         {HOST_PORT}; add chain ip cni_hostport unused; add table ip filter; add chain ip filter input
         add set ip filter banned {{ type ipv4_addr; }}"
    ));
}

/// How many mappings are read when `commit`, with `@` replaced by a new number, falls into every attempt.
fn mappings_despite(commit: &str) -> io::Result<usize> {
    let mut commits = 0;
    let found = read_consistently(&mut Memo::default(), |memo| {
        let read = read_nat(memo, &Node::default());
        commits += 1;
        nft(&commit.replace('@', &commits.to_string()));
        read
    });
    found.map(|found| found.native.unwrap().mappings.len())
}

#[test]
#[ignore = "needs root: run tests/run"]
fn commits_that_no_mapping_depends_on_do_not_fail_a_read() {
    enter_node_with_one_host_port();
    for commit in [
        "add rule ip filter input tcp dport @ drop",
        "add element ip filter banned { 192.0.2.@ }",
        "add table ip other@",
        "add chain ip cni_hostport endpoint@",
        "add rule ip cni_hostport unused tcp dport @ dnat to 10.1.0.9",
    ] {
        assert_eq!(mappings_despite(commit).unwrap(), 1, "{commit}");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn commits_that_a_mapping_depends_on_fail_a_read_even_if_they_restore_the_same_text() {
    enter_node_with_one_host_port();
    for commit in [
        &format!("flush chain ip cni_hostport hostports; {HOST_PORT}"),
        "add rule ip cni_hostport hostports tcp dport @ accept",
        "add chain ip filter nat@ { type nat hook output priority 0; }",
    ] {
        assert_eq!(mappings_despite(commit).unwrap_err().kind(), io::ErrorKind::Interrupted, "{commit}");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_long_chain_is_read_in_full_while_another_table_changes() {
    enter_node_with_one_host_port();
    nft(&format!("{HOST_PORT}\n").repeat(999));
    let (id, mut count) = ((bytes::family_number(Family::IPv4), "cni_hostport".to_owned()), 0);
    let mut commit_meanwhile = |_| {
        if count % 250 == 0 {
            nft("add rule ip filter input drop");
        }
        count += 1;
    };
    let mut memo = Memo::default();
    Reader::open(&mut memo)
        .unwrap()
        .chains(&id, None, Family::IPv4, Near::All)
        .read("hostports", &mut commit_meanwhile)
        .unwrap();
    assert_eq!(count, 1000);
}

/// A base chain that jumps to 120 chains of 50 rules, and a set that the last of them looks in.
fn add_large_firewall() {
    let chain = |at| {
        let rules: String =
            (1..=50).map(|port| format!("add rule ip big c{at} tcp dport {port} counter accept\n")).collect();
        format!("add chain ip big c{at}\n{rules}add rule ip big input jump c{at}\n")
    };
    nft("add table ip big; add chain ip big input { type filter hook input priority 0; }");
    nft("add set ip big banned { type ipv4_addr; }");
    (0..120).map(chain).collect::<Vec<_>>().chunks(20).for_each(|chains| nft(&chains.concat()));
    nft("add rule ip big c119 ip saddr @banned drop");
}

#[derive(Default)]
struct Scans(Nftables);

impl Scans {
    /// The number of mappings, and the chains of the table `big`.
    fn next(&mut self, freshness: Freshness) -> (usize, HashMap<Rc<str>, Chain>) {
        let ([_, native], firewall) = self.0.read(&mut Host::new("/".into()), &Node::default(), freshness, &[]);
        let chains = firewall.unwrap().iter().find(|rules| rules.table.name == "big").unwrap().chains.clone();
        (native.unwrap().mappings.len(), chains)
    }
}

fn names_address(chain: &Chain, address: u128) -> bool {
    chain.iter().any(|rule| rule.exact_values(Field::Source).any(|named| named == address))
}

#[test]
#[ignore = "needs root: run tests/run"]
fn in_a_large_firewall_base_chains_and_mappings_show_at_once_and_the_rest_on_request() {
    enter_node_with_one_host_port();
    add_large_firewall();
    let mut scans = Scans::default();
    let (_, first) = scans.next(Freshness::Routine);
    scans.next(Freshness::Routine);

    nft("add rule ip big c7 drop; add element ip big banned { 0.0.0.9 }");
    let (_, chains) = scans.next(Freshness::Routine);
    assert!(chains["c7"].len() == 50 && !names_address(&chains["c119"], 9), "far chains are not dumped in each scan");

    nft("add rule ip big input drop");
    assert_eq!(scans.next(Freshness::Routine).1["input"].len(), 121);
    nft(&HOST_PORT.replace("dport 80", "dport 81"));
    assert_eq!(scans.next(Freshness::Routine).0, 2);
    nft("add chain ip big later { type filter hook input priority 5; policy drop; }");
    assert!(scans.next(Freshness::Routine).1.contains_key("later"));

    // No commit has come since the last routine scan, which must not pass for a full read.
    let (_, chains) = scans.next(Freshness::Exact);
    assert!(chains["c7"].len() == 51 && names_address(&chains["c119"], 9));
    assert!(Rc::ptr_eq(&first["c8"], &chains["c8"]), "a chain that has not changed is not decoded again");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_rule_that_is_replaced_in_place_and_a_table_that_is_made_again_are_seen() {
    enter_node_with_one_host_port();
    add_large_firewall();
    let mut scans = Scans::default();
    let handle = scans.next(Freshness::Exact).1["c7"][0].handle.unwrap();
    nft(&format!("replace rule ip big c7 handle {handle} ip saddr 0.0.0.9 counter drop"));
    assert!(names_address(&scans.next(Freshness::Exact).1["c7"], 9));

    nft("delete table ip big");
    add_large_firewall();
    assert!(!names_address(&scans.next(Freshness::Routine).1["c7"], 9));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_element_that_times_out_is_seen_to_go_though_nothing_is_committed() {
    enter_node_with_one_host_port();
    nft("add table ip big; add chain ip big input { type filter hook input priority 0; }
        add set ip big banned { type ipv4_addr; flags timeout; }; add rule ip big input ip saddr @banned drop
        add element ip big banned { 0.0.0.8, 0.0.0.9 timeout 3s }");
    let mut scans = Scans::default();
    assert!(names_address(&scans.next(Freshness::Routine).1["input"], 9));
    std::thread::sleep(std::time::Duration::from_millis(3200));
    let (_, chains) = scans.next(Freshness::Routine);
    assert!(names_address(&chains["input"], 8) && !names_address(&chains["input"], 9));
}
