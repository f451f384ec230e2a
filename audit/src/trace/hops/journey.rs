//! Tells one way of a connection: from the client, node by node, to the socket, and back.

use std::{
    net::SocketAddr,
    ops::ControlFlow::{self, Break, Continue},
};

use portdrift_model::{
    Block, Cause, Crossing, Extent, RuleOwner, Step,
    trace::{Hop, HopState, HopStep},
};

use super::{
    advice,
    builder::{End, HopBuilder, Reach},
    node_health, packet_size,
    policy::Policies,
    service, sockets,
    steps::{self, step_of},
    translation,
};
use crate::{
    node::{NodeView, describe_block, describe_cause},
    remedy::{Remedy, pod_network, say},
    trace::legs::{
        atlas::{is_own, near},
        between::{self, Host, Passage},
        itinerary::Visit,
    },
};

/// What becomes of the connections to one target.
pub(crate) struct Outcome {
    pub target: SocketAddr,
    pub hops: Vec<Hop>,
    pub end: End,
    /// Who takes them, or should.
    pub receiver: String,
    /// What is wrong, though it does not stop them.
    pub warnings: Vec<String>,
}

struct Journey<'j, 'a> {
    builder: &'j HopBuilder<'j, 'a>,
    visits: &'j [Visit<'a>],
    /// After every translation that is known.
    target: SocketAddr,
    policies: Option<Policies>,
    hops: Vec<Hop>,
    receiver: String,
    warnings: Vec<String>,
    is_translated: bool,
    /// A program that is not read may have taken the packet another way.
    may_be_bypassed: bool,
    /// How many hops there were when the first packet had reached its socket.
    arrived_after: Option<usize>,
    /// The doubt that says most, if that is not the first one.
    main_doubt: Option<End>,
}

/// `None` for a way with no visit.
pub(crate) fn follow<'a>(builder: &HopBuilder<'_, 'a>, visits: &[Visit<'a>]) -> Option<Outcome> {
    let last = visits.last()?;
    let target = last.leg.target;
    let place = if builder.reach == Reach::Cluster { builder.atlas.locate(&last.view, target.ip()) } else { None };
    let pod = place.and_then(|(_, pod)| pod);
    let mut journey = Journey {
        builder,
        visits,
        target,
        policies: if builder.reach == Reach::Cluster { Policies::of(builder, visits) } else { None },
        hops: Vec::new(),
        receiver: pod.map_or_else(|| target.to_string(), ToString::to_string),
        warnings: Vec::from_iter(node_health::not_ready(visits)),
        is_translated: false,
        may_be_bypassed: false,
        arrived_after: None,
        main_doubt: None,
    };
    let stop = journey.there_and_back().break_value();
    let end = journey.conclude(stop);
    let Journey { hops, receiver, warnings, .. } = journey;
    Some(Outcome { target, hops, end, receiver, warnings })
}

