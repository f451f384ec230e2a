//! `ProxyStale`: a node's Service rules do not do what the Services and endpoints in the API say. One for each node.

mod causes;
mod mismatch;
mod remedies;

use std::collections::BTreeSet;

use portdrift_model::{Proxy, Severity};

use self::causes::Compared;
pub(crate) use self::{mismatch::describe_mismatch, remedies::restart_proxy};
use crate::{
    coverage::unknown::{Checked, Subjects, Unknown},
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    node::{KUBE_PROXY, NodeView},
    rules::knowledge::{Knowledge, Mode},
    services::proxy_diff::{ProxyDiff, most_listed_groups},
};

const ASK_AGAIN: &str = "Only a fresh scan can tell: run `portdrift check` with the right to patch portreports";

pub(super) fn check(view: &NodeView<'_>, known: &Knowledge<'_>, out: &mut RuleOutput) -> Checked {
    let cluster = view.cluster;
    if !cluster.has_api {
        return Ok(());
    }
    let has_work = cluster.frontends.count() > 0 || view.proxy_mode_seen().is_some();
    let Some(proxy) = view.proxy().map_err(|gap| Unknown::listed_if(has_work, gap))? else { return Ok(()) };
    let compare = |rules| {
        let diff = ProxyDiff::of(cluster, view.node, (proxy, rules), view.proxy_read_at(), known.proxy_lag);
        Compared { rules, diff }
    };
    let mut all: Vec<_> = [&proxy.rules].into_iter().chain(&proxy.other_rules).map(compare).collect();
    // The rules that are nearest to the API come first.
    all.sort_by_key(|it| (!it.diff.is_clean(), it.diff.wrong.len() + it.diff.differing_groups.len()));
    out.coverage.groups_in_question = groups_to_list(view, known, &all);

    if let Some(candidate) = candidate(view, known, proxy, &all) {
        // The API does not date every change, so an old report alone proves nothing. Nor may it pass for healthy.
        if !known.can_scan {
            out.gap(view.gap(KUBE_PROXY, &format!("as last read, {}. {ASK_AGAIN}", candidate.finding.summary)));
        }
        // Only an answer can show that a restart has helped.
        out.coverage.wants_scan = true;
        out.present(candidate);
        return Ok(());
    }
    all.iter().try_for_each(|compared| note_unjudged(view, known, &compared.diff, out))
}

fn candidate(view: &NodeView<'_>, known: &Knowledge<'_>, proxy: &Proxy, all: &[Compared<'_>]) -> Option<Candidate> {
    let (nearest, others) = all.split_first()?;
    let (rules, diff) = (nearest.rules, &nearest.diff);
    // A fault that stops connections says more than a rule that is only out of date.
    let is_harmless = |it| mismatch::harm(view, rules, it) < Severity::Critical;
    let is_outweighed = !rules.faults.is_empty() && diff.wrong.iter().all(is_harmless);
    if !diff.wrong.is_empty() && !is_outweighed {
        return causes::no_rules(view, rules, diff)
            .or_else(|| causes::wrong_name(view, proxy, rules, diff))
            .or_else(|| causes::stale(view, rules, &diff.wrong, !diff.differing_groups.is_empty()));
    }
    // A command has not seen what a Service was before, so it waits until that no longer matters.
    let unproven = || {
        let since = diff.unproven.iter().map(|it| it.known_since).min();
        let candidate = causes::stale(view, rules, &diff.unproven, false)?;
        Some(candidate.not_before(since).min_age(known.proxy_lag)).filter(|_| can_wait(known))
    };
    causes::broken(view, rules).or_else(|| causes::left_over(view, nearest, others.last()?)).or_else(unproven)
}

fn can_wait(known: &Knowledge<'_>) -> bool {
    known.mode == Mode::Command && known.can_scan
}

/// The groups that are known to be wrong stay listed, so that one fault is seen to last.
fn groups_to_list(view: &NodeView<'_>, known: &Knowledge<'_>, all: &[Compared<'_>]) -> Vec<u8> {
    let summed = || all.iter().filter(|it| !it.rules.digests.is_empty()).map(|it| &it.diff);
    let wrong = summed().flat_map(|diff| diff.wrong.iter().chain(&diff.unproven)).map(|it| it.frontend.group());
    let differing = summed().flat_map(|diff| &diff.differing_groups);
    let undecided = summed().filter(|_| can_wait(known)).flat_map(|diff| &diff.undecided_groups);
    let mut seen = BTreeSet::new();
    let groups = wrong.chain(differing.chain(undecided).copied()).filter(|group| seen.insert(*group));
    groups.take(most_listed_groups(view.cluster)).collect()
}

fn note_unjudged(view: &NodeView<'_>, known: &Knowledge<'_>, diff: &ProxyDiff<'_>, out: &mut RuleOutput) -> Checked {
    if !diff.differing_groups.is_empty() {
        out.coverage.wants_scan = true;
        let gap = view.gap(KUBE_PROXY, &format!("its Service rules may differ from the API's. {ASK_AGAIN}"));
        // The controller has its answer in a moment.
        return Err(Unknown::listed_if(known.mode != Mode::Watch, gap));
    }
    // In a large cluster the node's next reading may be minutes away.
    out.coverage.wants_scan |= diff.lags_since.is_some_and(|since| since + known.proxy_lag < view.now);
    let each: Vec<_> = diff.changing.iter().copied().chain(diff.unproven.iter().map(|it| it.frontend)).collect();
    let groups = [&diff.undecided_groups[..], &diff.lagging_groups].concat();
    if !each.is_empty() || !groups.is_empty() {
        let gap = view.gap(KUBE_PROXY, "a Service changed just before the node's rules were read, or since then");
        let changing = || Subjects::Frontends { each: each.clone(), groups: groups.clone() };
        out.on(changing, |_| Err(Unknown::passing(gap)));
    }
    Ok(())
}
