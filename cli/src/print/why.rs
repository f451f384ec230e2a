//! The conclusion about a pod, then the nodes in groups, so that a thousand fit on a screen.

use anstyle::{AnsiColor, Style};
use portdrift_audit::words::count;
use portdrift_model::why::{Group, Verdict, Why};

use super::{
    drift,
    page::{BOLD, DIM, Page},
};

const MOST_GROUPS: usize = 10;
const MOST_REASONS: usize = 8;
const MOST_KERNEL_LINES: usize = 6;

pub fn render(why: &Why, page: &mut Page) {
    let style = style_of(why.verdict);
    page.styled(style, &why.conclusion).line("");
    why.advice.iter().for_each(|advice| page.line(format!("  {advice}")));
    section(page, "The kubelet says", why.kubelet.iter().cloned());
    section(page, "Its Events say", why.events.iter().cloned());
    if !why.findings.is_empty() {
        page.line("");
        drift::render_findings(&why.findings, &[], page);
    }
    // What follows the first sentence is about preemption.
    section(
        page,
        "The scheduler says",
        why.scheduler_message.iter().filter_map(|message| message.split(". ").next()).map(str::to_owned),
    );
    section(page, "Probe", why.probe.iter().cloned());

    // Where it fits is never cut off.
    let (fitting, refused): (Vec<_>, Vec<_>) = why.groups.iter().partition(|group| group.reasons.is_empty());
    fitting.iter().chain(refused.iter().take(MOST_GROUPS)).for_each(|group| render_group(group, page));
    let rest: usize = refused.iter().skip(MOST_GROUPS).map(|group| group.count).sum();
    if rest > 0 {
        page.line("");
        page.line(format!("-o json has the reasons for {}.", count(rest, "more node")));
    }

    // What the scheduler cannot see matters most where it would place the pod.
    let mut scanned: Vec<_> = why.nodes.iter().filter(|node| !node.kernel.is_empty()).collect();
    scanned.sort_by_key(|node| !node.fits);
    let kernel = scanned.iter().flat_map(|node| node.kernel.iter().map(|line| format!("{}: {line}", node.node)));
    section(page, "On the pod's ports, in the kernel", kernel.take(MOST_KERNEL_LINES));
    section(page, "Not checked", why.not_checked.iter().cloned());
    page.line("");
}

pub(super) fn style_of(verdict: Verdict) -> Style {
    let blames_scheduler = matches!(verdict, Verdict::SchedulerWrong | Verdict::SchedulerDown);
    if blames_scheduler { AnsiColor::Red.on_default().bold() } else { BOLD }
}

fn section(page: &mut Page, title: &str, lines: impl Iterator<Item = String>) {
    for (index, line) in lines.enumerate() {
        if index == 0 {
            page.line("");
            page.styled(BOLD, title).line("");
        }
        page.line(format!("  {line}"));
    }
}

fn render_group(group: &Group, page: &mut Page) {
    let verdict = if group.reasons.is_empty() { "Fits on" } else { "Does not fit on" };
    let more = if group.count > group.nodes.len() { ", ..." } else { "" };
    let example = group.nodes.first().filter(|_| group.count > 1 && !group.reasons.is_empty());
    page.line("");
    page.styled(BOLD, format!("{verdict} {}:", count(group.count, "node")))
        .styled(Style::new(), format!(" {}{more}", group.nodes.join(", ")))
        .styled(DIM, example.map(|node| format!(" (the details are from {node})")).unwrap_or_default())
        .line("");
    for reason in group.reasons.iter().take(MOST_REASONS) {
        page.styled(DIM, format!("  {:<19}", reason.filter.to_string())).line(&reason.detail);
    }
}
