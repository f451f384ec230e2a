//! How to free a port that something outside Kubernetes holds, so that it stays free.
//!
//! Ending a process seldom does that: systemd starts it again, and a container's NAT rule outlives its proxy.

use portdrift_cluster::Node;
use portdrift_model::{Mapping, Origin, Port, Process, Socket};

use crate::{
    node::NodeView,
    remedy::shell::Guard,
    remedy::{Remedy, command},
};

/// How the names begin of programs and units that no remedy may stop.
const ESSENTIAL: &[&str] = &[
    "chrony",
    "cilium",
    "containerd",
    "cri-docker",
    "crio",
    "docker.",
    "dockerd",
    "etcd",
    "k0s",
    "k3s",
    "kube-apiserver",
    "kube-controller",
    "kube-ovn",
    "kube-proxy",
    "kube-router",
    "kube-scheduler",
    "kube-vip",
    "kubelet",
    "kubelite",
    "rke2",
    "snap.docker.",
    "snap.microk8s.",
    "sshd",
    "systemd",
];
/// Services that run other people's commands, which inherit the unit.
const LAUNCHERS: &[&str] = &[
    "amazon-ssm-agent",
    "atd",
    "cloud-final",
    "cron",
    "crond",
    "cronie",
    "getty",
    "google-guest-agent",
    "google-startup-scripts",
    "rc-local",
    "serial-getty",
    "snap.amazon-ssm-agent.amazon-ssm-agent",
    "ssh",
    "supervisor",
    "supervisord",
    "tailscaled",
    "user",
    "waagent",
    "walinuxagent",
];
/// Programs that forward a rootless container's ports. None says which container it serves.
const ROOTLESS_PROXIES: &[&str] = &["pasta", "rootlesskit", "rootlessport", "slirp4netns"];

/// Commands for a root shell on the node.
pub(super) struct Repair {
    purpose: String,
    lines: Vec<String>,
    /// Sees that the holder is still the same. Commands that only read have none.
    guard: Option<Guard>,
}

impl Repair {
    fn look(purpose: impl Into<String>, line: String) -> Self {
        Self { purpose: purpose.into(), lines: vec![line], guard: None }
    }

    /// Adds this to `remedy`, as the other choice.
    pub fn instead_of(self, remedy: Remedy, node: &Node) -> Remedy {
        let purpose = format!("Or {}", self.purpose);
        match self.guard {
            Some(guard) => remedy.on_node_unless(node, &purpose, [guard], self.lines),
            None => remedy.look_on_node(&node.name, &purpose, self.lines),
        }
    }
}

/// A process, and the socket that it is in the way with.
#[derive(Clone, Copy)]
struct Holder<'a> {
    process: &'a Process,
    socket: &'a Socket,
}

impl Holder<'_> {
    /// Runs `lines` only while it holds the socket. If that cannot be checked, it is only shown.
    fn change(self, purpose: impl Into<String>, lines: impl Into<Vec<String>>) -> Repair {
        match Guard::unless_holding(self.process, self.socket) {
            Some(guard) => Repair { purpose: purpose.into(), lines: lines.into(), guard: Some(guard) },
            None => Repair::look(
                "look at the process that holds the port, and stop it by hand",
                format!("ps -fp {}", self.process.pid),
            ),
        }
    }
}

/// `None` if the node needs the process.
pub(super) fn stop_holder(view: &NodeView<'_>, socket: &Socket, process: &Process) -> Option<Repair> {
    let (name, holder) = (process.name.as_str(), Holder { process, socket });
    let has_dockers_rule = || view.mappings_in_part(socket.port).into_evidence().iter().any(is_dockers);
    // Without its proxy, dockerd holds a published port itself.
    if name == "docker-proxy" || (name == "dockerd" && has_dockers_rule()) {
        return Some(stop_docker_publisher(view, socket.port, Some(holder).filter(|_| name == "docker-proxy")));
    }
    if is_essential(name) {
        return turn_off_resolver(socket);
    }
    let stop = |words: &[&str]| holder.change("stop the holder", [command(words)]);
    let kill = || stop(&["kill", &process.pid.to_string()]);
    Some(if process.pod_uid.is_some() {
        match (view.sandbox_of_process(process), &process.container_id) {
            (Some(sandbox), _) => stop(&["crictl", "stopp", &sandbox.id]),
            (None, Some(container)) => stop(&["crictl", "stop", container]),
            (None, None) => kill(),
        }
    } else if let Some(repair) = stop_container(holder).or_else(|| stop_unit(holder)) {
        repair
    } else if name == "conmon" || ROOTLESS_PROXIES.iter().any(|proxy| name.starts_with(proxy)) {
        find_container(process, socket.port)
    } else {
        kill()
    })
}

/// The engine whose container `mapping` publishes, and how to stop that container.
pub(super) fn stop_publisher(view: &NodeView<'_>, mapping: &Mapping) -> Option<(&'static str, Repair)> {
    let holder_named = |name: &str| {
        let sockets = view.sockets_in_part(mapping.port).into_evidence().iter().filter(|it| it.holds(mapping.address));
        let mut holders = sockets.filter_map(|socket| Some(Holder { process: socket.process.as_ref()?, socket }));
        holders.find(|holder| holder.process.name == name)
    };
    if is_dockers(mapping) {
        return Some(("Docker", stop_docker_publisher(view, mapping.port, holder_named("docker-proxy"))));
    }
    matches!(&mapping.origin, Origin::Other { name } if name == "Podman").then(|| {
        let repair = holder_named("conmon").and_then(|monitor| stop_container(monitor).or_else(|| stop_unit(monitor)));
        ("Podman", repair.unwrap_or_else(|| find_container(&Process::default(), mapping.port)))
    })
}

