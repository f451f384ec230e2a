//! The pods that wait, by cause, each cause with the advice for its first pod.

use anstyle::AnsiColor;
use portdrift_audit::words::count;
use portdrift_model::why::{Verdict, WaitingPods};

use super::{
    page::{BOLD, DIM, Page},
    why,
};

const MOST_CAUSES: usize = 20;
const MOST_PODS: usize = 5;

pub fn render(waiting: &WaitingPods, page: &mut Page) {
    if let [only] = &waiting.causes[..]
        && let Some(example) = &only.example
    {
        page.styled(DIM, format!("{} of {}: {}", only.count, count(waiting.matched, "pod"), only.cause)).line("");
        why::render(example, page);
    } else {
        for cause in waiting.causes.iter().take(MOST_CAUSES) {
            let style =
                if cause.verdict == Verdict::SchedulerWrong { AnsiColor::Red.on_default().bold() } else { BOLD };
            page.styled(style, format!("{}: {}", count(cause.count, "pod"), cause.cause)).line("");
            let named: Vec<_> = cause.pods.iter().take(MOST_PODS).map(ToString::to_string).collect();
            let more = if cause.count > named.len() {
                format!(" and {} more", cause.count - named.len())
            } else {
                String::new()
            };
            page.styled(DIM, format!("  {}{more}", named.join(", "))).line("");
            if let Some(example) = &cause.example {
                [&example.conclusion]
                    .into_iter()
                    .chain(&example.kubelet)
                    .chain(&example.advice)
                    .for_each(|line| page.line(format!("  {line}")));
            }
            page.line("");
        }
    }
    waiting.not_checked.iter().for_each(|reason| page.line(format!("Not checked: {reason}")));
    let more = if waiting.causes.len() > MOST_CAUSES { "; -o json lists them all" } else { "" };
    let total = match (waiting.matched, waiting.waiting) {
        (0, _) => "No pod matches. A workload that cannot make its pods says why in `kubectl describe`.".to_owned(),
        (matched, 0) => format!("No pod waits, of {matched}."),
        (matched, number) => format!(
            "Waiting: {number} of {}, for {}{more}.",
            count(matched, "pod"),
            count(waiting.causes.len(), "cause")
        ),
    };
    page.styled(BOLD, total).line("");
}
