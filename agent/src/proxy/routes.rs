//! Sends the packets of each frontend through a table: from outside, from the node, and from its own endpoints.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, SocketAddr},
};

use portdrift_model::{Family, Frontend, ProxyFaultEffect, Scan};

use super::{
    dispatch::Dispatch,
    faults::{Cause, Faults},
    walk::{Client, End, Ends, Packet, Progress, Walker},
};
use crate::{
    links::Links,
    nat::{
        dialect::{self, ProxyChains, Table},
        packet::loopback,
        rule::Chains,
    },
};

/// The pods of a node are alike, so a few show whether a Service can send them to themselves.
const MOST_HAIRPINS: usize = 16;

/// The addresses on this node.
pub struct Addresses {
    /// Those that clients are likeliest to use come first.
    own: Vec<IpAddr>,
    pods: BTreeSet<IpAddr>,
}

/// What a frontend's rules name and lead to.
pub struct Route {
    pub frontend: Frontend,
    pub service: Option<String>,
    /// For clients from outside.
    pub endpoints: BTreeSet<SocketAddr>,
    /// For the node itself, whom a `Local` policy does not bind.
    pub endpoints_of_node: BTreeSet<SocketAddr>,
    /// An address at which packets get to its rules, if there is one.
    pub reached_at: Option<IpAddr>,
}

impl Addresses {
    pub fn new(links: &Links, scan: &Scan) -> Self {
        let is_link_local = |address| matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
        let mut own: Vec<_> = links.addresses().iter().map(|(link, held)| (*link, held.addr())).collect();
        own.sort_by_key(|&(link, it)| (it.is_loopback(), is_link_local(it), !links.default_links().contains(&link)));
        let sandboxes = scan.sandboxes.iter().filter(|sandbox| !sandbox.host_network);
        let pods = sandboxes.flat_map(|sandbox| sandbox.addresses.iter().copied()).collect();
        Self { own: own.into_iter().map(|(_, address)| address).collect(), pods }
    }

    pub fn is_own(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.own.contains(&address)
    }

    fn own_of(&self, family: Family) -> impl Iterator<Item = IpAddr> {
        self.own.iter().copied().filter(move |address| Family::of(*address) == family)
    }

    fn is_remote(&self, address: IpAddr) -> bool {
        !self.is_own(address) && !self.pods.contains(&address)
    }
}

impl Route {
    /// One that leads nowhere.
    pub fn new(frontend: Frontend, service: Option<String>) -> Self {
        let (endpoints, endpoints_of_node) = Default::default();
        Self { frontend, service, endpoints, endpoints_of_node, reached_at: Some(frontend.address) }
    }
}

/// Hands the route of each frontend in `dispatch` to `each`, and notes what goes wrong on the way.
pub fn follow(
    table: &Table,
    dispatch: &Dispatch,
    source: &mut dyn Chains,
    addresses: &Addresses,
    faults: &mut Faults,
    each: &mut dyn FnMut(Route),
) -> io::Result<()> {
    let main_address = addresses.own_of(table.family).next().unwrap_or(loopback(table.family));
    let mut follower = Follower {
        table,
        names: dialect::proxy_chains(table),
        walker: Walker::new(table, dispatch, source),
        addresses,
        main_address,
        node_port_address: main_address,
        faults,
        marks_node_traffic: false,
        unmarked: Faults::default(),
    };
    if let Some((node_port, _)) = dispatch.frontends().find(|(frontend, _)| frontend.is_node_port()) {
        follower.find_node_port_address(node_port)?;
    }
    for (frontend, target) in dispatch.frontends() {
        each(Route { service: dispatch.service(frontend), ..follower.route(frontend, target)? });
    }
    // kube-proxy masquerades the node's own calls for every cluster IP or for none, as it is set up.
    if follower.marks_node_traffic {
        follower.faults.extend(follower.unmarked);
    }
    Ok(())
}

struct Follower<'a> {
    table: &'a Table,
    names: &'static ProxyChains,
    walker: Walker<'a>,
    addresses: &'a Addresses,
    main_address: IpAddr,
    node_port_address: IpAddr,
    faults: &'a mut Faults,
    /// Some cluster IP has the node's own connections masqueraded.
    marks_node_traffic: bool,
    /// The cluster IPs that do not.
    unmarked: Faults,
}

