//! Whether the packets that a pod may send fit the links on their way.

use portdrift_model::Protocol;

use crate::{
    remedy::{Remedy, say},
    trace::legs::itinerary::Visit,
};

/// What is wrong, to follow "but", and its fix.
pub(crate) fn mismatch(visits: &[Visit<'_>], protocol: Protocol) -> Option<(String, Remedy)> {
    let pod_mtus = visits.iter().flat_map(|visit| &visit.leg.pod_mtus).copied();
    // The ends of a TCP connection agree on the smaller of their sizes.
    let largest = if protocol == Protocol::Tcp { pod_mtus.min() } else { pod_mtus.max() }?;
    let bottlenecks = visits.iter().filter_map(|visit| Some((visit.view.name(), visit.leg.bottleneck.as_ref()?)));
    let (node, narrowest) = bottlenecks.filter(|(_, it)| it.room < largest).min_by_key(|(_, it)| it.room)?;
    let (link, room, mtu) = (&narrowest.link, narrowest.room, narrowest.mtu);
    let in_tunnel = if room < mtu { format!(", which leaves {room} inside the tunnel") } else { String::new() };
    let text = format!(
        "small packets pass and large ones may not: a pod's MTU is {largest}, and {link} on {node} has the MTU {mtu}{in_tunnel}"
    );
    let advice = format!(
        "Raise the MTU of {link} on {node} if its network allows that. Otherwise set the network plugin's MTU to {room}, and recreate the pods."
    );
    Some((text, say(advice)))
}
