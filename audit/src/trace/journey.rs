//! Joins the legs of a connection to one target: from the client's node to the socket, and back.

use std::{
    net::SocketAddr,
    ops::ControlFlow::{self, Break, Continue},
};

use portdrift_model::{
    Block, Cause, Crossing, Extent, Leg, Step,
    trace::{Hop, HopState, HopStep},
};

use super::{
    between::{self, Host, Passage},
    sockets::{self, Arrival},
    teller::{End, Reach, Teller},
    translation,
};
use crate::{
    coverage::reports::read_node,
    node::{NodeView, describe_block, fate},
    remedy::firewall::{self, Opening},
    remedy::{Remedy, say},
};

/// What becomes of the connections to one target.
pub(super) struct Outcome {
    pub target: SocketAddr,
    pub hops: Vec<Hop>,
    pub end: End,
    /// Who takes them, or should.
    pub receiver: String,
}

struct Journey<'t, 'a> {
    teller: &'t Teller<'a>,
    leg: &'t Leg,
    hops: Vec<Hop>,
    receiver: String,
    is_translated: bool,
    /// A program that is not read may have taken the packet another way.
    may_be_bypassed: bool,
}

pub(super) fn follow(teller: &Teller<'_>, leg: &Leg) -> Outcome {
    let receiver = leg.target.to_string();
    let mut journey = Journey { teller, leg, hops: Vec::new(), receiver, is_translated: false, may_be_bypassed: false };
    let end = journey.there_and_back().break_value();
    let Journey { hops, receiver, .. } = journey;
    let end = end.unwrap_or_else(|| match hops.iter().find(|hop| hop.state == HopState::Unknown) {
        Some(doubt) => End::of(doubt, Remedy::default()),
        None => End::delivered(&receiver),
    });
    Outcome { target: leg.target, hops, end, receiver }
}

fn step_of(block: &Block) -> HopStep {
    match block.cause {
        Cause::Dropped | Cause::Rejected | Cause::Other => HopStep::Firewall,
        Cause::Untracked => HopStep::Nat,
        Cause::ForwardingOff | Cause::NoRoute => HopStep::Route,
        Cause::Link => HopStep::Link,
        Cause::Tunnel => HopStep::Tunnel,
        Cause::NotLocal => HopStep::Address,
        Cause::NoEndpoint | Cause::NoLocalEndpoint => HopStep::Service,
    }
}

impl Journey<'_, '_> {
    fn there_and_back(&mut self) -> ControlFlow<End> {
        let (teller, view) = (self.teller, self.teller.view);
        let (request, reply) = self.leg.halves();
        self.request(view, request)?;
        self.translation()?;
        let far = match teller.reach {
            Reach::Cluster => sockets::locate(view, self.leg.target.ip()).filter(|(node, _)| *node != view.name()),
            Reach::Node => None,
        };
        match far.and_then(|(node, _)| view.cluster.nodes.get(node)) {
            Some(node) => {
                let far_view = read_node(view.cluster, node, teller.now).ok();
                self.far_node(Host { node, view: far_view.as_ref() })?;
            }
            None => self.socket()?,
        }
        self.stops(view, reply)?;
        match self.leg.back() {
            Some(crossing) => self.passage(view, between::to_client(view, crossing)),
            None => Continue(()),
        }
    }

    fn far_node(&mut self, far: Host<'_>) -> ControlFlow<End> {
        let (view, name) = (self.teller.view, &far.node.name);
        let Some(crossing) = self.leg.onward() else {
            if !self.hops.iter().any(|hop| hop.state == HopState::Unknown) {
                let detail = format!("the way to {name} is not in a report. Only a live trace follows it");
                self.hop(view, HopStep::Route, HopState::Unknown, detail);
            }
            return self.socket();
        };
        self.passage(view, between::to_node(view, far, crossing, self.leg.target.ip()))?;
        if let Some((far_view, address)) = far.view.zip(far.lost_address(crossing)) {
            let advice = say(format!("Have the network manager of {name} apply the address again."));
            let detail = format!("no link of {name} has the address {address}");
            return self.end(far_view, HopStep::Address, HopState::Broken, detail, advice);
        }
        let legs = far.view.map(|view| self.teller.legs_from(view, crossing)).unwrap_or_default();
        let (Some(far_view), [far_leg]) = (far.view, &legs[..]) else {
            let why = match self.teller.answers.failures.get(name) {
                Some(reason) => reason.as_str(),
                None if legs.is_empty() => "its agent has not followed this packet",
                None => "its rules send the packet on to more than one place",
            };
            self.hop(view, HopStep::Route, HopState::Unknown, format!("the way on {name} is not known: {why}"));
            return self.socket();
        };
        let (request, reply) = far_leg.halves();
        self.request(far_view, request)?;
        if far_leg.target != self.leg.target || far_leg.onward().is_some_and(|onward| onward.frame.gateway.is_some()) {
            let detail = format!("{name} sends it on to {}, and that way is not followed", far_leg.target);
            return self.end(far_view, HopStep::Nat, HopState::Unknown, detail, Remedy::default());
        }
        self.socket()?;
        self.stops(far_view, reply)?;
        match far_leg.back() {
            Some(back) => self.way_back(far_view, crossing, back),
            None => Continue(()),
        }
    }

