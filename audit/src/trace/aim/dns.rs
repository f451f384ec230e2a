//! The step before a connection to a name: what the name gives, and whether the client reaches its name server.

use std::net::IpAddr;

use portdrift_cluster::{Cluster, Pod, Service, object::ObjectKind};
use portdrift_model::{
    PodRef, Port, PortPattern, Protocol, Resolver,
    trace::{Hop, HopState, HopStep, TraceClient},
};

use super::goal::{Aimed, Start};
use crate::{
    coverage::api_objects::all_current,
    names::near_services,
    remedy::{Remedy, say},
    trace::{
        asked::{error::TraceError, ports, question::PortName},
        connection::{Connection, Destination},
        hops::{builder::End, verdict::Story},
        legs::atlas::Atlas,
        records::{self, Record},
    },
    words::some_of,
};

const DNS_PORT: u16 = 53;
/// So many aliases in a row are followed.
const MOST_ALIASES: usize = 4;

/// One client's search for a name.
pub(crate) struct Lookup {
    pub name: String,
    /// The UID that the agent knows the client's pod by, or empty for a node.
    pub pod_uid: String,
    /// What its `resolv.conf` says, and what the name gives.
    hops: Vec<Hop>,
    /// The way to each of its name servers.
    pub servers: Vec<Aimed>,
    /// The way on from a cache on the node to the cluster's DNS.
    pub upstream: Option<Aimed>,
    /// The name also gives an address in the other family, which some clients try first.
    pub other_family: Option<Aimed>,
}

struct Search<'s, 'a> {
    atlas: &'s Atlas<'a>,
    start: Start<'s>,
    pod: Option<&'a Pod>,
    resolver: Resolver,
    is_read: bool,
    /// No name server is asked, or the one that is asked cannot help.
    skips_servers: bool,
    hops: Vec<Hop>,
}

/// The lookup, and the connection that follows it.
pub(crate) fn resolve<'s>(
    atlas: &'s Atlas<'_>,
    start: Start<'s>,
    name: &str,
    port: Option<&PortName>,
    namespace: &str,
) -> (Lookup, Aimed) {
    let (cluster, view) = (atlas.cluster, atlas.view(start.node).ok());
    let pod = start.client.pod.as_ref().and_then(|pod| cluster.pod(pod, Some(start.node)));
    let sandbox = pod.zip(view.as_ref()).and_then(|(pod, view)| view.sandbox_of(pod).ok().flatten());
    let pod_uid = sandbox.map(|it| it.uid.to_string()).or(pod.map(|pod| pod.uid.to_string())).unwrap_or_default();
    let traced = view.as_ref().zip(atlas.answers.id.as_deref()).and_then(|(view, id)| view.traced(id));
    let read = traced.and_then(|traced| traced.resolvers.iter().find(|resolver| resolver.pod == pod_uid));
    let namespace = pod.map_or(namespace, Pod::namespace);
    let resolver = read.cloned().unwrap_or_else(|| records::usual_resolver(cluster, namespace, None));
    let mut search =
        Search { atlas, start, pod, resolver, is_read: read.is_some(), skips_servers: false, hops: Vec::new() };
    let aimed = search.find_in_hosts(name, port).unwrap_or_else(|| {
        search.tell_resolver();
        search.find(name, port, namespace, MOST_ALIASES)
    });
    let (servers, upstream) =
        if search.skips_servers { Default::default() } else { (search.servers(), search.upstream()) };
    let other_family = aimed.as_ref().ok().and_then(|first| in_other_family(start, first)).map(Ok);
    (Lookup { name: name.to_owned(), pod_uid, hops: search.hops, servers, upstream, other_family }, aimed)
}

fn in_other_family(start: Start<'_>, first: &Connection) -> Option<Connection> {
    let (service, _) = first.service(start.cluster)?;
    let others: Vec<_> = service.cluster_addresses().iter().copied().filter(|it| *it != first.address).collect();
    start.to_service(service, &others, first.port).ok()
}

impl Search<'_, '_> {
    fn hop(&mut self, state: HopState, detail: String) {
        self.hops.push(Hop { node: self.start.node.to_owned(), step: HopStep::Dns, state, detail });
    }

    fn dead_end(&self, state: HopState, detail: String, remedy: Remedy) -> Box<Story> {
        // What was not read may have given another answer.
        let state = if self.is_read { state } else { HopState::Unknown };
        self.start.dead_end(HopStep::Dns, state, detail, remedy)
    }

