//! What a bridge does with a pod's frames. They meet the chains only if the bridge calls netfilter.

use std::{io, net::IpAddr};

use portdrift_model::{Cause, Family, Step};

use super::{Fault, pod::Pair};
use crate::{
    links::device::{Device, Kind},
    nat::rule::ChainHook,
    path::{
        handshake::{Handshake, Ways},
        outcomes::Way,
        packet::{Bridging, Phase},
    },
};

fn netfilter_setting(family: Family) -> &'static str {
    if family == Family::IPv4 { "bridge-nf-call-iptables" } else { "bridge-nf-call-ip6tables" }
}

impl Handshake<'_, '_, '_> {
    pub fn calls_netfilter(&mut self, bridge: u32, family: Family) -> bool {
        let Some(bridge) = self.network.links.device(bridge).filter(|link| link.kind == Kind::Bridge) else {
            return false;
        };
        let has_own_option = if family == Family::IPv4 { bridge.calls_iptables } else { bridge.calls_ip6tables };
        has_own_option || self.routes.setting(format!("bridge/{}", netfilter_setting(family))) != 0
    }

    /// For a frame that one pod has addressed to another on the bridge that it comes in by.
    pub(super) fn take_across_bridge(&mut self, mut way: Way) -> Ways {
        let (packet, family) = (&way.packet, way.packet.family());
        let needs_nat = packet.phase == Phase::Reply && packet.target() != packet.original;
        way.packet.bridging = Bridging::Direct;
        if self.calls_netfilter(way.packet.in_link.index, family) {
            return self.take_in(way);
        }
        if needs_nat {
            let name = format!("net.bridge.{}", netfilter_setting(family));
            let text = format!("{name} is off, so a reply to a pod on the same bridge skips NAT");
            let undo = vec!["sysctl".into(), "-w".into(), format!("{name}=1")];
            return Ok(Vec::from_iter(self.meet(way, [Fault::Broken(Cause::Link, (text, undo))])));
        }
        self.switch(&mut way);
        self.leave(way)
    }

    /// Turns the packet to leave by the bridge that it came in by.
    pub fn switch(&self, way: &mut Way) {
        let (bridge, (_, destination)) = (way.packet.in_link, self.ends(way));
        way.note(|| Step::Switch { bridge: self.network.links.name(bridge.index) });
        way.packet.leave_by(bridge, None, destination);
    }

    /// Takes the packet through the ingress or egress chains of a bridge's port.
    pub(super) fn pass_port(&mut self, hook: ChainHook, port: &Device, mut way: Way) -> Ways {
        let (links, port) = ((way.packet.in_link, way.packet.out_link), self.network.link(port.index));
        (way.packet.in_link, way.packet.out_link) = (port, port);
        let mut ways = self.pass(&[hook], way)?;
        ways.iter_mut().for_each(|way| (way.packet.in_link, way.packet.out_link) = links);
        Ok(ways)
    }

    /// What keeps `bridge` from taking a frame from the port that it came in by to `port`.
    pub(super) fn crossing_fault(&self, way: &Way, bridge: &Device, port: &Device) -> Option<Fault> {
        let came_by =
            self.network.links.device(way.packet.in_port.filter(|_| way.packet.bridging != Bridging::None)?)?;
        let (from, to) = came_by.bridge_port.zip(port.bridge_port)?;
        let set =
            |option: &str, value: &str| ["bridge", "link", "set", "dev", &port.name, option, value].map(str::to_owned);
        // A promiscuous bridge also gives the node a copy, which the node routes.
        if way.packet.bridging == Bridging::AfterNat && bridge.is_promiscuous {
            return None;
        }
        if came_by.index == port.index && !to.has_hairpin {
            let text =
                format!("bridge link: {} has hairpin mode off, so its pod cannot reach itself through NAT", port.name);
            return Some(Fault::Broken(Cause::Link, (text, set("hairpin", "on").into())));
        }
        let text = format!("bridge link: the ports {} and {} are both isolated", came_by.name, port.name);
        (from.is_isolated && to.is_isolated).then(|| Fault::broken(Cause::Link, text))
    }

    /// What keeps `bridge` from finding the pod's port.
    pub(super) fn bridge_fault(
        &mut self,
        way: &Way,
        bridge: &Device,
        pair: Pair<'_>,
        address: IpAddr,
    ) -> io::Result<Option<Fault>> {
        let (Some(port), Some(mac)) = (pair.node.bridge_port, pair.pod.mac) else { return Ok(None) };
        let (name, bridge_name) = (&pair.node.name, &bridge.name);
        if let Some(other) = self.link_reader.fixed_port(bridge.index, mac)?.filter(|other| *other != pair.node.index) {
            let other = self.network.links.name(other);
            let text = format!("bridge fdb: a static entry of {bridge_name} sends {mac} to {other}, and not to {name}");
            let undo = ["bridge", "fdb", "del", &mac.to_string(), "dev", &other, "master"].map(str::to_owned);
            return Ok(Some(Fault::Broken(Cause::Link, (text, undo.into()))));
        }
        let text = format!("bridge link: the port {name} of {bridge_name} is locked, or has flooding off");
        let gets_calls = if address.is_ipv4() { port.gets_broadcast } else { port.gets_multicast };
        // A bridge floods the node's own calls for a MAC address to every port, so only a calling pod needs the flag.
        let is_called_by_pod = way.packet.bridging == Bridging::Direct && way.packet.phase == Phase::First;
        Ok((!port.gets_unicast || (is_called_by_pod && !gets_calls)).then_some(Fault::Latent(Cause::Link, text)))
    }
}
