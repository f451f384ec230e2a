//! The model cluster: pods that come and go, a scheduler that retries, and the faults that are planted.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use portdrift_model::Kind;
use serde_json::{Value, json};

use super::nodes::{Machine, TROUBLES, Trouble, address};
use crate::{objects::*, server::Server};

const NODES: [&str; 3] = ["n1", "n2", "n3"];
const MOST_PODS: usize = 12;

/// A fault, by the kind and port of the finding that is right for it.
pub type Fault = (Kind, u16);

/// What happens to the pod of a port at a later second.
#[derive(Clone, Copy, Debug)]
enum Later {
    Bind,
    Start,
    Run,
    Stop,
    Vanish,
}

struct Pod {
    node: &'static str,
    object: Value,
    /// It runs, and nothing is planned or planted for it.
    is_idle: bool,
}

pub struct Model {
    rng: Rng,
    machines: BTreeMap<&'static str, Machine>,
    /// What each agent last wrote, and when.
    written: BTreeMap<&'static str, (Machine, i64)>,
    pods: BTreeMap<u16, Pod>,
    plans: Vec<(i64, u16, Later)>,
    pub faults: BTreeSet<Fault>,
    next_port: u16,
}

impl Model {
    pub fn new(rng: Rng, server: &mut Server) -> Self {
        server.put(agents_for(json!({})));
        for name in NODES {
            server.put(node(name));
            server.put(agent().with(json!({"metadata": {"name": name, "uid": name}, "spec": {"nodeName": name}})));
            server.report_now(Machine::default().report(name));
        }
        let machines = NODES.map(|name| (name, Machine::default())).into();
        let written = NODES.map(|name| (name, (Machine::default(), NOW))).into();
        Self {
            rng,
            machines,
            written,
            pods: BTreeMap::new(),
            plans: Vec::new(),
            faults: BTreeSet::new(),
            next_port: 1000,
        }
    }

    pub fn hangs(&self, node: &str) -> bool {
        self.machines[node].trouble == Some(Trouble::Hangs)
    }

    /// One second. In a calm, only what is planned goes on, and agents recover.
    pub fn advance(&mut self, server: &mut Server, now: i64, is_storm: bool) {
        let before = self.machines.clone();
        for (_, port, step) in self.plans.extract_if(.., |(due, ..)| *due <= now).collect::<Vec<_>>() {
            self.carry_out(server, port, step, now);
        }
        if is_storm {
            self.disturb(server, now);
        } else {
            self.machines.values_mut().for_each(|machine| machine.trouble = None);
        }
        for (&name, machine) in &self.machines {
            if *machine != before[name] {
                server.kernels.insert(name.to_owned(), machine.report(name));
            }
            let (written, at) = &self.written[name];
            if self.hangs(name) {
                server.silent.insert(name.to_owned());
            } else if server.silent.remove(name) || (now % 5 == 0 && (written != machine || now - at > 270)) {
                server.scan(name);
                self.written.insert(name, (machine.clone(), now));
            }
        }
    }

    fn disturb(&mut self, server: &mut Server, now: i64) {
        let node = NODES[self.rng.usize(..NODES.len())];
        let idle: Vec<_> = self.pods.iter().filter(|(_, pod)| pod.is_idle).map(|(port, _)| *port).collect();
        match (self.rng.usize(..200), self.rng.choice(idle)) {
            (0..30, _) if self.pods.len() < MOST_PODS => self.create(server, node, now),
            (30..45, Some(port)) => self.delete(server, port, now),
            (45..50, Some(port)) => self.plant(server, port),
            (50..53, _) => self.repair(server, now),
            (53..56, _) => self.machine(node).trouble = self.rng.choice(TROUBLES),
            (56..63, _) => self.machine(node).trouble = None,
            (63..70, _) => {
                server.put(crate::objects::node(node).with(json!({"metadata": {"labels": {"at": now.to_string()}}})))
            }
            _ => {}
        }
    }

    fn machine(&mut self, node: &str) -> &mut Machine {
        self.machines.get_mut(node).unwrap()
    }

    fn plan(&mut self, port: u16, step: Later, now: i64, longest: i64) {
        self.plans.push((now + self.rng.i64(1..=longest), port, step));
    }

