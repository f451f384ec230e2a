//! `portdrift why`: each node's verdict on a pod or a manifest, or the causes for which many pods wait.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::{SignedDuration, Timestamp};
use portdrift_audit::{
    AuditResult,
    engine::{Engine, Focus, Mode, Settings},
    probe::{ProbePlan, ProbeResult},
    why::{Inputs, waiting_pods},
};
use portdrift_client::{Api, prober};
use portdrift_cluster::{Cluster, Symptoms};
use portdrift_model::READER_ROLE;

use super::question::{Question, check_workload};
use crate::{
    args::{Global, Why},
    audit::{Live, judge_file},
    connect,
    files::{dump, manifest},
    print::{self, Progress},
};

/// That of `check`, so that the two agree on a file.
const FILE_GRACE: SignedDuration = SignedDuration::from_secs(30);

/// Two of an agent's scans, at its default interval.
const NODE_GRACE: SignedDuration = SignedDuration::from_secs(10);

/// A scheduler renews its lease every 2 seconds.
const LEASE_RENEWAL: Duration = Duration::from_secs(3);

pub async fn run(global: &Global, args: Why) -> Result<()> {
    let api = if args.origin.files().is_none() { Some(connect::api(global).await?) } else { None };
    let namespace =
        global.namespace.as_deref().or(api.as_ref().map(Api::default_namespace)).unwrap_or("default").to_owned();
    // A bad manifest should not have to wait for a large cluster.
    let change = (!args.filename.is_empty()).then(|| manifest::load(&args.filename, &namespace)).transpose()?;
    let change = change.map(|manifests| manifests.change);
    if change.as_ref().is_some_and(|change| change.templates.is_empty()) {
        let files = args.filename.iter().map(|path| path.display());
        bail!(
            "{}: it has nothing that makes pods; for Services, use `portdrift check -f`",
            portdrift_audit::words::some_of(files)
        );
    }
    let ask = |cluster: &Cluster| {
        change.map_or_else(|| Question::of(&args, &namespace, cluster), |it| Ok(Question::Manifests(it)))
    };

    let Some(api) = api else {
        let mut file = dump::load(&args.origin.from, &global.scheduler_names)?;
        let question = ask(&file.cluster)?;
        let settings = Settings {
            focus: question.focus(&file.cluster),
            baseline: file.baseline.clone(),
            ..Settings::new(Mode::File, FILE_GRACE)
        };
        let audit = judge_file(&file, settings.clone());
        return answer(global, &question, &mut file.cluster, &audit, &file.symptoms, &settings, file.at);
    };

    let live =
        Live::load_permitted(api, &global.scheduler_names, &Question::namespaces(&args, &namespace), READER_ROLE)
            .await?;
    let question = ask(&*live.cluster.read().await)?;
    let (audit, settings) = match live.limit() {
        Some(limit) if args.probe => bail!(
            "--probe compares the scheduler with all nodes and pods, but {limit}. It also needs the right to create Jobs, which that role does not give"
        ),
        Some(limit) if !args.filename.is_empty() => {
            bail!("-f compares a manifest with all nodes and pods, but {limit}")
        }
        // No finding can rest on a part of the cluster.
        Some(_) => (AuditResult::default(), Settings::new(Mode::Command, SignedDuration::ZERO)),
        None => audit(&live, &args, &question).await?,
    };
    let query = question.symptom_query(&*live.cluster.read().await, Timestamp::now());
    let symptoms = portdrift_client::read_symptoms(&live.api, &query).await;
    recheck_scheduler_lease(&live).await?;
    answer(global, &question, &mut *live.cluster.write().await, &audit, &symptoms, &settings, Timestamp::now())
}

/// A lease also looks expired if this machine's clock is ahead, or if it was read a while ago. Then it still moves.
async fn recheck_scheduler_lease(live: &Live) -> Result<()> {
    if live.cluster.read().await.scheduler_is_down(Timestamp::now()) {
        tokio::time::sleep(LEASE_RENEWAL).await;
        let expiry = portdrift_client::read_control_plane(&live.api, &live.cluster).await?.scheduler_lease_expiry;
        let mut cluster = live.cluster.write().await;
        cluster.scheduler_lease_expiry = expiry.filter(|_| expiry == cluster.scheduler_lease_expiry);
    }
    Ok(())
}

/// Looks for the findings that concern `question`.
async fn audit(live: &Live, args: &Why, question: &Question) -> Result<(AuditResult, Settings)> {
    let focus = question.focus(&*live.cluster.read().await);
    // The scheduler is given time to retry whatever the grace period is.
    let has_nodes = matches!(&focus, Focus::Part { nodes, .. } if !nodes.is_empty());
    let (grace, can_scan) =
        if has_nodes { (NODE_GRACE, live.can_scan().await?) } else { (SignedDuration::ZERO, false) };
    let mut settings = Settings { focus, can_scan, ..Settings::new(Mode::Command, grace) };
    if has_nodes || matches!(question, Question::Manifests(_)) {
        live.add_installed(&mut settings).await;
    }
    let mut engine = Engine::new(settings.clone());
    if args.probe {
        let plans = question.probe_plans(&*live.cluster.read().await);
        for plan in plans {
            let result = probe(&live.api, args.probe_namespace.as_deref(), &plan).await?;
            engine.set_probe(plan.workload, result);
        }
        // A pod that arrived meanwhile must not pass for a ghost.
        portdrift_client::load(&live.api, &live.cluster, |_| {}).await?;
    }
    engine.adopt(live.established().await, Timestamp::now());
    let audit = live.settle(&mut engine, async |action| live.perform(action).await).await?;
    Ok((audit, settings))
}

fn answer(
    global: &Global,
    question: &Question,
    cluster: &mut Cluster,
    audit: &AuditResult,
    symptoms: &Symptoms,
    settings: &Settings,
    now: Timestamp,
) -> Result<()> {
    let inputs = Inputs { cluster, audit, symptoms, now };
    let answers = match question {
        Question::Pods(query) => {
            check_workload(cluster, symptoms, query)?;
            return print::document(global.output, &waiting_pods(inputs, query), print::waiting::render);
        }
        Question::Pod(pod) => {
            vec![portdrift_audit::why(inputs, pod).with_context(|| format!("the pod {pod} has just been deleted"))?]
        }
        Question::Manifests(change) => portdrift_audit::why_manifests(cluster, audit, change, settings, now),
    };
    answers.iter().try_for_each(|why| print::document(global.output, why, print::why::render))
}

async fn probe(api: &Api, chosen: Option<&str>, plan: &ProbePlan) -> Result<ProbeResult> {
    let namespace = match chosen {
        Some(namespace) => namespace,
        None if prober::has_namespace(api, prober::DEFAULT_NAMESPACE).await => prober::DEFAULT_NAMESPACE,
        None => &plan.workload.namespace,
    };
    let _progress = Progress::start(&format!("Probing the scheduler from the namespace {namespace}"));
    let result = prober::probe(api, namespace, plan).await;
    result.with_context(|| format!("cannot probe from the namespace {namespace} (--probe-namespace)"))
}
