//! Long lists of bans, large sets and chains for many links give the same verdicts as real connections.

use std::net::{Ipv4Addr, TcpStream};

use portdrift_model::{Extent, Port, trace::TraceVerdict};

use crate::{
    firewalls::{DAEMON, HOST_PORT, Serving},
    nftables::nft,
    node::{BACK_ENDS, feed, ip, sh, table_text},
};

const CLIENT: &str = "10.9.0.9";
const REFUSE: &str = "REJECT --reject-with tcp-reset";

/// Addresses on both sides of the client's, and not in order.
fn strangers(count: u32) -> impl Iterator<Item = String> {
    (0..count).map(|at| {
        Ipv4Addr::from_bits(if at % 2 == 0 { 0x0b00_0000 + 2 * at } else { 0x0900_0000 - 2 * at }).to_string()
    })
}

/// Gives the hops of a trace, after comparing its verdict with a real connection.
#[track_caller]
fn check(serving: &mut Serving, port: Port, gets_through: bool) -> String {
    assert_eq!(serving.node.as_client(|| TcpStream::connect(("10.9.0.1", port.number))).is_ok(), gets_through);
    let trace = serving.node.trace(ip("10.9.0.1"), port, Some(ip(CLIENT)));
    assert_eq!(trace.verdict, if gets_through { TraceVerdict::Delivered } else { TraceVerdict::Blocked }, "{trace:?}");
    format!("{:?}", trace.hops)
}

#[test]
#[ignore = "needs root: run tests/run"]
fn ten_thousand_bans_stop_only_the_clients_that_they_name() {
    let mut serving = Serving::new("nft");
    let bans: String =
        strangers(10_000).map(|address| format!("-A BAN-ALL -s {address} -p tcp -j {REFUSE}\n")).collect();
    feed("iptables-legacy-restore", &table_text("filter", &format!("-A INPUT -j BAN-ALL\n{bans}")));
    assert_eq!(serving.block(DAEMON).unwrap().extent, Extent::Some);
    check(&mut serving, DAEMON, true);

    sh(&format!("iptables-legacy -I BAN-ALL 7000 -s {CLIENT} -p tcp -j {REFUSE}"));
    assert!(check(&mut serving, DAEMON, false).contains(&format!("-s {CLIENT}/32")));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_long_allow_list_and_a_list_of_jumps_keep_their_meaning() {
    for back_end in BACK_ENDS {
        for (listed, otherwise, is_allow_list) in [("RETURN", "TURN-AWAY", true), ("TURN-AWAY", "RETURN", false)] {
            let mut serving = Serving::new(back_end);
            let list: String = strangers(40).map(|address| format!("-A THE-LIST -s {address} -j {listed}\n")).collect();
            let rules =
                format!("-A INPUT -j THE-LIST\n{list}-A THE-LIST -j {otherwise}\n-A TURN-AWAY -p tcp -j {REFUSE}");
            feed(&format!("iptables-{back_end}-restore"), &table_text("filter", &rules));
            assert_eq!(serving.block(DAEMON).unwrap().extent, Extent::Some);
            check(&mut serving, DAEMON, !is_allow_list);
            sh(&format!("iptables-{back_end} -I THE-LIST 20 -s {CLIENT} -j {listed}"));
            check(&mut serving, DAEMON, is_allow_list);
        }
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn one_closed_address_in_a_long_list_is_quoted_and_its_fix_opens_it() {
    let mut serving = Serving::new("nft");
    let close = |address: String| format!("-A INPUT -d {address} -p tcp --dport {} -j {REFUSE}\n", DAEMON.number);
    let rules: String = strangers(30).chain(["10.9.0.1".into()]).chain(strangers(30)).map(close).collect();
    feed("iptables-nft-restore", &table_text("filter", &rules));
    assert!(check(&mut serving, DAEMON, false).contains("-d 10.9.0.1/32"));
    serving.undo(DAEMON);
    check(&mut serving, DAEMON, true);
    assert_eq!(sh("iptables-nft -S INPUT").matches("REJECT").count(), 60);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn of_many_links_rules_only_those_of_the_packets_links_count() {
    let mut serving = Serving::new("nft");
    let rules: String = (0..100).map(|at| format!("-A FORWARD -o cali{at} -p tcp -j {REFUSE}\n")).collect();
    feed("iptables-nft-restore", &table_text("filter", &rules));
    check(&mut serving, HOST_PORT, true);
    for link in ["-o cni0", "-i eth0", "-o cni+", "! -o eth0"] {
        sh(&format!("iptables-nft -I FORWARD 50 {link} -p tcp -j {REFUSE}"));
        assert!(check(&mut serving, HOST_PORT, false).contains(link));
        sh("iptables-nft -D FORWARD 50");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_large_set_is_known_element_by_element() {
    for (flags, count, entry) in [("", 60_000, CLIENT), ("flags interval;", 2000, "10.9.0.8-10.9.0.9")] {
        let mut serving = Serving::new("nft");
        nft(&format!(
            "add table inet t\nadd chain inet t c {{ type filter hook input priority 0; }}
             add set inet t banned {{ type ipv4_addr; {flags} }}\nadd rule inet t c ip saddr @banned reject with tcp reset\n"
        ));
        let elements: Vec<_> = strangers(count).chain(["10.9.0.10".into(), "10.9.0.7".into()]).collect();
        elements.chunks(5000).for_each(|part| nft(&format!("add element inet t banned {{ {} }}\n", part.join(","))));
        check(&mut serving, DAEMON, true);
        nft(&format!("add element inet t banned {{ {entry} }}\n"));
        assert!(check(&mut serving, DAEMON, false).contains("@banned"));
    }
}
