//! Supposed changes to the firewall, under which a walk is repeated to see what a fix would do.

use std::{net::SocketAddr, rc::Rc};

use portdrift_model::fix::Selector;

use super::packet::{Packet, Phase, RuleRef, Tracking};

/// The position after a chain's last rule.
pub const END: u32 = u32::MAX;

/// A rule that is supposed to be added, or to be gone.
#[derive(Clone, Debug, PartialEq)]
pub struct Exception {
    pub table: usize,
    pub chain: Rc<str>,
    /// Of the rule that is gone, or that the new one stands before.
    pub position: u32,
    pub effect: Effect,
    pub selector: Selector,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Accept,
    Return,
    Deleted,
}

/// The only rule or policy that is supposed to stop packets.
#[derive(Clone, Debug)]
pub struct Suspect {
    pub stop: RuleRef,
    /// It counts only when it is reached through this jump.
    pub via: Option<RuleRef>,
}

/// How a packet came to the suspect.
#[derive(Clone, Debug)]
pub struct Hit {
    /// The jumps from the base chain, and then the suspect.
    pub path: Vec<RuleRef>,
    /// Every chain that was entered since the base chain began.
    pub entered: Vec<Rc<str>>,
    pub packet: Packet,
}

/// The default supposes nothing.
#[derive(Default)]
pub struct Trial {
    exceptions: Vec<Exception>,
    suspect: Option<Suspect>,
    jumps: Vec<RuleRef>,
    entered: Vec<Rc<str>>,
    pub last_hit: Option<Hit>,
    /// Where kube-proxy is supposed to send the connection, in place of its Service's real endpoints.
    pub endpoint: Option<SocketAddr>,
}

impl Trial {
    pub fn new(exceptions: &[Exception], suspect: Option<Suspect>) -> Self {
        Self { exceptions: exceptions.to_vec(), suspect, ..Self::default() }
    }

    pub fn with_endpoint(endpoint: SocketAddr) -> Self {
        Self { endpoint: Some(endpoint), ..Self::default() }
    }

    /// What happens to `packet` in place of the rule at `position`. A walk may leave out the rules before it.
    pub fn effect(&self, table: usize, chain: &str, position: u32, packet: &Packet) -> Option<Effect> {
        let applies = |exception: &&Exception| match exception.effect {
            Effect::Deleted => position == exception.position,
            _ => position >= exception.position && selects(exception.selector, packet),
        };
        let in_chain = self.exceptions.iter().filter(|it| it.table == table && *it.chain == *chain);
        in_chain.filter(applies).min_by_key(|exception| exception.position).map(|exception| exception.effect)
    }

    /// Whether the rule or policy `here` gets to stop `packet`.
    pub fn lets_stop(&mut self, here: &RuleRef, packet: &Packet) -> bool {
        let Some(Suspect { stop, via }) = &self.suspect else { return true };
        let is_suspect = stop == here && via.as_ref().is_none_or(|jump| self.jumps.contains(jump));
        if is_suspect {
            let path = self.jumps.iter().chain([here]).cloned().collect();
            self.last_hit = Some(Hit { path, entered: self.entered.clone(), packet: packet.clone() });
        }
        is_suspect
    }

    pub fn begin_base_chain(&mut self) {
        self.entered.clear();
    }

    pub fn enter(&mut self, jump: &RuleRef, chain: &str) {
        if self.suspect.is_some() {
            self.jumps.push(jump.clone());
            self.entered.push(chain.into());
        }
    }

    pub fn leave(&mut self) {
        self.jumps.pop();
    }
}

fn selects(selector: Selector, packet: &Packet) -> bool {
    match selector {
        _ if packet.carried.is_some() => false,
        Selector::Connection => packet.tracking == Tracking::Tracked,
        Selector::ConnectionRequests => packet.tracking == Tracking::Tracked && packet.phase != Phase::Reply,
        Selector::ConnectionReplies => packet.tracking == Tracking::Tracked && packet.phase == Phase::Reply,
        Selector::Destination => packet.phase != Phase::Reply && packet.server == packet.original,
        Selector::Source => packet.phase == Phase::Reply && packet.server == packet.original,
        Selector::Unknown => false,
    }
}
