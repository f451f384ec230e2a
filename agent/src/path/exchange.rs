//! Follows the three packets that open a connection: through the hooks, and by the routes between them.

use std::net::SocketAddr;

use portdrift_model::{Cause, Frontend, Port, Protocol, Step};

use super::{
    handshake::{Failure, Handshake, Ways},
    network::LinkId,
    outcomes::{Ending, Way},
    packet::Phase,
    wire::Fault,
};
use crate::nat::rule::{
    ChainHook::{Egress, Forward, Ingress, Input, Output, Postrouting, Prerouting},
    Doubt,
};

const LOOPBACK_INDEX: u32 = 1;

impl Handshake<'_, '_, '_> {
    /// Leaves the ways that the connection can end in the walker's outcomes.
    pub fn follow(&mut self, first: Way) -> Result<(), Failure> {
        // A datagram is delivered whether or not an answer gets back.
        let has_reply = first.packet.protocol != Protocol::Udp && !first.packet.is_from_node;
        let mut ways = self.first_packet(first)?;
        if has_reply {
            ways = self.each(ways, Self::reply)?;
            ways = self.each(ways, Self::third_packet)?;
        }
        self.chains.outcomes.ends.extend(ways.into_iter().map(|way| (way, Ending::Arrived)));
        Ok(())
    }

    fn first_packet(&mut self, way: Way) -> Ways {
        if way.packet.is_from_node {
            return self.send_from_node(way);
        }
        let mut entered = match self.arrival {
            Some(crossing) => self.receive(way, crossing)?,
            None => self.enter_for_node(way)?,
        };
        entered.iter_mut().for_each(|way| way.packet.client_link = way.packet.in_link);
        self.each(entered, Self::take_in)
    }

    /// Links and tunnels treat it as they did the first, so only the chains and the routes are asked again.
    fn third_packet(&mut self, mut way: Way) -> Ways {
        way.packet.become_next(Phase::Third, way.packet.client_link);
        self.take_in(way)
    }

    /// Takes a packet for the server from the link that it has come in by, to a socket or out of the node.
    pub fn take_in(&mut self, way: Way) -> Ways {
        let translated = self.pass(&[Ingress, Prerouting], way)?;
        let routed = self.each(translated, Self::route_incoming)?;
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
        let ways = self.pass(&[Postrouting, Egress], way)?;
        self.each(ways, |this, way| if way.packet.phase == Phase::Third { Ok(vec![way]) } else { this.leave(way) })
    }

    /// IPVS takes its packets after the INPUT chains, and sends them on as the node's own.
    fn deliver_locally(&mut self, way: Way) -> Ways {
        let ways = self.balance(way)?;
        self.each(ways, |this, mut way| {
            if way.packet.balanced.is_none() {
                return Ok(vec![way]);
            }
            way.packet.in_link = LinkId::default();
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
            let [picked, others] = self.chains.fork(Doubt::Chance, "chance".into(), None, &rest)?;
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
        let loopback = self.network.link(LOOPBACK_INDEX);
        way.packet.out_link = loopback;
        let accepted = self.pass(&[Output], way)?;
        let balanced = self.each(accepted, Self::balance)?;
        self.each(balanced, |this, way| {
            let Some(mut way) = this.route_own(way)? else { return Ok(Vec::new()) };
            if way.packet.server_link.is_some() {
                way.note(|| Step::Filter {});
                return this.send_out(way);
            }
            let looped = this.pass(&[Postrouting], way)?;
            this.each(looped, |this, mut way| {
                (way.packet.in_link, way.packet.out_link) = (loopback, LinkId::default());
                this.pass(&[Prerouting, Input], way)
            })
        })
    }

    fn reply(&mut self, mut way: Way) -> Ways {
        let server_link = way.packet.server_link;
        way.packet.become_next(Phase::Reply, server_link.unwrap_or_default());
        let flow = way.onward.as_ref().map(|request| request.flow);
        let sent = self.replies.iter().find(|reply| Some(reply.flow) == flow);
        way.note(|| Step::Reply { sent: sent.cloned() });
        if server_link.is_none() {
            return self.send_own(way);
        }
        let entered = match (sent, way.onward.clone()) {
            (Some(reply), _) => self.receive(way, reply)?,
            (None, Some(request)) => self.receive_retraced(way, &request)?,
            (None, None) => self.receive_from_pod(way)?,
        };
        let translated = self.each(entered, |this, way| this.pass(&[Ingress, Prerouting], way))?;
        let routed = self.each(translated, Self::route_incoming)?;
        self.each(routed, Self::forward)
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
