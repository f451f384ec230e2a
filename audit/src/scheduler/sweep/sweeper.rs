//! What to probe next: the known ghosts, then the ports that were freed lately, then all.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::Cluster;
use portdrift_model::{Port, Protocol};

use super::{Batch, GhostPort, Ghosts, SECOND_LOOK, SweepPlan, SweepResult, ghosts::MOST_GHOSTS, plan::Holders};

const PROTOCOLS: [Protocol; 3] = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp];
const ALL_PORTS: usize = PROTOCOLS.len() * u16::MAX as usize;
/// From the end of one full sweep to the start of the next.
const FULL_PAUSE: SignedDuration = SignedDuration::from_mins(30);
/// A restart of the scheduler ends a finding within this time.
const RECHECK: SignedDuration = SignedDuration::from_secs(30);
/// A freed port waits this long, for the scheduler to hear of it and for others to share its probe.
const FREED_WAIT: SignedDuration = SignedDuration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    /// The ports that were freed up to this time are probed.
    freed: Timestamp,
    /// How many ports the full sweep has covered.
    swept: usize,
    next_full_sweep: Timestamp,
}

/// Plans one round at a time. A round that fails is planned again.
#[derive(Debug, Default)]
pub struct Sweeper {
    done: Progress,
    /// The round under way: where it ends, and the known ghosts that it asks about.
    planned: (Progress, Vec<(String, Port)>),
    is_once: bool,
}

impl Sweeper {
    /// For a command, which sweeps all ports at once, and looks at each ghost twice.
    pub fn once() -> Self {
        Self { is_once: true, ..Self::default() }
    }

    /// For a controller. It leaves the scheduler alone while a cluster or a new leader gets going.
    pub fn starting(now: Timestamp) -> Self {
        let done = Progress { next_full_sweep: now + SignedDuration::from_mins(2), ..Progress::default() };
        Self { done, ..Self::default() }
    }

    /// Whether a full sweep has ended.
    pub fn has_swept(&self) -> bool {
        self.done.next_full_sweep > Timestamp::UNIX_EPOCH
    }

    /// Whether there is anything to probe.
    pub fn is_due(&self, cluster: &Cluster, ghosts: &Ghosts, now: Timestamp) -> bool {
        let oldest_freed = cluster.scheduler_trail.freed_after(self.done.freed).next();
        self.done.next_full_sweep <= now
            || ghosts.ports.iter().any(|ghost| self.is_ghost_due(ghost, now))
            || oldest_freed.is_some_and(|freed| now.duration_since(freed.at) >= FREED_WAIT)
    }

    fn is_ghost_due(&self, ghost: &GhostPort, now: Timestamp) -> bool {
        let unseen = now.duration_since(ghost.last_seen);
        if ghost.is_confirmed() { !self.is_once && unseen >= RECHECK } else { unseen >= SECOND_LOOK }
    }

    /// `None` while nothing is due.
    pub fn plan(&mut self, cluster: &Cluster, ghosts: &Ghosts, now: Timestamp) -> Option<SweepPlan> {
        if !self.is_due(cluster, ghosts, now) {
            return None;
        }
        let (holders, mut end, mut plan) = (Holders::of(cluster), self.done, SweepPlan::default());
        let due = ghosts.ports.iter().filter(|ghost| self.is_ghost_due(ghost, now));
        let asked: Vec<_> = due.map(|ghost| (ghost.node.clone(), ghost.port)).collect();
        let existing = asked.iter().filter(|(node, _)| cluster.nodes.contains_key(node));
        plan.batches.extend(existing.map(|(node, port)| Batch { ports: vec![*port], nodes: vec![node.clone()] }));

        let freed = cluster.scheduler_trail.freed_after(end.freed);
        let freed: Vec<_> = freed.take_while(|it| now.duration_since(it.at) >= SECOND_LOOK).collect();
        let nodes: BTreeSet<_> =
            freed.iter().map(|it| &*it.node).filter(|it| cluster.nodes.contains_key(*it)).collect();
        let mut seen = BTreeSet::new();
        let firsts: Vec<_> = freed.iter().filter(|it| seen.insert(it.port)).collect();
        let taken = holders.deal(firsts.iter().map(|it| it.port), &Vec::from_iter(nodes), &mut plan);
        end.freed = match firsts.get(taken) {
            // More ports than fit may have been freed at one instant. The full sweep takes the rest of those.
            Some(next) => firsts[0].at.max(next.at - SignedDuration::from_nanos(1)),
            None => freed.last().map_or(end.freed, |last| last.at),
        };

        if end.next_full_sweep <= now {
            let all =
                PROTOCOLS.into_iter().flat_map(|protocol| (1..=u16::MAX).map(move |number| Port { number, protocol }));
            let nodes: Vec<_> = cluster.nodes.keys().map(String::as_str).collect();
            end.swept += holders.deal(all.skip(end.swept), &nodes, &mut plan);
            if end.swept == ALL_PORTS {
                (end.swept, end.next_full_sweep) = (0, now + FULL_PAUSE);
            }
        }
        plan.batches.retain(|batch| !batch.nodes.is_empty());
        self.planned = (end, asked);
        Some(plan)
    }

    /// Takes the result of the last plan. `cluster` has read the pods of the nodes in it since.
    pub fn record(&mut self, result: &SweepResult, ghosts: &mut Ghosts, cluster: &Cluster) {
        let (before, holders) = (ghosts.ports.clone(), Holders::of(cluster));
        let asked;
        (self.done, asked) = std::mem::take(&mut self.planned);
        let held: Vec<_> = result.held.iter().filter(|(node, port)| !holders.may_hold(node, *port)).collect();
        ghosts.ports.retain(|ghost| {
            let place = (ghost.node.clone(), ghost.port);
            !asked.contains(&place) || held.contains(&&place)
        });
        for (node, port) in held {
            let has_room = ghosts.ports.len() < MOST_GHOSTS;
            match ghosts.ports.iter_mut().find(|ghost| ghost.node == *node && ghost.port == *port) {
                Some(known) => known.last_seen = result.at,
                None if has_room => ghosts.ports.push(GhostPort {
                    node: node.clone(),
                    port: *port,
                    first_seen: result.at,
                    last_seen: result.at,
                }),
                None => {}
            }
        }
        if ghosts.ports != before || self.is_once {
            ghosts.at = result.at;
        }
    }
}
