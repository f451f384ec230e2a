//! The verdict of a trace, as far as one node's last report gives it. The column REACHABLE, exposure and the rules
//! all read it here, so none of them can disagree with `trace`.

use std::{collections::HashMap, net::IpAddr, ptr};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node};
use portdrift_model::{Block, Cause, Extent, Family, Port, Scan, ports::Reachable, trace::HopState};

use super::{
    connection::Connection,
    hops::{
        builder::{HopBuilder, Reach},
        verdict::Story,
    },
    legs::{
        atlas::{Answers, Atlas},
        path::Path,
    },
};
use crate::{coverage::unknown::Read, node::NodeView};

/// Whether clients get through, and what is in their way.
type Reachability = (Reachable, Option<String>);

/// Whether the node lets clients from outside in to a port. What waits for them there is another question.
#[derive(Clone, Copy)]
pub(crate) enum Access<'a> {
    /// At least some clients get in.
    Open,
    Undecided(&'a Block),
    /// They are kept from the port's mapping, and the node's own listener gets them or may.
    Diverted(&'a Block),
    Stopped(&'a Block),
}

impl<'a> Access<'a> {
    /// At one address of the node.
    pub fn at(view: &NodeView<'a>, address: IpAddr, port: Port) -> Read<Self> {
        // Most ports have no block, and following each would be most of the controller's work.
        let Some(block) = view.block(address, port)? else { return Ok(Self::Open) };
        let stops_everyone = block.extent == Extent::Everyone;
        Ok(match reachable_at(view, address, port).0 {
            Reachable::No if stops_everyone => Self::Stopped(block),
            _ if stops_everyone && matches!(block.cause, Cause::Untracked | Cause::Diverted) => Self::Diverted(block),
            Reachable::Yes => Self::Open,
            _ if block.extent == Extent::Some => Self::Open,
            _ => Self::Undecided(block),
        })
    }

    /// Whether the node's own listener was shown to get the connections, though the port has a mapping.
    pub fn is_diverted_to_listener(self) -> bool {
        matches!(self, Self::Diverted(block) if block.cause == Cause::Diverted)
    }

    /// What keeps every client from the port's mapping.
    pub fn stops_mapping(self) -> Option<&'a Block> {
        if let Self::Diverted(block) | Self::Stopped(block) = self { Some(block) } else { None }
    }
}

/// [`Access::at`] for many ports of one node. NodePorts that are packed together fare alike, so one stands for them all.
#[derive(Default)]
pub(crate) struct AccessCache<'a>(HashMap<(IpAddr, *const Block), Access<'a>>);

impl<'a> AccessCache<'a> {
    pub fn at(&mut self, view: &NodeView<'a>, address: IpAddr, port: Port) -> Read<Access<'a>> {
        let Some(block) = view.block(address, port)?.filter(|_| view.is_packed(port)) else {
            return Access::at(view, address, port);
        };
        let key = (address, ptr::from_ref(block));
        if let Some(known) = self.0.get(&key) {
            return Ok(*known);
        }
        let access = Access::at(view, address, port)?;
        self.0.insert(key, access);
        Ok(access)
    }
}

/// [`reachable`] for a scan of one machine, with no cluster around it.
pub fn reachable_on_machine(scan: &Scan, served: IpAddr, port: Port) -> Reachability {
    let (cluster, node) = (Cluster::default(), Node::default());
    reachable(&NodeView::of_scan(&cluster, &node, scan, Timestamp::UNIX_EPOCH), served, port)
}

/// Whether clients from outside get through to what serves `port` on `served`, at the best of the node's addresses.
pub(crate) fn reachable(view: &NodeView<'_>, served: IpAddr, port: Port) -> Reachability {
    match view.entrances(served) {
        Err(gap) => (Reachable::Unknown, Some(gap.reason)),
        Ok(_) if served.is_loopback() => (Reachable::No, Some("it is served only on loopback".into())),
        Ok(addresses) => {
            let best = addresses.into_iter().map(|address| reachable_at(view, address, port)).min_by_key(|it| it.0);
            best.unwrap_or((Reachable::No, Some("the node has no such address".into())))
        }
    }
}

/// The same for a port that is served on several addresses. If one family is dead, only some clients get through.
pub(crate) fn reachable_at_all(
    view: &NodeView<'_>,
    served: impl Iterator<Item = IpAddr>,
    port: Port,
) -> Option<Reachability> {
    let has_clients =
        |address: IpAddr| !address.is_loopback() && view.entrances(address).is_ok_and(|it| !it.is_empty());
    let mut all: Vec<_> = served.map(|address| (reachable(view, address, port), address)).collect();
    // Among equals the first is told, and that should be the obstacle in the family that the node is known by.
    all.sort_by_key(|((state, _), address)| (*state, Family::of(*address) != view.main_family()));
    let best_of = |family| {
        let best = all.iter().find(|(_, address)| Family::of(*address) == family && has_clients(*address));
        best.map(|(reachability, _)| reachability)
    };
    match (best_of(Family::IPv4), best_of(Family::IPv6)) {
        (Some((Reachable::Yes, _)), Some((Reachable::No, why)))
        | (Some((Reachable::No, why)), Some((Reachable::Yes, _))) => Some((Reachable::Some, why.clone())),
        _ => all.first().map(|(reachability, _)| reachability.clone()),
    }
}

/// As far as this node goes, all of a Service's endpoints on other nodes fare alike, so one stands for them all.
fn keep_one_remote_endpoint(view: &NodeView<'_>, path: &mut Path<'_, '_>) {
    if path.itineraries.len() <= 2 || !path.is_for_service() {
        return;
    }
    let networks = view.local_networks();
    let may_be_local = |address: IpAddr| address.is_loopback() || networks.iter().any(|it| it.contains(&address));
    let mut has_remote = false;
    path.itineraries.retain(|visits| {
        visits.iter().any(|visit| may_be_local(visit.leg.target.ip())) || !std::mem::replace(&mut has_remote, true)
    });
}

/// At one address of the node.
pub(crate) fn reachable_at(view: &NodeView<'_>, address: IpAddr, port: Port) -> Reachability {
    let connection = Connection::from_outside(view.name(), address, port);
    let (mappings, answers) = (view.mappings_in_part(port).into_evidence(), Answers::default());
    let atlas = Atlas::new(view.cluster, &answers, view.now);
    let mut path = Path::of(&atlas, view, &mappings, &connection);
    keep_one_remote_endpoint(view, &mut path);
    let builder = HopBuilder {
        view,
        connection: &connection,
        path,
        atlas: &atlas,
        reach: Reach::Node,
        findings: Vec::new(),
        translation: Default::default(),
    };
    let Story { hops, end, .. } = builder.tell();
    let doubts = hops.iter().filter(|hop| hop.state == HopState::Unknown).count();
    let lets_some_pass = doubts == 1 && builder.path.block.as_ref().is_some_and(|block| block.extent == Extent::Some);
    match end.state {
        HopState::Ok => (Reachable::Yes, None),
        HopState::Broken if end.is_partial => (Reachable::Some, Some(end.detail)),
        HopState::Broken => (Reachable::No, Some(end.detail)),
        HopState::Unknown if lets_some_pass => (Reachable::Some, Some(end.detail)),
        HopState::Unknown => (Reachable::Unknown, Some(end.detail)),
    }
}
