//! `PortSquatted` for a port that is not declared: a hostNetwork pod crash-loops beside the port's holder.
//!
//! Nothing says which ports such a pod binds, and pods crash for many reasons. So something must point to the port,
//! and the finding stays suspected.

use std::{fmt::Display, net::IpAddr};

use portdrift_cluster::{CrashLoop, Pod};
use portdrift_model::{Family, Kind, Severity, Socket, SocketState, SourceName, View};

use super::{
    port_holder::stop_holder,
    rollout::{is_predecessor, stop_old_pods_first},
};
use crate::{
    coverage::reports::read_node,
    coverage::unknown::{Checked, Unknown},
    findings::candidate::{Candidate, Party},
    findings::output::RuleOutput,
    node::{NodeView, SocketOwner},
    remedy::{Remedy, command, say},
};

/// How many other nodes are tried for a healthy pod of the workload, however many there are.
const MOST_SIBLINGS: usize = 8;

/// A ready pod of the same workload, with its node.
type Sibling<'a> = (NodeView<'a>, &'a Pod);

/// What points to a port.
struct Clue {
    view: View,
    detail: String,
    other_node: Option<String>,
}

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    for pod in view.pods().filter(|pod| pod.deadline.is_none() && pod.crash_loops(view.now).next().is_some()) {
        let sockets = out.part_read(view.all_sockets());
        let sibling = sibling(view, pod);
        if view.is_truncated() {
            for &port in pod.crash_loops(view.now).flat_map(|it| it.probed.iter().map(|it| &it.0).chain(&it.taken)) {
                out.coverage.ports_in_question.insert(port);
                out.coverage.wants_scan |= view.leaves_out(port);
            }
        }
        let own: Vec<_> = sockets.iter().filter(|it| is_of(view, it, pod)).map(|it| it.port).collect();
        for socket in sockets.iter().filter(|it| !pod.declares(it.port) && !own.contains(&it.port)) {
            let subject: [&dyn Display; 3] = [&view.name(), &socket.port, &pod.workload];
            out.on_finding(&subject, |out| check_socket(view, pod, socket, sibling.as_ref(), out));
        }
    }
    Ok(())
}

/// Whether `socket` is seen to be that of `pod`.
fn is_of(view: &NodeView<'_>, socket: &Socket, pod: &Pod) -> bool {
    view.is_socket_of(socket, pod) == Ok(true)
}

fn sibling<'a>(view: &NodeView<'a>, pod: &Pod) -> Option<Sibling<'a>> {
    let cluster = view.cluster;
    let mut nodes = cluster.pods.nodes_with_ready_host_pod(&pod.workload).take(MOST_SIBLINGS);
    nodes.find_map(|name| {
        let other = read_node(cluster, cluster.nodes.get(name).filter(|_| name != view.name())?, view.now).ok()?;
        let is_healthy = |it: &&Pod| it.ready && it.is_serving() && it.crash_loops(view.now).next().is_none();
        let sibling = other.pods().filter(is_healthy).find(|it| it.workload == pod.workload)?;
        other.all_sockets().into_evidence().iter().any(|it| it.process.is_some()).then_some((other, sibling))
    })
}

fn check_socket<'a>(
    view: &NodeView<'a>,
    pod: &'a Pod,
    socket: &'a Socket,
    sibling: Option<&Sibling<'a>>,
    out: &mut RuleOutput,
) -> Checked {
    let port = socket.port;
    let owner = view.owner(socket);
    let holder = match owner {
        Ok(SocketOwner::Leaving) => return Ok(()),
        Ok(SocketOwner::Pod(holder)) if holder.is_leaving(view.now) => return Ok(()),
        Ok(SocketOwner::Pod(holder)) => Some(holder),
        Ok(SocketOwner::Other) | Err(_) => None,
    };
    let own_old_pod = holder.filter(|holder| holder.workload == pod.workload);
    let of_crash = |crash| [from_message(crash, socket), from_probe(pod, crash, socket, sibling)];
    let of_workload = match own_old_pod {
        Some(holder) => from_holder(view, holder, socket),
        None => sibling.and_then(|sibling| from_sibling(pod, socket, sibling)),
    };
    let clues: Vec<_> = pod.crash_loops(view.now).flat_map(of_crash).chain([of_workload]).flatten().collect();
    if clues.is_empty() {
        // A sibling that stops takes the clue with it, and repairs nothing here.
        let reason = format!("{pod} still crash-loops, and nothing shows any more whether it needs {port}");
        return Err(Unknown::unlisted(view.gap("api", &reason)));
    }
    if owner.is_err() {
        let reason = format!("{pod} crash-loops and seems to need {port}, whose holder could not be identified");
        return Err(view.gap(SourceName::Owners, &reason).into());
    }
    let process = socket.process.as_ref();
    let stop_time = process.and_then(|process| view.sandbox_of_process(process)).map(|it| view.stop_time(it));
    let name = process.map(|process| process.name.as_str());
    let summary =
        format!("{pod} crash-loops, probably because it cannot bind {port}: {} holds it", view.describe_owner(socket));
    let mut candidate =
        Candidate::new(Kind::PortSquatted, Severity::Critical, &[&view.name(), &port, &pod.workload], summary)
            .inferred()
            .group(format!("{} holds ports that {} needs", name.unwrap_or("a host process"), pod.workload))
            .node(view.name())
            .port(port, socket.address)
            .affected_pod(Some(pod))
            .caused_by(holder.map(Party::Pod))
            .min_age_from_first_sight(stop_time.unwrap_or_default())
            .process(name)
            .evidence(
                View::Api,
                format!("{pod} uses the host's network, keeps restarting, and does not declare {port}"),
            )
            .remedy(remedy(view, pod, socket, holder));
    for clue in clues {
        candidate.related_nodes.extend(clue.other_node);
        candidate = candidate.evidence(clue.view, clue.detail);
    }
    let kernel = format!("{}, and the pod has no socket there", view.describe_socket(socket));
    out.present(candidate.conflict(View::Kernel, kernel));
    Ok(())
}