/// Has systemd-resolved close `socket`, if it is its own, and go on resolving.
pub(super) fn turn_off_resolver(socket: &Socket) -> Option<Repair> {
    let process = socket.process.as_ref().filter(|process| process.name == "systemd-resolve")?;
    let is_stub = socket.port.number == 53 && ["127.0.0.53", "127.0.0.54"].contains(&&*socket.address.to_string());
    let setting = match socket.port.number {
        _ if is_stub => "DNSStubListener",
        5353 => "MulticastDNS",
        5355 => "LLMNR",
        _ => return None,
    };
    let folder = "/etc/systemd/resolved.conf.d";
    let mut lines = vec![
        format!("mkdir -p {folder}"),
        format!(r"printf '[Resolve]\n{setting}=no\n' >{folder}/no-{}.conf", setting.to_lowercase()),
        "systemctl restart systemd-resolved".to_owned(),
    ];
    if is_stub {
        // The node would have no DNS if this file still named the stub.
        let relink = "ln -sf /run/systemd/resolve/resolv.conf /etc/resolv.conf";
        lines.push(format!("if grep -q '^nameserver 127.0.0.53' /etc/resolv.conf; then {relink}; fi"));
    }
    Some(Holder { process, socket }.change(format!("make systemd-resolved release the port, with {setting}=no"), lines))
}

fn is_essential(name: &str) -> bool {
    ESSENTIAL.iter().any(|essential| name.starts_with(essential))
}

/// A Swarm service's port belongs to no one container.
fn is_dockers(mapping: &Mapping) -> bool {
    matches!(&mapping.origin, Origin::Other { name } if name == "Docker") && !mapping.location.contains("INGRESS")
}

/// A proxy lives as long as its container. Without one, nothing shows later that the container is still the same.
fn stop_docker_publisher(view: &NodeView<'_>, port: Port, proxy: Option<Holder<'_>>) -> Repair {
    let filter = format!("--filter publish={port}").to_lowercase();
    let mappings = view.mappings_in_part(port).into_evidence();
    let rules = mappings.iter().filter(|mapping| is_dockers(mapping));
    let differ = |a: &Mapping, b: &Mapping| a.family() == b.family() && a.target != b.target;
    // Docker cannot filter by address, and a container on another one may do no harm.
    let is_alone = !rules.clone().any(|a| rules.clone().any(|b| differ(a, b)));
    match proxy.filter(|_| is_alone) {
        Some(proxy) => proxy
            .change("stop the Docker container that publishes it", [format!("docker stop $(docker ps -q {filter})")]),
        None => Repair::look(
            format!("list the containers that publish {port}, and `docker stop` the one on the pod's address"),
            format!("docker ps {filter}"),
        ),
    }
}

fn stop_container(holder: Holder<'_>) -> Option<Repair> {
    let process = holder.process;
    let engine = process.container_engine.as_deref().filter(|engine| ["docker", "podman"].contains(engine))?;
    let id = process.container_id.as_deref().filter(|id| id.chars().all(|c| c.is_ascii_hexdigit()))?;
    Some(holder.change("stop the holder's container", [as_its_user(process, &[engine, "stop", id])]))
}

fn find_container(process: &Process, port: Port) -> Repair {
    let engine = if process.name == "rootlesskit" { "docker" } else { "podman" };
    let purpose = format!("find the container that publishes {port}, and stop it in the same way with `{engine} stop`");
    Repair::look(purpose, as_its_user(process, &[engine, "ps"]))
}

/// A scope is left alone: it is usually a whole login session.
fn stop_unit(holder: Holder<'_>) -> Option<Repair> {
    let process = holder.process;
    let unit = process.unit.as_deref()?;
    let template = unit.strip_suffix(".service")?.split('@').next()?;
    // A process can name its own cgroup, and systemctl would take `*` for a pattern however it is quoted.
    let is_valid = !unit.starts_with('-') && unit.chars().all(|c| c.is_ascii_alphanumeric() || r":-_.@\".contains(c));
    if !is_valid || is_essential(unit) || LAUNCHERS.contains(&template) {
        return None;
    }
    let systemctl =
        as_its_user(process, if process.user_id.is_some() { &["systemctl", "--user"] } else { &["systemctl"] });
    let word = command([unit]);
    let stop = format!("{systemctl} stop {word} $({systemctl} show --value -p TriggeredBy {word})");
    Some(
        holder
            .change(format!("stop all of {unit} until the next boot, with any socket or timer that starts it"), [stop]),
    )
}

/// A user's units and containers are known only to that user. `systemctl -M` would need a session bus.
fn as_its_user(process: &Process, words: &[&str]) -> String {
    let prefix = process.user_id.map(|id| format!("runuser -u $(id -nu {id}) -- env XDG_RUNTIME_DIR=/run/user/{id} "));
    prefix.unwrap_or_default() + &command(words)
}