    /// Only the node that translated a connection can undo that, so the reply must pass through it.
    fn way_back(&mut self, far: &NodeView<'_>, request: &Crossing, reply: &Crossing) -> ControlFlow<End> {
        let view = self.teller.view;
        let home = Host { node: view.node, view: Some(view) };
        let client =
            reply.flow.client.filter(|client| view.has_address(*client) == Ok(true) || view.pod_at(*client).is_some());
        let is_masqueraded = reply.flow.client != self.teller.connection.client;
        let Some(destination) = client
            .or(reply.flow.client.filter(|_| is_masqueraded))
            .or_else(|| home.is_handed(reply).then(|| reply.flow.client.unwrap_or(self.teller.connection.address)))
        else {
            let (here, there) = (view.name(), far.name());
            let detail = format!(
                "no rule on {here} masquerades it, so {there} sends the reply straight to the client, which refuses it"
            );
            let advice = say(format!(
                "Restore the masquerading in nat/POSTROUTING on {here}: a restart of kube-proxy does that."
            ));
            return self.end(view, HopStep::Nat, HopState::Broken, detail, advice);
        };
        let Passage { step, state, detail } = between::to_node(far, home, reply, destination);
        let detail = if state == HopState::Ok { format!("for the reply, {detail}") } else { detail };
        self.passage(far, Passage { step, state, detail })?;
        let is_followed = |step: &Step| matches!(step, Step::Reply { sent: Some(sent) } if sent.is_same_packet(reply));
        if reply.retraces(request) || self.leg.steps.iter().any(is_followed) {
            return Continue(());
        }
        let detail = format!("the reply comes back to {} by another way, which was not followed", view.name());
        self.end(view, HopStep::Route, HopState::Unknown, detail, Remedy::default())
    }

    /// Tells the steps of the first packet on the node of `view`.
    fn request(&mut self, view: &NodeView<'_>, steps: &[Step]) -> ControlFlow<End> {
        let is_first_node = view.name() == self.teller.view.name();
        let last_route = steps.iter().rposition(|step| matches!(step, Step::Route { .. }));
        let is_wrapped = steps.iter().any(|step| matches!(step, Step::Unwrap { .. }));
        for (position, step) in steps.iter().enumerate() {
            let (step, detail) = match step {
                Step::Stop(block) => {
                    self.stop(view, block)?;
                    continue;
                }
                Step::Translate {} if is_first_node => {
                    self.translation()?;
                    continue;
                }
                Step::Route { .. } | Step::Filter {} if !self.teller.path.is_fresh => {
                    self.stored_step(step);
                    continue;
                }
                Step::Enter { link } if !is_first_node && !is_wrapped => {
                    (HopStep::Link, format!("it comes in by {link}"))
                }
                Step::Unwrap { link } => (HopStep::Tunnel, format!("{link} takes it out of the tunnel")),
                // IPVS takes a packet that was routed to the node itself, and routes it again.
                Step::Route { link, gateway } if Some(position) == last_route => {
                    let via = gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
                    let local = || "delivered to the node itself".to_owned();
                    (HopStep::Route, link.as_ref().map_or_else(local, |link| format!("forwarded to {link}{via}")))
                }
                Step::Filter {} if !self.has_firewall_hop(view) => (HopStep::Firewall, "no rule stops it".to_owned()),
                Step::Masquerade { source } => (HopStep::Nat, format!("its source becomes {source}")),
                Step::Attach { link, bridge } => {
                    let place = bridge.as_ref().map(|bridge| format!(", in {bridge}")).unwrap_or_default();
                    (HopStep::Link, format!("the pod's link {link} is up{place}"))
                }
                _ => continue,
            };
            self.hop(view, step, HopState::Ok, detail);
        }
        Continue(())
    }