fn from_message(crash: &CrashLoop, socket: &Socket) -> Option<Clue> {
    let detail = || format!("the container {} ended saying that port {} is taken", crash.container, socket.port.number);
    crash.taken.contains(&socket.port).then(|| Clue { view: View::Api, detail: detail(), other_node: None })
}

fn from_probe(pod: &Pod, crash: &CrashLoop, socket: &Socket, sibling: Option<&Sibling<'_>>) -> Option<Clue> {
    let is_on_node = |address: &IpAddr| address.is_loopback() || pod.addresses.contains(address);
    let mut addresses = crash.probed.iter().filter(|(port, _)| *port == socket.port).map(|(_, host)| *host);
    addresses
        .find(|host| host.or(pod.addresses.first().copied()).is_some_and(|it| is_on_node(&it) && socket.holds(it)))?;
    // A probe may be aimed at another program on purpose. A sibling then lives well beside that program.
    let lives_beside_it = sibling.is_some_and(|(other, sibling)| {
        let mut sockets = other.sockets_in_part(socket.port).into_evidence().iter().peekable();
        sockets.peek().is_some() && sockets.all(|it| !is_of(other, it, sibling) && other.owner(it).is_ok())
    });
    let detail = format!("the container {} is probed on {}", crash.container, socket.port);
    (!lives_beside_it).then_some(Clue { view: View::Api, detail, other_node: None })
}

/// A port that the kernel picked is another one at each start.
fn is_chosen(view: &NodeView<'_>, socket: &Socket) -> bool {
    socket.state == SocketState::Listening && !view.is_placeholder(socket) && view.is_ephemeral(socket) == Ok(false)
}

fn from_holder(view: &NodeView<'_>, holder: &Pod, socket: &Socket) -> Option<Clue> {
    let detail = || format!("the holder {holder} is another pod of {}", holder.workload);
    is_chosen(view, socket).then(|| Clue { view: View::Api, detail: detail(), other_node: None })
}

fn from_sibling(pod: &Pod, socket: &Socket, (other, sibling): &Sibling<'_>) -> Option<Clue> {
    let blocks = |theirs: &&Socket| {
        // A pod that binds its node's address there binds this node's address here.
        let here = pod.addresses.iter().find(|own| Family::of(**own) == Family::of(theirs.address));
        let address = here.copied().filter(|_| sibling.addresses.contains(&theirs.address)).unwrap_or(theirs.address);
        socket.holds(address) || theirs.dual_stack
    };
    let on_port = other.sockets_in_part(socket.port).into_evidence().iter();
    let theirs = on_port.filter(|it| is_of(other, it, sibling) && is_chosen(other, it)).find(blocks)?;
    let detail = format!("on {}, where the workload runs well, {}", other.name(), other.describe_socket(theirs));
    Some(Clue { view: View::Kernel, detail, other_node: Some(other.name().to_owned()) })
}

fn remedy<'a>(view: &NodeView<'a>, pod: &Pod, socket: &'a Socket, holder: Option<&Pod>) -> Remedy {
    let (port, workload) = (socket.port, &pod.workload);
    let entry = format!("{{containerPort: {}, protocol: {}}}", port.number, port.protocol);
    let declare =
        |whose: String| say(format!("Add {entry} to the ports of {whose}, so that the scheduler keeps them apart."));
    let rolls = matches!(workload.kind.as_str(), "Deployment" | "DaemonSet");
    match holder {
        Some(old) if rolls && is_predecessor(old, pod) => {
            say("The rollout waits for the new pod, which waits for the old pod's port. Let old pods stop first:")
                .run(stop_old_pods_first(workload))
                .say(format!("Then add {entry} to the ports of {workload}, so that the scheduler knows of it."))
        }
        Some(twin) if twin.workload == *workload => declare(workload.to_string()),
        Some(other) if other.declares(port) => declare(workload.to_string()),
        Some(other) => declare(format!("{workload} and of {}", other.workload)),
        None => {
            let logs = command(["kubectl", "-n", pod.namespace(), "logs", "--previous", &pod.name]);
            let advice = say(format!("First see that the port is the cause: {logs}"))
                .say("Give the pod another port or node, if the holder must stay.");
            match socket.process.as_ref().filter(|it| it.pid != 1).and_then(|it| stop_holder(view, socket, it)) {
                Some(repair) => repair.instead_of(advice, view.node),
                None => advice,
            }
        }
    }
}
