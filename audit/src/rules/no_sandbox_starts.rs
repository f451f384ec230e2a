//! `PodNetworkBroken` for a node on which no pod gets a sandbox. Only the pods' Events have the error.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Node, SandboxOutcome};
use portdrift_model::{Family, Kind, Severity, View};

use super::{
    leaked_address::starves_pods,
    stuck_pods::{StuckPod, ask_for_events, await_retry, has_sandbox, may_be_stuck, stuck_pods},
};
use crate::{
    coverage::api_objects::kubelet_reports,
    coverage::reports::read_node,
    coverage::unknown::{Checked, Unknown, gap},
    findings::candidate::{Candidate, Confirmation},
    findings::output::RuleOutput,
    node::NodeView,
    remedy::{Remedy, command, say, shell::Guard},
    words::{count, some_of},
};

/// The first sandboxes of a node fail until its network plugin has started.
const PLUGIN_START_TIME: SignedDuration = SignedDuration::from_secs(60);
/// Errors that only the node can cause, so one pod is enough to show them.
const ERRORS_OF_NODE: &[&str] =
    &["already has an IP address different from", "no IP addresses available", "failed to find plugin", "subnet.env"];
/// An error with one of these words may come from what the pod itself asks for.
const WORDS_OF_POD: &[&str] = &["annotation", "network-attachment-definition", "networkattachmentdefinition"];
/// The same for an error of the runtime: the pod's sysctls, memory limit, seccomp profile or host name.
const RUNTIME_WORDS_OF_POD: &[&str] = &["sysctl", "/proc/sys/", "memory limit", "seccomp", "sethostname", "fqdn"];

pub(super) fn check(cluster: &Cluster, node: &Node, now: Timestamp, out: &mut RuleOutput) -> Checked {
    if cluster.pods.active_on(&node.name).any(may_be_stuck) {
        out.on_finding(&[&node.name, &"sandboxes"], |out| check_stuck_pods(cluster, node, now, out));
    }
    Ok(())
}

fn check_stuck_pods(cluster: &Cluster, node: &Node, now: Timestamp, out: &mut RuleOutput) -> Checked {
    kubelet_reports(node).map_err(Unknown::unlisted)?;
    let view = read_node(cluster, node, now).ok();
    let view = view.as_ref();
    // A pod that came later and has its sandbox shows that the node can start one.
    let started =
        cluster.pods.active_on(&node.name).filter(|it| !it.requirements.host_network && has_sandbox(view, it));
    let last_start = started.map(|pod| pod.since).max();
    let mut stuck = stuck_pods(cluster, node, view, now);
    stuck.retain(|it| Some(it.pod.since) >= last_start);
    ask_for_events(&stuck, now, out);

    let Some(Failure { witness, error, is_certain }) = Failure::of_node(&stuck) else {
        if stuck.iter().any(|it| it.has_unreadable_events(cluster, now)) {
            out.coverage.not_judged.insert("why pods wait for a sandbox, as their Events cannot be read".to_owned());
        }
        let is_unread = stuck.iter().any(|it| it.outcome.is_none());
        let unread = gap(Some(&node.name), "events", "the Events of the pods that wait for a sandbox are not read");
        return if is_unread { Err(Unknown::unlisted(unread)) } else { Ok(()) };
    };
    if view.is_some_and(|view| starves_pods(view, &stuck)) {
        return Ok(());
    }
    let victims = stuck.iter().filter(|it| it.outcome.is_none() || it.error().is_some()).map(|it| it.pod);
    let waiting = count(victims.clone().count(), "pod");
    let summary = format!("new pods cannot start on {}, because their sandboxes fail: {error}", node.name);
    let is_node_new = node.ready_changed.is_some_and(|at| now.duration_since(at) < PLUGIN_START_TIME);
    let candidate = Candidate::new(Kind::PodNetworkBroken, Severity::Critical, &[&node.name, &"sandboxes"], summary)
        .group(format!("new pods cannot start, because their sandboxes fail: {error}"))
        .node(&node.name)
        .affected_pod(Some(witness.pod))
        .hurts_pods(victims)
        .not_before(node.ready_changed)
        .min_age(if is_node_new { PLUGIN_START_TIME } else { SignedDuration::ZERO })
        .confirmed_by(Confirmation::Reread)
        .rests_on([witness.events()])
        .evidence(View::Api, format!("the node has {waiting} with no sandbox, and no later pod has got one"))
        .conflict(View::Runtime, format!("FailedCreatePodSandBox for {}: {error}", witness.pod))
        .remedy(remedy(node, view, witness, error));
    let candidate = await_retry(candidate, cluster, witness.pod);
    // The kubelet drops Events when a pod has many, so only the runtime shows for sure that the pod still waits.
    let is_runtime_read = view.is_some_and(|view| view.sandboxes().is_ok());
    out.present(if is_certain && is_runtime_read { candidate } else { candidate.inferred() });
    Ok(())
}