    fn has_firewall_hop(&self, view: &NodeView<'_>) -> bool {
        self.hops.iter().any(|hop| hop.step == HopStep::Firewall && hop.node == view.name())
    }

    /// A report says only that the agent found nothing wrong, and that counts only where it looked.
    fn stored_step(&mut self, step: &Step) {
        let (teller, view) = (self.teller, self.teller.view);
        let is_local = sockets::is_own(view, self.leg.target.ip()) && !teller.path.targets.is_empty();
        let step = if matches!(step, Step::Route { .. }) { HopStep::Route } else { HopStep::Firewall };
        let (state, detail) = match view.followed_addresses() {
            _ if step == HopStep::Route && is_local => (HopState::Ok, "delivered to the node itself".to_owned()),
            _ if step == HopStep::Firewall && self.has_firewall_hop(view) => return,
            Err(gap) => (HopState::Unknown, gap.reason),
            Ok(_) if step == HopStep::Route => (HopState::Ok, "forwarded".to_owned()),
            Ok(_) if teller.is_cilium() => {
                (HopState::Unknown, "Cilium takes it before netfilter, and its policies are not read".to_owned())
            }
            Ok(_) if !teller.path.is_followed => {
                (HopState::Unknown, "the report does not cover this address and port".to_owned())
            }
            Ok(_) => (HopState::Ok, "no rule stops it".to_owned()),
        };
        self.hop(view, step, state, detail);
    }

    /// Of a reply's steps on one node, only what stops it is told.
    fn stops(&mut self, view: &NodeView<'_>, steps: &[Step]) -> ControlFlow<End> {
        steps
            .iter()
            .try_for_each(|step| if let Step::Stop(block) = step { self.stop(view, block) } else { Continue(()) })
    }

    /// Tells the hops of the NAT rules and of the Service, once.
    fn translation(&mut self) -> ControlFlow<End> {
        if std::mem::replace(&mut self.is_translated, true) {
            return Continue(());
        }
        let (hops, end) = self.teller.translation.get_or_init(|| translation::tell(self.teller));
        self.hops.extend_from_slice(hops);
        end.clone().map_or(Continue(()), Break)
    }

    fn stop(&mut self, view: &NodeView<'_>, block: &Block) -> ControlFlow<End> {
        let (teller, step) = (self.teller, step_of(block));
        // A missing rule, or a Service with no endpoint, says more than the rule that then refuses the packet.
        if step == HopStep::Service || (teller.path.mapping.is_none() && step == HopStep::Firewall) {
            self.translation()?;
        }
        if block.extent != Extent::Everyone {
            self.may_be_bypassed |= block.not_judged && block.cause != Cause::Tunnel;
            let lacks_clients = teller.connection.client.is_some() && !teller.path.is_fresh && !block.not_judged;
            let note = if lacks_clients { ". A report does not say which clients pass" } else { "" };
            let ending = self.end(view, step, HopState::Unknown, describe_block(block) + note, Remedy::default());
            return if block.cause == Cause::Other { ending } else { Continue(()) };
        }
        if block.cause == Cause::Untracked && teller.has_listener() {
            let detail = format!("{} keeps it from NAT, so the node's own listener may get it", block.text);
            return self.end(view, step, HopState::Unknown, detail, Remedy::default());
        }
        let target = self.leg.target.ip();
        if step == HopStep::Route && teller.path.mapping.is_some() && self.is_nobodys(view) {
            let detail = format!("a rule sends it to {target}, which no pod has, and there it meets {}", block.text);
            return self.end(view, HopStep::Nat, HopState::Broken, detail, say("See `portdrift check` for that rule."));
        }
        let ending = self.end(view, step, HopState::Broken, block.text.clone(), self.remedy(view, block));
        ending.map_break(|end| {
            if end.state == HopState::Broken { End { words: self.words(view, block), ..end } } else { end }
        })
    }

