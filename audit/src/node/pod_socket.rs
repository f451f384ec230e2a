//! What waits for a connection in a pod's own network.

use std::net::{IpAddr, SocketAddr};

use portdrift_cluster::Pod;
use portdrift_model::{Family, PodSockets, Port};

use crate::{
    remedy::{Remedy, command, say},
    words::some_of,
};

pub(crate) struct PodSocket {
    pub port: Port,
    pub state: PodSocketState,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PodSocketState {
    Listening(IpAddr),
    /// A mesh's proxy takes the connection, and the app listens behind it.
    BehindMesh,
    Overflowing,
    /// It listens on `::`, the traffic is IPv4, and the socket could not be asked whether it takes that.
    MaybeIpv6Only,
    /// It listens on that port, at an address that traffic cannot reach.
    Elsewhere(IpAddr),
    /// It listens on that port at this address, and not at all in the traffic's address family.
    OtherFamily(IpAddr),
    /// It listens on that port at this address, but its socket is bound to the link `lo`.
    OnLoopbackLink(IpAddr),
    /// It does not listen on that port, but on these.
    Closed(Vec<Port>),
    /// No socket shows, and for this reason none has to.
    Hidden(&'static str),
}

impl PodSocket {
    /// `pod` is the one that has `sockets`, if the API server knows it. `None` if nothing is known of them.
    pub fn among(sockets: Option<&PodSockets>, port: Port, pod: Option<&Pod>) -> Option<Self> {
        use PodSocketState::*;
        let has_own_stack = pod.is_some_and(|pod| pod.requirements.has_runtime_class);
        let own_stack = Hidden("its runtime may give it a network stack of its own");
        let Some(sockets) = sockets else {
            return has_own_stack.then_some(Self { port, state: own_stack });
        };
        let may_forward = |pod: &Pod| {
            let is_k3s_balancer = pod.labels.contains_key("svccontroller.k3s.cattle.io/svcname");
            pod.requirements.may_forward || is_k3s_balancer || pod.name.starts_with("svclb-")
        };
        let elsewhere = sockets.listeners.iter().find(|listener| listener.port == port);
        let is_in_other_family =
            |address: IpAddr| !address.is_loopback() && Family::of(address) != Family::of(sockets.address);
        let state = match (sockets.listener(port), elsewhere) {
            (Some(listener), _) if listener.overflows => Overflowing,
            (Some(listener), _) if listener.ipv4_unknown && sockets.address.is_ipv4() => MaybeIpv6Only,
            (Some(listener), _) => Listening(listener.address),
            (None, Some(_)) if sockets.has_mesh => BehindMesh,
            _ if sockets.has_mesh => Hidden("a mesh's proxy takes the connection"),
            _ if sockets.forwards || pod.is_some_and(may_forward) => {
                Hidden("it may forward traffic inside its own network")
            }
            (None, Some(listener)) if listener.loopback_only => OnLoopbackLink(listener.address),
            (None, Some(listener)) if is_in_other_family(listener.address) => OtherFamily(listener.address),
            (None, Some(listener)) => Elsewhere(listener.address),
            (None, None) if has_own_stack && sockets.listeners.is_empty() => own_stack,
            (None, None) => {
                let mut ports: Vec<_> = sockets.listeners.iter().map(|listener| listener.port).collect();
                ports.dedup();
                Closed(ports)
            }
        };
        Some(Self { port, state })
    }

    /// What the pod itself meets at `loopback`, given what others meet at its address.
    pub fn seen_from_inside(self, loopback: IpAddr) -> Self {
        let state = match self.state {
            PodSocketState::OnLoopbackLink(_) => {
                PodSocketState::Hidden("it has one on the link lo, whose addresses were not compared")
            }
            PodSocketState::Elsewhere(address) if address == loopback => PodSocketState::Listening(address),
            PodSocketState::Listening(address)
            | PodSocketState::Elsewhere(address)
            | PodSocketState::OtherFamily(address)
                if !address.is_unspecified() || (address.is_ipv4() && loopback.is_ipv6()) =>
            {
                PodSocketState::Hidden(
                    "it listens on another address, so a socket on this one may not have been listed",
                )
            }
            PodSocketState::OtherFamily(address) if address.is_ipv6() && loopback.is_ipv6() => {
                PodSocketState::Listening(address)
            }
            state => state,
        };
        Self { state, ..self }
    }

    pub fn is_served(&self) -> bool {
        matches!(self.state, PodSocketState::Listening(_) | PodSocketState::BehindMesh)
    }

    pub fn is_broken(&self) -> bool {
        self.is_at_wrong_address() || matches!(self.state, PodSocketState::Overflowing | PodSocketState::Closed(_))
    }

    /// The pod means to serve the port, and this traffic cannot reach its socket.
    pub fn is_at_wrong_address(&self) -> bool {
        matches!(
            self.state,
            PodSocketState::Elsewhere(_) | PodSocketState::OtherFamily(_) | PodSocketState::OnLoopbackLink(_)
        )
    }

    /// To follow the pod's name.
    pub fn describe(&self) -> String {
        let (port, on) = (self.port, |address: &IpAddr| SocketAddr::new(*address, self.port.number));
        match &self.state {
            PodSocketState::Listening(address) => format!("listens on {}", on(address)),
            PodSocketState::BehindMesh => format!("listens on {port} behind a mesh's proxy"),
            PodSocketState::Overflowing => format!("listens on {port}, but its accept queue seems to be full"),
            PodSocketState::MaybeIpv6Only => format!(
                "listens on {}, but the agent cannot ask that socket whether it also takes IPv4",
                on(&Family::IPv6.wildcard())
            ),
            PodSocketState::Elsewhere(address) => {
                format!("listens only on {}, which this traffic cannot reach", on(address))
            }
            PodSocketState::OtherFamily(address) => {
                let missing = if address.is_ipv4() { Family::IPv6 } else { Family::IPv4 };
                format!("has no {missing} listener on {port}: it listens only on {}", on(address))
            }
            PodSocketState::OnLoopbackLink(address) => {
                format!("listens on {}, but only on the link lo, which this traffic cannot reach", on(address))
            }
            PodSocketState::Closed(others) if others.is_empty() => format!("does not listen on {port}"),
            PodSocketState::Closed(others) => format!("does not listen on {port}, but on {}", some_of(others)),
            PodSocketState::Hidden(why) => format!("shows no socket on {port}, and {why}"),
        }
    }

    /// The same for a broken one, with what the API server adds.
    pub fn describe_for(&self, pod: &Pod) -> String {
        let is_down = matches!(self.state, PodSocketState::Closed(_)) && keeps_failing(pod);
        format!("{pod} {}{}", self.describe(), if is_down { ": its container keeps failing" } else { "" })
    }

    pub fn remedy(&self, pod: &Pod) -> Remedy {
        let (port, workload) = (self.port, &pod.workload);
        match &self.state {
            PodSocketState::OtherFamily(address) => {
                let missing = if address.is_ipv4() { "[::]" } else { "0.0.0.0" };
                say(format!("Change {workload} to also listen on {missing}:{}.", port.number))
            }
            PodSocketState::Elsewhere(_) => say(format!("Change {workload} to listen on 0.0.0.0 or [::], at port {}.", port.number)),
            PodSocketState::OnLoopbackLink(_) => say(format!("Change {workload} so that it does not bind its socket to the link lo.")),
            PodSocketState::Overflowing => {
                say("The app does not accept its connections. If it hangs, restart it. If it is busy, give it more replicas.")
                    .recreate(pod)
            }
            _ if keeps_failing(pod) => say("Find out why it fails:").run(logs_of_last_run(pod)),
            PodSocketState::Closed(others) if !others.is_empty() => say(format!(
                "Change {workload} to listen on {port}, or change the containerPort or targetPort to one of {}.",
                some_of(others)
            )),
            _ => say(format!("Change {workload} to listen on {port}. If it does not need that port, remove the hostPort or Service port that points to it.")),
        }
    }
}

pub(crate) fn keeps_failing(pod: &Pod) -> bool {
    pod.is_failing || (pod.has_restarted && !pod.ready)
}

pub(crate) fn logs_of_last_run(pod: &Pod) -> String {
    command(["kubectl", "-n", pod.namespace(), "logs", &pod.name, "--all-containers", "--previous"])
}
