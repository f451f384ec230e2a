//! Turns the ways that a traced connection can end into legs: one for each target, with its steps.

use std::{collections::BTreeSet, net::SocketAddr};

use portdrift_model::{Extent, Leg, Step};

use super::{
    blocks::Describer,
    outcomes::{End, Ending, Outcomes, Way},
    question::Question,
};

/// Where the connection is sent. A way that is stopped before NAT has no target, so it counts only if none has one.
pub fn targets(outcomes: &Outcomes) -> BTreeSet<SocketAddr> {
    let any_has_one = outcomes.ends.iter().any(has_target);
    outcomes.ends.iter().filter(|end| has_target(end) == any_has_one).map(|(way, _)| way.target()).collect()
}

fn has_target((way, ending): &End) -> bool {
    let packet = way.packet.innermost();
    matches!(ending, Ending::Arrived) || packet.target() != packet.original || packet.server_link.is_some()
}

pub fn of(outcomes: &Outcomes, question: Question<'_>, describer: &mut Describer<'_>) -> Vec<Leg> {
    let mut legs = Vec::new();
    for target in targets(outcomes) {
        let ends: Vec<_> = outcomes.ends.iter().filter(|end| end.0.target() == target || !has_target(end)).collect();
        let verdict = outcomes.verdict_among(&ends);
        let mut ways = distinct_arrivals(&ends);
        // With no way that arrives, the steps are those of the way that is stopped.
        ways.extend(verdict.as_ref().map(|verdict| verdict.way).filter(|_| ways.is_empty()));
        let stop = verdict.map(|verdict| (verdict.position, describer.block(verdict)));
        for way in ways {
            let mut steps = way.steps().to_vec();
            if let Some((position, block)) = stop.clone() {
                let position = if block.extent == Extent::Everyone { steps.len() } else { position.min(steps.len()) };
                steps.insert(position, Step::Stop(block));
            }
            let (pod_mtus, bottleneck) = (way.pod_mtus.clone(), way.bottleneck.as_deref().cloned());
            let (foreign_rule, depends_on) = (describer.foreign_translation(way), outcomes.doubt_of_target(way));
            let unmarked_by = describer.unmarking_rule(way);
            legs.push(Leg {
                foreign_rule,
                unmarked_by,
                depends_on,
                pod_mtus,
                bottleneck,
                ..question.leg(target, steps)
            });
        }
    }
    legs
}

/// One for each packet that the next node may get.
fn distinct_arrivals<'a>(ends: &[&'a End]) -> Vec<&'a Way> {
    let mut ways = Vec::<&Way>::new();
    for (way, ending) in ends {
        if matches!(ending, Ending::Arrived) && ways.iter().all(|known| known.onward != way.onward) {
            ways.push(way);
        }
    }
    ways
}
