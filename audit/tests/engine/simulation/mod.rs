//! A seeded simulation: a model cluster with churn and planted faults, seen through an unreliable watch and agents.
//!
//! `PORTDRIFT_SEED` picks the first seed, and `PORTDRIFT_SEEDS` how many run. `tests/mutants` shows that it can fail.

mod model;
mod nodes;
mod oracle;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;

use self::{model::Model, oracle::Oracle};
use crate::rig::Rig;

const STORM_SECONDS: usize = 900;
/// Longer than the slowest way of noticing a lost event, which is an agent's heartbeat.
const CALM_SECONDS: usize = 420;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn nothing_false_is_published_every_lasting_fault_is_and_none_resolves_early() {
    let (first, mut published) = (setting("PORTDRIFT_SEED", 1), 0);
    for seed in first..first + setting("PORTDRIFT_SEEDS", 3) {
        published += catch_unwind(AssertUnwindSafe(|| simulate(seed))).unwrap_or_else(|panic| {
            eprintln!("repeat with: PORTDRIFT_SEED={seed} PORTDRIFT_SEEDS=1 cargo test -p portdrift-audit simulation");
            resume_unwind(panic)
        });
    }
    assert!(published > 0, "the simulation planted nothing");
    println!("{published} findings were published");
}

fn simulate(seed: u64) -> usize {
    let (mut rng, mut rig, mut oracle) = (Rng::with_seed(seed), Rig::watching([]), Oracle::default());
    let mut model = Model::new(rng.fork(), &mut rig.server);
    rig.relist();
    rig.is_watching = false;
    let mut stalled = 0;
    for second in 0..STORM_SECONDS + CALM_SECONDS {
        let is_storm = second < STORM_SECONDS;
        model.advance(&mut rig.server, rig.second, is_storm);
        match rng.usize(..400) {
            _ if !is_storm => {}
            0 | 1 => rig.restart(),
            2 | 3 => rig.relist(),
            4..8 => stalled = rng.usize(1..70),
            _ => {}
        }
        stalled = stalled.saturating_sub(1);
        while let Some(event) = (stalled == 0).then(|| rig.server.events.pop_front()).flatten() {
            // Nothing but a relist can make up for a waiting pod that was never seen.
            if !is_storm || event.object["spec"]["nodeName"] == "" || rng.usize(..8) > 0 {
                rig.deliver(event);
            }
        }
        rig.step();
        oracle.check(&model, &rig);
    }
    oracle.check_at_rest(&model, &rig)
}
