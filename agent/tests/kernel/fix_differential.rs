//! Random firewalls: the printed fix, run as printed, must open its port and change nothing else.
//!
//! `PORTDRIFT_SEED` picks other arrangements, and `PORTDRIFT_FIXES` how many.

use std::collections::BTreeMap;

use fastrand::Rng;
use portdrift_model::trace::TraceVerdict;

use crate::{
    node::feed,
    random_blocks::Arrangement,
    site::{Client, Destination, Site, changes, has_command},
};

/// Gives what came of it, for the tally.
fn try_one(site: &mut Site, random: &mut Rng) -> &'static str {
    let mut arrangement = Arrangement::new(random);
    let family = arrangement.family;
    arrangement.load();
    let mut blocked: Vec<_> =
        site.traces(family).into_iter().filter(|(_, it)| it.verdict == TraceVerdict::Blocked).collect();
    if blocked.is_empty() {
        return "nothing is blocked";
    }
    let (port, trace) = blocked.swap_remove(random.usize(..blocked.len()));
    let (remedy, fixed) = (trace.remedy, Destination::Node(port));
    if !has_command(&remedy) {
        assert!(remedy.contains("No command is given") || remedy.contains("on purpose"), "{remedy}");
        return "no command";
    }
    let is_late = random.u8(..5) == 0;
    if is_late {
        arrangement = arrangement.with_a_new_ban();
        arrangement.load();
    }

    let before = site.answers(family);
    let output = feed(if random.bool() { "dash -e" } else { "bash -e" }, &remedy);
    let after = site.answers(family);
    arrangement.without_blocks().load();
    let allowed = site.answers(family);

    let story = format!("{port}\n{remedy}\n{output}\n{arrangement:#?}");
    assert!(!before.contains(&(Client::Ordinary, fixed)), "it was not blocked: {story}");
    assert!(is_late || after.contains(&(Client::Ordinary, fixed)), "it stays closed: {story}");
    for change in changes(&before, &after) {
        assert_eq!(change.1, fixed, "another port changed: {story}");
        assert!(after.contains(&change) && allowed.contains(&change), "{change:?} got past its rule: {story}");
    }
    match output.contains("Nothing was done") {
        true => "too late, and did nothing",
        false if after.len() < before.len() + Client::ALL.len() => "opened, for the clients that may",
        false => "opened",
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_fix_opens_its_port_and_nothing_else() {
    let setting = |name, default: u64| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (seed, arrangements) = (setting("PORTDRIFT_SEED", 8080), setting("PORTDRIFT_FIXES", 60));
    let (mut site, mut tally) = (Site::new(), BTreeMap::<_, u64>::new());
    for seed in seed..seed + arrangements {
        println!("seed {seed}");
        *tally.entry(try_one(&mut site, &mut Rng::with_seed(seed))).or_default() += 1;
    }
    println!("{tally:?}");
    for outcome in ["opened", "opened, for the clients that may", "no command"] {
        assert!(tally.get(outcome).unwrap_or(&0) * 20 >= arrangements, "{tally:?}");
    }
}