impl Follower<'_> {
    /// kube-proxy can be told to serve NodePorts on only some addresses.
    fn find_node_port_address(&mut self, node_port: Frontend) -> io::Result<()> {
        for address in self.addresses.own_of(self.table.family) {
            let packet = Packet { address, ..self.packet(node_port, Client::Outside) };
            if enters_service(&self.walker.walk(self.names.services, packet, Progress::default())?) {
                self.node_port_address = address;
                break;
            }
        }
        Ok(())
    }

    fn packet(&self, frontend: Frontend, client: Client) -> Packet {
        let address = if frontend.is_node_port() { self.node_port_address } else { frontend.address };
        let is_for_node = self.addresses.is_own(address);
        Packet { client, address, port: frontend.port, is_for_node, is_translated: false }
    }

    /// `target` is the chain that the frontend's own rule leads to.
    fn route(&mut self, frontend: Frontend, target: &str) -> io::Result<Route> {
        self.walker.forget_service();
        let node = Client::Node(self.main_address);
        let from_outside = self.send(frontend, Client::Outside)?;
        let from_node = self.send(frontend, node)?;
        let is_reached = enters_service(&from_outside);
        let endpoints = match is_reached {
            true => endpoints_of(&from_outside),
            false => {
                let packet = self.packet(frontend, Client::Outside);
                endpoints_of(&self.walker.walk(target, packet, Progress::default())?)
            }
        };
        let endpoints_of_node = endpoints_of(&from_node);
        if !endpoints.is_empty() {
            self.check_translation(frontend, Client::Outside, &from_outside)?;
            self.check_translation(frontend, node, &from_node)?;
            self.check_diversion(frontend, Client::Outside, &from_outside)?;
            self.check_diversion(frontend, node, &from_node)?;
        }
        self.check_masquerade(frontend, Client::Outside, &from_outside)?;
        self.check_masquerade(frontend, node, &from_node)?;
        let all = endpoints.union(&endpoints_of_node).map(SocketAddr::ip);
        let own_pods: Vec<_> = all.filter(|it| self.addresses.pods.contains(it)).take(MOST_HAIRPINS).collect();
        for pod in own_pods {
            let ends = self.send(frontend, Client::Pod(pod))?;
            self.check_masquerade(frontend, Client::Pod(pod), &ends)?;
        }
        let reached_at = is_reached.then(|| self.packet(frontend, Client::Outside).address);
        Ok(Route { frontend, service: None, endpoints, endpoints_of_node, reached_at })
    }

    fn base_chain(&self, client: Client) -> &'static str {
        if matches!(client, Client::Node(_)) { self.names.output } else { self.names.prerouting }
    }

    fn send(&mut self, frontend: Frontend, client: Client) -> io::Result<Ends> {
        self.walker.walk(self.base_chain(client), self.packet(frontend, client), Progress::default())
    }

    fn is_kube_proxys(&self, chain: &str) -> bool {
        dialect::is_rewritten_by_kube_proxy(self.table, chain)
    }

    /// Notes a fault if no way ends at an endpoint, though the Service's rules have some.
    fn check_translation(&mut self, frontend: Frontend, client: Client, ends: &Ends) -> io::Result<()> {
        let is_served =
            |(end, progress): &(End, Progress)| progress.is_doubtful || !matches!(end, End::Passed | End::Accepted(..));
        let Some((end, progress)) = ends.first().filter(|_| !ends.iter().any(is_served)) else { return Ok(()) };
        let (base, services) = (self.base_chain(client), self.names.services);
        let has_jump = self.walker.has_jump(base, services, self.packet(frontend, client))?;
        let cause = match end {
            // A cache on the node can have a Service's address, and keep its traffic from NAT.
            End::Accepted(..) if self.addresses.is_own(frontend.address) => return Ok(()),
            // Another program's rule is to blame only if it stands before kube-proxy's.
            End::Accepted(chain, rule) if self.is_kube_proxys(chain) || (has_jump && !progress.entered_dispatch) => {
                Cause::Accepted(chain, rule)
            }
            _ if !progress.entered_dispatch => Cause::NoJump { from: base, to: services },
            _ if !progress.entered_service => Cause::NotDispatched,
            _ => Cause::NoEndpointForClient,
        };
        let effect = match client {
            Client::Node(_) => ProxyFaultEffect::UntranslatedFromNode,
            Client::Outside | Client::Pod(_) => ProxyFaultEffect::Untranslated,
        };
        self.faults.note(self.table, frontend, effect, cause);
        Ok(())
    }

    /// Notes a fault if another program's rule takes the packet before kube-proxy's rules see it.
    fn check_diversion(&mut self, frontend: Frontend, client: Client, ends: &Ends) -> io::Result<()> {
        let [(End::TakenByOther(chain, rule), progress)] = &ends[..] else { return Ok(()) };
        let packet = self.packet(frontend, client);
        // At an address of the node, such a rule is a mapping, and is judged as one.
        if packet.is_for_node || progress.entered_dispatch {
            return Ok(());
        }
        if self.walker.has_jump(self.base_chain(client), self.names.services, packet)? {
            self.faults.note(self.table, frontend, ProxyFaultEffect::Diverted, Cause::Diverted(chain, rule));
        }
        Ok(())
    }

    fn check_masquerade(&mut self, frontend: Frontend, client: Client, ends: &Ends) -> io::Result<()> {
        let needs_way_back = |endpoint: IpAddr, progress: &Progress| match client {
            Client::Pod(pod) => endpoint == pod,
            // A `Local` policy keeps the client's address on purpose, and few outside clients call a cluster IP.
            Client::Outside => {
                progress.entered_external && progress.entered_cluster_policy && self.addresses.is_remote(endpoint)
            }
            Client::Node(_) => self.addresses.is_remote(endpoint),
        };
        // All endpoints on other nodes fare alike.
        let first = translations(ends).find(|(endpoint, progress)| needs_way_back(endpoint.ip(), progress));
        let Some((endpoint, progress)) = first else { return Ok(()) };
        let is_marked = progress.entered_marking || progress.mark != 0;
        let is_optional = matches!(client, Client::Node(_)) && !progress.entered_external;
        self.marks_node_traffic |= is_optional && is_marked;

        let mut packet = Packet { address: endpoint.ip(), is_translated: true, ..self.packet(frontend, client) };
        (packet.port.number, packet.is_for_node) = (endpoint.port(), false);
        let leaving = self.walker.walk(self.names.postrouting, packet, progress)?;
        let [(end @ (End::Passed | End::Accepted(..)), after)] = &leaving[..] else { return Ok(()) };
        let has_jump = self.walker.has_jump(self.names.postrouting, self.names.masquerade, packet)?;
        let cause = match end {
            _ if after.is_doubtful => return Ok(()),
            _ if !is_marked => Cause::NotMarked,
            _ if progress.mark == 0 => Cause::NoMark,
            End::Accepted(chain, rule) if self.is_kube_proxys(chain) || (has_jump && !after.entered_masquerade) => {
                Cause::Accepted(chain, rule)
            }
            _ if after.entered_masquerade => Cause::NoMasquerade,
            _ => Cause::NoJump { from: self.names.postrouting, to: self.names.masquerade },
        };
        let effect = match client {
            Client::Outside => ProxyFaultEffect::Unmasqueraded,
            Client::Node(_) => ProxyFaultEffect::UnmasqueradedFromNode,
            Client::Pod(_) => ProxyFaultEffect::NoHairpin,
        };
        let faults = if is_optional && !is_marked { &mut self.unmarked } else { &mut *self.faults };
        faults.note(self.table, frontend, effect, cause);
        Ok(())
    }
}

fn translations(ends: &Ends) -> impl Iterator<Item = (SocketAddr, Progress)> {
    ends.iter().filter_map(|(end, progress)| if let End::Translated(to) = end { Some((*to, *progress)) } else { None })
}

fn endpoints_of(ends: &Ends) -> BTreeSet<SocketAddr> {
    translations(ends).map(|(endpoint, _)| endpoint).collect()
}

fn enters_service(ends: &Ends) -> bool {
    ends.iter().any(|(_, progress)| progress.entered_service)
}
