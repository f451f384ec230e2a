//! Finds the cluster as kubectl does. A kubeconfig that is there and does not work is an error, never a fall back.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use portdrift_client::Api;

use crate::args::Global;

/// `None` when nothing at all names a cluster.
pub async fn configured(global: &Global) -> Result<Option<Client>> {
    let listed = std::env::var_os("KUBECONFIG").filter(|list| !list.is_empty());
    let default =
        std::env::home_dir().map(|home| home.join(".kube/config")).filter(|path| path.try_exists().unwrap_or(false));
    let mut paths: Vec<PathBuf> = match (&global.kubeconfig, listed) {
        (Some(path), _) => vec![path.clone()],
        (None, Some(list)) => std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect(),
        (None, None) => default.into_iter().collect(),
    };
    // kubectl passes over the missing files of a list.
    if paths.iter().any(|path| path.exists()) {
        paths.retain(|path| path.exists());
    }
    let config = match (&paths[..], &global.context) {
        ([], Some(context)) => {
            return Err(anyhow!("there is no kubeconfig to find the context {context} in; pass --kubeconfig"));
        }
        ([], None) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() => return Ok(None),
        ([], None) => Config::incluster()
            .map_err(flatten)
            .context("cannot use the pod's service account; mount its token, or pass --kubeconfig")?,
        _ => from_files(&paths, global.context.clone()).await?,
    };
    let server = config.cluster_url.clone();
    Client::try_from(config)
        .map(Some)
        .map_err(flatten)
        .with_context(|| format!("the kubeconfig's credentials for {server} cannot be used"))
}

async fn from_files(paths: &[PathBuf], context: Option<String>) -> Result<Config> {
    let mut merged = Kubeconfig::default();
    for path in paths {
        let read = Kubeconfig::read_from(path).and_then(|next| merged.merge(next));
        // The parser's message can quote the file, which holds keys.
        let first_line = |error| anyhow!("{}", flatten(error).to_string().lines().next().unwrap_or_default());
        merged =
            read.map_err(first_line).with_context(|| format!("the kubeconfig {} cannot be read", path.display()))?;
    }
    let config =
        Config::from_custom_kubeconfig(merged, &KubeConfigOptions { context, ..KubeConfigOptions::default() }).await;
    config.map_err(flatten).with_context(|| {
        format!("the kubeconfig {} cannot be used; see `kubectl config get-contexts`", paths[0].display())
    })
}

/// These errors already tell their causes, which would otherwise be printed twice.
fn flatten(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{error}")
}

pub async fn client(global: &Global) -> Result<Client> {
    configured(global).await?.context("no cluster is configured; pass --kubeconfig, or set KUBECONFIG")
}

pub async fn api(global: &Global) -> Result<Api> {
    client(global).await.map(Api::new)
}
