//! Two hostNetwork pods of one change that need the same port. The scheduler keeps them apart only if both declare it.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use portdrift_model::{Family, Port, View};

use super::{change::Workload, clash::Clash, placing::Placing, probes::HEALTH_PORTS};
use crate::findings::output::RuleOutput;

/// A port that a workload's pod would bind on a node.
struct Need<'a> {
    workload: &'a Workload<'a>,
    is_declared: bool,
    /// The address that its probe names.
    host: Option<IpAddr>,
    /// It has the port already, and runs on that node or need not go there.
    is_old: bool,
    is_sure: bool,
}

pub(super) struct Rivals<'a> {
    /// The ports that some workload names only in a probe.
    undeclared: HashSet<Port>,
    /// What the workloads that were placed so far need, by node and port.
    needs: HashMap<(String, Port), Vec<Need<'a>>>,
}

impl<'a> Rivals<'a> {
    pub fn among(workloads: &[Workload<'_>]) -> Self {
        let undeclared = workloads.iter().flat_map(only_probed).map(|(port, _)| port).collect();
        Self { undeclared, needs: HashMap::new() }
    }

    /// Compares `workload` with those before it, and adds it to them.
    pub fn check(&mut self, workload: &'a Workload<'a>, placing: &Placing, out: &mut RuleOutput) {
        let pod = workload.pod();
        if !pod.requirements.host_network || placing.taken == 0 {
            return;
        }
        let declared = pod.requirements.ports.iter().map(|declared| (declared.port, None));
        for (port, host) in declared.chain(only_probed(workload)).filter(|(port, _)| self.undeclared.contains(port)) {
            let is_declared = pod.declares(port);
            let had_port =
                workload.holders().any(|old| old.declares(port)) || (!is_declared && workload.probed_before(port));
            for (position, node) in placing.open.iter().enumerate() {
                let is_old = had_port && (workload.runs_on(node) || (!placing.is_sure() && !workload.old.is_empty()));
                let need = Need { workload, is_declared, host, is_old, is_sure: placing.is_sure() };
                let earlier = self.needs.entry((node.clone(), port)).or_default();
                if let Some(rival) = earlier.iter().find(|rival| need.collides_with(rival)) {
                    report(&need, rival, node, port, out);
                }
                if position == 0 && !is_declared && crowds_its_nodes(workload, placing, had_port) {
                    report(&need, &need, node, port, out);
                }
                // Anti-affinity closes only these nodes to the later workloads.
                earlier.extend((position < placing.taken).then_some(need));
            }
        }
    }
}

/// Whether the change gives it more replicas than nodes, and nothing keeps two of them apart.
fn crowds_its_nodes(workload: &Workload<'_>, placing: &Placing, had_port: bool) -> bool {
    let needs = &workload.pod().requirements;
    let is_new = !had_port || workload.holders().count() < workload.replicas;
    placing.left > 0 && is_new && needs.ports.is_empty() && needs.anti_affinity.is_empty()
}

/// Each port with the address that its probe names.
fn only_probed<'w>(workload: &'w Workload<'_>) -> impl Iterator<Item = (Port, Option<IpAddr>)> + 'w {
    let probed = workload.rollout.template.probed_ports.iter().copied();
    probed.filter(|(port, _)| !workload.pod().declares(*port) && !HEALTH_PORTS.contains(port))
}

impl Need<'_> {
    fn collides_with(&self, other: &Self) -> bool {
        // A probe of loopback may be for a listener that leaves the node's other addresses free.
        let has_same_address = self.host == other.host || self.is_declared || other.is_declared;
        has_same_address && !(self.is_declared && other.is_declared) && !(self.is_old && other.is_old)
    }

    fn describe(&self, port: Port) -> String {
        let how = if self.is_declared { "declares" } else { "has a probe of" };
        format!("{} uses the host's network, and {how} {port}", self.workload.pod().workload)
    }
}

fn report(need: &Need<'_>, rival: &Need<'_>, node: &str, port: Port, out: &mut RuleOutput) {
    let (pod, would) = (need.workload.pod(), if need.is_sure && rival.is_sure { "would" } else { "may" });
    let clash = Clash::with_rival(&rival.workload.pod().workload, port, rival.describe(port));
    let candidate = clash.candidate(&pod.workload.to_string(), would, node, port);
    let candidate = candidate.port(port, Family::IPv4.wildcard()).affected_pod(Some(pod));
    out.present(candidate.evidence(View::Api, need.describe(port)));
}
