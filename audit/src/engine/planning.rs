//! Gathers what is wanted after a step, and turns what the queue serves into actions.

use jiff::Timestamp;
use portdrift_cluster::Cluster;

use super::{Action, Answer, Engine, Mode, Reply, Task, confirmation::NextStep, requests::Requests, routine};
use crate::{output::gap, probe::ProbePlan, scope::Scope};

impl Engine {
    pub(super) fn plan(&mut self, cluster: &Cluster, is_new_second: bool, now: Timestamp) -> Vec<Action> {
        let (mode, mut requests) = (self.settings.mode, Requests::default());
        let confirmer = self.confirmer(cluster, now);
        for entry in self.tracker.candidates() {
            if let NextStep::Ask(tasks) = confirmer.next_step(entry) {
                tasks.into_iter().for_each(|task| requests.urgent(task, entry.candidate.finding.severity));
            }
        }
        let failures = self.queue.failures(&requests).map(|(task, reason)| {
            let node = if let Task::Scan(node) = task { Some(node.as_str()) } else { None };
            gap(node, "api", &format!("a mismatch cannot be confirmed: {reason}"))
        });
        let failures = failures.collect();
        self.tracker.changed |= std::mem::replace(&mut self.failures, failures) != self.failures;

        routine::for_answers(&self.queue, mode, now, &mut requests);
        if mode == Mode::Command {
            self.first_look.request(&self.queue, now, &mut requests);
        }
        if is_new_second {
            routine::for_entries(&self.tracker, mode, now, &mut requests);
            if mode == Mode::Watch {
                routine::for_rules(&self.turns, &self.tracker, cluster, now, &mut requests);
            }
            if self.may_probe {
                routine::for_probes(&self.tracker, now, &mut requests);
            }
        }
        let tasks = self.queue.serve(&requests, mode, now);
        tasks.into_iter().filter_map(|task| self.action(cluster, task, now)).collect()
    }

    fn action(&mut self, cluster: &Cluster, task: Task, now: Timestamp) -> Option<Action> {
        match task {
            Task::Reread(query) => Some(Action::Reread(query)),
            Task::Scan(node) => {
                let scope = Scope::Node(node.clone());
                let mut ports = self
                    .turns
                    .last_audits
                    .get(&scope)
                    .map(|it| it.coverage.ports_in_question.clone())
                    .unwrap_or_default();
                // The ports of its findings must survive if the report is cut.
                if cluster.scan(&node).is_some_and(|scan| scan.truncated) {
                    let entries = self
                        .tracker
                        .by_scope
                        .get(&scope)
                        .into_iter()
                        .flatten()
                        .filter_map(|id| self.tracker.entries.get(id));
                    ports.extend(entries.filter_map(|entry| Some(entry.candidate.finding.port.as_ref()?.port())));
                }
                Some(Action::Scan { node, ports })
            }
            Task::Probe(ref workload) => {
                let ids = self.tracker.by_scope.get(&Scope::Workload(workload.clone())).into_iter().flatten();
                let mut pods = ids.filter_map(|id| self.tracker.entries.get(id)?.candidate.finding.pod.as_ref());
                let pod = pods.find_map(|pod| cluster.pods.find_unbound(pod).filter(|pod| *pod.workload == *workload));
                if pod.is_none() {
                    self.queue.record(&Answer { task: task.clone(), reply: Reply::Done }, now);
                }
                pod.map(|pod| Action::Probe(Box::new(ProbePlan::of(cluster, pod))))
            }
        }
    }
}
