//! The NAT rules that take the node's ports, in every netfilter back end.
//!
//! [`nftables`] and [`legacy`] decode the kernel's bytes into the one form in [`rule`]. [`walk`] follows packets
//! through that form, [`dialect`] knows who wrote a rule, and [`mappings`] turns the result into mappings.

pub mod dialect;
pub mod legacy;
pub mod mappings;
pub mod nftables;
mod packet;
mod ports;
mod removal;
pub mod rule;
mod walk;
pub mod xtables;

use portdrift_model::{Mapping, Undecoded};

pub use self::{legacy::Legacy, nftables::Nftables, packet::Node};

/// What one datapath does with the node's ports.
#[derive(Clone, Debug, Default)]
pub struct Translations {
    pub mappings: Vec<Mapping>,
    pub undecoded: Vec<Undecoded>,
}

impl Translations {
    pub fn extend(&mut self, other: Self) {
        self.mappings.extend(other.mappings);
        self.undecoded.extend(other.undecoded);
    }
}
