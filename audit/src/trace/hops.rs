//! Tells a connection's way hop by hop, and stops at the one that is broken.

use std::{
    cmp::Reverse,
    collections::BTreeSet,
    convert::Infallible,
    ops::ControlFlow::{self, Break, Continue},
};

use jiff::Timestamp;
use portdrift_model::{
    Block, Cause, Datapath, Extent, Family, Finding, Kind, Mapping, Origin, Target,
    trace::{Hop, HopState, HopStep},
};

use super::{
    Connection,
    path::Path,
    sockets::{Arrival, arrive, is_own},
};
use crate::{
    firewall_remedy::{self, Opening},
    node::{MappingOwner, NodeView, describe_block, describe_mapping},
    reach::fate,
    remedy::{Remedy, say},
    words::some_of,
};

const MOST_SOCKET_HOPS: usize = 5;

/// How the way ends: the state, the words that follow the destination in the conclusion, and the remedy.
pub(super) type End = (HopState, String, String);

pub(super) struct Teller<'a> {
    pub view: &'a NodeView<'a>,
    pub connection: &'a Connection,
    pub path: Path<'a>,
    /// What the rules say of this port. They know why a hostPort has no rule, or another's.
    pub findings: Vec<Finding>,
    pub now: Timestamp,
    pub hops: Vec<Hop>,
}

