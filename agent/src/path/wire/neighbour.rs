//! What a network namespace knows of a next hop's MAC address.

use crate::links::device::Mac;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Neighbour {
    Unseen,
    Unanswered,
    Learnt(Mac),
    Fixed(Mac),
}

impl Neighbour {
    pub fn fixed_mac(self) -> Option<Mac> {
        if let Self::Fixed(mac) = self { Some(mac) } else { None }
    }
}
