//! One machine's listeners, mappings and sources.

use std::net::{IpAddr, SocketAddr};

use portdrift_audit::{reachable_on_machine, words::short_id};
use portdrift_model::{Mapping, Origin, Port, Process, Scan, SourceState, ports::Reachable};

use super::page::{BOLD, Page};

pub fn render(scan: &Scan, page: &mut Page) {
    page.styled(BOLD, "Listeners").line("");
    let listeners = scan.listeners.iter().map(|socket| {
        let address = if socket.dual_stack { "*".to_owned() } else { socket.address.to_string() };
        let process = socket.process.as_ref();
        [
            vec![socket.port.to_string()],
            vec![socket.device.as_ref().map_or_else(|| address.clone(), |device| format!("{address}%{device}"))],
            vec![socket.state.to_string()],
            vec![
                process
                    .map_or_else(|| "unknown".to_owned(), |process| format!("{} (pid {})", process.name, process.pid)),
            ],
            process.and_then(|process| home(scan, process)).into_iter().collect(),
            reach(scan, if socket.dual_stack { [0; 4].into() } else { socket.address }, socket.port),
        ]
    });
    page.table(["PORT", "ADDRESS", "STATE", "PROCESS", "BELONGS TO", "REACHABLE"], listeners);

    page.line("");
    page.styled(BOLD, "Mappings").line("");
    let mappings = scan.mappings.iter().map(|mapping| {
        let is_open = reachable_on_machine(scan, mapping.address, mapping.port).0 != Reachable::No;
        let reached = [mapping.prerouting.filter(|_| is_open).map(|_| "outside"), mapping.output.map(|_| "node")]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>();
        [
            vec![mapping.port.to_string()],
            vec![mapping.address.to_string()],
            mapping.target.iter().map(SocketAddr::to_string).collect(),
            vec![purpose(scan, mapping)],
            vec![if reached.is_empty() { "nowhere".to_owned() } else { reached.join(", ") }],
            vec![format!("{} {}", mapping.datapath, mapping.location)],
            reach(scan, mapping.address, mapping.port),
        ]
    });
    page.table(["PORT", "ADDRESS", "TARGET", "FOR", "REACHED FROM", "RULE", "REACHABLE"], mappings);
    for rule in &scan.undecoded {
        page.line(format!("Not understood, in {}: {}", rule.datapath, rule.detail));
    }

    page.line("");
    page.styled(BOLD, "Sources").line("");
    let sources = scan.sources.iter().map(|source| {
        [vec![source.name.to_string()], vec![source.state.to_string()], source.reason.iter().cloned().collect()]
    });
    let unread = scan.paths.unread.clone();
    let state = if unread.is_some() { SourceState::Failed } else { SourceState::Ok };
    let firewall = [vec!["firewall".to_owned()], vec![state.to_string()], unread.into_iter().collect()];
    page.table(["SOURCE", "STATE", "REASON"], sources.chain([firewall]));
}

fn reach(scan: &Scan, address: IpAddr, port: Port) -> Vec<String> {
    let (state, obstacle) = reachable_on_machine(scan, address, port);
    [state.to_string()].into_iter().chain(obstacle).collect()
}

fn home(scan: &Scan, process: &Process) -> Option<String> {
    let sandbox = scan.sandboxes.iter().find(|sandbox| process.pod_uid.as_deref() == Some(&*sandbox.uid));
    (sandbox.map(|sandbox| format!("pod {}/{}", sandbox.namespace, sandbox.name)))
        .or_else(|| process.pod_uid.as_ref().map(|uid| format!("pod {uid}")))
        .or_else(|| process.container_id.as_deref().map(|id| format!("container {}", short_id(id))))
        .or_else(|| process.unit.clone())
}

fn purpose(scan: &Scan, mapping: &Mapping) -> String {
    let of = |what: &str, service: &Option<String>| {
        service.as_ref().map_or_else(|| what.to_owned(), |name| format!("{what} of {name}"))
    };
    match &mapping.origin {
        Origin::HostPort(hint) => {
            let sandbox = scan.sandboxes.iter().find(|sandbox| hint.sandbox.as_ref() == Some(&sandbox.id));
            let pod =
                sandbox.map(|sandbox| format!("{}/{}", sandbox.namespace, sandbox.name)).or_else(|| hint.pod.clone());
            of("hostPort", &pod.or_else(|| hint.sandbox.as_deref().map(|id| format!("sandbox {}", short_id(id)))))
        }
        Origin::NodePort { service } => of("NodePort", service),
        Origin::ExternalIp { service } => of("external IP", service),
        Origin::Other { name } => name.clone(),
    }
}
