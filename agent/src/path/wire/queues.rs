//! The tc queues that can lose every packet of a link: by their kind, or because they have no room.

use std::{collections::HashMap, io};

use nix::libc::{RTM_GETQDISC, TCA_KIND, TCA_OPTIONS};

use crate::{
    bytes::Fields,
    netlink::{Attributes, Netlink},
};

const TC_HEADER: usize = 20;
const ROOT: u32 = u32::MAX;
/// The kinds that can lose or hold back every packet.
pub const LOSSY_KINDS: [&str; 3] = ["netem", "blackhole", "plug"];
/// The attributes with the limits of these kinds, and the limit's place in `struct tc_tbf_qopt`.
const FQ_LIMIT: u16 = 1;
const CODEL_LIMIT: u16 = 2;
const TBF_PARAMETERS: u16 = 1;
const TBF_LIMIT_OFFSET: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LossyQueue {
    pub kind: String,
    /// It has a limit of 0, and every packet of the link comes to it.
    pub drops_all: bool,
}

/// By link, the worst of its queues.
pub fn read(netlink: &mut Netlink) -> io::Result<HashMap<u32, LossyQueue>> {
    let mut queues = HashMap::new();
    let dumped = netlink.dump_unchecked(RTM_GETQDISC, &[0; TC_HEADER], |message| {
        // The kernel lists a link's root queue first.
        decode(message).into_iter().for_each(|(link, queue)| _ = queues.entry(link).or_insert(queue));
        Ok(())
    });
    // A kernel can be built without tc.
    dumped.or_else(|error| if error.kind() == io::ErrorKind::Unsupported { Ok(false) } else { Err(error) })?;
    Ok(queues)
}

/// `None` for a queue that lets packets through.
pub fn decode(message: &[u8]) -> Option<(u32, LossyQueue)> {
    let (link, parent, attributes) = (message.u32_at(4)?, message.u32_at(12)?, Attributes::after(TC_HEADER, message));
    let (kind, options) = (attributes.text(TCA_KIND)?, attributes.nested(TCA_OPTIONS));
    let limit = match kind.as_str() {
        "pfifo" | "bfifo" | "pfifo_head_drop" => attributes.get(TCA_OPTIONS).and_then(|limit| limit.u32_at(0)),
        "fq" => options.u32(FQ_LIMIT),
        "fq_codel" | "codel" => options.u32(CODEL_LIMIT),
        "tbf" => options.get(TBF_PARAMETERS).and_then(|parameters| parameters.u32_at(TBF_LIMIT_OFFSET)),
        _ => None,
    };
    let is_fifo = kind.contains("fifo");
    let is_lossy = limit == Some(0) || LOSSY_KINDS.contains(&kind.as_str());
    is_lossy.then(|| (link, LossyQueue { drops_all: limit == Some(0) && parent == ROOT && is_fifo, kind }))
}