impl<'a> Journey<'_, 'a> {
    fn conclude(&mut self, mut stop: Option<End>) -> End {
        let mut flaw = packet_size::mismatch(self.visits, self.builder.connection.port.protocol);
        if let Some(arrived) = self.arrived_after.filter(|_| !self.builder.connection.needs_reply()) {
            let of_reply =
                self.hops.drain(arrived..).max_by_key(|hop| hop.state).filter(|hop| hop.state != HopState::Ok);
            let remedy = stop.take().map(|end| Remedy::default().run(end.remedy)).unwrap_or_default();
            let verb = |hop: &Hop| if hop.state == HopState::Broken { "does not" } else { "may not" };
            flaw = of_reply.map(|hop| (format!("an answer {} get back: {}", verb(&hop), hop.detail), remedy)).or(flaw);
        }
        let first_doubt = self.hops.iter().find(|hop| hop.state == HopState::Unknown);
        let doubt = first_doubt.map(|hop| End::of(hop, Remedy::default()));
        let end = match stop {
            Some(end) if end.state == HopState::Broken => return end,
            stop => self.main_doubt.take().or(stop).or(doubt).unwrap_or_else(|| End::delivered(&self.receiver)),
        };
        let end = self.unless_table_is_full(end);
        let Some((text, remedy)) = flaw else { return end };
        self.warnings.push(text.clone());
        if end.state == HopState::Ok { End { detail: text, remedy: remedy.text(), ..end } } else { end }
    }

    /// A full conntrack table is told only where nothing else stops the connection, since it lets some pass.
    fn unless_table_is_full(&mut self, end: End) -> End {
        let Some((hop, full)) = node_health::full_table(self.visits) else { return end };
        let first_on_node = self.hops.iter().position(|other| other.node == hop.node);
        self.hops.insert(first_on_node.unwrap_or(self.hops.len()), hop);
        if full.state > end.state { full } else { end }
    }

    fn there_and_back(&mut self) -> ControlFlow<End> {
        let Some(first) = self.visits.first() else { return Continue(()) };
        let stop = self.visit(0);
        if self.arrived_after.is_none() {
            self.policies_of_stopped_way(stop.clone().break_value().map(|end| end.state));
        }
        stop?;
        match first.leg.back() {
            Some(crossing) => self.passage(&first.view, between::to_client(&first.view, crossing)),
            None => Continue(()),
        }
    }

    /// Tells one node's steps of the first packet, the rest of the way, and then its steps of the reply.
    fn visit(&mut self, position: usize) -> ControlFlow<End> {
        let (builder, Some(visit)) = (self.builder, self.visits.get(position)) else { return Continue(()) };
        let (view, (request, reply)) = (&visit.view, visit.leg.halves());
        self.request(visit, request)?;
        self.translation(visit)?;
        let far = match builder.reach {
            Reach::Cluster => {
                builder.atlas.locate(view, visit.leg.target.ip()).filter(|(node, _)| *node != view.name())
            }
            Reach::Node => None,
        };
        match far.and_then(|(node, _)| view.cluster.nodes.get(node)) {
            Some(node) => {
                let far_view = builder.atlas.view(&node.name);
                self.far_node(position, Host { node, view: far_view.as_ref().ok() }, far_view.as_ref().err())?;
            }
            None => self.arrive(visit)?,
        }
        // Of a reply's steps, only what stops it is told.
        reply
            .iter()
            .try_for_each(|step| if let Step::Stop(block) = step { self.stop(visit, block) } else { Continue(()) })
    }

    fn far_node(&mut self, position: usize, far: Host<'_>, unread: Option<&String>) -> ControlFlow<End> {
        let (Some(visit), name) = (self.visits.get(position), &far.node.name) else { return Continue(()) };
        let view = &visit.view;
        let Some(crossing) = visit.leg.onward() else {
            if !self.has_doubt() {
                let detail = format!("the way to {name} is not in a report. Only a live trace follows it");
                self.hop(view, HopStep::Route, HopState::Unknown, detail);
            }
            return self.arrive(visit);
        };
        self.passage(view, between::to_node(view, far, crossing, visit.leg.target.ip()))?;
        if let Some((far_view, address)) = far.view.zip(far.lost_address(crossing)) {
            let advice = say(format!("Apply the address again with the network manager of {name}."));
            let detail = format!("no link of {name} has the address {address}");
            return self.end(far_view, HopStep::Address, HopState::Broken, detail, advice);
        }
        let Some(next) = self.visits.get(position + 1) else {
            let why = unread.map_or("its agent has not followed this packet", String::as_str);
            self.hop(view, HopStep::Route, HopState::Unknown, format!("the way on {name} is not known: {why}"));
            return self.arrive(visit);
        };
        self.visit(position + 1)?;
        match next.leg.back() {
            Some(reply) => self.way_back(visit, &next.view, crossing, reply),
            None => Continue(()),
        }
    }

    /// Only the node that translated a connection can undo that, so the reply must pass through it.
    fn way_back(
        &mut self,
        home: &Visit<'a>,
        far: &NodeView<'_>,
        request: &Crossing,
        reply: &Crossing,
    ) -> ControlFlow<End> {
        let (view, host) = (&home.view, Host { node: home.view.node, view: Some(&home.view) });
        let is_masqueraded = reply.flow.client != home.leg.flow.client;
        let at_home = reply.flow.client.filter(|client| is_masqueraded || near(view, *client).is_some());
        let handed = host.is_handed(reply).then(|| reply.flow.client.unwrap_or(home.leg.flow.server.ip()));
        let Some(destination) = at_home.or(handed) else {
            let (here, there) = (view.name(), far.name());
            let harm = format!("so {there} sends the reply straight to the client, which refuses it");
            let (detail, advice) = match &home.leg.unmarked_by {
                Some(rule) => (
                    format!("a rule on {here} clears the mark that asks for masquerading, {harm}: {rule}"),
                    pod_network::keep_masquerade_mark(view.node),
                ),
                None => (
                    format!("no rule on {here} masquerades it, {harm}"),
                    say(format!(
                        "Restore the masquerading in nat/POSTROUTING on {here}: a restart of kube-proxy does that."
                    )),
                ),
            };
            return self.end(view, HopStep::Nat, HopState::Broken, detail, advice);
        };
        let Passage { step, state, detail } = between::to_node(far, host, reply, destination);
        let detail = if state == HopState::Ok { format!("for the reply, {detail}") } else { detail };
        self.passage(far, Passage { step, state, detail })?;
        if let Some(address) = host.lost_address(reply) {
            let advice = say(format!("Apply the address again with the network manager of {}.", view.name()));
            let detail = format!("no link of {} has the address {address}", view.name());
            return self.end(view, HopStep::Address, HopState::Broken, detail, advice);
        }
        let is_followed = |step: &Step| matches!(step, Step::Reply { sent: Some(sent) } if sent.is_same_packet(reply));
        if reply.retraces(request) || home.leg.steps.iter().any(is_followed) {
            return Continue(());
        }
        let detail = format!("the reply comes back to {} by another way, which was not followed", view.name());
        self.end(view, HopStep::Route, HopState::Unknown, detail, Remedy::default())
    }

    /// Tells the steps of the first packet on one node.
    fn request(&mut self, visit: &Visit<'a>, steps: &[Step]) -> ControlFlow<End> {
        let (builder, view) = (self.builder, &visit.view);
        for (position, step) in steps.iter().enumerate() {
            let (step, state, detail) = match step {
                Step::Stop(block) => {
                    self.stop(visit, block)?;
                    continue;
                }
                Step::Translate {} => {
                    self.translation(visit)?;
                    continue;
                }
                Step::Route { .. } | Step::Filter {} if !builder.path.is_fresh => {
                    let is_local = is_own(view, self.target.ip()) && !builder.path.targets.is_empty();
                    steps::describe_stored(builder, step, is_local)
                }
                _ => match steps::describe(steps, position, visit.leg.arrival.is_some()) {
                    Some((step, detail)) => (step, HopState::Ok, detail),
                    None => continue,
                },
            };
            let is_told = |hop: &Hop| hop.step == HopStep::Firewall && hop.node == view.name();
            if step != HopStep::Firewall || !self.hops.iter().any(is_told) {
                self.hop(view, step, state, detail);
            }
        }
        Continue(())
    }

    /// Tells what the node's NAT rules do with the connection, and on the connection's own node why. It does so once.
    fn translation(&mut self, visit: &Visit<'a>) -> ControlFlow<End> {
        let (builder, view, leg) = (self.builder, &visit.view, &visit.leg);
        if view.name() != builder.view.name()
            || (self.is_translated && leg.arrival.is_some() && !builder.connection.is_to_node())
        {
            let detail = format!("a rule sends it to {}", leg.target);
            if leg.target != leg.flow.server && !self.hops.iter().any(|hop| hop.detail == detail) {
                self.hop(view, HopStep::Nat, HopState::Ok, detail);
            }
            return Continue(());
        }
        if std::mem::replace(&mut self.is_translated, true) {
            return Continue(());
        }
        let tell = || if builder.connection.is_to_node() { translation::tell(builder) } else { service::tell(builder) };
        let (hops, end) = builder.translation.get_or_init(tell);
        self.hops.extend_from_slice(hops);
        end.clone().map_or(Continue(()), Break)?;
        if let Some(rule) = leg.foreign_rule.as_ref().filter(|_| !builder.connection.is_to_node()) {
            // Whatever answers there is not what the client asked for, though it may pass the connection on.
            self.hop(
                view,
                HopStep::Nat,
                HopState::Unknown,
                format!("this rule sends it to {} instead: {rule}", leg.target),
            );
        }
        match service::wrong_target(builder, leg) {
            Some((Passage { step, state, detail }, remedy)) => {
                let ending = self.end(view, step, state, detail, remedy);
                ending.map_break(|end| End { words: format!("does not reach its Service: {}", end.detail), ..end })
            }
            None => Continue(()),
        }
    }

    fn stop(&mut self, visit: &Visit<'a>, block: &Block) -> ControlFlow<End> {
        let (builder, view, step) = (self.builder, &visit.view, step_of(block));
        let is_unmapped = builder.connection.is_to_node() && builder.path.mapping.is_none();
        // A missing rule, or a Service with no endpoint, says more than the rule that then refuses the packet.
        if step == HopStep::Service || (is_unmapped && step == HopStep::Firewall) {
            self.translation(visit)?;
        }
        if block.extent != Extent::Everyone {
            self.may_be_bypassed |= block.not_judged && block.cause != Cause::Tunnel;
            let lacks_clients =
                builder.connection.client.address.is_some() && !builder.path.is_fresh && !block.not_judged;
            let note = if lacks_clients { ". A report does not say which clients pass" } else { "" };
            let ending = self.end(view, step, HopState::Unknown, describe_block(block) + note, Remedy::default());
            return if block.cause == Cause::Other { ending } else { Continue(()) };
        }
        if block.cause == Cause::Untracked && builder.has_listener() {
            let detail = format!("{} keeps it from NAT, so the node's own listener may get it", block.text);
            return self.end(view, step, HopState::Unknown, detail, Remedy::default());
        }
        let is_enforcer = block.rule.as_ref().is_some_and(|rule| rule.owner == RuleOwner::NetworkPolicy);
        if let Some(policies) = self.policies.as_ref().filter(|_| is_enforcer && view.cluster.has_api) {
            let (detail, remedy) = policies.explain(view.cluster, view.name(), block);
            return self.end(view, HopStep::Policy, HopState::Broken, detail, remedy);
        }
        if step == HopStep::Route
            && builder.path.mapping.is_some()
            && sockets::is_nobodys(builder, view, self.target.ip())
        {
            let detail =
                format!("a rule sends it to {}, which no pod has, and there it meets {}", self.target.ip(), block.text);
            return self.end(view, HopStep::Nat, HopState::Broken, detail, say("See `portdrift check` for that rule."));
        }
        let remedy = advice::for_block(builder, view, block, self.target);
        let ending = self.end(view, step, HopState::Broken, block.text.clone(), remedy);
        ending.map_break(|end| {
            if end.state == HopState::Broken { End { words: self.words(view, block), ..end } } else { end }
        })
    }

    /// Such as `is dropped by a firewall rule on n2 after it is translated to shop/web`.
    fn words(&self, view: &NodeView<'_>, block: &Block) -> String {
        let builder = self.builder;
        if block.cause == Cause::Untracked && advice::is_left_by_cache(view, builder.connection.address) {
            return format!(
                "is kept on {} for a cache of its own, and nothing listens there: {}",
                view.name(),
                block.text
            );
        }
        if !builder.connection.is_to_node() {
            return format!("is {} on {}: {}", describe_cause(block), view.name(), block.text);
        }
        let place = if view.name() == builder.view.name() { String::new() } else { format!(" on {}", view.name()) };
        let is_after_nat =
            self.is_translated && (!place.is_empty() || block.rule.as_ref().is_none_or(|rule| rule.after_nat));
        let translated = builder.path.mapping.filter(|_| is_after_nat);
        let after = translated.map(|mapping| format!(" after it is translated to {}", builder.receiver(mapping)));
        format!("is {}{place}{}", describe_cause(block), after.unwrap_or_default())
    }

    fn passage(&mut self, view: &NodeView<'_>, Passage { step, state, detail }: Passage) -> ControlFlow<End> {
        if state != HopState::Broken {
            self.hop(view, step, state, detail);
            return Continue(());
        }
        self.end(view, step, state, detail, advice::for_passage(view, step))
    }

    /// Tells the last hops of the first packet, once it has passed the last node that was followed.
    fn arrive(&mut self, visit: &Visit<'a>) -> ControlFlow<End> {
        let (builder, view) = (self.builder, &visit.view);
        let is_outside = builder.reach == Reach::Cluster && sockets::is_outside(builder, view, self.target.ip());
        if let Some(crossing) = visit.leg.onward().filter(|_| is_outside) {
            between::to_outside(view, crossing).into_iter().try_for_each(|passage| self.passage(view, passage))?;
        }
        self.policies_of_open_way();
        let is_sure_so_far = !self.has_doubt();
        let (hop, end, receiver) = sockets::last_hop(builder, visit, self.may_be_bypassed);
        self.receiver = receiver;
        self.hops.push(hop);
        self.arrived_after = Some(self.hops.len()).filter(|_| end.state != HopState::Broken);
        match end.state {
            HopState::Broken => return Break(end),
            HopState::Unknown if is_sure_so_far && is_outside => self.main_doubt = Some(end),
            _ => {}
        }
        Continue(())
    }

    /// No rule has stopped the packet. If all were read, they decide, whatever the policies say.
    fn policies_of_open_way(&mut self) {
        let Some(policies) = self.policies.take() else { return };
        for (node, detail) in policies.consents() {
            self.hops.push(Hop { node: node.to_owned(), step: HopStep::Policy, state: HopState::Ok, detail });
        }
        let has_hidden_enforcer = self.visits.iter().any(|visit| visit.view.has_replacement());
        if self.has_doubt() || has_hidden_enforcer {
            return self.unread_enforcement(&policies, has_hidden_enforcer);
        }
        for denial in policies.denials() {
            let detail = format!("a policy is not enforced on {}: {}, but nothing drops it", denial.node, denial.text);
            self.warnings.push(detail.clone());
            self.hops.push(Hop { node: denial.node, step: HopStep::Policy, state: HopState::Ok, detail });
        }
    }

    /// Something else has ended the way, in `state`. A policy that forbids it would be the next thing in the way.
    fn policies_of_stopped_way(&mut self, state: Option<HopState>) {
        let is_told = self.hops.iter().any(|hop| hop.step == HopStep::Policy);
        let Some(policies) = self.policies.take().filter(|_| !is_told) else { return };
        if state == Some(HopState::Unknown) {
            return self.unread_enforcement(&policies, false);
        }
        self.warnings.extend(policies.denials().map(|denial| format!("also, {}", denial.text)));
    }

    /// The rules on the way do not show what becomes of the connection, so the policies are the best account.
    fn unread_enforcement(&mut self, policies: &Policies, may_hide_policies: bool) {
        let Some(last) = self.visits.last() else { return };
        let mut remedy = Remedy::default();
        for denial in policies.denials() {
            let detail = denial.unconfirmed();
            let hop = Hop { node: denial.node, step: HopStep::Policy, state: HopState::Unknown, detail };
            remedy = remedy.then(denial.remedy);
            let words = format!("is forbidden by policy: {}", hop.detail);
            self.main_doubt = Some(End { words, ..End::of(&hop, remedy.clone()) });
            self.hops.push(hop);
        }
        if let Some(why) =
            policies.doubt().filter(|_| may_hide_policies || self.builder.connection.client.node.is_some())
        {
            self.hop(&last.view, HopStep::Policy, HopState::Unknown, why.to_owned());
        }
    }

    fn has_doubt(&self) -> bool {
        self.hops.iter().any(|hop| hop.state == HopState::Unknown)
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
