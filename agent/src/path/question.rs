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
    /// Whether a mesh's proxy takes a pod's connection is worth a read of the pod's sockets.
    pub looks_for_mesh: bool,
}

impl<'q> Question<'q> {
    pub fn from_outside(address: IpAddr, port: Port) -> Self {
        let has_reply = port.protocol != Protocol::Udp && !address.is_loopback();
        let (client, link, arrival, replies, is_traced) = Default::default();
        Self { address, port, client, link, arrival, replies, is_traced, has_reply, looks_for_mesh: true }
    }

    /// For a connection that stands for many. A mesh's proxy would send it on from the same pod, by the same way.
    pub fn surveyed(client: IpAddr, address: IpAddr, port: Port) -> Self {
        Self { client: Some(client), is_traced: true, looks_for_mesh: false, ..Self::from_outside(address, port) }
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
