//! One connection to follow.

use std::net::{IpAddr, SocketAddr};

use portdrift_model::{Crossing, Flow, Leg, Port, Protocol, Step};

#[derive(Clone, Copy)]
pub struct Question<'q> {
    pub address: IpAddr,
    pub port: Port,
    /// With none, it is any from outside, or for a loopback address the node itself. A wildcard is the node too.
    pub client: Option<IpAddr>,
    /// The link that it comes in by, if not the usual one.
    pub link: Option<u32>,
    /// Its first packet, if another node sends it.
    pub arrival: Option<&'q Crossing>,
    pub replies: &'q [Crossing],
    /// Its steps are wanted.
    pub is_traced: bool,
    /// A datagram is delivered whether or not an answer gets back.
    pub has_reply: bool,
}

impl<'q> Question<'q> {
    pub fn from_outside(address: IpAddr, port: Port) -> Self {
        let has_reply = port.protocol != Protocol::Udp && !address.is_loopback();
        Self { address, port, client: None, link: None, arrival: None, replies: &[], is_traced: false, has_reply }
    }

    pub fn traced(flow: Flow, arrival: Option<&'q Crossing>, replies: &'q [Crossing]) -> Self {
        Self {
            client: flow.client,
            arrival,
            replies,
            is_traced: true,
            has_reply: flow.protocol != Protocol::Udp,
            ..Self::from_outside(flow.server.ip(), flow.port())
        }
    }

    pub fn leg(&self, target: SocketAddr, steps: Vec<Step>) -> Leg {
        let server = SocketAddr::new(self.address, self.port.number);
        let flow = Flow { client: self.client, server, protocol: self.port.protocol };
        Leg { arrival: self.arrival.cloned(), ..Leg::new(flow, target, steps) }
    }
}