    /// `/etc/hosts` comes before DNS. It has `localhost`, the pod's own name, and its `hostAliases`.
    fn find_in_hosts(&mut self, name: &str, port: Option<&PortName>) -> Option<Aimed> {
        let address = *self.resolver.hosts.first()?;
        self.skips_servers = true;
        self.hop(HopState::Ok, format!("the client's /etc/hosts gives {address} for {name}, so DNS is not asked"));
        let port = ports::numbered(name, port)
            .map_err(|error| self.dead_end(HopState::Unknown, error.to_string(), Remedy::default()));
        Some(port.and_then(|port| self.start.to_address(address, port)))
    }

    fn tell_resolver(&mut self) {
        let Resolver { nameservers, search, .. } = &self.resolver;
        let search = if search.is_empty() {
            "no search path".to_owned()
        } else {
            format!("the search path {}", some_of(search))
        };
        match &nameservers[..] {
            _ if !self.is_read => {
                self.hop(HopState::Unknown, format!("the client's resolv.conf was not read, so {search} is assumed"))
            }
            [] => self.hop(HopState::Unknown, "the client's resolv.conf names no name server".to_owned()),
            all => self.hop(HopState::Ok, format!("resolv.conf has the name server {}, and {search}", some_of(all))),
        }
    }

    fn find(&mut self, name: &str, port: Option<&PortName>, namespace: &str, aliases_left: usize) -> Aimed {
        let (cluster, start) = (self.atlas.cluster, self.start);
        let unclear = |error: TraceError| {
            start.dead_end(HopStep::Service, HopState::Unknown, error.to_string(), Remedy::default())
        };
        let Some((full, record)) = records::look_up(cluster, &self.resolver, name) else {
            return Err(self.missing(name, namespace));
        };
        if !self.asks_cluster_dns() {
            return Err(self.other_resolver(name, HopState::Unknown));
        }
        let (service, hostname) = match record {
            Record::Service(service, hostname) => (service, hostname),
            Record::Address(address) => {
                self.hop(HopState::Ok, format!("{full} gives {address}"));
                return start.to_address(address, ports::numbered(name, port).map_err(unclear)?);
            }
        };
        let chosen = ports::of_service(service, port).map_err(unclear)?;
        let Some(alias) = service.external_name.as_deref() else {
            self.hop(HopState::Ok, format!("{name} is {full}, the name of Service {}", service.key()));
            return match service.is_headless {
                true => start.to_headless(service, hostname.as_deref(), chosen),
                false => start.to_service(service, service.cluster_addresses(), chosen),
            };
        };
        self.hop(HopState::Ok, format!("{name} is Service {}, an alias for {alias}", service.key()));
        self.follow_alias(service, alias, chosen, aliases_left)
    }

    fn follow_alias(&mut self, service: &Service, alias: &str, port: Port, aliases_left: usize) -> Aimed {
        if alias.parse::<IpAddr>().is_ok() {
            let detail =
                format!("the externalName of Service {} is an address, which DNS takes for a name", service.key());
            let advice = say("For an address, use a Service with no selector, and an EndpointSlice that lists it.");
            return Err(self.dead_end(HopState::Broken, detail, advice));
        }
        let usual = records::usual_resolver(self.atlas.cluster, &service.namespace, records::domain_in(&self.resolver));
        if let Some((full, _)) =
            records::look_up(self.atlas.cluster, &usual, alias).filter(|(full, _)| full != alias.trim_end_matches('.'))
        {
            let detail = format!("the externalName {alias} is not a full name, and no search path completes an alias");
            return Err(self.dead_end(HopState::Broken, detail, say(format!("Set externalName to {full}."))));
        }
        let Some(aliases_left) = aliases_left.checked_sub(1) else {
            let detail = format!("the aliases from Service {} lead round in a circle, or are too many", service.key());
            return Err(self.dead_end(HopState::Unknown, detail, Remedy::default()));
        };
        // The server follows an alias as it stands, with no search path.
        let absolute = format!("{}.", alias.trim_end_matches('.'));
        let number = PortName::Number(PortPattern { number: port.number, protocol: Some(port.protocol) });
        self.find(&absolute, Some(&number), &service.namespace, aliases_left)
    }

