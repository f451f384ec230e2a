//! Gathers what is wanted after a step, and turns what the queue serves into actions.

use jiff::Timestamp;
use portdrift_cluster::{Cluster, object::ObjectKind};

use super::{Action, Answer, Engine, Mode, Reply, Task, confirmation::NextStep, requests::Requests, routine};
use crate::{
    coverage::unknown::gap, rules::scope::Scope, scheduler::probe::ProbePlan, scheduler::sweep::Sweeper,
    services::proxy_diff,
};

impl Engine {
    pub(super) fn plan(&mut self, cluster: &Cluster, is_new_second: bool, now: Timestamp) -> Vec<Action> {
        let (mode, mut requests) = (self.settings.mode, Requests::default());
        let confirmer = self.confirmer(cluster, now);
        // One candidate gets all its answers before the next gets any, so that a flood gives its first findings soon.
        let mut candidates: Vec<_> = self.tracker.candidates().collect();
        candidates.sort_by_key(|entry| entry.due_at());
        for (turn, entry) in candidates.into_iter().enumerate() {
            if let NextStep::Ask(tasks) = confirmer.next_step(entry) {
                tasks.into_iter().for_each(|task| requests.urgent(task, entry.candidate.finding.severity, turn));
            }
        }
        let may_list_pods = cluster.missing(ObjectKind::Pod).is_none();
        if may_list_pods {
            requests.merge_pod_reads();
        }
        let failures = self.queue.failures(&requests).map(|(task, reason)| {
            let node = if let Task::Scan(node) = task { Some(node.as_str()) } else { None };
            gap(node, "api", &format!("a mismatch cannot be confirmed: {reason}"))
        });
        let sweep = self.queue.failure(&Task::Sweep).filter(|_| self.leads);
        let sweep = sweep.map(|reason| gap(None, "scheduler", &format!("its cache cannot be swept: {reason}")));
        let failures = failures.chain(sweep).collect();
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
            if self.leads {
                routine::for_turns(&self.turns, &self.queue, cluster, now, &mut requests);
            }
            if self.leads && self.settings.has_probes {
                routine::for_probes(&self.tracker, now, &mut requests);
                let sweeper = self.sweeper.get_or_insert_with(|| Sweeper::starting(now));
                if sweeper.is_due(cluster, &self.ghosts, now) && !cluster.scheduler_is_down(now) {
                    requests.routine(Task::Sweep, routine::SWEEP, 0);
                }
            }
        }
        if may_list_pods {
            requests.merge_pod_reads();
        }
        let tasks = self.queue.serve(&requests, mode, now);
        tasks.into_iter().filter_map(|task| self.action(cluster, task, now)).collect()
    }

    fn scan(&self, cluster: &Cluster, node: String, now: Timestamp) -> Action {
        let scope = Scope::Node(node.clone());
        let coverage = self.turns.last_audits.get(&scope).map(|last| &last.coverage);
        let (mut ports, mut listed_groups) =
            coverage.map(|it| (it.ports_in_question.clone(), it.groups_in_question.clone())).unwrap_or_default();
        let is_truncated = cluster.scan(&node).is_some_and(|scan| scan.truncated);
        for entry in
            self.tracker.by_scope.get(&scope).into_iter().flatten().filter_map(|id| self.tracker.entries.get(id))
        {
            let Some(port) = &entry.candidate.finding.port else { continue };
            // The ports of its findings must survive if the report is cut.
            ports.extend(is_truncated.then(|| port.port()));
            // Only a list shows that a frontend which keeps changing is right again.
            if let Some(group) = entry.candidate.proxy_group().filter(|group| !listed_groups.contains(group)) {
                listed_groups.insert(0, group);
            }
        }
        let proxy = proxy_diff::request(cluster, &node, listed_groups, now);
        let ranges =
            self.turns.ranges_in_question().find(|(asked, _)| **asked == node).map(|(_, ranges)| ranges.clone());
        Action::Scan { node, ports, proxy, ranges: ranges.unwrap_or_default() }
    }

    fn action(&mut self, cluster: &Cluster, task: Task, now: Timestamp) -> Option<Action> {
        match task {
            Task::Reread(query) => Some(Action::Reread(query)),
            Task::Scan(node) => Some(self.scan(cluster, node, now)),
            Task::Sweep => {
                let plan = self.sweeper.as_mut().and_then(|sweeper| sweeper.plan(cluster, &self.ghosts, now));
                Some(Action::Sweep(plan.unwrap_or_default()))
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
