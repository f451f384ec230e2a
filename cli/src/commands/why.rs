//! `portdrift why`: each node's verdict on a pod or a manifest.

use anyhow::{Context, Result};
use jiff::Timestamp;
use portdrift_audit::{Cluster, probe::ProbePlan};
use portdrift_controller::{Api, inputs, prober};
use portdrift_model::PodRef;

use super::{from_api, from_file};
use crate::{
    args::{Global, Why},
    connect,
    files::manifest,
    print::{self, Progress},
};

pub async fn run(global: &Global, args: Why) -> Result<()> {
    let api = if args.origin.from.is_none() { Some(connect::api(global).await?) } else { None };
    let namespace = global.namespace.as_deref().or(api.as_ref().map(Api::default_namespace)).unwrap_or("default");
    // A bad manifest should not have to wait for a large cluster.
    let templates =
        args.filename.as_deref().map(|path| manifest::load(path, namespace)).transpose()?.unwrap_or_default();
    let pod = args.pod.as_deref().map(|name| pod_named(name, namespace));
    let (mut cluster, mut now) = match (&api, &args.origin.from) {
        (Some(api), _) => (from_api(api).await?, Timestamp::now()),
        (None, path) => from_file(path.as_deref().context("no cluster and no file was given")?)
            .map(|file| (file.cluster, file.at))?,
    };

    if let Some(api) = api.as_ref().filter(|_| args.probe) {
        let of_templates = templates.iter().map(|template| ProbePlan::for_template(&cluster, template));
        for plan in
            of_templates.chain(pod.as_ref().and_then(|pod| ProbePlan::for_pod(&cluster, pod))).collect::<Vec<_>>()
        {
            probe(api, args.probe_namespace.as_deref(), plan, &mut cluster).await?;
        }
        // A pod that arrived meanwhile must not pass for a ghost.
        inputs::reload(api, &mut cluster).await?;
        now = Timestamp::now();
    }

    let missing = |pod| format!("there is no pod {pod}; name its namespace with -n, and see `kubectl get pods`");
    let of_pod = pod.map(|pod| portdrift_audit::why(&cluster, &pod, now).with_context(|| missing(pod))).transpose()?;
    let of_templates = templates.iter().map(|template| portdrift_audit::why_template(&cluster, template, now));
    of_templates.chain(of_pod).try_for_each(|why| print::document(global.output, &why, print::why::render))
}

fn pod_named(name: &str, namespace: &str) -> PodRef {
    let (namespace, name) = match name.split_once('/') {
        Some(("pod" | "pods" | "po", name)) => (namespace, name),
        named => named.unwrap_or((namespace, name)),
    };
    PodRef { namespace: namespace.to_owned(), name: name.to_owned() }
}

async fn probe(api: &Api, chosen: Option<&str>, plan: ProbePlan, cluster: &mut Cluster) -> Result<()> {
    let namespace = match chosen {
        Some(namespace) => namespace,
        None if prober::has_namespace(api, prober::DEFAULT_NAMESPACE).await => prober::DEFAULT_NAMESPACE,
        None => plan.workload.namespace(),
    };
    let _progress = Progress::start(&format!("Probing the scheduler from the namespace {namespace}"));
    let result = prober::probe(api, namespace, &plan)
        .await
        .with_context(|| format!("cannot probe from the namespace {namespace} (--probe-namespace)"))?;
    cluster.set_probe(plan.workload, result);
    Ok(())
}
