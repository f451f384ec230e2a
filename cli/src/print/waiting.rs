//! The workloads that lack pods, then the pods that wait, by cause. Each cause has the advice for its first pod.

use std::collections::BTreeSet;

use portdrift_audit::words::count;
use portdrift_model::why::{WaitingCause, WaitingPods};

use super::{
    page::{BOLD, DIM, Page},
    why,
};

const MOST_CAUSES: usize = 20;
const MOST_PODS: usize = 5;

pub fn render(waiting: &WaitingPods, page: &mut Page) {
    for shortfall in waiting.shortfalls.iter().take(MOST_CAUSES) {
        page.styled(BOLD, &shortfall.conclusion).line("");
        shortfall.advice.iter().for_each(|line| page.line(format!("  {line}")));
        page.line("");
    }
    let mut not_checked: Vec<_> = waiting.not_checked.iter().collect();
    if let [only] = &waiting.causes[..]
        && let Some(example) = &only.example
    {
        page.styled(DIM, format!("{} of {}: {}", only.count, count(waiting.matched, "pod"), only.cause)).line("");
        why::render(example, page);
    } else {
        waiting.causes.iter().take(MOST_CAUSES).for_each(|cause| render_cause(cause, page));
        // With no node to show, the notes say which right would add them.
        let examples = waiting.causes.iter().flat_map(|cause| &cause.example);
        let notes = examples.filter(|example| example.groups.is_empty()).flat_map(|example| &example.not_checked);
        not_checked.extend(notes.collect::<BTreeSet<_>>());
    }
    not_checked.iter().for_each(|reason| page.line(format!("Not checked: {reason}")));
    page.styled(BOLD, total(waiting)).line("");
}

fn render_cause(cause: &WaitingCause, page: &mut Page) {
    page.styled(why::style_of(cause.verdict), format!("{}: {}", count(cause.count, "pod"), cause.cause)).line("");
    let named: Vec<_> = cause.pods.iter().take(MOST_PODS).map(ToString::to_string).collect();
    let more =
        if cause.count > named.len() { format!(" and {} more", cause.count - named.len()) } else { String::new() };
    page.styled(DIM, format!("  {}{more}", named.join(", "))).line("");
    if let Some(example) = &cause.example {
        let lines = [&example.conclusion].into_iter().chain(&example.events).chain(&example.advice);
        lines.for_each(|line| page.line(format!("  {line}")));
    }
    page.line("");
}

fn total(waiting: &WaitingPods) -> String {
    // A workload that has finished or is scaled to 0 is explained too, and lacks nothing.
    let lacking = waiting.shortfalls.iter().filter(|shortfall| shortfall.wanted > 0).count();
    let of_workloads = (lacking > 0).then(|| format!("Workloads that lack pods: {lacking}."));
    let of_pods = match (waiting.matched, waiting.waiting) {
        (_, 0) if of_workloads.is_some() => None,
        (0, _) if !waiting.shortfalls.is_empty() => Some("No pod waits.".to_owned()),
        (0, _) => Some("No pod matches.".to_owned()),
        (matched, 0) => Some(format!("No pod waits: {} checked.", count(matched, "pod"))),
        (matched, number) => Some(format!(
            "Waiting: {number} of {}, for {}.",
            count(matched, "pod"),
            count(waiting.causes.len(), "cause")
        )),
    };
    let is_cut = waiting.causes.len().max(waiting.shortfalls.len()) > MOST_CAUSES;
    let more = is_cut.then(|| "-o json lists them all.".to_owned());
    [of_workloads, of_pods, more].into_iter().flatten().collect::<Vec<_>>().join(" ")
}
