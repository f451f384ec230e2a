//! Takes a packet into and out of a VXLAN tunnel. The outer packet passes the routes and the chains like any other.

use std::net::{IpAddr, SocketAddr};

use portdrift_model::{Cause, Family, Step, Tunnel};

use super::{Fault, faults::state_fault, neighbour::Neighbour, reader::Forwarding};
use crate::{
    links::device::{Device, Kind, Mac, Vxlan},
    path::{
        handshake::{Failure, Handshake, Ways},
        network::LinkId,
        outcomes::Way,
    },
};

fn vxlan_of(link: &Device) -> Option<Vxlan> {
    if let Kind::Vxlan(vxlan) = link.kind { Some(vxlan) } else { None }
}

/// The kernel drops an outer packet that is routed to the tunnel that has made it.
pub(super) fn circular_route(way: &Way, link: &Device) -> Option<Fault> {
    let (_, tunnel) = way.packet.carried.as_deref().filter(|(_, tunnel)| tunnel.link == link.name)?;
    let (outer, name) = (tunnel.destination.ip(), &link.name);
    Some(Fault::broken(
        Cause::Tunnel,
        format!("ip route: {outer} is routed to {name}, so the tunnel would carry itself"),
    ))
}

impl<'a> Handshake<'a, '_, '_> {
    pub(super) fn send_wrapped(&mut self, mut way: Way, link: &Device, vxlan: Vxlan) -> Ways {
        let next_hop = way.packet.gateway.unwrap_or(way.packet.routed_to);
        let (mac, remote) = match self.find_peer(link, vxlan, next_hop)? {
            Ok(peer) => peer,
            Err(fault) => {
                let doubted = self.meet(way, [fault]);
                return self.each(doubted, |this, way| Ok(Vec::from_iter(this.send_to_host(way, link)?)));
            }
        };
        let source = match vxlan.local {
            Some(local) => Some(local).filter(|local| self.network.is_local(*local)),
            None => self.source_toward(remote.address, vxlan)?,
        };
        let Some(source) = source.filter(|source| Family::of(*source) == Family::of(remote.address)) else {
            let local = vxlan.local.map_or_else(|| "an address".to_owned(), |local| local.to_string());
            let text = format!("ip link: {} sends from {local}, which the node does not have", link.name);
            return Ok(Vec::from_iter(self.meet(way, [Fault::broken(Cause::Tunnel, text)])));
        };
        if self.network.is_local(remote.address) {
            let text = format!("bridge fdb: {} sends {mac} to {}, which is this node", link.name, remote.address);
            return Ok(Vec::from_iter(self.meet(way, [Fault::broken(Cause::Tunnel, text)])));
        }
        let tunnel = Tunnel {
            link: link.name.clone(),
            source,
            destination: SocketAddr::new(remote.address, remote.port.unwrap_or(vxlan.port)),
            vni: remote.vni.unwrap_or(vxlan.vni),
            source_mac: link.mac.unwrap_or_default().to_string(),
            destination_mac: mac.to_string(),
        };
        way.packet.wrap(tunnel, LinkId::default());
        self.send_own(way)
    }

    fn source_toward(&mut self, remote: IpAddr, vxlan: Vxlan) -> Result<Option<IpAddr>, Failure> {
        let link = vxlan.link.or(self.routes.link_toward(remote)?);
        Ok(self.network.source_on(link.unwrap_or_default(), remote))
    }

    /// The MAC address of `next_hop`, and where the tunnel sends frames for it.
    fn find_peer(
        &mut self,
        link: &Device,
        vxlan: Vxlan,
        next_hop: IpAddr,
    ) -> Result<Result<(Mac, Forwarding), Fault>, Failure> {
        let missing = match self.link_reader.neighbour(link.index, next_hop)? {
            Neighbour::Fixed(mac) | Neighbour::Learnt(mac) => match self.link_reader.forwarding(link.index, mac)? {
                Some(remote) => return Ok(Ok((mac, remote))),
                None => format!("bridge fdb: {} has no entry for {mac}, the MAC address of {next_hop}", link.name),
            },
            _ => format!("ip neighbour: {} has no entry for {next_hop}", link.name),
        };
        // The entry for the address of all zeros takes every frame that has none of its own.
        let floods = self.link_reader.forwarding(link.index, Mac::default())?.is_some();
        Ok(Err(match floods || vxlan.asks_a_daemon || !self.link_reader.reads_entries() {
            true => Fault::doubtful(Cause::Tunnel, format!("{missing}, and may learn one")),
            false => Fault::broken(Cause::Tunnel, missing),
        }))
    }

    /// `handed_to` is the node's address that the outer packet's frame is for, if that is not the tunnel's own.
    pub(super) fn receive_wrapped(&mut self, mut way: Way, tunnel: &Tunnel, handed_to: Option<IpAddr>) -> Ways {
        let link = self.network.way_in(handed_to.unwrap_or(tunnel.destination.ip())).unwrap_or_default();
        way.packet.wrap(tunnel.clone(), self.network.link(link));
        let entered = self.enter_for_node(way)?;
        let delivered = self.each(entered, Self::take_in)?;
        self.each(delivered, |this, way| Ok(Vec::from_iter(this.unwrap(way, tunnel)?)))
    }

    fn unwrap(&mut self, mut way: Way, tunnel: &Tunnel) -> Result<Option<Way>, Failure> {
        let taken_to = way.packet.target();
        way.packet.unwrap_outer();
        if taken_to != tunnel.destination {
            let text = format!("a NAT rule sends the tunnel's packets for {} to {taken_to}", tunnel.destination);
            return Ok(self.meet(way, [Fault::broken(Cause::Tunnel, text)]));
        }
        let link = match self.receiving_device(tunnel) {
            Ok(link) => link,
            Err(fault) => return Ok(self.meet(way, [fault])),
        };
        way.note(|| Step::Unwrap { link: link.name.clone() });
        way.packet.in_link = self.network.link(link.index);
        self.enter(way)
    }

    fn receiving_device(&self, tunnel: &Tunnel) -> Result<&'a Device, Fault> {
        let (port, family) = (tunnel.destination.port(), Family::of(tunnel.source));
        let takes_it = |vxlan: Vxlan| (vxlan.vni, vxlan.port, vxlan.family) == (tunnel.vni, port, family);
        let links = self.network.links;
        let candidates = links.devices().filter(|link| vxlan_of(link).is_some_and(takes_it));
        let Some(link) = candidates.max_by_key(|link| link.is_up()) else {
            let text = format!("ip link: no VXLAN device takes VNI {} on UDP port {port} over {family}", tunnel.vni);
            let takes_any = |link: &Device| matches!(&link.kind, Kind::OtherTunnel(kind) if kind == "vxlan");
            return Err(match links.devices().any(takes_any) {
                true => Fault::Program("a VXLAN device that is steered by a program".into()),
                false => Fault::broken(Cause::Tunnel, text),
            });
        };
        if let Some(fault) = state_fault(link) {
            return Err(fault);
        }
        let (own, name) = (link.mac.unwrap_or_default().to_string(), &link.name);
        let text = if own != tunnel.destination_mac {
            format!("ip link: {name} has the MAC address {own}, but its peer's entries have {}", tunnel.destination_mac)
        } else if own == tunnel.source_mac {
            format!("ip link: {name} has the same MAC address as its peer, {own}")
        } else {
            return Ok(link);
        };
        Err(Fault::broken(Cause::Tunnel, text))
    }
}
