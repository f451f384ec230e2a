//! Follows the three packets that open a connection: through the hooks, and by the routes between them.

use std::net::SocketAddr;

use portdrift_model::{Cause, Frontend, Port, Protocol, Step};

use super::{
    handshake::{Failure, Handshake, Ways},
    network::{LOOPBACK_INDEX, LinkId},
    outcomes::{Ending, Way},
    packet::{Bridging, Phase},
    wire::Fault,
};
use crate::nat::rule::{
    ChainHook::{Egress, Forward, Ingress, Input, Output, Postrouting, Prerouting},
    Uncertainty,
};

impl Handshake<'_, '_, '_> {
    /// Leaves the ways that the connection can end in the walker's outcomes.
    pub fn follow(&mut self, first: Way, has_reply: bool) -> Result<(), Failure> {
        let has_third = first.packet.protocol != Protocol::Udp;
        let stays_in_pod = self.is_from_pod && self.client == first.packet.server.ip();
        let mut ways = if stays_in_pod { self.loop_back_in_pod(first)? } else { self.first_packet(first)? };
        if has_reply && !stays_in_pod {
            ways = self.each(ways, Self::reply)?;
            if has_third {
                ways = self.each(ways, Self::third_packet)?;
            }
        }
        self.chains.outcomes.ends.extend(ways.into_iter().map(|way| (way, Ending::Arrived)));
        Ok(())
    }

    fn first_packet(&mut self, way: Way) -> Ways {
        let mut entered = match self.arrival {
            _ if way.packet.is_from_node => return self.send_from_node(way),
            _ if self.is_from_pod => return self.take_from_pod(way),
            Some(crossing) => self.receive(way, crossing)?,
            None if self.network.is_local(way.packet.server.ip()) => self.enter_for_node(way)?,
            None => Vec::from_iter(self.enter(way)?),
        };
        entered.iter_mut().for_each(|way| way.packet.client_link = way.packet.in_link);
        self.each(entered, Self::take_in)
    }

    /// Links and tunnels treat it as they did the first, so only the chains and the routes are asked again.
    fn third_packet(&mut self, mut way: Way) -> Ways {
        way.packet.become_next(Phase::Third, way.packet.client_link);
        match way.packet.is_from_node {
            true => self.send_from_node(way),
            false if self.is_from_pod => self.take_from_pod(way),
            false => self.take_in(way),
        }
    }

    /// Takes a packet from the link that it has come in by, to a socket or out of the node.
    pub fn take_in(&mut self, way: Way) -> Ways {
        let (_, addressed) = self.ends(&way);
        let hooks: &[_] = if way.packet.bridging == Bridging::Direct { &[Prerouting] } else { &[Ingress, Prerouting] };
        let translated = self.pass(hooks, way)?;
        let routed = self.each(translated, |this, way| this.route_or_bridge(way, addressed))?;
        self.each(routed, |this, way| {
            if way.packet.out_link != LinkId::default() {
                return this.forward(way);
            }
            let accepted = this.pass(&[Input], way)?;
            this.each(accepted, Self::deliver_locally)
        })
    }

    fn forward(&mut self, way: Way) -> Ways {
        let accepted = self.pass(&[Forward], way)?;
        self.each(accepted, Self::send_out)
    }

    /// For a packet that is routed to a link.
    pub fn send_out(&mut self, way: Way) -> Ways {
        let hooks: &[_] = if way.packet.bridging == Bridging::None { &[Postrouting, Egress] } else { &[Postrouting] };
        let ways = self.pass(hooks, way)?;
        self.each(ways, Self::leave)
    }

    /// IPVS takes its packets after the INPUT chains, and sends them on as the node's own.
    fn deliver_locally(&mut self, way: Way) -> Ways {
        if way.packet.phase == Phase::Reply {
            return Ok(vec![way]);
        }
        let ways = self.balance(way)?;
        self.each(ways, |this, mut way| {
            if way.packet.balanced.is_none() {
                return Ok(vec![way]);
            }
            (way.packet.in_link, way.packet.in_port) = (LinkId::default(), None);
            match this.route_own(way)? {
                Some(way) if way.packet.server_link.is_some() => {
                    let accepted = this.pass(&[Output], way)?;
                    this.each(accepted, Self::send_out)
                }
                local => Ok(Vec::from_iter(local)),
            }
        })
    }

    /// One way for each real server, if the packet is for a virtual one.
    fn balance(&mut self, mut rest: Way) -> Ways {
        let (server, protocol, balanced) = (rest.packet.server, rest.packet.protocol, rest.packet.balanced);
        let frontend = Frontend { port: Port { number: server.port(), protocol }, address: server.ip() };
        let Some(virtual_server) = self.virtual_servers.get(&frontend) else { return Ok(vec![rest]) };
        let all = virtual_server.endpoints.iter().copied().take(self.most_endpoints);
        let mut endpoints: Vec<_> = all.filter(|endpoint| balanced.is_none_or(|picked| picked == *endpoint)).collect();
        let Some(last) = endpoints.pop() else {
            let text = format!("ipvs: the virtual server {frontend} has no real server");
            return Ok(Vec::from_iter(self.meet(rest, [Fault::broken(Cause::NoEndpoint, text)])));
        };
        let mut ways = Vec::new();
        for endpoint in endpoints {
            let [picked, others] = self.chains.fork(Uncertainty::Chance, "chance".into(), None, &rest)?;
            ways.push((picked, endpoint));
            rest = others;
        }
        ways.push((rest, last));
        let send = |(mut way, endpoint): (Way, SocketAddr)| {
            (way.packet.server, way.packet.balanced) = (endpoint, Some(endpoint));
            way
        };
        Ok(ways.into_iter().map(send).collect())
    }

    fn send_from_node(&mut self, mut way: Way) -> Ways {
        way.note(|| Step::Send { source: self.client });
        let Some(way) = self.meet(way, self.cilium()) else { return Ok(Vec::new()) };
        let Some(way) = self.route_new_connection(way)? else { return Ok(Vec::new()) };
        let accepted = self.pass(&[Output], way)?;
        let balanced = self.each(accepted, Self::balance)?;
        self.each(balanced, |this, way| {
            let Some(mut way) = this.route_own(way)? else { return Ok(Vec::new()) };
            if way.packet.server_link.is_none() {
                return this.loop_back(way);
            }
            way.note(|| Step::Filter {});
            this.send_out(way)
        })
    }

    /// For a packet from the node to itself, once it has passed the OUTPUT chains.
    fn loop_back(&mut self, mut way: Way) -> Ways {
        let loopback = self.network.link(LOOPBACK_INDEX);
        way.packet.out_link = loopback;
        let looped = self.pass(&[Postrouting], way)?;
        self.each(looped, |this, mut way| {
            (way.packet.in_link, way.packet.out_link) = (loopback, LinkId::default());
            let Some(way) = this.enter(way)? else { return Ok(Vec::new()) };
            this.pass(&[Prerouting, Input], way)
        })
    }

    fn reply(&mut self, mut way: Way) -> Ways {
        let server_link = way.packet.server_link;
        way.packet.become_next(Phase::Reply, server_link.unwrap_or_default());
        let flow = way.onward.as_ref().map(|request| request.flow);
        let sent = self.replies.iter().find(|reply| Some(reply.flow) == flow);
        way.note(|| Step::Reply { sent: sent.cloned() });
        let entered = match (sent, way.onward.clone()) {
            _ if server_link.is_none() && way.packet.is_from_node => {
                way.packet.out_link = self.network.link(LOOPBACK_INDEX);
                let accepted = self.pass(&[Output], way)?;
                return self.each(accepted, Self::loop_back);
            }
            _ if server_link.is_none() => return self.send_own(way),
            (Some(reply), _) => self.receive(way, reply)?,
            (None, Some(request)) => self.receive_retraced(way, &request)?,
            (None, None) => return self.take_from_pod(way),
        };
        self.each(entered, Self::take_in)
    }

    /// A packet that the node makes is routed before the OUTPUT chains, and again if they change it.
    pub fn send_own(&mut self, way: Way) -> Ways {
        let Some(way) = self.route_own(way)? else { return Ok(Vec::new()) };
        let before = (way.packet.mark, way.packet.server);
        let accepted = self.pass(&[Output], way)?;
        let routed = self.each(accepted, |this, way| {
            let is_changed = (way.packet.mark, way.packet.server) != before;
            Ok(Vec::from_iter(if is_changed { this.route_own(way)? } else { Some(way) }))
        })?;
        self.each(routed, Self::send_out)
    }
}
