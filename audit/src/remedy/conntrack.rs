//! What the finding and the trace say of a conntrack table that is short of room, and how to make room.

use portdrift_cluster::Node;
use portdrift_model::{ConntrackLevel, ConntrackPressure};

use crate::remedy::{Remedy, command, say, shell::Guard};

/// An entry with its usual extensions takes about this much of the kernel's memory.
const ENTRY_BYTES: u64 = 384;

pub(crate) fn describe_pressure(node: &str, ConntrackPressure { level, limit }: ConntrackPressure) -> String {
    let state = match level {
        ConntrackLevel::NearlyFull => "is nearly full, and will drop new connections when it is full",
        ConntrackLevel::Full => "is full, so a new connection passes only if the kernel can evict another",
        ConntrackLevel::Dropping => "is full, and drops new connections",
    };
    format!("the conntrack table of {node} {state} (its limit is {limit} entries)")
}

/// It deletes no entry, because that would break the open connections that are translated.
pub(crate) fn raise_limit(node: &Node, limit: u32) -> Remedy {
    let doubled = limit.saturating_mul(2).min(i32::MAX as u32);
    let mebibytes = (u64::from(limit) * ENTRY_BYTES).div_ceil(1 << 20);
    let has_changed = format!(r#"[ "$(cat /proc/sys/net/netfilter/nf_conntrack_max)" != {limit} ]"#);
    let raise = command(["sysctl", "-w", &format!("net.netfilter.nf_conntrack_max={doubled}")]);
    say(format!("Open connections stay. The larger table can take about {mebibytes} MiB more of the node's memory."))
        .on_node_unless(node, "Double the limit", [Guard::new(has_changed, "the limit has changed")], [raise])
        .say("kube-proxy sets the limit again when it starts, so also raise conntrack.maxPerCore in its configuration.")
        .say("If the table fills again, `conntrack -L` on the node shows which client opens so many connections.")
}