impl Teller<'_> {
    pub fn tell(&mut self) -> End {
        let Break(end) = self.steps();
        end
    }

    fn steps(&mut self) -> ControlFlow<End, Infallible> {
        self.address()?;
        let (block, is_mapped) = (self.path.block, self.path.mapping.is_some());
        let rule = block.and_then(|block| block.rule.as_ref());
        let is_of_firewall =
            block.is_some_and(|it| matches!(it.cause, Cause::Dropped | Cause::Rejected | Cause::Other));
        let is_before_nat = is_of_firewall && is_mapped && rule.is_some_and(|rule| !rule.after_nat);
        if is_before_nat {
            self.block(HopStep::Firewall)?;
        }
        self.nat()?;
        self.service()?;
        self.route()?;
        match block {
            _ if is_before_nat => {}
            Some(_) if is_of_firewall => self.block(HopStep::Firewall)?,
            _ => self.open_firewall(),
        }
        Break(self.sockets())
    }

    pub fn hop(&mut self, step: HopStep, state: HopState, detail: String) {
        self.hops.push(Hop { step, state, detail });
    }

    pub fn end(&mut self, step: HopStep, state: HopState, detail: String, remedy: String) -> ControlFlow<End> {
        let words = if state == HopState::Broken { "does not answer" } else { "may or may not answer" };
        self.hop(step, state, detail.clone());
        Break((state, format!("{words}: {detail}"), remedy))
    }

    fn finding(&self, kinds: &[Kind]) -> Option<Finding> {
        let family = Family::of(self.connection.address);
        let is_of_family = |it: &&Finding| {
            let address = it.port.as_ref().and_then(|port| port.address.parse().ok());
            // A wildcard may stand for both families.
            address.is_none_or(|address| Family::of(address) == family || self.path.mapping.is_none())
        };
        self.findings.iter().filter(is_of_family).find(|finding| kinds.contains(&finding.kind)).cloned()
    }

    fn address(&mut self) -> ControlFlow<End> {
        let (address, node) = (self.connection.address, self.view.name());
        let links = match self.view.links() {
            Ok(links) => links,
            Err(gap) => return self.end(HopStep::Address, HopState::Unknown, gap.reason, String::new()),
        };
        match links.iter().find(|link| link.addresses.contains(&address)) {
            Some(link) => self.hop(HopStep::Address, HopState::Ok, format!("{address} is on {}", link.name)),
            None if address.is_loopback() => self.hop(HopStep::Address, HopState::Ok, format!("{address} is on lo")),
            None => {
                let detail = format!("no link of {node} has the address {address}");
                return self.end(HopStep::Address, HopState::Broken, detail, String::new());
            }
        }
        Continue(())
    }

    /// Tells the block at `step`. Only one that stops everyone, or hands the packet on, ends the way.
    pub fn block(&mut self, step: HopStep) -> ControlFlow<End> {
        let Some(block) = self.path.block else { return Continue(()) };
        if block.extent != Extent::Everyone {
            let lacks = self.connection.client.is_some() && !self.path.is_fresh;
            let detail = describe_block(block) + if lacks { ". A report does not say which clients pass" } else { "" };
            if block.cause == Cause::Other {
                return self.end(step, HopState::Unknown, detail, String::new());
            }
            self.hop(step, HopState::Unknown, detail);
            return Continue(());
        }
        self.hop(step, HopState::Broken, block.text.clone());
        let translated = self.path.mapping.filter(|_| block.rule.as_ref().is_none_or(|rule| rule.after_nat));
        let after =
            translated.map(|it| format!(" after it is translated to {}", self.receiver(it))).unwrap_or_default();
        Break((HopState::Broken, format!("is {}{after}", fate(block)), self.remedy(block).text()))
    }

    fn remedy(&self, block: &Block) -> Remedy {
        let port = self.connection.port;
        match block.cause {
            Cause::NoEndpoint => say("See that the Service's selector matches pods, and that they are ready."),
            Cause::NoLocalEndpoint => {
                say("Connect to a node that runs one of its pods, or set externalTrafficPolicy to Cluster.")
            }
            _ => firewall_remedy::open(self.view.node, &[Opening { port, address: self.connection.address, block }]),
        }
    }

    fn receiver(&self, mapping: &Mapping) -> String {
        match (self.view.mapping_owner(mapping), &mapping.origin) {
            (Ok(MappingOwner::Pod(pod)), _) => pod.to_string(),
            (Ok(MappingOwner::Service(Some(service))), _) => format!("Service {}/{}", service.namespace, service.name),
            (_, Origin::NodePort { service } | Origin::ExternalIp { service }) => {
                service.as_ref().map_or_else(|| "a Service".to_owned(), |name| format!("Service {name}"))
            }
            _ => mapping.target.map_or_else(|| "a backend".to_owned(), |target| target.to_string()),
        }
    }

    fn nat(&mut self) -> ControlFlow<End> {
        let (port, mapping) = (self.connection.port, self.path.mapping);
        let owner = mapping.map(|mapping| self.view.mapping_owner(mapping));
        let faults = match owner {
            Some(Ok(MappingOwner::Leaked)) => &[Kind::LeakedMapping][..],
            None | Some(Ok(MappingOwner::Foreign)) => &[Kind::MissingMapping],
            Some(_) => &[],
        };
        if let Some(finding) = self.finding(faults) {
            return self.end(HopStep::Nat, HopState::Broken, finding.summary, finding.remedy);
        }
        // The agent's own walk does not need every rule to be a mapping.
        let read = if self.path.is_fresh { self.view.datapaths_read() } else { self.view.mappings(port).map(drop) };
        if let Err(gap) = read {
            return self.end(HopStep::Nat, HopState::Unknown, gap.reason, String::new());
        }
        if self.path.block.is_some_and(|block| block.cause == Cause::Untracked) {
            self.block(HopStep::Nat)?;
        }
        let destination = self.connection.destination();
        let targets = self.path.targets.iter().map(|target| target.address).filter(|target| *target != destination);
        let targets = some_of(targets.collect::<BTreeSet<_>>());
        let detail = match (mapping, owner) {
            (Some(mapping), _) if mapping.datapath == Datapath::Cilium => describe_mapping(mapping),
            (Some(mapping), _) if self.path.is_for_service() => format!("{port} is that of {}", self.receiver(mapping)),
            _ if targets.is_empty() => format!("no rule translates {port}"),
            (_, Some(Ok(MappingOwner::Pod(pod)))) => format!("the hostPort of {pod} sends it to {targets}"),
            (Some(mapping), _) => describe_mapping(mapping),
            (None, _) => format!("a rule sends it to {targets}"),
        };
        self.hop(HopStep::Nat, HopState::Ok, detail);
        Continue(())
    }

    fn route(&mut self) -> ControlFlow<End> {
        if self.path.block.is_some_and(|block| matches!(block.cause, Cause::NoRoute | Cause::ForwardingOff)) {
            return self.block(HopStep::Route);
        }
        let links: BTreeSet<_> = self.path.targets.iter().filter_map(|it| it.link.as_ref()).collect();
        let is_local = |it: &Target| is_own(self.view, it.address.ip());
        let (state, detail) = match self.view.followed_addresses() {
            _ if !links.is_empty() => (HopState::Ok, format!("forwarded to {}", some_of(links))),
            _ if self.path.targets.iter().all(is_local) => (HopState::Ok, "delivered to the node itself".to_owned()),
            Err(gap) => (HopState::Unknown, gap.reason),
            Ok(_) => (HopState::Ok, "forwarded".to_owned()),
        };
        self.hop(HopStep::Route, state, detail);
        Continue(())
    }

    fn open_firewall(&mut self) {
        let (state, detail) = match self.view.followed_addresses() {
            Err(gap) => (HopState::Unknown, gap.reason),
            _ if self.is_cilium() => {
                (HopState::Unknown, "Cilium takes it before netfilter, and its policies are not read".into())
            }
            _ if !self.path.is_followed => {
                (HopState::Unknown, "the report does not cover this address and port".into())
            }
            _ => (HopState::Ok, "no rule stops it".into()),
        };
        self.hop(HopStep::Firewall, state, detail);
    }

    fn is_cilium(&self) -> bool {
        self.path.mapping.is_some_and(|mapping| mapping.datapath == Datapath::Cilium)
    }

    fn sockets(&mut self) -> End {
        if let Some(finding) = self.finding(&[Kind::PortSquatted]).filter(|_| self.path.mapping.is_none()) {
            self.hop(HopStep::Socket, HopState::Broken, finding.summary.clone());
            return (HopState::Broken, format!("does not reach its pod: {}", finding.summary), finding.remedy);
        }
        let mut targets: Vec<_> = self.path.targets.iter().map(|target| target.address).collect();
        targets.dedup();
        let protocol = self.connection.port.protocol;
        let mut arrivals: Vec<_> =
            targets.into_iter().map(|target| arrive(self.view, target, protocol, self.now)).collect();
        arrivals.sort_by_key(|arrival| Reverse(arrival.state));
        let (total, broken) = (arrivals.len(), arrivals.iter().filter(|it| it.state == HopState::Broken).count());
        let receivers = some_of(arrivals.iter().map(|arrival| &arrival.receiver));
        // Each endpoint of a Service gets its share. Of other targets, only one is the real one.
        let is_in_doubt = broken > 0 && broken < total && !self.path.is_for_service();
        let doubt = self.hops.iter().find(|hop| hop.state == HopState::Unknown).map(|hop| hop.detail.clone());
        for arrival in arrivals.iter().take(MOST_SOCKET_HOPS) {
            let state = if is_in_doubt { arrival.state.min(HopState::Unknown) } else { arrival.state };
            self.hop(HopStep::Socket, state, arrival.detail.clone());
        }
        let Some(Arrival { state, detail, remedy, .. }) = arrivals.into_iter().next() else {
            return (HopState::Unknown, "may or may not answer: it is not known where it goes".into(), String::new());
        };
        let (state, words) = match (state, doubt) {
            _ if is_in_doubt => {
                (HopState::Unknown, format!("may or may not answer: it goes to one of {receivers}, and {detail}"))
            }
            (HopState::Broken, _) if broken < total => {
                (state, format!("fails at {broken} of {total} endpoints: {detail}"))
            }
            (HopState::Broken, _) => (state, format!("does not answer: {detail}")),
            (_, Some(doubt)) => (HopState::Unknown, format!("may or may not answer: {doubt}")),
            (HopState::Unknown, None) => (state, format!("may or may not answer: {detail}")),
            (HopState::Ok, None) => (state, format!("is delivered to {receivers}")),
        };
        (state, words, remedy.text())
    }
}
