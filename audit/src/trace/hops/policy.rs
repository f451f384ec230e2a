//! What the NetworkPolicies say of one way, beside what the nodes' rules do with it.

use std::net::SocketAddr;

use portdrift_cluster::Cluster;
use portdrift_model::{Block, Port};

use super::builder::HopBuilder;
use crate::{
    policy::{Direction, Party, Ruling},
    remedy::{Remedy, say},
    trace::{
        connection::Connection,
        legs::{
            atlas::{Atlas, Place},
            itinerary::Visit,
        },
    },
    words::some_of,
};

/// The policies of both ends.
pub(crate) struct Policies {
    ends: [PolicyEnd; 2],
}

struct PolicyEnd {
    direction: Direction,
    /// Its pod's name and node.
    pod: String,
    node: String,
    port: Port,
    ruling: Ruling,
}

/// An end whose policies forbid the connection.
pub(crate) struct Denial {
    pub node: String,
    pub text: String,
    pub remedy: Remedy,
}

impl Denial {
    /// The words for a denial that no node's rules confirm.
    pub fn unconfirmed(&self) -> String {
        format!("{}. Whether that is enforced could not be read", self.text)
    }
}

fn client_of<'c>(cluster: &'c Cluster, connection: &'c Connection) -> Party<'c> {
    let client = &connection.client;
    Party { pod: connection.client_pod(cluster), node: client.node.as_deref(), address: client.address }
}

fn named(policies: &[String]) -> String {
    format!("{} {}", if policies.len() == 1 { "the NetworkPolicy" } else { "the NetworkPolicies" }, some_of(policies))
}

impl PolicyEnd {
    fn denial(&self) -> Option<Denial> {
        let Ruling::Denied { isolated_by, remedy } = &self.ruling else { return None };
        let Self { direction, pod, port, .. } = self;
        let text = format!(
            "{pod} is isolated for {direction} by {}, and no rule allows this connection to {port}",
            named(isolated_by)
        );
        Some(Denial { node: self.node.clone(), text, remedy: remedy.clone() })
    }

    fn consent(&self) -> Option<String> {
        let Self { direction, pod, .. } = self;
        match &self.ruling {
            Ruling::Allowed { by } => Some(format!("this {direction} of {pod} is allowed by {}", named(by))),
            Ruling::OwnNode => Some(format!("no policy keeps its own node from {pod}")),
            _ => None,
        }
    }
}

impl Policies {
    /// For the way that `visits` take.
    pub fn of<'a>(builder: &HopBuilder<'_, 'a>, visits: &[Visit<'a>]) -> Option<Self> {
        let (HopBuilder { atlas, connection, .. }, last) = (builder, visits.last()?);
        let client = client_of(atlas.cluster, connection);
        // A node that masquerades the connection is what the next one takes for its client.
        let seen = last.leg.flow.client.filter(|_| visits.len() > 1);
        let seen_client = match visits.iter().rev().nth(1) {
            Some(before) if seen != client.address => {
                Party { pod: None, node: Some(before.view.name()), address: seen }
            }
            _ => client,
        };
        let place = atlas.locate(&last.view, last.leg.target.ip());
        Some(Self::between(atlas, connection, seen_client, last.leg.target, place))
    }

    /// For a way to `target` that no node has shown.
    pub fn in_api(atlas: &Atlas<'_>, connection: &Connection, target: SocketAddr) -> Self {
        Self::between(atlas, connection, client_of(atlas.cluster, connection), target, atlas.in_api(target.ip()))
    }

    /// `seen_client` is the client as the server's node sees it, and `place` is where `target` is.
    fn between(
        atlas: &Atlas<'_>,
        connection: &Connection,
        seen_client: Party<'_>,
        target: SocketAddr,
        place: Option<Place<'_>>,
    ) -> Self {
        let client = client_of(atlas.cluster, connection);
        let server = Party { pod: place.and_then(|it| it.1), node: place.map(|it| it.0), address: Some(target.ip()) };
        let port = Port { number: target.port(), ..connection.port };
        let end = |direction, own: Party<'_>, client| PolicyEnd {
            direction,
            pod: own.pod.map(ToString::to_string).unwrap_or_default(),
            node: own.node.unwrap_or(&connection.node).to_owned(),
            port,
            ruling: atlas.policies.ruling(direction, client, server, port),
        };
        Self { ends: [end(Direction::Egress, client, client), end(Direction::Ingress, server, seen_client)] }
    }

    pub fn denials(&self) -> impl Iterator<Item = Denial> {
        self.ends.iter().filter_map(PolicyEnd::denial)
    }

    /// For each end that a policy isolates and lets this connection pass: its node, and the words for that.
    pub fn consents(&self) -> impl Iterator<Item = (&str, String)> {
        self.ends.iter().filter_map(|end| Some((end.node.as_str(), end.consent()?)))
    }

    /// Why the policies cannot be judged, if they cannot.
    pub fn doubt(&self) -> Option<&str> {
        self.ends.iter().find_map(|end| if let Ruling::Unknown(why) = &end.ruling { Some(why.as_str()) } else { None })
    }

    /// For `block`, a rule of the program that enforces policies on `node`: the cause, and its fix.
    pub fn explain(&self, cluster: &Cluster, node: &str, block: &Block) -> (String, Remedy) {
        let (rule, denials) = (&block.text, self.denials().collect::<Vec<_>>());
        if let Some(denial) = denials.iter().find(|denial| denial.node == node) {
            // Both ends must allow it, so a fix for one alone would not help.
            let remedy = denials.iter().fold(Remedy::default(), |all, denial| all.then(denial.remedy.clone()));
            let other =
                denials.iter().filter(|other| other.text != denial.text).map(|it| format!(". Also, {}", it.text));
            return (format!("{}. It is enforced by {rule}{}", denial.text, other.collect::<String>()), remedy);
        }
        if let Some(why) = self.doubt() {
            return (
                format!("a rule that enforces policies stops it: {rule}. But {why}"),
                say("Look at the NetworkPolicies of both pods."),
            );
        }
        let restart =
            format!("The program that enforces policies on {node} may be stale. Look at its log, and restart it.");
        let advice = match &cluster.other_policies[..] {
            [] => say(restart),
            kinds => say(format!("Look first at the policies that portdrift does not read: {}.", some_of(kinds)))
                .say(restart),
        };
        (format!("the NetworkPolicies allow it, but it is dropped by this rule: {rule}"), advice)
    }
}
