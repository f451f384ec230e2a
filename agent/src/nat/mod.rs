//! The rules of every netfilter back end, and the mappings among them.
//!
//! [`nftables`] and [`legacy`] decode the kernel's bytes into the one form in [`rule`], which [`ruleset`] keeps.
//! [`walk`] follows packets through the NAT chains, [`dialect`] knows who wrote a rule, and [`mappings`] turns the
//! result into mappings. [`matching`] and [`quote`] serve every walk of the rules.

pub mod dialect;
pub mod legacy;
pub mod mappings;
pub mod matching;
pub mod nftables;
pub mod packet;
pub mod ports;
pub mod quote;
mod removal;
pub mod rule;
pub mod ruleset;
pub mod spans;
pub mod walk;
mod xt_matches;
pub mod xtables;

use std::rc::Rc;

use portdrift_model::{Mapping, Undecoded};

pub use self::{legacy::Legacy, nftables::Nftables, packet::Node};
use crate::source::SourceResult;

/// All rules of one back end that a connection to the node can meet.
pub type Firewall = SourceResult<Rc<[ruleset::TableRules]>>;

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
