//! `portdrift why`: each node's verdict on a pod or a manifest.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use portdrift_audit::{
    AuditResult,
    engine::{Engine, Focus, Mode, Settings},
    probe::{ProbePlan, ProbeResult},
};
use portdrift_client::{Api, prober};
use portdrift_cluster::{Cluster, Template};
use portdrift_model::PodRef;

use crate::{
    args::{Global, Why},
    audit::{Live, judge_file},
    connect,
    files::{dump, manifest},
    print::{self, Progress},
};

/// That of `check`, so that the two agree on a file.
const FILE_GRACE: SignedDuration = SignedDuration::from_secs(30);

/// What was asked about.
struct Question {
    pod: Option<PodRef>,
    templates: Vec<Template>,
}

pub async fn run(global: &Global, args: Why) -> Result<()> {
    let api = if args.origin.files().is_none() { Some(connect::api(global).await?) } else { None };
    let namespace = global.namespace.as_deref().or(api.as_ref().map(Api::default_namespace)).unwrap_or("default");
    // A bad manifest should not have to wait for a large cluster.
    let templates =
        args.filename.as_deref().map(|path| manifest::load(path, namespace)).transpose()?.unwrap_or_default();
    let question = Question { pod: args.pod.as_deref().map(|name| pod_named(name, namespace)), templates };
    let Some(api) = api else {
        let path = args.origin.files().context("no cluster and no file was given")?;
        let file = dump::load(path, &global.scheduler_names)?;
        let audit = judge_file(
            &file,
            Settings { focus: question.focus(&file.cluster), ..Settings::new(Mode::File, FILE_GRACE) },
        );
        return question.answer(global, &file.cluster, &audit, file.at);
    };

    let live = Live::load(api, &global.scheduler_names, |_| {}).await?;
    let focus = question.focus(&*live.cluster.read().await);
    // The scheduler is given time to retry whatever the grace period is, and nothing else here needs one.
    let settings = Settings { focus, can_scan: false, ..Settings::new(Mode::Command, SignedDuration::ZERO) };
    let mut engine = Engine::new(settings);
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
    question.answer(global, &*live.cluster.read().await, &audit, Timestamp::now())
}

impl Question {
    /// Only a pod that waits can show the scheduler to be wrong.
    fn focus(&self, cluster: &Cluster) -> Focus {
        let waiting = self.pod.iter().filter_map(|pod| cluster.pods.find_unbound(pod));
        Focus::Workloads(waiting.map(|pod| (*pod.workload).clone()).collect())
    }

    fn probe_plans(&self, cluster: &Cluster) -> Vec<ProbePlan> {
        let pods = self.templates.iter().map(|template| &template.pod);
        let pods = pods.chain(self.pod.as_ref().and_then(|pod| cluster.pod(pod, None)));
        pods.map(|pod| ProbePlan::of(cluster, pod)).collect()
    }

    fn answer(&self, global: &Global, cluster: &Cluster, audit: &AuditResult, now: Timestamp) -> Result<()> {
        let missing = |pod| format!("there is no pod {pod}; name its namespace with -n, and see `kubectl get pods`");
        let explain = |pod| portdrift_audit::why(cluster, audit, pod, now).with_context(|| missing(pod));
        let of_pod = self.pod.as_ref().map(explain).transpose()?;
        let of_templates = self.templates.iter().map(|it| portdrift_audit::why_template(cluster, audit, it, now));
        of_templates.chain(of_pod).try_for_each(|why| print::document(global.output, &why, print::why::render))
    }
}

fn pod_named(name: &str, namespace: &str) -> PodRef {
    let (namespace, name) = match name.split_once('/') {
        Some(("pod" | "pods" | "po", name)) => (namespace, name),
        named => named.unwrap_or((namespace, name)),
    };
    PodRef { namespace: namespace.to_owned(), name: name.to_owned() }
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