    /// For a name that the search path turns into no record of the cluster.
    fn missing(&mut self, name: &str, namespace: &str) -> Box<Story> {
        let (cluster, resolver) = (self.atlas.cluster, &self.resolver.clone());
        let usual = records::usual_resolver(cluster, namespace, records::domain_in(resolver));
        if records::domain_in(resolver).is_none() && records::look_up(cluster, &usual, name).is_some() {
            let state = if resolver.search.is_empty() || !self.asks_cluster_dns() {
                HopState::Broken
            } else {
                HopState::Unknown
            };
            return self.other_resolver(name, state);
        }
        let Some((namespace, service, is_only_in_cluster)) = records::meant_service(cluster, resolver, name, namespace)
        else {
            let detail = format!("{name} is no name of the cluster, so only the name server knows its address");
            return self.dead_end(HopState::Unknown, detail, say("Look its address up, and trace that."));
        };
        if cluster.any_service(&format!("{namespace}/{service}")).is_some() {
            let detail = format!(
                "{name} is not the usual name of Service {namespace}/{service}, so only the name server knows it"
            );
            return self.dead_end(HopState::Unknown, detail, Remedy::default());
        }
        if let Some(reason) =
            cluster.missing(ObjectKind::Service).and(cluster.unread_in(ObjectKind::Service, &namespace))
        {
            let detail = format!("the Service {service} in the namespace {namespace} was not seen: {reason}");
            return self.dead_end(HopState::Unknown, detail, Remedy::default());
        }
        let is_sure = is_only_in_cluster && all_current(cluster, &[ObjectKind::Service]).is_ok();
        let problem = format!("there is no Service {service} in the namespace {namespace}");
        let advice = name_advice(cluster, &namespace, &service);
        match is_sure {
            true => self.dead_end(HopState::Broken, problem, advice),
            false => self.dead_end(
                HopState::Unknown,
                format!("{problem}. Only a zone outside the cluster could have the name"),
                advice,
            ),
        }
    }

    /// For a name of the cluster, and a client whose `resolv.conf` is not made for those.
    fn other_resolver(&mut self, name: &str, state: HopState) -> Box<Story> {
        self.skips_servers = true;
        let (cause, advice) = match self.pod {
            Some(pod) if pod.requirements.host_network => (
                format!("the hostNetwork pod {pod} uses the node's resolv.conf"),
                format!("Set dnsPolicy: ClusterFirstWithHostNet in {}.", pod.workload),
            ),
            Some(pod) => (
                format!("the resolv.conf of {pod} is not the cluster's"),
                format!(
                    "See that {} has dnsPolicy: ClusterFirst, that nothing in it rewrites the file, and that the kubelet has its clusterDNS.",
                    pod.workload
                ),
            ),
            None => (
                "a node uses its own resolv.conf".to_owned(),
                "Connect to the Service's address, or from a pod.".to_owned(),
            ),
        };
        self.dead_end(state, format!("{cause}, which does not lead to the cluster's name {name}"), say(advice))
    }

    /// Whether the client's names go to a server in the cluster. The kubelet gives the search path along with one.
    fn asks_cluster_dns(&self) -> bool {
        let is_in_cluster =
            |server: &Connection| matches!(server.destination, Destination::Service(_) | Destination::Pods { .. });
        records::domain_in(&self.resolver).is_some() || self.servers().iter().flatten().any(is_in_cluster)
    }

    fn servers(&self) -> Vec<Aimed> {
        self.resolver.nameservers.iter().map(|address| self.start.to_address(*address, Port::udp(DNS_PORT))).collect()
    }

    /// node-local-dns asks the cluster's DNS over TCP, by a Service of its own if it has taken over the usual address.
    fn upstream(&self) -> Option<Aimed> {
        let (cluster, node) = (self.atlas.cluster, self.start.node);
        self.servers().first()?.as_ref().ok().filter(|server| server.is_to_node() && server.node == node)?;
        let cache = cluster.pods.active_on(node).find(|pod| pod.labels.get("k8s-app") == Some("node-local-dns"))?;
        let service = cluster.any_service("kube-system/kube-dns-upstream").or_else(|| records::dns_service(cluster))?;
        let client = TraceClient { pod: Some(cache.reference()), node: Some(node.to_owned()), address: None };
        let port = Port { number: DNS_PORT, protocol: Protocol::Tcp };
        Some(Start { client: &client, ..self.start }.to_service(service, service.cluster_addresses(), port))
    }
}