struct Failure<'s, 'a> {
    witness: &'s StuckPod<'a>,
    error: &'a str,
    /// The pod itself cannot be the cause.
    is_certain: bool,
}

impl<'s, 'a> Failure<'s, 'a> {
    /// The oldest failure that is the node's, or else the oldest that a network plugin gives for no reason in the pod.
    fn of_node(stuck: &'s [StuckPod<'a>]) -> Option<Self> {
        let failures = stuck.iter().filter_map(|witness| {
            let error = witness.error()?;
            let is_network = matches!(witness.outcome, Some(SandboxOutcome::NetworkFailed(_)));
            let mut words_of_pod = WORDS_OF_POD.iter().chain(RUNTIME_WORDS_OF_POD.iter().filter(|_| !is_network));
            let is_of_pod = words_of_pod.any(|word| error.to_lowercase().contains(word));
            let alike = stuck.iter().filter(|other| other.error() == Some(error));
            let workloads: BTreeSet<_> = alike.map(|other| &other.pod.workload).collect();
            // Several workloads may ask for one runtime that the node lacks, while all other pods start.
            let is_shared = workloads.len() > 1 && (is_network || !witness.pod.requirements.has_runtime_class);
            // The runtime reads much of a pod's spec, and two workloads can have the same mistake in it.
            let is_certain = (is_shared && is_network) || ERRORS_OF_NODE.iter().any(|known| error.contains(known));
            (!is_of_pod && (is_certain || is_shared || is_network)).then_some(Self { witness, error, is_certain })
        });
        failures.min_by_key(|failure| !failure.is_certain)
    }
}

fn remedy(node: &Node, view: Option<&NodeView<'_>>, witness: &StuckPod<'_>, error: &str) -> Remedy {
    let fix = if let Some(fix) = view.and_then(|view| remove_old_range(view, error)) {
        fix
    } else if witness.lacks_address() {
        say(format!("Give {} a larger pod range, or lower its kubelet's maxPods and move some pods away.", node.name))
    } else {
        let pods =
            command(["kubectl", "get", "pods", "-A", "--field-selector", &format!("spec.nodeName={}", node.name)]);
        say("Fix the error that is quoted. If it is the network plugin's, see whether the plugin's pod runs:").run(pods)
    };
    fix.say("The kubelet keeps trying, so the pods then start by themselves.")
}

/// The bridge plugin refuses a bridge that still has the gateway address of an earlier pod range.
fn remove_old_range(view: &NodeView<'_>, error: &str) -> Option<Remedy> {
    let (before, after) = error.split_once("\" already has an IP address different from ")?;
    let (bridge, wanted) = (before.rsplit_once('"')?.1, after.split(' ').next()?.parse::<IpNet>().ok()?);
    let is_foreign =
        |address: &&IpAddr| Family::of(**address) == Family::of(wanted.addr()) && !wanted.contains(*address);
    let link = view.links().ok()?.iter().find(|link| link.name == bridge)?;
    let old = link.addresses.iter().find(is_foreign)?.to_string();

    let on_pod_network = view.serving_pods().filter(|pod| !pod.requirements.host_network);
    let stranded: Vec<_> =
        on_pod_network.filter(|pod| view.addresses_of(pod).iter().any(|it| is_foreign(&it))).collect();
    let mut fix =
        say(format!("{bridge} still has {old}, from an earlier pod range. The plugin will give it {wanted}."));
    if !stranded.is_empty() {
        let pods = some_of(stranded);
        fix = fix
            .say(format!("These pods use the old range and will lose their gateway, so recreate them next: {pods}."));
    }
    let on_bridge = |verb| command(["ip", "address", verb, "dev", bridge, "to", &old]);
    let is_gone = Guard::unless_printed(&on_bridge("show"), "inet", format!("{bridge} no longer has {old}"));
    Some(fix.on_node_unless(view.node, "Remove the old address", [is_gone], [on_bridge("flush")]))
}
