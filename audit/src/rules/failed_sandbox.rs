//! `MissingMapping` for a pod that never starts, because its sandbox fails over its hostPorts.
//!
//! Such a pod looks like any other that is slow to start. Only its Events tell the two apart.

use jiff::Timestamp;
use portdrift_cluster::{Cluster, EventSubject, HostPort, Node, Phase, Pod, Query, SandboxOutcome};
use portdrift_model::{Kind, Severity, View};

use super::{
    declared_port::{drop_host_ip, has_invalid_host_ip},
    stuck_pods::{RECENT, USUAL_START, await_retry},
};
use crate::{
    coverage::api_objects::kubelet_reports,
    coverage::reports::read_node,
    coverage::unknown::{Checked, Unknown, gap},
    findings::candidate::{Candidate, Confirmation},
    findings::output::RuleOutput,
    remedy::{Remedy, command, say},
};

pub(super) fn check(cluster: &Cluster, node: &Node, now: Timestamp, out: &mut RuleOutput) -> Checked {
    let is_starting = |pod: &&Pod| pod.phase == Phase::Pending && pod.deadline.is_none();
    let has_host_ports = |pod: &&Pod| !pod.requirements.host_network && pod.served_ports().next().is_some();
    for pod in cluster.pods.on(&node.name).iter().filter(is_starting).filter(has_host_ports) {
        let sandbox = read_node(cluster, node, now).and_then(|view| view.sandbox_of(pod));
        // The API server learns the address late, often only once the images are pulled.
        if !sandbox.as_ref().map_or(!pod.addresses.is_empty(), Option::is_some) {
            check_pod(cluster, node, pod, sandbox.is_ok(), now, out);
        }
    }
    Ok(())
}

fn check_pod(cluster: &Cluster, node: &Node, pod: &Pod, is_runtime_read: bool, now: Timestamp, out: &mut RuleOutput) {
    let events = Query::EventsOf(EventSubject::of(pod));
    out.coverage.wanted.push((events.clone(), late_at(pod)));
    for declared in pod.served_ports() {
        out.on_finding(&[&node.name, &declared.port, &pod.uid], |out| {
            let Some(error) = host_port_error(cluster, node, pod, is_runtime_read, now)? else { return Ok(()) };
            let candidate = describe(cluster, node, pod, declared, error).rests_on([events.clone()]);
            let candidate = await_retry(candidate, cluster, pod);
            out.present(match is_runtime_read {
                true => candidate.evidence(View::Runtime, "the pod has no ready sandbox".to_owned()),
                // The kubelet drops Events when a pod has many, so the news of a success may be missing.
                false => candidate.confirmed_by(Confirmation::Reread).inferred(),
            });
            Ok(())
        });
    }
}

fn late_at(pod: &Pod) -> Timestamp {
    pod.since.saturating_add(USUAL_START).unwrap_or(pod.since)
}

/// The error of the pod's last attempt to get a sandbox, if its hostPorts were the cause. `None` if it got one.
fn host_port_error<'a>(
    cluster: &'a Cluster,
    node: &Node,
    pod: &Pod,
    is_runtime_read: bool,
    now: Timestamp,
) -> Result<Option<&'a str>, Unknown> {
    // Its Events stop with the kubelet.
    kubelet_reports(node).map_err(Unknown::unlisted)?;
    let attempt = cluster.sandbox_attempts.last(&EventSubject::of(pod));
    let is_recent = attempt.is_some_and(|attempt| now.duration_since(attempt.at) < RECENT);
    let unsure =
        |why: &str| gap(Some(&node.name), "events", &format!("{pod} has hostPorts and has not started: {why}"));
    match attempt.map(|attempt| &attempt.outcome) {
        Some(SandboxOutcome::Created) => Ok(None),
        Some(SandboxOutcome::HostPortsFailed(error)) if is_runtime_read || is_recent => Ok(Some(error)),
        Some(SandboxOutcome::Unread(reason)) => {
            let gap = unsure(&format!("only its Events can show whether the ports are the cause, and {reason}"));
            Err(Unknown::listed_if(now >= late_at(pod), gap))
        }
        Some(SandboxOutcome::NetworkFailed(_) | SandboxOutcome::RuntimeFailed(_) | SandboxOutcome::FailedOtherwise) => {
            Err(Unknown::unlisted(unsure("its sandbox now fails for another reason")))
        }
        Some(_) => Err(Unknown::unlisted(unsure("it has no recent Event about its sandbox"))),
        None => Err(Unknown::unlisted(unsure("its Events are not read yet"))),
    }
}

