//! Commits at exact points of a read, which a test from outside the crate cannot arrange.

use std::process::Command;

use nix::sched::{CloneFlags, unshare};

use super::*;
use crate::nat::rule::Chains;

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
    let found = read_consistently(|| {
        let read = read_nat(&Node::default());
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
    Reader::open().unwrap().chains(&id, Family::IPv4).read("hostports", &mut commit_meanwhile).unwrap();
    assert_eq!(count, 1000);
}
