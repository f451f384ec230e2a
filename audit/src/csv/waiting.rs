//! The list of `/why`.

use portdrift_model::why::WaitingPods;

use super::table::{Cell, Table, joined, number, optional, text};

/// One row for each cause, and one for each workload that lacks pods.
pub fn waiting_pods(waiting: &WaitingPods) -> Vec<u8> {
    let mut table = Table::new(["cause", "verdict", "count", "workloads", "pods", "note"]);
    for cause in &waiting.causes {
        let listed = cause.pods.len();
        table.add([
            text(&cause.cause),
            text(cause.verdict),
            number(Some(cause.count)),
            joined(&cause.workloads, " | "),
            joined(&cause.pods, " "),
            optional((listed < cause.count).then(|| format!("only the {listed} that have waited longest are named"))),
        ]);
    }
    for shortfall in &waiting.shortfalls {
        table.add([
            text(&shortfall.conclusion),
            Cell::default(),
            number(usize::try_from(shortfall.wanted.saturating_sub(shortfall.existing)).ok()),
            text(&shortfall.workload),
            Cell::default(),
            text("these pods do not exist"),
        ]);
    }
    for reason in &waiting.not_checked {
        table.add_note(None, format!("not checked: {reason}"));
    }
    table.add_unknown_names(&[], &waiting.unknown_namespaces);
    table.finish()
}
