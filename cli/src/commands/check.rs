//! `portdrift check`: one audit, looked at twice where that is possible.

use std::collections::BTreeSet;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use portdrift_agent::Scanner;
use portdrift_audit::{Cluster, Proof, Survey, worst_first};
use portdrift_controller::{Api, Query, Verdicts, inputs, rescan};
use portdrift_model::{Confidence, Finding, Severity};

use super::{from_api, from_file, looks::Subject};
use crate::{
    args::{Check, FailOn, Global},
    connect,
    files::{self, dump::Recording},
    print::{self, Progress},
};

struct Audit {
    cluster: Cluster,
    survey: Survey,
    findings: Vec<Finding>,
    at: Timestamp,
}

/// Prints the audit, and says whether it is clean enough for exit status 0.
pub async fn passes(global: &Global, args: Check) -> Result<bool> {
    let ignore = files::ignore_rules(args.judging.ignore_file.as_deref())?;
    let grace = args.judging.grace;
    let Audit { cluster, survey, mut findings, at } = match (&args.origin.from, args.node) {
        (Some(path), _) => recorded(from_file(path)?, grace),
        (None, node) => match (connect::configured(global).await?.map(Api::new), node) {
            (Some(api), None) => {
                let cluster = from_api(&api).await?;
                if cluster.has_reports() && rescan::is_allowed(&api).await? {
                    twice(Subject::Agents(api), cluster, grace).await?
                } else {
                    read_only(&api, cluster, grace).await?
                }
            }
            (api, node) => {
                let node = node
                    .map_or_else(|| nix::unistd::gethostname().map(|name| name.to_string_lossy().into_owned()), Ok)?;
                let mut machine = Subject::Machine { scanner: Box::new(Scanner::new(args.host.into())), node, api };
                let mut cluster = Cluster::new(Timestamp::now());
                machine.look(&mut cluster, &Survey::default(), &BTreeSet::new()).await?;
                twice(machine, cluster, grace).await?
            }
        },
    };
    findings
        .iter_mut()
        .for_each(|finding| finding.ignored_because = ignore.reason(&cluster, finding, Timestamp::now()));
    findings.sort_by_cached_key(worst_first);
    let verdicts = Verdicts {
        findings,
        resolved: Vec::new(),
        gaps: survey.gaps.into_iter().collect(),
        nodes: survey.nodes,
        audited: survey.audited,
    };
    let query = Query { namespaces: global.namespace.iter().cloned().collect(), ..Query::default() };
    print::document(
        global.output,
        &verdicts.document(&Query { ignored: args.show_ignored, ..query.clone() }, at),
        print::drift::render,
    )?;

    let fails = |finding: &Finding| match args.fail_on {
        FailOn::Warning => finding.severity >= Severity::Warning,
        FailOn::Critical => finding.severity >= Severity::Critical,
        FailOn::Never => false,
    };
    let drift = verdicts.document(&query, at);
    Ok(!drift.findings.iter().any(fails) && (drift.coverage.gaps.is_empty() || !args.require_coverage))
}

fn once(cluster: Cluster, grace: SignedDuration, at: Timestamp) -> Audit {
    let survey = Survey::of(&cluster, at);
    Audit { findings: survey.suspected(grace, at), cluster, survey, at }
}

fn recorded(Recording { cluster, at, fleeting }: Recording, grace: SignedDuration) -> Audit {
    let mut audit = once(cluster, grace, at);
    audit.findings.retain(|finding| !fleeting.contains(&finding.id));
    audit
}

/// A report is some seconds behind the API server, so what rests on one must still be there after a while.
async fn read_only(api: &Api, cluster: Cluster, grace: SignedDuration) -> Result<Audit> {
    let Audit { mut cluster, survey: first, findings, at } = once(cluster, grace, Timestamp::now());
    let rests_on_report =
        |finding: &Finding| first.suspicions.get(&finding.id).is_some_and(|it| it.proof == Proof::Scan);
    if !findings.iter().any(|finding| finding.severity > Severity::Info && rests_on_report(finding)) {
        return Ok(Audit { cluster, survey: first, findings, at });
    }
    wait_out(grace).await;
    inputs::reload(api, &mut cluster).await?;
    let mut second = once(cluster, grace, Timestamp::now());
    second.findings.retain(|finding| first.suspicions.contains_key(&finding.id));
    Ok(second)
}

async fn wait_out(grace: SignedDuration) {
    let _progress =
        Progress::start(&format!("Something looks wrong; waiting {grace:#} to rule out normal work (--grace)"));
    tokio::time::sleep(grace.unsigned_abs()).await;
}

/// Confirms what is still there after the grace period. A clean first look ends it at once.
async fn twice(mut subject: Subject, mut cluster: Cluster, grace: SignedDuration) -> Result<Audit> {
    let mut first = subject.survey(&cluster);
    if !first.wanted_scans.is_empty() {
        subject.look(&mut cluster, &first, &first.wanted_scans).await?;
        first = subject.survey(&cluster);
    }
    let seen = Timestamp::now();
    let matters = |suspicion: &portdrift_audit::Suspicion| {
        suspicion.finding.severity > Severity::Info && suspicion.is_due(seen, grace, seen + grace)
    };
    if !first.suspicions.values().any(matters) {
        return Ok(Audit { findings: first.suspected(grace, seen), cluster, survey: first, at: seen });
    }

    wait_out(grace).await;
    let scanned = first.suspicions.values().filter(|suspicion| suspicion.proof == Proof::Scan);
    let nodes = scanned.filter_map(|suspicion| suspicion.finding.node.clone()).collect();
    let answered = subject.look(&mut cluster, &first, &nodes).await?;

    let (survey, at) = (subject.survey(&cluster), Timestamp::now());
    let lasting = survey
        .suspicions
        .iter()
        .filter(|(id, suspicion)| first.suspicions.contains_key(*id) && suspicion.is_due(seen, grace, at));
    let findings = lasting.filter_map(|(_, suspicion)| {
        let is_proven = match suspicion.proof {
            Proof::Scan => suspicion.finding.node.as_ref().is_some_and(|node| answered.contains(node)),
            Proof::Api => true,
            Proof::Probe => false,
        };
        let confidence = if is_proven { Confidence::Confirmed } else { Confidence::Suspected };
        // A node that did not answer has had only one look.
        let stands = is_proven || suspicion.proof != Proof::Scan || suspicion.has_lasted(grace, at);
        stands.then(|| Finding { since: seen, confidence, ..suspicion.finding.clone() })
    });
    Ok(Audit { findings: findings.collect(), cluster, survey, at })
}