/// For a Service that does not exist.
fn name_advice(cluster: &Cluster, namespace: &str, name: &str) -> Remedy {
    let pod = cluster.pod(&PodRef { namespace: namespace.to_owned(), name: name.to_owned() }, None);
    let selects_pod = |service: &&Service| service.is_headless && pod.is_some_and(|pod| service.selects(pod));
    if let Some(headless) = cluster.all_services().find(selects_pod) {
        return say(format!(
            "Did you mean {name}.{}? A pod has a name in DNS only under its headless Service.",
            headless.name
        ));
    }
    let typed = |key: &String| key.split_once('/').map(|(namespace, name)| format!("{name}.{namespace}"));
    let near: Vec<_> = near_services(cluster, namespace, name).iter().filter_map(typed).collect();
    match near.is_empty() {
        true => say("Create the Service, or correct the name that the client uses."),
        false => say(format!("Did you mean {}?", some_of(near))),
    }
}

impl Lookup {
    /// Puts the lookup before `rest`, the story of the connection. `tell` follows the way to a server.
    /// With the story comes whether a name server is reached. If none is, the story is that of the query alone.
    pub fn tell(&self, tell: impl Fn(&Aimed) -> (String, Story), rest: Story) -> (Story, bool) {
        let mut servers: Vec<_> = self.servers.iter().map(&tell).collect();
        // A resolver tries the next server when one does not answer.
        let best = servers.iter().enumerate().min_by_key(|(_, (_, story))| story.end.state).map(|(at, _)| at);
        let passed_over = servers.drain(..best.unwrap_or(0));
        let slow = passed_over
            .map(|(name, story)| format!("lookups may be slow, as the name server {name} {}", story.end.words));
        let mut warnings: Vec<_> = slow.collect();
        let mut asked: Vec<_> =
            servers.into_iter().take(1).map(|(name, story)| ("the name server", name, story)).collect();
        asked.extend(self.upstream.iter().map(&tell).map(|(name, story)| ("the cache's own server", name, story)));

        let (mut hops, mut doubt) = (self.hops.clone(), None);
        let node = hops.first().map(|hop| hop.node.clone()).unwrap_or_default();
        for (role, name, story) in asked {
            let (state, detail) = (story.end.state, format!("a query to {role} {name} {}", story.end.words));
            warnings.extend(story.warnings);
            let end = End { words: format!("needs the name {}, and {detail}", self.name), ..story.end };
            if state == HopState::Broken {
                hops.push(Hop {
                    node,
                    step: HopStep::Dns,
                    state: HopState::Ok,
                    detail: format!("the query goes to {role} {name}"),
                });
                hops.extend(story.hops);
                return (Story { hops, end, endpoints: story.endpoints, warnings }, false);
            }
            doubt = doubt.or(Some(end).filter(|_| state == HopState::Unknown));
            hops.push(Hop { node: node.clone(), step: HopStep::Dns, state, detail });
        }
        let first_doubt = self.hops.iter().find(|hop| hop.state == HopState::Unknown);
        let doubt = first_doubt.map(|hop| End::of(hop, Remedy::default())).filter(|_| doubt.is_none()).or(doubt);
        let mut end = match (doubt, rest.end) {
            (Some(doubt), End { state: HopState::Ok, .. }) => doubt,
            // Of two doubts, one that has a fix says more, as when a policy forbids the query.
            (Some(doubt), End { state: HopState::Unknown, remedy, .. })
                if remedy.is_empty() && !doubt.remedy.is_empty() =>
            {
                doubt
            }
            // The lookup may need a fix of its own, such as a policy for port 53.
            (Some(doubt), end) => {
                End { remedy: [doubt.remedy.as_str(), &end.remedy].join("\n").trim().to_owned(), ..end }
            }
            (None, end) => end,
        };
        let other_family = self.other_family.iter().filter(|_| end.state == HopState::Ok).map(&tell).next();
        if let Some((name, other)) = other_family.filter(|(_, story)| story.end.state != HopState::Ok) {
            let warning =
                format!("a client that tries the name's other address may fail, as {name} {}", other.end.words);
            end = End { words: format!("{}, but {warning}", end.words), remedy: other.end.remedy, ..end };
            warnings.push(warning);
        }
        hops.extend(rest.hops);
        warnings.extend(rest.warnings);
        (Story { hops, end, endpoints: rest.endpoints, warnings }, true)
    }
}
