//! One cause, one entry: sums up the findings that share a `group`.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use portdrift_cluster::WorkloadName;
use portdrift_model::{Finding, VictimFilter, drift::FindingGroup};

use crate::{
    findings::candidate::Reach,
    remedy::firewall::closed::{ClosedPorts, remedy_for},
    remedy::shell::statements,
    words::count,
};

/// A longer script helps nobody, and each finding has its own.
const MOST_REMEDIES: usize = 10;

/// A published finding, with what its document does not carry.
#[derive(Clone, Debug)]
pub struct Listed {
    /// As it is shown.
    pub finding: Finding,
    pub(crate) cause: Option<String>,
    pub(crate) reach: Reach,
    /// The workloads whose waiting pods show it.
    pub(crate) workloads: Vec<WorkloadName>,
    pub(crate) closed_ports: Option<Arc<ClosedPorts>>,
}

impl Listed {
    /// The finding as it is shown to someone who asks with `filter`.
    pub(crate) fn shown_for(&self, filter: &VictimFilter) -> Finding {
        let ignored_because = self.finding.ignored_for(filter).map(str::to_owned);
        Finding { ignored_because, remedy: self.remedy_for(filter), ..self.finding.clone() }.shortened(filter)
    }

    fn remedy_for(&self, filter: &VictimFilter) -> String {
        remedy_for(&self.finding, self.closed_ports.as_deref(), filter)
    }
}

/// The findings by group, in the order of each group's first.
pub(crate) fn by_group<'a>(findings: impl IntoIterator<Item = &'a Listed>) -> Vec<Vec<&'a Listed>> {
    let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
    for listed in findings {
        let place = *places.entry(&listed.finding.group).or_insert_with(|| {
            groups.push(Vec::new());
            groups.len() - 1
        });
        groups[place].push(listed);
    }
    groups
}

/// `None` for one finding that stands for nothing but itself.
pub(crate) fn summarise(members: &[&Listed], filter: &VictimFilter) -> Option<FindingGroup> {
    let first = members.first().filter(|it| members.len() > 1 || it.reach.pods > 1 || it.reach.nodes > 1)?;
    let findings = || members.iter().map(|listed| &listed.finding);
    let unnamed_pods: usize = members.iter().map(|listed| listed.reach.pods.saturating_sub(1)).sum();
    let pods = findings().filter_map(|it| it.pod.as_ref()).collect::<HashSet<_>>().len() + unnamed_pods;
    let named_nodes = findings().filter_map(|it| it.node.as_ref()).collect::<HashSet<_>>().len();
    let nodes = members.iter().map(|listed| listed.reach.nodes).fold(named_nodes, usize::max);
    let counts = [(members.len(), "finding"), (pods, "pod"), (nodes, "node")].into_iter();
    let counts: Vec<_> = counts.filter(|(number, _)| *number > 1).map(|(number, noun)| count(number, noun)).collect();
    let cause = first.cause.as_ref().filter(|_| members.len() > 1).unwrap_or(&first.finding.summary);
    let remedies: Vec<_> = members.iter().map(|listed| listed.remedy_for(filter)).collect();
    Some(FindingGroup {
        id: first.finding.group.clone(),
        summary: format!("{cause} ({})", counts.join(", ")),
        findings: members.len(),
        pods,
        nodes,
        remedy: merge_remedies(remedies.iter().map(String::as_str)),
    })
}

/// Says once what the scripts start and end with. The statements between stay together, as they may name a node.
fn merge_remedies<'a>(remedies: impl Iterator<Item = &'a str>) -> String {
    let mut seen = HashSet::new();
    let mut distinct = remedies.filter(|remedy| seen.insert(*remedy));
    let scripts: Vec<Vec<_>> = distinct.by_ref().take(MOST_REMEDIES).map(statements).collect();
    let Some(first) = scripts.first() else { return String::new() };
    let shortest = scripts.iter().map(Vec::len).min().unwrap_or(0);
    let head = (0..shortest).take_while(|&at| scripts.iter().all(|script| script[at] == first[at])).count();
    let is_shared_advice = |back: &usize| {
        let line = first[first.len() - back];
        line.starts_with('#') && scripts.iter().all(|script| script[script.len() - back] == line)
    };
    let tail = (1..=shortest - head).take_while(is_shared_advice).count();
    let own = scripts.iter().flat_map(|script| &script[head..script.len() - tail]);
    let mut lines: Vec<_> = first[..head].iter().chain(own).chain(&first[first.len() - tail..]).copied().collect();
    let more = format!("# Do the same for {} more. Each finding has its own remedy.", distinct.count());
    lines.extend((seen.len() > MOST_REMEDIES).then_some(more.as_str()));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::merge_remedies;

    #[test]
    fn a_command_that_is_the_same_on_two_nodes_stays_under_each() {
        let merged = merge_remedies(["# why\n# on n1:\nstop\n# end", "# why\n# on n2:\nstop\n# end"].into_iter());
        assert_eq!(merged, "# why\n# on n1:\nstop\n# on n2:\nstop\n# end");
    }

    #[test]
    fn a_long_script_is_cut_and_says_so() {
        let remedies: Vec<_> = (0..25).map(|pod| format!("# why\ndelete {pod}")).collect();
        let merged = merge_remedies(remedies.iter().map(String::as_str));
        assert!(merged.lines().count() == 12 && merged.contains("the same for 15 more"), "{merged}");
    }
}
