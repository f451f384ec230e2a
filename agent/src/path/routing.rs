//! Routes a packet of a handshake, and ends its way where the route cannot lead to its receiver.

use std::{
    net::{IpAddr, SocketAddr},
    rc::Rc,
};

use nix::errno::Errno;
use portdrift_model::{Cause, Step};

use super::{
    chains::OverBudget,
    handshake::{Failure, Handshake, Ways},
    network::{LOOPBACK_INDEX, span},
    outcomes::{Ending, Stop, Unread, Way},
    packet::{Bridging, Phase},
    routes::{Lookup, Route},
    wire::Fault,
};
use crate::{
    links::device::Kind,
    nat::rule::{Uncertainty, address_number, number_address},
};

/// It stands for the client's port.
const CLIENT_PORT: u16 = 45_000;

impl Handshake<'_, '_, '_> {
    /// For a packet that has passed PREROUTING, and came in with the destination `addressed`.
    pub fn route_or_bridge(&mut self, mut way: Way, addressed: IpAddr) -> Ways {
        let ((_, destination), came_by) = (self.ends(&way), way.packet.in_link);
        if way.packet.bridging == Bridging::Direct && destination == addressed {
            self.switch(&mut way);
            return Ok(vec![way]);
        }
        let stays_on_bridge = way.packet.in_port.is_some()
            && destination != addressed
            && self.calls_netfilter(came_by.index, way.packet.family())
            && self.routes.link_toward(destination)? == Some(came_by.index);
        way.packet.bridging = if stays_on_bridge { Bridging::AfterNat } else { Bridging::None };
        self.route_incoming(way)
    }

    fn route_incoming(&mut self, way: Way) -> Ways {
        let ways = self.split_by_policy_rules(way)?;
        self.each(ways, |this, way| {
            let lookup = Lookup { in_link: Some(way.packet.in_link.index), ..this.lookup(&way) };
            let link = this.network.links.name(way.packet.in_link.index);
            let is_forwarded = !this.network.is_local(lookup.destination.ip());
            let setting = is_forwarded.then(|| this.routes.forwarding_off(way.packet.family(), &link)).flatten();
            Ok(Vec::from_iter(match setting {
                // The bridge then asks for the node's own route, and needs no forwarding.
                Some(_) if way.packet.bridging == Bridging::AfterNat => {
                    this.route(way, Lookup::toward(lookup.destination))?
                }
                Some(setting) => this.meet(way, [Fault::Broken(Cause::ForwardingOff, setting)]),
                None => this.route(way, lookup)?,
            }))
        })
    }

    /// The node needs a route to what it connects to, even if NAT then changes that. The OUTPUT chains see its link.
    pub fn route_new_connection(&mut self, mut way: Way) -> Result<Option<Way>, Failure> {
        let lookup = self.own_lookup(&way);
        let link = match self.routes.route(lookup)? {
            Route::Refused(_) => return self.route(way, lookup),
            Route::Local => LOOPBACK_INDEX,
            Route::Forward { link, .. } => link,
        };
        way.packet.out_link = self.network.link(link);
        Ok(Some(way))
    }

    /// For a packet that the node sends.
    pub fn route_own(&mut self, way: Way) -> Result<Option<Way>, Failure> {
        let lookup = self.own_lookup(&way);
        self.route(way, lookup)
    }

    fn own_lookup(&self, way: &Way) -> Lookup {
        let lookup = self.lookup(way);
        // IPVS sends packets on with the client's address, and the kernel picks the source of a new connection.
        let source = lookup.source.filter(|source| way.packet.has_bound_source() && !source.ip().is_loopback());
        Lookup { source, ..lookup }
    }

    fn lookup(&self, way: &Way) -> Lookup {
        let packet = &way.packet;
        let client = SocketAddr::new(self.client_of(way), CLIENT_PORT);
        let (source, destination) =
            if packet.phase == Phase::Reply { (packet.server, client) } else { (client, packet.server) };
        let mark = packet.mark.unwrap_or(0);
        Lookup { source: Some(source), protocol: packet.protocol, mark, ..Lookup::toward(destination) }
    }

    /// One of the clients that take `way`.
    pub fn client_of(&self, way: &Way) -> IpAddr {
        let (clients, usual) = (&way.packet.clients, address_number(self.client));
        let routes_by_source = self.routes.rules.iter().any(|rule| rule.from.is_some());
        let has_usual = !clients.split([(usual, usual)].into_iter()).0.is_empty();
        match clients.first() {
            Some((first, last)) if way.packet.carried.is_some() || (routes_by_source && !has_usual) => {
                number_address(last.min(first + 1), way.packet.family())
            }
            _ => self.client,
        }
    }

    /// One way for each set of clients that `ip rule` tells apart.
    fn split_by_policy_rules(&mut self, mut rest: Way) -> Result<Vec<Way>, OverBudget> {
        let (family, mut ways) = (rest.packet.family(), Vec::new());
        let sources = self.routes.rules.iter().filter(|rule| rule.family == family).filter_map(|rule| rule.from);
        for span in sources.map(span).filter(|span| !self.network.is_pod_network(*span, family)) {
            let (inside, outside) = rest.packet.clients.split([span].into_iter());
            if !inside.is_empty() && !outside.is_empty() {
                let [mut named, mut others] =
                    self.chains.fork(Uncertainty::Client, "the client's address".into(), None, &rest)?;
                (named.packet.clients, others.packet.clients) = (inside, outside);
                ways.push(named);
                rest = others;
            }
        }
        ways.push(rest);
        Ok(ways)
    }

    /// Sets the link that the packet leaves by, or ends its way.
    fn route(&mut self, way: Way, lookup: Lookup) -> Result<Option<Way>, Failure> {
        let route = self.routes.route(lookup)?;
        let is_loopback = |link| self.network.links.device(link).is_some_and(|link| link.kind == Kind::Loopback);
        let faults = match way.packet.phase {
            _ if matches!(route, Route::Forward { link, .. } if is_loopback(link)) => {
                vec![Fault::broken(Cause::NoRoute, format!("ip route: {} is routed to lo", lookup.destination.ip()))]
            }
            Phase::Reply if !self.is_from_pod => self.reply_route_faults(&way, route),
            _ if way.packet.carried.is_some() => Vec::new(),
            _ => self.pod_route_faults(lookup, route)?,
        };
        let Some(mut way) = self.meet(way, faults) else { return Ok(None) };
        match route {
            Route::Refused(errno) => return self.refuse(way, lookup, errno).map(|()| None),
            Route::Local => way.note(|| Step::Route { link: None, gateway: None }),
            Route::Forward { link, gateway } => {
                let (link, gateway) = match self.lacks_stand_in(&way) {
                    true => (way.packet.client_link.index, None),
                    false => (link, gateway),
                };
                way.note(|| Step::Route { link: Some(self.network.links.name(link)), gateway });
                let is_by_mark = lookup.mark != 0 && self.routes.route(Lookup { mark: 0, ..lookup })? != route;
                way.packet.routed_by_mark = is_by_mark.then_some(lookup.mark);
                way.packet.leave_by(self.network.link(link), gateway, lookup.destination.ip());
            }
        }
        Ok(Some(way))
    }

    /// Behind a link such as WireGuard's are only the clients that have a route each, so no address stands for them.
    fn lacks_stand_in(&self, way: &Way) -> bool {
        let link = self.network.links.device(way.packet.client_link.index);
        way.packet.phase == Phase::Reply
            && !self.chains.matcher.has_named_client
            && self.arrival.is_none()
            && link.is_some_and(|link| link.mac.is_none())
    }

    fn reply_route_faults(&self, way: &Way, route: Route) -> Vec<Fault> {
        let (links, came_by) = (self.network.links, way.packet.client_link.index);
        let link = match route {
            Route::Local if way.packet.is_from_node => return Vec::new(),
            Route::Forward { .. } if way.packet.is_from_node => {
                let text = format!("ip route: no local route makes {} the node's own", self.client);
                return vec![Fault::broken(Cause::NotLocal, text)];
            }
            Route::Forward { link, .. } => link,
            Route::Local => {
                let text = format!("ip route: the node takes the client's address {} for its own", self.client_of(way));
                return vec![Fault::broken(Cause::NoRoute, text)];
            }
            Route::Refused(_) => return Vec::new(),
        };
        // Whether another node's reply finds its way is settled by that node's leg.
        if link == came_by || self.arrival.is_some() || self.lacks_stand_in(way) {
            return Vec::new();
        }
        let text = format!(
            "ip route: the reply leaves by {}, though the client comes in by {}",
            links.name(link),
            links.name(came_by)
        );
        match links.leads_only_to_containers(link) {
            true => vec![Fault::broken(Cause::NoRoute, text)],
            false => vec![Fault::doubtful(Cause::NoRoute, text)],
        }
    }

    /// Newer kernels give that the same error as a blackhole route.
    fn fails_reverse_path(&mut self, lookup: Lookup) -> Result<bool, Failure> {
        let Some((source, link)) = lookup.source.zip(lookup.in_link).filter(|(source, _)| source.is_ipv4()) else {
            return Ok(false);
        };
        let (level, back) = (
            self.routes.ipv4_setting(&self.network.links.name(link), "rp_filter"),
            self.routes.link_toward(source.ip())?,
        );
        let is_refused = (level == 1 && back != Some(link)) || (level == 2 && back.is_none());
        Ok(is_refused && !matches!(self.routes.route(Lookup::toward(lookup.destination))?, Route::Refused(_)))
    }

    fn refuse(&mut self, mut way: Way, lookup: Lookup, errno: Errno) -> Result<(), Failure> {
        let is_martian = errno == Errno::EINVAL && lookup.in_link.is_some() && lookup.destination.ip().is_loopback();
        if let Some((_, rule)) = way.packet.translation.clone().filter(|(to, _)| is_martian && to.ip().is_loopback()) {
            self.chains.outcomes.ends.push((way, Ending::Stopped(Cause::SentToLoopback, Stop::Rule(rule))));
            return Ok(());
        }
        let errno = if self.fails_reverse_path(lookup)? { Errno::EXDEV } else { errno };
        let source = lookup.source.map(|source| source.ip()).filter(|_| lookup.in_link.is_some());
        let stop = Stop::Route(match source.filter(|source| self.network.is_own(*source)) {
            Some(own) => {
                (format!("ip address: this node has {own} too, so it refuses packets that come from there"), Vec::new())
            }
            None => self.routes.explain(lookup, errno, self.network.links)?,
        });
        let has_stand_in = way.packet.carried.is_none() && !self.chains.matcher.has_named_client;
        let is_reply = way.packet.phase == Phase::Reply;
        if has_stand_in && is_reply && errno == Errno::ENETUNREACH {
            let text = "a route to particular clients may take the reply, and was not looked for".to_owned();
            way.unread =
                Some(Rc::new(Unread { cause: Cause::NoRoute, text, may_bypass: true, is_latent: false, position: 0 }));
        }
        let ending = match errno {
            // The reverse path filter refused the stand-in, which says nothing of real clients.
            Errno::EXDEV if has_stand_in && !is_reply => Ending::Lost(stop, "the reverse path filter".into()),
            _ => Ending::Stopped(Cause::NoRoute, stop),
        };
        self.chains.outcomes.ends.push((way, ending));
        Ok(())
    }
}
