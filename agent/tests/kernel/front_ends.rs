//! The printed fix behind the real ufw and firewalld, which run in mount and network namespaces of the test's own.

use std::process::{Child, Command, Stdio};

use nix::sched::{CloneFlags, unshare};
use portdrift_model::{Family, Port};

use crate::{
    fixes::assert_opens,
    node::sh,
    site::{Client, FAMILIES, Site, has_command},
};

const DAEMON: Port = Port::tcp(9101);
const NOT_BANNED: [Client; 3] = [Client::Ordinary, Client::Stranger, Client::Neighbour];

/// A site whose /usr and /etc have both programs. What they write ends with the test.
fn site_with_front_ends() -> Site {
    let unpacked = concat!(env!("CARGO_TARGET_TMPDIR"), "/front-ends");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kernel/unpack-front-ends.sh");
    assert!(Command::new(script).arg(unpacked).status().unwrap().success());
    let site = Site::new();
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    sh(&format!(
        "mount --make-rprivate /; mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /var/log
         for folder in usr etc; do
           mkdir /run/$folder /run/$folder-work
           mount -t overlay overlay -o 'lowerdir={unpacked}'/$folder:/$folder,upperdir=/run/$folder,workdir=/run/$folder-work /$folder
         done
         ln -sf /usr/bin/true /usr/sbin/modprobe; ln -sf /usr/bin/true /usr/sbin/rmmod"
    ));
    site
}

#[test]
#[ignore = "needs root: run tests/run"]
fn behind_ufw() {
    let mut site = site_with_front_ends();
    sh("cp /usr/share/ufw/iptables/*.rules /usr/share/ufw/ufw.conf /etc/ufw; sed -i /^IPT_SYSCTL/d /etc/default/ufw
        ufw logging off; ufw allow 7/tcp; ufw route allow 7/tcp
        for banned in 10.9.0.8 fd09::8; do ufw deny from $banned to any port 8:65000 proto tcp
          ufw route deny from $banned to any port 8:65000 proto tcp; done
        ufw --force enable");
    for family in FAMILIES {
        let remedy = assert_opens(&mut site, family, DAEMON, &NOT_BANNED);
        assert!(remedy.contains("ufw allow proto tcp to "), "{remedy}");
        // ufw sees a hostPort and a NodePort after translation, with a number that other ports have too.
        for port in [8080, 30_080, 9100] {
            let remedy = assert_opens(&mut site, family, Port::tcp(port), &NOT_BANNED);
            assert!(remedy.contains("after.rules"), "{remedy}");
        }
    }
    sh("ufw default reject routed");
    assert_opens(&mut site, Family::IPv4, Port::tcp(8081), &NOT_BANNED);
    sh("ufw route deny 5432/tcp");
    assert_opens(&mut site, Family::IPv4, Port::tcp(5432), &NOT_BANNED);
}

struct Daemon(Child);

impl Daemon {
    fn start(words: &[&str]) -> Self {
        Self(Command::new(words[0]).args(&words[1..]).stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn behind_firewalld() {
    let mut site = site_with_front_ends();
    let wait_for = |test: &str| sh(&format!("timeout 120 sh -c 'until {test}; do sleep 0.2; done'"));
    sh(r#"mkdir /run/dbus; cat >/run/bus.conf <<END
<busconfig><type>system</type><listen>unix:path=/run/dbus/system_bus_socket</listen><policy context="default">
<allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>
END
        sed -i 's/^IPv6_rpfilter=.*/IPv6_rpfilter=no/' /etc/firewalld/firewalld.conf
        cat >/etc/firewalld/zones/public.xml <<END
<zone><port port="7" protocol="tcp"/><forward/><interface name="eth0"/><interface name="cni0"/><interface name="cali1"/>
<rule family="ipv4"><source address="10.9.0.8"/><port port="8-65000" protocol="tcp"/><drop/></rule>
<rule family="ipv6"><source address="fd09::8"/><port port="8-65000" protocol="tcp"/><drop/></rule></zone>
END"#);
    let _bus = Daemon::start(&["dbus-daemon", "--config-file=/run/bus.conf", "--nofork"]);
    wait_for("test -S /run/dbus/system_bus_socket");
    let _firewalld = Daemon::start(&["firewalld", "--nofork", "--nopid"]);
    wait_for("firewall-cmd -q --state");

    for family in FAMILIES {
        let remedy = assert_opens(&mut site, family, DAEMON, &NOT_BANNED);
        assert!(remedy.contains("firewall-cmd --permanent --zone=public --add-port=9101/tcp"), "{remedy}");
        sh("firewall-cmd --remove-port=9101/tcp; firewall-cmd --permanent --remove-port=9101/tcp");
    }
    // A rule that denies comes before any port that is added.
    sh("firewall-cmd --add-rich-rule='rule port port=9101 protocol=tcp reject'");
    let remedy = site.remedy(Family::IPv4, DAEMON);
    assert!(!has_command(&remedy) && remedy.contains("firewalld has no command"), "{remedy}");
}