    /// Whether the target lies in the node's own pod range, and no pod has it.
    fn is_nobodys(&self, view: &NodeView<'_>) -> bool {
        let target = self.leg.target.ip();
        let is_in_range = view.node.pod_ranges.iter().any(|range| range.contains(&target));
        is_in_range && view.sandboxes().is_ok() && sockets::locate(view, target).is_none()
    }

    /// Such as `is dropped by a firewall rule on n2 after it is translated to shop/web`.
    fn words(&self, view: &NodeView<'_>, block: &Block) -> String {
        let teller = self.teller;
        let place = if view.name() == teller.view.name() { String::new() } else { format!(" on {}", view.name()) };
        let is_after_nat =
            self.is_translated && (!place.is_empty() || block.rule.as_ref().is_none_or(|rule| rule.after_nat));
        let translated = teller.path.mapping.filter(|_| is_after_nat);
        let after = translated.map(|mapping| format!(" after it is translated to {}", teller.receiver(mapping)));
        format!("is {}{place}{}", fate(block), after.unwrap_or_default())
    }

    fn remedy(&self, view: &NodeView<'_>, block: &Block) -> Remedy {
        let connection = self.teller.connection;
        let stops_pods_traffic = view.name() != self.teller.view.name()
            && !block.is_intended()
            && block.rule.as_ref().is_some_and(|rule| rule.tunnel_port.is_none());
        match block.cause {
            Cause::NoEndpoint => say("See that the Service's selector matches pods, and that they are ready."),
            Cause::NoLocalEndpoint => {
                say("Connect to a node that runs one of its pods, or set externalTrafficPolicy to Cluster.")
            }
            _ if stops_pods_traffic => say(format!(
                "Narrow that rule on {} by hand, so that the other nodes can reach {}.",
                view.name(),
                self.leg.target
            )),
            _ => firewall::open(view.node, &[Opening { port: connection.port, address: connection.address, block }]),
        }
    }

    fn passage(&mut self, view: &NodeView<'_>, Passage { step, state, detail }: Passage) -> ControlFlow<End> {
        if state != HopState::Broken {
            self.hop(view, step, state, detail);
            return Continue(());
        }
        let advice =
            say(format!("Restart the network plugin's pod on {}, so that it writes its routes again.", view.name()));
        self.end(view, step, state, detail, advice)
    }

    fn socket(&mut self) -> ControlFlow<End> {
        let (teller, target) = (self.teller, self.leg.target);
        if let Some(finding) = teller.squatter() {
            let words = format!("does not reach its pod: {}", finding.summary);
            let ending = self.end(teller.view, HopStep::Socket, HopState::Broken, finding.summary, Remedy::default());
            return ending.map_break(|end| End { words, remedy: finding.remedy, ..end });
        }
        if teller.reach == Reach::Node && teller.path.is_for_service() && !sockets::is_near(teller.view, target.ip()) {
            let detail = "it has endpoints on other nodes, which only `portdrift trace` follows".to_owned();
            self.hop(teller.view, HopStep::Route, HopState::Unknown, detail);
            return Continue(());
        }
        let Arrival { node, state, detail, receiver, remedy } =
            sockets::arrive(teller.view, target, teller.connection.port.protocol, teller.now);
        self.receiver = receiver;
        // A program may serve a port that no rule translates.
        let may_be_served = self.may_be_bypassed && target == teller.connection.destination();
        let state = if may_be_served { state.min(HopState::Unknown) } else { state };
        let hop = Hop { node, step: HopStep::Socket, state, detail };
        let end = (state == HopState::Broken).then(|| End::of(&hop, remedy));
        self.hops.push(hop);
        end.map_or(Continue(()), Break)
    }

    fn hop(&mut self, view: &NodeView<'_>, step: HopStep, state: HopState, detail: String) {
        self.hops.push(Hop { node: view.name().to_owned(), step, state, detail });
    }

    fn end(
        &mut self,
        view: &NodeView<'_>,
        step: HopStep,
        state: HopState,
        detail: String,
        remedy: Remedy,
    ) -> ControlFlow<End> {
        let (state, remedy) =
            if self.may_be_bypassed { (HopState::Unknown, Remedy::default()) } else { (state, remedy) };
        let hop = Hop { node: view.name().to_owned(), step, state, detail };
        let end = End::of(&hop, remedy);
        self.hops.push(hop);
        Break(end)
    }
}
