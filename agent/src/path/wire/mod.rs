//! Takes a packet in and out by links: from and to other hosts, through [`tunnel`]s, to [`pod`]s, and
//! [`from_pod`]s over their [`bridge`].

mod bridge;
mod direction;
mod discovery;
mod faults;
mod from_pod;
pub mod ipsec;
mod neighbour;
mod pod;
pub mod pod_network;
mod pod_networks;
pub mod queues;
pub mod reader;
mod tunnel;

use std::{net::IpAddr, rc::Rc};

use portdrift_model::{Cause, Crossing, Exit, Flow, Frame, Step};

use self::direction::Direction;
pub use self::{faults::Fault, neighbour::Neighbour, pod_networks::PodNetworks, reader::LinkReader};
use super::{
    handshake::{Failure, Handshake, Ways},
    outcomes::Way,
    packet::Phase,
    routes::{Lookup, Route},
};
use crate::links::device::{Device, Kind, is_link_local};

impl Handshake<'_, '_, '_> {
    /// The packet comes in by its `in_link`.
    pub fn enter(&mut self, mut way: Way) -> Result<Option<Way>, Failure> {
        let Some(link) = self.network.links.device(way.packet.in_link.index) else { return Ok(Some(way)) };
        let mut faults = self.link_faults(link, Direction::In)?;
        faults.extend(self.ipsec_fault(&way, Direction::In));
        faults.extend(self.hearing_fault(link, way.packet.family())?);
        way.measure(link);
        way.note(|| Step::Enter { link: link.name.clone() });
        Ok(self.meet(way, faults))
    }

    /// The same for a packet that is addressed to the node.
    pub fn enter_for_node(&mut self, way: Way) -> Ways {
        let address = way.packet.server.ip();
        let Some(way) = self.enter(way)? else { return Ok(Vec::new()) };
        let faults = self.address_faults(&way, address)?;
        Ok(Vec::from_iter(self.meet(way, faults)))
    }

    /// What keeps the node from answering for `address` on the link that the packet comes in by.
    fn address_faults(&mut self, way: &Way, address: IpAddr) -> Result<Vec<Fault>, Failure> {
        if self.routes.route(Lookup::toward((address, 0).into()))? != Route::Local {
            let text = match self.network.is_local(address) {
                true => format!("ip route: {address} is on a link, but no local route makes it the node's own"),
                false => format!("ip address: no link has the address {address}"),
            };
            return Ok(vec![Fault::broken(Cause::NotLocal, text)]);
        }
        let link = self.network.links.device(way.packet.in_link.index);
        Ok(Vec::from_iter(link.and_then(|link| self.arp_setting_fault(link, address, None))))
    }

    /// Takes in what another node has sent.
    pub fn receive(&mut self, mut way: Way, crossing: &Crossing) -> Ways {
        let gateway = crossing.frame.gateway.filter(|gateway| self.network.is_local(*gateway));
        if let Some(tunnel) = &crossing.tunnel {
            return self.receive_wrapped(way, tunnel, gateway);
        }
        let Flow { client, server, .. } = crossing.flow;
        let (source, destination) = match way.packet.phase {
            Phase::Reply => (server.ip(), client.unwrap_or(self.client)),
            _ => (client.unwrap_or(self.client), server.ip()),
        };
        let addressed = gateway.unwrap_or(destination);
        let link = match crossing.frame.exit {
            Exit::Tunnel => self.routes.link_toward(source)?,
            _ => self.network.way_in(addressed),
        };
        way.packet.in_link = self.network.link(link.unwrap_or_default());
        let Some(way) = self.enter(way)? else { return Ok(Vec::new()) };
        let mut faults = Vec::new();
        if crossing.frame.exit == Exit::Tunnel {
            let text = format!("the packet comes by the tunnel {}, whose peers are not read", crossing.frame.link);
            faults.push(Fault::doubtful(Cause::Tunnel, text));
        } else if self.network.is_local(addressed) {
            faults.extend(self.address_faults(&way, addressed)?);
        }
        Ok(Vec::from_iter(self.meet(way, faults)))
    }

    /// Takes in a reply that comes back the way that `request` left.
    pub fn receive_retraced(&mut self, way: Way, request: &Crossing) -> Ways {
        match &request.tunnel {
            Some(tunnel) => self.receive_wrapped(way, &self.network.tunnel_back(tunnel), request.frame.sender),
            None => Ok(Vec::from_iter(self.enter(way)?)),
        }
    }

    /// The packet leaves by its `out_link`. Links treat the third packet as they did the first.
    pub fn leave(&mut self, mut way: Way) -> Ways {
        let link = self.network.links.device(way.packet.out_link.index).filter(|_| way.packet.phase != Phase::Third);
        let Some(link) = link else { return Ok(vec![way]) };
        let may_be_for_pod = way.packet.carried.is_none() && (way.packet.phase == Phase::First || self.is_from_pod);
        let pod = if may_be_for_pod { self.pod_behind(way.packet.routed_to, Some(link))? } else { None };
        let mut faults = Vec::from_iter(pod.as_ref().and_then(|pod| pod::down_link(pod, link, self.network.links)));
        faults.extend(tunnel::circular_route(&way, link));
        faults.extend(self.link_faults(link, Direction::Out)?);
        faults.extend(self.ipsec_fault(&way, Direction::Out));
        way.measure(link);
        let Some(way) = self.meet(way, faults) else { return Ok(Vec::new()) };
        if let Some(pod) = pod {
            return self.send_to_pod(way, link, &pod);
        }
        match link.kind {
            Kind::Vxlan(vxlan) if way.packet.carried.is_none() => self.send_wrapped(way, link, vxlan),
            _ => Ok(Vec::from_iter(self.send_to_host(way, link)?)),
        }
    }

    fn send_to_host(&mut self, way: Way, link: &Device) -> Result<Option<Way>, Failure> {
        let (gateway, destination) = (way.packet.gateway, way.packet.routed_to);
        let next_hop = gateway.unwrap_or(destination);
        let neighbour = self.link_reader.neighbour(link.index, next_hop)?;
        let exit = self.exit(link, gateway, destination, neighbour);
        let mut faults = Vec::from_iter(faults::arp_fault(link, next_hop, neighbour));
        let doubt = self.calling_fault(link, next_hop, neighbour)?;
        faults.extend(if neighbour == Neighbour::Unanswered { doubt.map(Fault::confirmed) } else { doubt });
        if exit == Exit::Tunnel && (way.packet.phase != Phase::Reply || self.arrival.is_some()) {
            let text = format!("{} is a tunnel whose peers and outer packets are not read", link.name);
            faults.push(Fault::doubtful(Cause::Tunnel, text));
        }
        let Some(mut way) = self.meet(way, faults) else { return Ok(None) };
        let frame = Frame {
            link: link.name.clone(),
            sender: self.network.source_on(link.index, next_hop),
            gateway,
            exit,
            is_unanswered: neighbour == Neighbour::Unanswered,
            learnt_mac: if let Neighbour::Learnt(mac) = neighbour { Some(mac.to_string()) } else { None },
            fixed_mac: neighbour.fixed_mac().map(|mac| mac.to_string()),
        };
        let tunnel = way.packet.unwrap_outer();
        let crossing = Crossing { flow: way.packet.flow(), tunnel, frame };
        way.note(|| Step::Leave(crossing.clone()));
        if way.packet.phase == Phase::First {
            way.onward = Some(Rc::new(crossing));
        }
        Ok(Some(way))
    }

    fn exit(&self, link: &Device, gateway: Option<IpAddr>, destination: IpAddr, neighbour: Neighbour) -> Exit {
        let is_on_link = |address| link.has_in_subnet(address) || is_link_local(address) || link.mac.is_none();
        match gateway {
            _ if matches!(link.kind, Kind::Vxlan(_) | Kind::OtherTunnel(_) | Kind::Tun) => Exit::Tunnel,
            _ if self.network.links.leads_only_to_containers(link.index) => Exit::Containers,
            Some(gateway) if gateway != destination && link.has_in_subnet(destination) => Exit::Detour,
            // Some clouds give a machine a single address, and a gateway outside it.
            Some(_) if matches!(neighbour, Neighbour::Learnt(_)) => Exit::Neighbour,
            _ if is_on_link(gateway.unwrap_or(destination)) => Exit::Neighbour,
            _ => Exit::OffSubnet,
        }
    }
}
