//! Starts the agent or the controller, with logs and a clean shutdown.

use std::io::IsTerminal;

use anyhow::Result;
use portdrift_controller::StateStore;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::{
    args::{Controller, Global, LogFormat},
    connect, files,
    signals::stop_signal,
};

#[cfg(target_os = "linux")]
pub async fn agent(global: &Global, args: crate::args::Agent) -> Result<()> {
    const SHORTEST_INTERVAL: std::time::Duration = std::time::Duration::from_millis(100);
    let crate::args::Agent { node, interval, alive_file, host } = args;
    let shutdown = start(global, "agent")?;
    let server = connect::server(global).await?;
    // The alive file's folder outlasts a restart of the container.
    let addresses_file = alive_file.as_ref().map(|file| file.with_added_extension("api-servers"));
    let settings = portdrift_agent::Settings {
        node,
        interval: interval.unsigned_abs().max(SHORTEST_INTERVAL),
        scan: host.into(),
        alive_file,
    };
    let publish = portdrift_agent::run(server.connection.clone(), settings);
    tokio::select! {
        result = server.keep_reachable(addresses_file.as_deref(), publish) => Ok(result?),
        () = shutdown => Ok(()),
    }
}

pub async fn controller(global: &Global, args: Controller) -> Result<()> {
    let shutdown = start(global, "controller")?;
    let ignore = files::ignore::load(args.judging.ignore_file.as_deref())?;
    let baseline = files::baseline::load(args.judging.baseline.as_deref())?;
    let server = connect::server(global).await?;
    let api = server.api(global);
    let store = StateStore {
        namespace: global
            .namespace
            .clone()
            .or_else(|| std::env::var("POD_NAMESPACE").ok())
            .unwrap_or_else(|| api.default_namespace().to_owned()),
        name: args.state_name,
        identity: std::env::var("POD_NAME")
            .or_else(|_| hostname().map(|host| format!("{host}_{}", std::process::id())))?,
        owner_deployment: args.owner_deployment,
    };
    let settings = portdrift_controller::Settings {
        grace: args.judging.grace,
        http_address: args.http_address,
        http_from: args.http_from,
        metrics_address: args.metrics_address,
        ignore,
        baseline,
        probe_namespace: args.probe.then_some(args.probe_namespace),
        scheduler_names: global.scheduler_names.clone(),
        store,
    };
    Ok(server.keep_reachable(None, portdrift_controller::run(api, settings, shutdown)).await?)
}

/// Sets up logs, and gives what completes when the daemon is told to stop.
fn start(global: &Global, daemon: &str) -> Result<impl Future<Output = ()> + use<>> {
    let logs = fmt::layer().with_writer(std::io::stderr).with_ansi(std::io::stderr().is_terminal());
    let logs = match global.log_format {
        LogFormat::Text => logs.boxed(),
        LogFormat::Json => logs.json().flatten_event(true).boxed(),
    };
    // The libraries log each failure that portdrift then logs with its meaning.
    let of_libraries = if global.log_level == tracing::Level::TRACE { LevelFilter::DEBUG } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(of_libraries).with_target("portdrift", global.log_level);
    tracing_subscriber::registry().with(logs.with_filter(filter)).try_init()?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), daemon, "starting");
    stop_signal()
}

fn hostname() -> Result<String> {
    #[cfg(unix)]
    return Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned());
    #[cfg(windows)]
    return Ok(std::env::var("COMPUTERNAME")?);
}