fn describe(cluster: &Cluster, node: &Node, pod: &Pod, declared: &HostPort, error: &str) -> Candidate {
    let (cause, remedy) = match pod.served_ports().find(|it| has_invalid_host_ip(it) && error.contains(&it.host_ip)) {
        Some(invalid) => {
            (format!("the hostIP {:?} is not an IP address", invalid.host_ip), drop_host_ip(cluster, pod, invalid))
        }
        None => {
            let (cause, remedy) = cause_on_node(node, error);
            (cause, remedy.say("The kubelet keeps trying, so the pod then starts by itself."))
        }
    };
    let summary =
        format!("{pod} gets no traffic on {}: its sandbox fails when its hostPorts are mapped: {cause}", declared.port);
    Candidate::new(Kind::MissingMapping, Severity::Critical, &[&node.name, &declared.port, &pod.uid], summary)
        .group(format!("pods with hostPorts cannot start on {}: {cause}", node.name))
        .node(&node.name)
        .declared_port(Some(declared))
        .affected_pod(Some(pod))
        .ends_with(pod)
        .evidence(View::Api, format!("{pod} is Pending on {} and declares hostPort {declared}", node.name))
        .conflict(View::Runtime, format!("FailedCreatePodSandBox: {error}"))
        .remedy(remedy)
}

fn cause_on_node(machine: &Node, error: &str) -> (String, Remedy) {
    let node = &machine.name;
    // Before this stands the whole command, with names that are new at each attempt.
    let last_words = error.rsplit_once("exit status ").and_then(|(_, rest)| rest.split_once(": "));
    let last_words = last_words.map_or(error, |(_, words)| words);
    let last_words = last_words.split(" Try `").next().unwrap_or_default();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| last_words.contains(phrase));
    let quoted = |after: &str| last_words.split_once(after)?.1.split(['\'', '"']).next();
    let missing_chain = quoted("Chain '").filter(|_| says(&["does not exist"])).or_else(|| quoted("load target `"));
    let missing_program = quoted("exec: \"").filter(|_| says(&["not found"]));
    let is_module = |name: &&str| ["DNAT", "MARK", "MASQUERADE"].contains(name);
    if let Some(program) = missing_program {
        let advice = format!("Install {program} on {node}, in a folder on the container runtime's PATH.");
        (format!("portmap needs the program {program}, which the node lacks"), say(advice))
    } else if let Some(chain) = missing_chain.filter(|it| !it.starts_with("CNI-") && !is_module(it)) {
        let advice = format!(
            "Take externalSetMarkChain out of portmap's entry in the CNI configuration of {node}, and out of the \
             ConfigMap that it is copied from. portmap then makes a chain of its own."
        );
        let find = command(["grep", "-r", "externalSetMarkChain", "/etc/cni/net.d"]);
        (
            format!("portmap is set to use the chain {chain}, which does not exist"),
            say(advice).look_on_node(node, "Find the file", [find]),
        )
    } else if says(&["failed to find plugin"]) {
        let advice = format!("Copy portmap from the CNI plugins' release into the CNI folder of {node}.");
        (format!("portmap is not installed ({last_words})"), say(advice))
    } else if says(&["cannot open hostport"]) {
        let port = last_words.split("cannot open hostport ").nth(1).and_then(|rest| rest.split(' ').next());
        let port = port.unwrap_or_default();
        let advice = say("Stop the process that holds the port, or give the pod another hostPort. This names it:");
        (format!("CRI-O cannot bind port {port}"), advice.run(command(["portdrift", "ports", port])))
    } else if says(&["insmod", "kernel module", "No chain/target/match", "Couldn't load"]) {
        let modules = ["xt_addrtype", "xt_comment", "xt_mark", "xt_multiport", "xt_nat", "xt_MASQUERADE"];
        let table = [("ip6tables", "ip6table_nat"), ("iptables", "iptable_nat")].into_iter();
        let table = table.filter(|_| says(&["legacy", "insmod"])).find(|it| last_words.contains(it.0)).map(|it| it.1);
        let load = command(["modprobe", "-a"].into_iter().chain(table).chain(modules));
        (
            format!("the kernel seems to lack a netfilter module ({last_words})"),
            Remedy::default().on_node(machine, "Load the modules that portmap uses", [load]),
        )
    } else {
        let advice = format!("Fix this error on {node}, or take the hostPorts out of the pod: {last_words}");
        (last_words.to_owned(), say(advice))
    }
}
