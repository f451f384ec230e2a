//! `portdrift check`: one audit, as careful as the controller's.

use anyhow::Result;
use jiff::Timestamp;
use portdrift_audit::{
    AuditResult, DriftQuery,
    engine::{Engine, Focus, Mode, Settings},
};
use portdrift_model::{Severity, VictimFilter};

use crate::{
    args::{Check, FailOn, Global, Output},
    audit::{Live, judge_file},
    connect,
    files::{self, dump},
    print::{self, drift::Listed},
};

/// Prints the audit, and says whether it is clean enough for exit status 0.
pub async fn passes(global: &Global, args: Check) -> Result<bool> {
    let (fail_on, show_ignored, require_coverage) = (args.fail_on, args.show_ignored, args.require_coverage);
    let shown = match (show_ignored, args.show_info || !args.gate.filename.is_empty()) {
        (true, _) => Listed::Ignored,
        (false, true) => Listed::AllOpen,
        (false, false) => Listed::AboveInfo,
    };
    // For manifests, -n is their namespace, and hides nothing that they cause.
    let namespaces = Vec::from_iter(global.namespace.clone().filter(|_| args.gate.filename.is_empty()));
    let ignore = files::ignore::load(args.judging.ignore_file.as_deref())?;
    let baseline = files::baseline::load(args.judging.baseline.as_deref())?;
    let settings = Settings { ignore, baseline, ..Settings::new(Mode::Command, args.judging.grace) };
    let (result, at) = match args.origin.files() {
        _ if !args.gate.filename.is_empty() => super::gate::judge(global, &args, settings).await?,
        Some(path) => {
            let file = dump::load(path, &global.scheduler_names)?;
            super::namespace::must_exist(&file.cluster, global)?;
            (judge_file(&file, settings), file.at)
        }
        None => (audit(global, args, settings).await?, Timestamp::now()),
    };
    let query = DriftQuery { namespaces, ..DriftQuery::default() };
    let open = result.document(&query, at);
    let ignored = show_ignored.then(|| result.document(&DriftQuery { ignored: true, ..query }, at));
    let listed = ignored.as_ref().unwrap_or(&open);
    match global.output {
        Output::Json => print::json(listed)?,
        Output::Table | Output::Csv => print::page(|page| print::drift::render(listed, &open, shown, page))?,
    }

    let fails = |severity| match fail_on {
        FailOn::Warning => severity >= Severity::Warning,
        FailOn::Critical => severity >= Severity::Critical,
        FailOn::Never => false,
    };
    Ok(!open.findings.iter().any(|it| fails(it.severity)) && (open.coverage.gaps.is_empty() || !require_coverage))
}

async fn audit(global: &Global, args: Check, mut settings: Settings) -> Result<AuditResult> {
    let Some(api) = connect::configured(global).await? else { return audit_machine(args, None, settings).await };
    let live = Live::load(api, &global.scheduler_names, |_| {}).await?;
    super::namespace::must_exist(&*live.cluster.read().await, global)?;
    live.add_installed(&mut settings).await;
    let node = args.node.clone();
    let mut result = audit_cluster(args, &live, settings).await?;
    // Only JSON lists them.
    if global.output == Output::Json {
        result.resolved = live.history().await.resolved(&result, Timestamp::now());
        let on_node = VictimFilter { nodes: Vec::from_iter(node), ..VictimFilter::default() };
        result.resolved.retain(|finding| finding.concerns(&on_node));
    }
    Ok(result)
}

async fn audit_cluster(args: Check, live: &Live, mut settings: Settings) -> Result<AuditResult> {
    if let Some(node) = &args.node {
        settings.focus = Focus::Node(node.clone());
        return audit_machine(args, Some(live), settings).await;
    }
    settings.can_scan = live.can_scan().await?;
    let ghosts = if args.probe { Some(super::sweep::ghosts(live, &args.probe_namespace).await?) } else { None };
    let mut engine = Engine::new(settings);
    engine.adopt(live.established().await, Timestamp::now());
    ghosts.into_iter().for_each(|ghosts| engine.set_ghosts(ghosts));
    live.settle(&mut engine, async |action| live.perform(action).await).await
}

#[cfg(target_os = "linux")]
async fn audit_machine(args: Check, live: Option<&Live>, settings: Settings) -> Result<AuditResult> {
    let machine = crate::audit::Machine::new(args.node, portdrift_agent::Scanner::new(args.host.into()))?;
    let mut engine = Engine::new(settings);
    match live {
        Some(live) => machine.audit_as_node(live, &mut engine).await,
        None => Ok(machine.audit_alone(&mut engine).await),
    }
}

#[cfg(not(target_os = "linux"))]
async fn audit_machine(_: Check, live: Option<&Live>, _: Settings) -> Result<AuditResult> {
    anyhow::bail!(match live {
        Some(_) => "--node needs Linux, because it reads this machine's kernel; leave it out to ask the agents",
        None => "no cluster is configured, and auditing this machine needs Linux; pass --kubeconfig, or set KUBECONFIG",
    })
}