    /// Some pods are refused because of a holder that has just gone. The scheduler retries, unless its cache is stale.
    fn create(&mut self, server: &mut Server, node: &'static str, now: i64) {
        let port = self.next_port;
        self.next_port += 1;
        let message =
            format!("0/3 nodes are available: 1 {NO_PORTS}, 2 node(s) didn't match Pod's node affinity/selector.");
        let placement = json!({"metadata": {"creationTimestamp": at(now)}, "spec": {"nodeSelector": {"kubernetes.io/hostname": node}}});
        self.pods.insert(
            port,
            Pod { node, object: refused(&format!("p{port}"), port, &message).with(placement), is_idle: false },
        );
        match self.rng.usize(..20) {
            0 => _ = self.faults.insert((Kind::SchedulerStalePorts, port)),
            1..6 => self.plan(port, Later::Bind, now, 10),
            _ => return self.carry_out(server, port, Later::Bind, now),
        }
        server.put(self.pods[&port].object.clone());
    }

    fn delete(&mut self, server: &mut Server, port: u16, now: i64) {
        self.pods.get_mut(&port).unwrap().is_idle = false;
        match self.rng.bool() {
            true => self.update(server, port, json!({"metadata": {"deletionTimestamp": at(now + 30)}})),
            false => server.delete(&self.pods[&port].object),
        }
        self.plan(port, Later::Stop, now, 25);
    }

    fn update(&mut self, server: &mut Server, port: u16, patch: Value) {
        let pod = self.pods.get_mut(&port).unwrap();
        pod.object = pod.object.take().with(patch);
        server.put(pod.object.clone());
    }

    fn carry_out(&mut self, server: &mut Server, port: u16, step: Later, now: i64) {
        let node = self.pods[&port].node;
        match step {
            Later::Bind => {
                self.update(server, port, json!({"spec": {"nodeName": node}, "status": {"conditions": []}}));
                self.plan(port, Later::Start, now, 4);
            }
            Later::Start => {
                self.machine(node).sandboxes.insert(port, format!("p{port}"));
                self.machine(node).rules.insert(port, format!("p{port}"));
                self.plan(port, Later::Run, now, 3);
            }
            Later::Run => {
                self.update(
                    server,
                    port,
                    readiness("True", now).with(json!({"status": {"phase": "Running", "podIP": address(port)}})),
                );
                self.pods.get_mut(&port).unwrap().is_idle = true;
            }
            Later::Stop => {
                self.machine(node).sandboxes.remove(&port);
                self.machine(node).rules.remove(&port);
                self.plan(port, Later::Vanish, now, 3);
            }
            Later::Vanish => server.delete(&self.pods.remove(&port).unwrap().object),
        }
    }

    fn plant(&mut self, server: &mut Server, port: u16) {
        let pod = self.pods.get_mut(&port).unwrap();
        pod.is_idle = false;
        let machine = self.machines.get_mut(pod.node).unwrap();
        let kinds = [Kind::MissingMapping, Kind::ListenerShadowed, Kind::LeakedMapping, Kind::OrphanSandbox];
        let kind = self.rng.choice(kinds).unwrap();
        match kind {
            Kind::MissingMapping => _ = machine.rules.remove(&port),
            Kind::ListenerShadowed => machine.daemons.push(port),
            Kind::LeakedMapping => _ = machine.sandboxes.remove(&port),
            _ => {}
        }
        if matches!(kind, Kind::LeakedMapping | Kind::OrphanSandbox) {
            server.delete(&pod.object);
        }
        self.faults.insert((kind, port));
    }

    fn repair(&mut self, server: &mut Server, now: i64) {
        let Some((kind, port)) = self.rng.choice(&self.faults).copied() else { return };
        self.faults.remove(&(kind, port));
        let node = self.pods[&port].node;
        match kind {
            Kind::SchedulerStalePorts => self.carry_out(server, port, Later::Bind, now),
            Kind::MissingMapping => self.carry_out(server, port, Later::Start, now),
            Kind::ListenerShadowed => {
                self.machine(node).daemons.retain(|daemon| *daemon != port);
                self.carry_out(server, port, Later::Run, now);
            }
            _ => self.carry_out(server, port, Later::Stop, now),
        }
    }
}
