//! Finds the cluster as kubectl does. A kubeconfig that is there and does not work is an error, never a fall back.

mod old_certificate;
pub mod proxy;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use kube::{
    Client, Config,
    client::AuthError,
    config::{KubeConfigOptions, Kubeconfig},
};
use portdrift_client::Api;
use portdrift_connection::{Connection, follow_endpoints, uses_cluster_ip};

use crate::args::Global;

/// A ClusterIP that no rule translates leads nowhere, and its endpoints are tried only after this.
/// It includes the TLS handshake, which a busy server is slow with.
const CLUSTER_IP_CONNECT_TIME: Duration = Duration::from_secs(10);

/// A cluster that is configured.
pub struct Server {
    pub connection: Connection,
    is_called_by_cluster_ip: bool,
}

impl Server {
    pub fn api(&self, global: &Global) -> Api {
        Api::new(self.connection.clone()).with_time_limit(global.request_timeout)
    }

    /// Runs a daemon's `work`, and meanwhile keeps a way around the ClusterIP. `file` keeps it over a restart.
    pub async fn keep_reachable<T>(&self, file: Option<&Path>, work: impl Future<Output = T>) -> T {
        tokio::select! {
            biased;
            never = follow_endpoints(&self.connection, file), if self.is_called_by_cluster_ip => match never {},
            result = work => result,
        }
    }
}

/// `None` when nothing at all names a cluster.
pub async fn configured(global: &Global) -> Result<Option<Api>> {
    Ok(find_server(global).await?.map(|server| server.api(global)))
}

async fn find_server(global: &Global) -> Result<Option<Server>> {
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
    let mut config = match (&paths[..], &global.context) {
        ([], Some(context)) => {
            return Err(anyhow!("there is no kubeconfig to find the context {context} in; pass --kubeconfig"));
        }
        ([], None) if std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() => return Ok(None),
        ([], None) => Config::incluster()
            .map_err(flatten)
            .context("cannot use the pod's service account; mount its token, or pass --kubeconfig")?,
        _ => from_files(&paths, global.context.clone()).await?,
    };
    if let Some(user) = &global.as_user {
        config.auth_info.impersonate = Some(user.clone());
    }
    if !global.as_groups.is_empty() {
        config.auth_info.impersonate_groups = Some(global.as_groups.clone());
    }
    let is_called_by_cluster_ip = paths.is_empty() && uses_cluster_ip();
    if is_called_by_cluster_ip {
        config.connect_timeout = Some(CLUSTER_IP_CONNECT_TIME);
    }
    let unusable = format!("the kubeconfig's settings for {} cannot be used", config.cluster_url);
    let connection = Connection::new(config, client).context(unusable)?;
    Ok(Some(Server { connection, is_called_by_cluster_ip }))
}

fn client(config: &Config) -> Result<Client> {
    let plugin = config.auth_info.exec.as_ref();
    let command = plugin.and_then(|plugin| plugin.command.as_deref()).unwrap_or_default();
    Client::try_from(config.clone()).or_else(|error| match error {
        error if old_certificate::is_cause_of(&error) => old_certificate::client(config),
        kube::Error::Auth(AuthError::AuthExecStart(cause)) => {
            let hint = plugin.and_then(|plugin| plugin.install_hint.as_deref());
            let hint = hint.unwrap_or("Install it, or add its folder to the PATH.");
            Err(anyhow!("the login plugin {command} cannot be started: {cause}. {hint}"))
        }
        // The library's messages quote the plugin's standard output, which may hold a token.
        kube::Error::Auth(AuthError::AuthExecRun { out, .. }) => {
            let said = String::from_utf8_lossy(&out.stderr);
            Err(anyhow!("{}", format!("the login plugin {command} failed ({}). {said}", out.status).trim_end()))
        }
        kube::Error::Auth(AuthError::AuthExecParse(_)) => {
            Err(anyhow!("the login plugin {command} did not print an ExecCredential; run it by hand to see why"))
        }
        error => Err(flatten(error)),
    })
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
    let own_proxy = proxy::of_cluster(&merged, context.as_deref());
    let config =
        Config::from_custom_kubeconfig(merged, &KubeConfigOptions { context, ..KubeConfigOptions::default() }).await;
    let mut config = config.map_err(flatten).with_context(|| {
        format!("the kubeconfig {} cannot be used; see `kubectl config get-contexts`", paths[0].display())
    })?;
    config.proxy_url = proxy::choose(own_proxy, &config)?;
    Ok(config)
}

/// These errors already tell their causes, which would otherwise be printed twice.
fn flatten(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{error}")
}

pub async fn server(global: &Global) -> Result<Server> {
    find_server(global).await?.context("no cluster is configured; pass --kubeconfig, or set KUBECONFIG")
}

pub async fn api(global: &Global) -> Result<Api> {
    Ok(server(global).await?.api(global))
}
