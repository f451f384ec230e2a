//! Says how a tunnel's outer packets go to a node in the same subnet. Only a comparison with other nodes shows whether
//! a detour is meant.

use portdrift_model::{Crossing, Exit, Family, Underlay};

/// `None` if no tunnel carries the packet, or if a router has to.
pub fn of(Crossing { tunnel, frame, .. }: &Crossing, family: Family) -> Option<Underlay> {
    let is_in_subnet = frame.exit == Exit::Detour || (frame.exit == Exit::Neighbour && frame.gateway.is_none());
    (tunnel.is_some() && is_in_subnet).then_some(Underlay { family, detour: frame.gateway })
}
